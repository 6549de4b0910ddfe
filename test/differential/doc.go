// Package differential sends the same requests to Apache Kafka and to millrace and compares the replies,
// field by field, and whether the connection was closed. It needs the build tag interop.
//
// A scenario is a function that talks to one broker through a probe, which writes down each reply. There is
// one file of scenarios for each API; apis, in differential_test.go, lists them. No scenario states what it
// expects, because Kafka's transcript is the expectation. normalise_test.go removes what must differ between
// any two brokers, and differences_test.go lists what differs on purpose.
//
//	go test -tags interop ./test/differential -run 'Replies/epoll/Fetch/' -v -transcripts
//
// prints what Kafka answered, which shows whether a new scenario reaches the case that it is named for. With
// -against-kafka a second Kafka takes millrace's place: whatever differs then is in need of normalising.
package differential

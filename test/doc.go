// Package test holds the black-box tests: they build the millrace binary, run it, and use it only through its
// command line, its sockets and its files.
//
// `go test ./test/...` needs only Go, and -long adds many more rounds of faults. The tests that need Apache
// Kafka, Java or kcat are behind the build tag interop; test/interop.sh installs those and runs them.
package test

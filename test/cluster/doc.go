// Package cluster tests several millrace processes as one cluster, through their sockets and their files.
//
// Nodes reach each other through proxies, so a test can cut controller and replication links one by one; clients
// connect directly. Nodes with odd ids run on epoll and the others on io_uring, so every cluster uses both.
//
//	go test ./test/cluster -run Faults -long -timeout 1h
//
// runs many rounds of the fault test. It logs its seed, and -seed repeats that choice of faults, victims and delays.
package cluster

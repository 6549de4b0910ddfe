// Package capacity divides the descriptors and mappings that the kernel allows a process among the parts of a node.
// Each part keeps within its share, so none can take what another needs.
package capacity

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Limits are the kernel's.
type Limits struct {
	OpenFiles int // RLIMIT_NOFILE; Go has raised the soft limit to the hard one
	Mappings  int // vm.max_map_count
}

// Linux's defaults stand in for a limit that cannot be read.
const defaultOpenFiles, defaultMappings = 1024, 65_530

// Read returns the limits of this process.
func Read() Limits {
	limits := Limits{OpenFiles: defaultOpenFiles, Mappings: defaultMappings}
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		limits.OpenFiles = int(min(files.Cur, math.MaxInt32))
	}
	content, _ := os.ReadFile("/proc/sys/vm/max_map_count") // Nothing read is no number.
	if count, err := strconv.Atoi(strings.TrimSpace(string(content))); err == nil {
		limits.Mappings = count
	}
	return limits
}

// Node is what a node's needs follow from.
type Node struct {
	Threads        int // pinned ones; 0 for as many as the process may use
	Disks          int // 0 on a node that is only a controller
	CleanerThreads int
	// Listeners are those for Kafka clients, and TLSListeners some of them.
	Listeners, TLSListeners int
}

// Shares say how much each part may hold at once.
type Shares struct {
	// Connections are those on all Kafka listeners. Clients that have a listener of their own leave BrokerConnections of them alone.
	Connections, BrokerConnections int
	// Handshakes are the connections that are not through TLS yet, on each listener.
	Handshakes int
	// Accepted are both together, and the connections on their way to being admitted or refused.
	Accepted int
	// AdminConnections are those of the HTTP listener.
	AdminConnections int
	// Strangers are the connections to the controller port that have not shown the cluster's id.
	Strangers int
	// Calls are the connections that each of a broker's pools keeps to another node.
	Calls int
	// Disk is the share of each folder of log.dirs.
	Disk Disk
}

// Disk is the share of one data folder.
type Disk struct {
	// Segments may be open. Each takes a descriptor and three mappings.
	Segments int
	// Witnesses are the closed segments that may keep one mapping, as they have unsynced records.
	Witnesses int
	// Merged is how many of the open segments one compaction may replace together.
	Merged int
	// JobDescriptors are for the files that jobs open for a moment.
	JobDescriptors int
}

const (
	// What is open for as long as the node runs, or is opened by one goroutine for a moment.
	nodeDescriptors    = 20 // the standard streams, Go's poller, the metadata, the other listeners, /proc
	threadDescriptors  = 2  // its ring and its wake-up
	diskDescriptors    = 24 // its lock, its inventory, its journal, and what watches, scrubs and repairs it
	cleanerDescriptors = 4  // a scratch file, a draft, and two to sync or remove that

	// A thread fetches from each other broker, and the quorum's members keep a few connections to one another.
	leastPeerDescriptors, peerDescriptorsPerThread = 20, 4
	leastJobDescriptors, mostJobDescriptors        = 16, 160
	ampleDiskDescriptors                           = 512
	leastSegments, leastConnections                = 8, 16

	segmentMappings = 3
	// leastOtherMappings are for Go's heap, the jobs, the journals and the inventories.
	leastOtherMappings = 1024
	// A segment's mapping may be 2 GiB long, and this many take half of a process's address space.
	mostSegments = 32_768
)

// Divide fails if the limits are too low for the node to work. The error names the remedy.
func Divide(limits Limits, node Node) (Shares, error) {
	if node.Threads == 0 {
		node.Threads = min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	}
	shares := divide(limits, node)
	if shares.suffice(node) {
		return shares, nil
	}
	enough := limits
	for enough.Mappings < leastOtherMappings+node.Disks*leastSegments*(segmentMappings+1) {
		enough.Mappings = 2 * max(enough.Mappings, leastOtherMappings)
	}
	if enough.Mappings > limits.Mappings {
		return Shares{}, fmt.Errorf("vm.max_map_count is %d, too few mappings for the logs; raise it to %d or more", limits.Mappings, enough.Mappings)
	}
	const step = 64
	for enough.OpenFiles = step; enough.OpenFiles < math.MaxInt32/2; enough.OpenFiles += max(step, enough.OpenFiles/step) {
		if enough.OpenFiles > limits.OpenFiles && divide(enough, node).suffice(node) {
			break
		}
	}
	return Shares{}, fmt.Errorf("the limit on open files is %d, too few for this node's threads (%d) and data folders (%d); raise the hard limit to %d or more",
		limits.OpenFiles, node.Threads, node.Disks, enough.OpenFiles)
}

func (s Shares) suffice(node Node) bool {
	return node.Disks == 0 || s.Disk.Segments >= leastSegments && s.Connections >= leastConnections
}

func divide(limits Limits, node Node) (shares Shares) {
	fixed := nodeDescriptors + node.Listeners + node.Threads*threadDescriptors + node.Disks*diskDescriptors + node.CleanerThreads*cleanerDescriptors
	if node.Disks > 1 {
		fixed += node.Disks * node.Threads // Each round of staged appends may open an index.
	}
	free := max(limits.OpenFiles-fixed, 0)
	if node.Disks > 0 {
		// Too few open segments only cost time, whereas a connection too many is refused.
		forDisks := max(free/3, min(free/2, node.Disks*ampleDiskDescriptors))
		shares.Disk = divideDisk(forDisks, limits.Mappings, node)
	}
	sockets := free - node.Disks*(shares.Disk.Segments+shares.Disk.JobDescriptors)

	shares.AdminConnections = between(4, sockets/32, 256)
	shares.Strangers = between(8, sockets/32, 128)
	peers := max(leastPeerDescriptors+node.Threads*peerDescriptorsPerThread, sockets/8)
	shares.Calls = between(2, peers/16, 64)
	sockets -= shares.AdminConnections + shares.Strangers + peers

	const handshakeDescriptors = 2 // Go's net package wants a duplicate
	shares.Handshakes = between(1, sockets/4/handshakeDescriptors/max(node.TLSListeners, 1), 1024)
	inTransit := between(2, sockets/32, 256)
	handshakes := node.TLSListeners * shares.Handshakes
	shares.Connections = sockets - inTransit - handshakes*handshakeDescriptors
	shares.Accepted = shares.Connections + inTransit + handshakes
	shares.BrokerConnections = shares.Connections / 4
	return shares
}

// divideDisk gives every disk the same, so that one which hangs with all its files open takes none from the others.
func divideDisk(descriptors, mappings int, node Node) (disk Disk) {
	descriptors /= node.Disks
	mappings = max(mappings-max(mappings/8, leastOtherMappings), 0) / node.Disks
	disk.JobDescriptors = between(leastJobDescriptors, descriptors/3, mostJobDescriptors)
	disk.Segments = between(0, descriptors-disk.JobDescriptors, min(mappings/(segmentMappings+1), mostSegments/node.Disks))
	disk.Witnesses = mappings - disk.Segments*segmentMappings
	disk.Merged = between(1, disk.Segments/4/max(node.CleanerThreads, 1), 64)
	return disk
}

func between(least, value, most int) int { return min(max(value, least), most) }

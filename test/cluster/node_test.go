package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/slowsync"
	"millrace/test/internal/harness"
	"millrace/test/internal/links"
)

// roles is a value of process.roles.
type roles string

const (
	combined       roles = "broker,controller"
	brokerOnly     roles = "broker"
	controllerOnly roles = "controller"
)

const (
	clientListener      = "PLAINTEXT"
	replicationListener = "REPLICATION"
	controllerListener  = "CONTROLLER"
)

var listenersOf = map[roles][]string{
	combined:       {clientListener, replicationListener, controllerListener},
	brokerOnly:     {clientListener, replicationListener},
	controllerOnly: {controllerListener},
}

// A node is one member of a cluster, through all its starts.
type node struct {
	id                int32
	roles             roles
	dir               string
	twoFolders        bool              // so that it stages its writes
	binary            string            // of another release; empty for the code under test
	openFiles         int               // its limit, unless that is 0
	syncs             *slowsync.Syncs   // or nil
	settings          []string          // on top of the cluster's
	bound, advertised map[string]string // addresses by listener; where they differ, a proxy joins them

	cluster    *cluster
	process    *harness.Broker
	proxies    []*links.Proxy
	client     *kafkatest.Conn
	running    bool
	paused     atomic.Bool // clients read it
	uninformed bool        // cut off from the controllers
}

// add lays out one more node, and does not start it.
func (c *cluster) add(id int32, roles roles, settings ...string) *node {
	host := [4]byte{127, 1, 0, byte(1 + len(c.nodes))} // its own, so that certificates tell the nodes apart
	addrs := kafkatest.ClaimAddrsOn(c.owner, host, 5)
	n := &node{
		id: id, roles: roles, dir: c.owner.TempDir(), settings: settings, cluster: c,
		bound:      map[string]string{clientListener: addrs[0], replicationListener: addrs[1], controllerListener: addrs[2]},
		advertised: map[string]string{clientListener: addrs[0], replicationListener: addrs[3], controllerListener: addrs[4]},
	}
	c.nodes = append(c.nodes, n)
	return n
}

func (n *node) String() string { return fmt.Sprint("node ", n.id) }

func (n *node) addr() string { return n.advertised[clientListener] }

func (n *node) dataDir() string { return harness.Launch{Dir: n.dir}.DataDir() }

// dataDirs returns the node's log.dirs, unless its settings replace them.
func (n *node) dataDirs() []string {
	if n.twoFolders {
		return []string{n.dataDir(), n.dataDir() + "2"}
	}
	return []string{n.dataDir()}
}

func (n *node) partitionDir(topic kafkatest.Topic, partition int32) (path string) {
	for _, dir := range n.dataDirs() {
		path = filepath.Join(dir, fmt.Sprintf("%s-%d", topic.Name, partition))
		if _, err := os.Stat(path); err == nil {
			break
		}
	}
	return path
}

func (n *node) launch() harness.Launch {
	list := func(addrs map[string]string) string {
		return strings.Join(collect(listenersOf[n.roles], func(name string) string { return name + "://" + addrs[name] }), ",")
	}
	launch := harness.Launch{Dir: n.dir, Binary: n.binary, Syncs: n.syncs, OpenFiles: n.openFiles}.With(
		fmt.Sprint("node.id=", n.id),
		"process.roles="+string(n.roles),
		"log.dirs="+strings.Join(n.dataDirs(), ","),
		"listeners="+list(n.bound),
		"advertised.listeners="+list(n.advertised),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,REPLICATION:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"controller.listener.names="+controllerListener,
		"admin.listener=",
		"engine.cpus="+engineCPUs(n.cluster.t),
	)
	if n.roles != controllerOnly {
		backends := harness.Backends(n.cluster.t)
		launch = launch.With("inter.broker.listener.name="+replicationListener, backends[int(n.id)%len(backends)].Setting())
	}
	return launch.With(n.cluster.settings...).With(n.settings...)
}

// threadsPerNode keeps a cluster small on a large machine, while requests still cross threads.
const threadsPerNode = 2

func engineCPUs(t *testing.T) string {
	cpus := harness.AllowedCPUs(t)
	return strings.Join(collect(cpus[:min(threadsPerNode, len(cpus))], strconv.Itoa), ",")
}

func (n *node) spawn() {
	c := n.cluster
	c.t.Helper()
	for _, listener := range listenersOf[n.roles] {
		if n.advertised[listener] != n.bound[listener] {
			proxy, err := c.network.Open(n.id, listener, n.advertised[listener], n.bound[listener])
			must(c.t, err)
			n.proxies = append(n.proxies, proxy)
		}
	}
	c.network.Attach(n.id, func() int {
		n.process = n.launch().Spawn(c.owner)
		return n.process.PID()
	})
	n.running = true
	// This comes before the harness's own clean-up, whose SIGTERMs would each wait for a hand-over.
	c.owner.Cleanup(c.killAll)
}

func (n *node) stop() {
	n.cluster.t.Helper()
	defer n.unplug()
	n.process.Stop()
}

func (n *node) kill() {
	n.cluster.t.Helper()
	defer n.unplug()
	n.process.Kill()
}

// unplug makes the advertised ports of a node that has ended refuse connections, as its own do.
func (n *node) unplug() {
	for _, proxy := range n.proxies {
		proxy.Close()
	}
	n.cluster.network.Detach(n.process.PID())
	n.proxies, n.client, n.running = nil, nil, false
	n.paused.Store(false)
}

func (n *node) pause() {
	n.process.Signal(syscall.SIGSTOP)
	n.paused.Store(true)
}

func (n *node) resume() {
	n.process.Signal(syscall.SIGCONT)
	n.paused.Store(false)
}

func (n *node) wipe() { must(n.cluster.t, os.RemoveAll(n.dataDir())) }

// conn returns a client's connection to the node, the same one for as long as the node and the subtest last.
func (n *node) conn() *kafkatest.Conn {
	if c := n.cluster; n.client == nil && c.dial != nil {
		n.client = c.dial(c.t, n.addr())
	} else if n.client == nil {
		n.client = kafkatest.Dial(c.t, n.addr())
	}
	return n.client
}

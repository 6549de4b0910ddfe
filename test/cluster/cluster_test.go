package cluster

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
	"millrace/test/internal/links"
)

func TestMain(m *testing.M) { harness.Main(m) }

// patient keeps every timer beyond the length of a test, so that leaders and ISRs change only when the test makes
// them, however busy the machine is.
var patient = []string{"broker.session.timeout.ms=300000", "replica.lag.time.max.ms=300000", "auto.leader.rebalance.enable=false"}

// A cluster is nodes and the network between them. Its processes are killed when the test ends.
type cluster struct {
	t        *testing.T // the subtest under way, or else the owner
	owner    *testing.T
	network  *links.Network
	nodes    []*node
	settings []string                                        // of every node
	dial     func(t *testing.T, addr string) *kafkatest.Conn // nil for plaintext without a login
	topics   int                                             // how many createTopic has made
}

// newCluster lays out nodes 1, 2 and so on, with the controllers among them as the voters. It starts none.
func newCluster(t *testing.T, layout []roles, settings ...string) *cluster {
	c := &cluster{t: t, owner: t, network: links.NewNetwork(), settings: settings}
	var voters []string
	for i, roles := range layout {
		if n := c.add(int32(i+1), roles); roles != brokerOnly {
			voters = append(voters, fmt.Sprintf("%d@%s", n.id, n.advertised[controllerListener]))
		}
	}
	if voters != nil {
		c.settings = append([]string{"controller.quorum.voters=" + strings.Join(voters, ",")}, settings...)
	}
	return c
}

var (
	threeCombined = []roles{combined, combined, combined}
	// threeBrokers keeps its quorum, node 4, however many brokers are down.
	threeBrokers = []roles{brokerOnly, brokerOnly, brokerOnly, controllerOnly}
)

func startCluster(t *testing.T, layout []roles, settings ...string) *cluster {
	t.Helper()
	c := newCluster(t, layout, settings...)
	c.start(c.nodes...)
	return c
}

// start runs the nodes, and waits until they are ready and every broker knows of them.
func (c *cluster) start(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		n.spawn()
	}
	for _, n := range nodes {
		n.process.AwaitReady()
	}
	c.awaitBrokers()
}

// stopTogether sends SIGTERM to all the nodes at once, and requires that each ends with status 0.
func (c *cluster) stopTogether(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		n.process.Signal(syscall.SIGTERM)
	}
	for _, n := range nodes {
		if status := n.process.AwaitExit(); status != 0 {
			c.t.Fatalf("%v ended with status %d after SIGTERM", n, status)
		}
		n.unplug()
	}
}

func (c *cluster) killAll() {
	for _, n := range c.where(func(n *node) bool { return n.running }) {
		n.kill()
	}
}

// run runs a subtest on this cluster, and afterwards undoes the faults that it has left.
func (c *cluster) run(name string, test func(t *testing.T, c *cluster)) {
	c.owner.Run(name, func(t *testing.T) {
		c.lendTo(t)
		defer c.lendTo(c.owner)
		test(t, c)
	})
	c.repair()
}

func (c *cluster) lendTo(t *testing.T) {
	c.t = t
	for _, n := range c.nodes {
		n.client = nil
	}
}

// repair heals every link, and brings back every node.
func (c *cluster) repair() {
	c.t.Helper()
	c.heal()
	for _, n := range c.where(func(n *node) bool { return n.paused.Load() }) {
		n.resume()
	}
	c.start(c.where(func(n *node) bool { return !n.running })...)
}

// cut silences the links between one node and all others, on the given listeners.
func (c *cluster) cut(n *node, listeners ...string) {
	for _, listener := range listeners {
		for _, other := range c.except(n) {
			c.network.Cut(links.Link{From: n.id, To: other.id, Listener: listener})
			c.network.Cut(links.Link{From: other.id, To: n.id, Listener: listener})
		}
		n.uninformed = n.uninformed || listener == controllerListener
	}
}

func (c *cluster) heal() {
	c.network.Heal()
	for _, n := range c.nodes {
		n.uninformed = false
	}
}

// retire takes a node that has ended out of the cluster for good.
func (c *cluster) retire(n *node) { c.nodes = c.except(n) }

func (c *cluster) node(id int32) *node {
	c.t.Helper()
	found := c.where(func(n *node) bool { return n.id == id })
	if len(found) == 0 {
		c.t.Fatalf("there is no node %d", id)
	}
	return found[0]
}

func (c *cluster) except(left *node) []*node {
	return c.where(func(n *node) bool { return n != left })
}

// witnesses are the brokers that can answer and can learn of changes.
func (c *cluster) witnesses() []*node {
	return c.where(func(n *node) bool { return n.roles != controllerOnly && n.running && !n.paused.Load() && !n.uninformed })
}

func (c *cluster) where(wanted func(*node) bool) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !wanted(n) })
}

func idsOf(nodes []*node) []int32 {
	return collect(nodes, func(n *node) int32 { return n.id })
}

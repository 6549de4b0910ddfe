package cluster

import (
	"strings"
	"testing"

	"millrace/internal/kafkatest"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	// A duplicate is refused only once the original has outlived a session.
	c := startCluster(t, []roles{combined, combined, combined, brokerOnly}, "broker.session.timeout.ms=3000")
	c.run("a broker with the folder of another cluster", func(t *testing.T, c *cluster) { foreignFolderIsRefused(t, c, c.node(4)) })
	c.run("a voter with the folder of another cluster", func(t *testing.T, c *cluster) { foreignFolderIsRefused(t, c, c.node(3)) })
	c.run("a peer from another cluster", foreignPeerIsRefused)
	c.run("the folder of another node", otherNodesFolderIsRefused)
	c.run("a second broker with the same id", func(t *testing.T, c *cluster) { duplicateIsRefused(t, c, c.node(4)) })
	c.run("a second voter with the same id", func(t *testing.T, c *cluster) { duplicateIsRefused(t, c, c.node(2)) })
}

// requireRefused starts a node that must give up, with a last line that has all the mentions.
func (n *node) requireRefused(mentions ...string) {
	t := n.cluster.t
	t.Helper()
	n.spawn()
	defer n.unplug()
	status, log := n.process.AwaitExit(), strings.TrimSpace(n.process.Log())
	if status != 1 || strings.Contains(log, "msg=ready") {
		t.Fatalf("%v ended with status %d after:\n%s", n, status, log)
	}
	lastLine := log[strings.LastIndexByte(log, '\n')+1:]
	for _, mention := range mentions {
		if !strings.Contains(lastLine, mention) {
			t.Errorf("the refusal does not mention %q: %s", mention, lastLine)
		}
	}
}

// foreignNode returns the one running node of another cluster, and a topic in which it holds a record.
func foreignNode(t *testing.T, id int32) (*node, kafkatest.Topic) {
	t.Helper()
	other := newCluster(t, nil)
	n := other.add(id, combined)
	other.start(n)
	topic := other.spreadTopic("foreign", 1, 1)
	n.write(topic, acksAll, "foreign")
	return n, topic
}

func foreignFolderIsRefused(t *testing.T, c *cluster, n *node) {
	foreign, topic := foreignNode(t, n.id)
	theirs, ours := *foreign.metadata().ClusterID, *n.metadata().ClusterID
	foreign.stop()
	n.stop()
	n.settings = []string{"log.dirs=" + foreign.dataDir()}
	defer func() { n.settings = nil }()
	n.requireRefused(theirs, ours)

	c.awaitBrokers()
	foreign.cluster.start(foreign)
	foreign.awaitServed(topic, "foreign")
}

// The foreign node takes over the addresses of a voter, so the leader's calls reach it.
func foreignPeerIsRefused(t *testing.T, c *cluster) {
	absent := c.except(c.awaitVoters(1, 2, 3))[0]
	foreign, topic := foreignNode(t, absent.id)
	foreign.stop()
	absent.stop()
	foreign.bound, foreign.advertised = absent.advertised, absent.advertised
	foreign.cluster.start(foreign)
	defer foreign.stop() // a killed node would hold the ports a little longer

	ours := c.createTopic(idsOf(c.witnesses()))
	callers := *c.witnesses()[0].metadata().ClusterID
	kafkatest.Eventually(t, "the foreign node names the cluster that it refuses", func() bool {
		return strings.Contains(foreign.process.Log(), callers)
	})
	if foreign.sees(ours) == nil || c.witnesses()[0].sees(topic) == nil {
		t.Error("a topic has crossed from one cluster to the other")
	}
	foreign.awaitServed(topic, "foreign")
}

func otherNodesFolderIsRefused(_ *testing.T, c *cluster) {
	owner := c.node(4)
	topic := c.createTopic([]int32{4})
	owner.write(topic, acksAll, "kept")
	owner.stop()
	intruder := c.add(5, brokerOnly, "log.dirs="+owner.dataDir())
	c.retire(intruder)
	intruder.requireRefused(owner.dataDir(), "node.id")
	c.start(owner)
	owner.awaitServed(topic, "kept")
}

func duplicateIsRefused(t *testing.T, c *cluster, original *node) {
	topic := c.createTopic([]int32{original.id, 1})
	before := c.await(topic)
	original.write(topic, acksAll, "before")
	twin := c.add(original.id, original.roles)
	c.retire(twin)
	twin.requireRefused("node.id")

	original.write(topic, acksAll, "after")
	requireEqual(t, "the partition", c.await(topic), before)
	c.awaitVoters(1, 2, 3)
	must(t, original.serves(fetchAll(topic), "before", "after"))
}

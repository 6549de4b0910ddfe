package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// saveFolder copies the data folder of a node that is stopped, and returns the way to put that copy back.
// In place, it keeps the inodes that tell a copy, as a filesystem's snapshot would.
func (n *node) saveFolder(inPlace bool) (restore func()) {
	t := n.cluster.t
	saved := filepath.Join(t.TempDir(), "saved")
	must(t, os.CopyFS(saved, os.DirFS(n.dataDir())))
	if inPlace {
		home := filepath.Join("metadata", "home")
		must(t, errors.Join(os.Remove(filepath.Join(saved, home)), os.Link(filepath.Join(n.dataDir(), home), filepath.Join(saved, home))))
	}
	return func() {
		n.wipe()
		must(t, os.Rename(saved, n.dataDir()))
	}
}

// grownCluster has grown from node 1 alone to three voters. restore takes node 1 back to when it was alone, and is for a stopped node.
func grownCluster(t *testing.T, inPlace bool) (c *cluster, topic kafkatest.Topic, restore func()) {
	c = newCluster(t, nil, recoverable...)
	first := c.add(1, combined)
	c.useAsBootstrapServer(first)
	c.start(first)
	topic = c.createTopic([]int32{1})
	first.write(topic, acksAll, "alone")
	first.stop()
	restore = first.saveFolder(inPlace)
	c.start(first, c.add(2, combined), c.add(3, combined))
	for _, n := range c.except(first) {
		requireCode(t, "add a voter", c.addVoter(n), nil)
	}
	requireCode(t, "reassign", first.reassign(topic, 1, 2, 3), nil)
	c.await(topic, inSync(1, 2, 3))
	first.write(topic, acksAll, "with three")
	first.stop()
	c.await(topic, ledByOtherThan(1))
	return c, topic, restore
}

func (c *cluster) requireWholeAgain(topic kafkatest.Topic) {
	c.t.Helper()
	c.await(topic, inSync(1, 2, 3))
	c.node(1).awaitStored(topic, "alone", "with three")
	c.awaitVoters(1, 2, 3)
	c.node(2).kill()
	c.spreadTopic("with-the-refilled-voter", 1, 1)
}

// The node's settings list only itself, as they did then, so it learns of the others from their calls.
func TestANodeFromTheDaysWhenItWasAloneRefills(t *testing.T) {
	t.Parallel()
	c, topic, restore := grownCluster(t, false)
	first := c.node(1)
	restore()
	first.spawn()
	await(t, func() error { return first.hasLogged("gone back in time") })
	if first.hasLogged("start it again") == nil { // The leader's call came too late, on a busy machine.
		first.awaitStopsSaying("gone back in time")
		first.spawn()
	}
	first.process.AwaitReady()
	c.requireWholeAgain(topic)
}

func TestANodeThatHasServedAloneStopsAndKeepsWhatItTook(t *testing.T) {
	t.Parallel()
	c, topic, restore := grownCluster(t, true)
	first := c.node(1)
	restore()
	c.cut(first, controllerListener)
	first.spawn()
	first.process.AwaitReady()
	first.write(topic, acksAll, "split")
	c.heal()
	first.awaitStopsSaying("gone back in time")
	c.start(first)
	first.requireStrayWith(topic, "split")
	c.requireWholeAgain(topic)
}

// Were the restored voter to vote, it and the stale one would elect a leader that lacks a committed change.
func TestARestoredVoterDoesNotVoteForAStaleOne(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{controllerOnly, controllerOnly, controllerOnly, brokerOnly}, recoverable...)
	complete, restored, stale, broker := c.node(1), c.node(2), c.node(3), c.node(4)
	c.awaitVoters(1, 2, 3)
	restored.stop()
	restore := restored.saveFolder(false)
	c.start(restored)
	c.awaitVoters(1, 2, 3)
	stale.kill()
	topic := c.createTopic([]int32{4})
	broker.write(topic, acksAll, "kept")
	complete.kill()
	restored.kill()
	restore()

	restored.spawn()
	stale.spawn()
	await(t, func() error { return restored.hasLogged("may be an older copy") })
	doomed := spreadRequest("doomed", 1, 1)
	doomed.TimeoutMillis = 1000
	requireCode(t, "create a topic", broker.conn().Do(doomed).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)

	c.start(complete)
	c.awaitVoters(1, 2, 3)
	complete.kill()
	broker.stop()
	c.start(broker)
	broker.awaitServed(topic, "kept")
}

func TestAllControllersMoveToNewDisks(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, recoverable...)
	c.node(3).stop()
	topic := c.createTopic([]int32{1})
	c.node(1).write(topic, acksAll, "kept")
	c.killAll()
	for _, n := range c.nodes {
		n.saveFolder(false)()
	}
	c.start(c.nodes...)
	c.awaitVoters(1, 2, 3)
	c.node(1).awaitServed(topic, "kept")
}

func TestAVoterThatMovesToAnotherHostKeepsItsVote(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, recoverable...)
	c.useAsBootstrapServer(c.add(1, combined))
	c.start(c.node(1), c.add(2, combined), c.add(3, combined))
	for _, n := range c.nodes[1:] {
		requireCode(t, "add a voter", c.addVoter(n), nil)
	}
	before := c.node(3)
	directory := c.directoryOf(before)
	before.stop()
	c.spreadTopic("meanwhile", 1, 1)
	after := c.add(3, combined)
	c.retire(before)
	must(t, os.CopyFS(after.dataDir(), os.DirFS(before.dataDir())))
	c.start(after)

	requireEqual(t, "folders that were set aside", after.kept("metadata.*"), nil)
	requireEqual(t, "the directory id", c.directoryOf(after), directory)
	c.node(2).kill()
	c.createTopic([]int32{3})
}

// The other voter leads on for a while, but could never seat a refilled node.
func TestOneOfTwoVotersIsPutBackWhileTheOtherStillLeads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{controllerOnly, controllerOnly, brokerOnly}, append(slices.Clone(recoverable), "controller.quorum.fetch.timeout.ms=20000")...)
	follower := c.node(3 - c.awaitVoters(1, 2).id)
	follower.kill()
	restore := follower.saveFolder(false)
	c.start(follower)
	c.spreadTopic("since-the-copy", 1, 1)
	follower.kill()
	restore()
	c.start(follower)
	c.spreadTopic("afterwards", 1, 1)
}

func TestAMovedVoterWhoseOnlyOtherPeerIsLostStartsByTheOperatorsWord(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, recoverable...)
	c.awaitVoters(1, 2, 3)
	c.node(3).destroy()
	moved := c.node(2)
	moved.stop()
	moved.saveFolder(false)()
	moved.spawn()
	home := filepath.Join(moved.dataDir(), "metadata", "home")
	await(t, func() error { return moved.hasLogged("remove " + home) })
	moved.kill()
	must(t, os.Remove(home))
	c.start(moved)
	c.spreadTopic("afterwards", 1, 1)
}

// The restored controller counts on a replica that has fallen behind since.
func TestTheOnlyControllerIsPutBackUnderRunningBrokers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{brokerOnly, brokerOnly, controllerOnly}, recoverable...)
	r, behind, ahead, controller := c.runbook(), c.node(1), c.node(2), c.node(3)
	topic := c.createTopic([]int32{1, 2}, "min.insync.replicas=1")
	behind.write(topic, acksAll, "on both")
	controller.stop()
	restore := controller.saveFolder(true)
	c.start(controller)
	behind.stop()
	c.await(topic, ledBy(2))
	ahead.write(topic, acksAll, "on one")
	later := c.createTopic([]int32{2}, "retention.ms=123456789")
	controller.stop()
	restore()

	controller.spawn()
	controller.awaitStopsSaying("a broker has later changes")
	controller.spawn()
	await(t, func() error { return controller.hasLogged("a broker has later changes") })
	controller.kill()
	r.follow("Backing up the metadata", ahead)
	r.follow("From a backup", controller)
	ahead.awaitStopsSaying("the metadata quorum was rebuilt")
	c.start(behind, ahead)
	c.await(topic, inSync(1, 2))
	behind.awaitStored(topic, "on both", "on one")
	requireSays(t, r.do(ahead, "millrace topic describe "+later.Name), "123456789")
}

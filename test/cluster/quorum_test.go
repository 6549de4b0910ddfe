package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func TestPartitionsServeWhileTheQuorumIsDown(t *testing.T) {
	t.Parallel()
	c := newCluster(t, []roles{brokerOnly, brokerOnly, controllerOnly, controllerOnly, controllerOnly}, "broker.session.timeout.ms=3000")
	metadataDir := t.TempDir()
	c.node(3).settings = []string{"metadata.log.dir=" + metadataDir}
	c.start(c.nodes...)
	c.awaitVoters(3, 4, 5)
	topic := c.createTopic([]int32{1, 2}, "min.insync.replicas=2")
	load := c.startLoad(topic)
	load.awaitProgress()

	controllers := c.where(func(n *node) bool { return n.roles == controllerOnly })
	for _, n := range controllers {
		n.kill()
	}
	// This takes longer than a broker's session, which must not end for want of a controller.
	doomed := spreadRequest("doomed", 1, 1)
	doomed.TimeoutMillis = 4000
	requireCode(t, "create a topic", c.node(2).conn().Do(doomed).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)
	load.awaitProgress()

	c.start(controllers...)
	c.awaitVoters(3, 4, 5)
	c.spreadTopic("afterwards", 2, 2)
	load.finish()
	load.requireSound(c.node(1), c.node(2))

	for dir, want := range map[string]bool{metadataDir: true, c.node(3).dataDir(): false, c.node(4).dataDir(): true} {
		_, err := os.Stat(filepath.Join(dir, "metadata"))
		requireEqual(t, "a metadata log in "+dir, err == nil, want)
	}
	for _, n := range controllers {
		n.awaitDropped(topic)
	}
}

// Were the wiped voter to vote, it and the stale one would elect a leader that lacks a committed change.
func TestAWipedVoterDoesNotVoteBeforeItHasCaughtUp(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{controllerOnly, controllerOnly, controllerOnly, brokerOnly}, patient...)
	complete, wiped, stale, broker := c.node(1), c.node(2), c.node(3), c.node(4)
	c.awaitVoters(1, 2, 3)
	stale.kill()
	topic := c.createTopic([]int32{4})
	broker.write(topic, acksAll, "kept")
	complete.kill()
	wiped.kill()
	wiped.wipe()

	wiped.spawn()
	stale.spawn()
	doomed := spreadRequest("doomed", 1, 1)
	doomed.TimeoutMillis = 5000
	requireCode(t, "create a topic", broker.conn().Do(doomed).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode, kerr.RequestTimedOut)

	c.start(complete)
	c.awaitVoters(1, 2, 3)
	complete.kill()
	c.spreadTopic("with-the-refilled-voter", 1, 1)
	must(t, broker.serves(fetchAll(topic), "kept"))
}

func TestOneNodeGrowsToThreeAndAVoterIsReplaced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, patient...)
	first := c.add(1, combined)
	first.settings = []string{"controller.listener.names=", "inter.broker.listener.name=", "advertised.listeners=", "listeners=PLAINTEXT://" + first.addr()}
	c.start(first)
	topic := c.createTopic([]int32{1})
	first.write(topic, acksAll, "alone")
	first.stop()

	first.settings = nil
	c.useAsBootstrapServer(first)
	c.start(first)
	for _, id := range []int32{2, 3} {
		c.start(c.add(id, combined))
		requireCode(t, "add a voter", c.addVoter(c.node(id)), nil)
	}
	c.awaitVoters(1, 2, 3)
	requireCode(t, "add a voter again", c.addVoter(c.node(3)), kerr.DuplicateVoter)
	requireCode(t, "reassign", first.reassign(topic, 1, 2, 3), nil)
	c.await(topic, inSync(1, 2, 3))
	first.write(topic, acksAll, "with three")

	c.useAsBootstrapServer(c.node(2))
	c.start(c.add(4, combined))
	requireCode(t, "add a voter", c.addVoter(c.node(4)), nil)
	requireCode(t, "remove a voter", c.removeVoter(first), nil)
	c.awaitVoters(2, 3, 4)
	requireCode(t, "remove it again", c.removeVoter(first), kerr.VoterNotFound)
	requireCode(t, "reassign", first.reassign(topic, 2, 4, 3), nil)
	c.await(topic, placedOn(2, 4, 3), allInSync)
	first.stop()
	c.retire(first)

	// Nodes 3 and 4 are a majority only of the new voters.
	c.node(2).kill()
	c.await(topic, ledBy(4), inSync(3, 4))
	c.node(4).awaitServed(topic, "alone", "with three")
}

func (c *cluster) useAsBootstrapServer(n *node) {
	c.settings = append(slices.Clone(c.settings), "controller.quorum.bootstrap.servers="+n.advertised[controllerListener])
}

// directoryOf finds the id of a node's metadata folder as an operator does, through DescribeQuorum.
func (c *cluster) directoryOf(n *node) (id [16]byte) {
	c.t.Helper()
	c.awaitQuorum(func(quorum quorumState) error {
		for _, member := range slices.Concat(quorum.CurrentVoters, quorum.Observers) {
			if member.ReplicaID == n.id {
				id = member.ReplicaDirectoryID
				return nil
			}
		}
		return fmt.Errorf("%v is not in %+v", n, quorum)
	})
	return id
}

func (c *cluster) addVoter(n *node) (code int16) {
	c.t.Helper()
	at := netip.MustParseAddrPort(n.advertised[controllerListener])
	req := kmsg.NewPtrAddRaftVoterRequest()
	req.Version, req.TimeoutMillis = 1, int32(kafkatest.Patience.Milliseconds())
	req.VoterID, req.VoterDirectoryID = n.id, c.directoryOf(n)
	req.Listeners = []kmsg.AddRaftVoterRequestListener{{Name: controllerListener, Host: at.Addr().String(), Port: at.Port()}}
	return n.conn().Do(req).(*kmsg.AddRaftVoterResponse).ErrorCode
}

func (c *cluster) removeVoter(n *node) (code int16) {
	c.t.Helper()
	req := &kmsg.RemoveRaftVoterRequest{VoterID: n.id, VoterDirectoryID: c.directoryOf(n)}
	return c.except(n)[0].conn().Do(req).(*kmsg.RemoveRaftVoterResponse).ErrorCode
}

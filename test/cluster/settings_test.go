package cluster

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
	ofGroup  = kmsg.ConfigResourceTypeGroupConfig
)

func TestSettingsChangeWhileTheClusterRuns(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, patient...)
	c.run("the default minimum of the ISR", minISRChanges)
	c.run("allowing unclean elections elects at once", uncleanElectionsAreAllowed)
	c.run("a broker that was away learns of changes", absentBrokerLearnsOfChanges)
}

func (c *cluster) awaitSetting(kind kmsg.ConfigResourceType, name, setting, want string) {
	c.t.Helper()
	c.awaitEachWitness(func(n *node) error {
		return differs(fmt.Sprint(setting, " at ", n), n.conn().Setting(kind, name, setting), want)
	})
}

func minISRChanges(t *testing.T, c *cluster) {
	topic, leader := c.createTopic([]int32{1, 2}), c.node(1)
	c.node(3).configure(ofBroker, "", "min.insync.replicas=2")
	c.node(2).stop()
	c.await(topic, inSync(1), eligible(2))
	write := func() int16 {
		return produced(leader.conn().Do(produceRequest(topic, acksAll, kafkatest.Values("a")))).ErrorCode
	}
	requireCode(t, "below the minimum", write(), kerr.NotEnoughReplicas)

	// The leader now commits alone, so node 2 must no longer count as holding every record.
	c.node(3).configure(ofBroker, "", "min.insync.replicas")
	c.await(topic, inSync(1), eligible())
	requireCode(t, "at the minimum", write(), nil)

	// This changes nothing in the partition's state, and must reach its leader all the same.
	leader.configure(ofBroker, "", "min.insync.replicas=2")
	requireCode(t, "below the minimum again", write(), kerr.NotEnoughReplicas)
	leader.configure(ofBroker, "", "min.insync.replicas")
}

func uncleanElectionsAreAllowed(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2})
	c.strandRecords(topic, func() { c.node(1).write(topic, acksAll, "given up") })
	must(t, c.node(2).sees(topic, ledBy(noLeader)))
	c.node(2).configure(ofTopic, topic.Name, "unclean.leader.election.enable=true")
	must(t, c.node(2).sees(topic, ledBy(2)))
	c.node(2).write(topic, acksAll, "in its place")
}

func absentBrokerLearnsOfChanges(t *testing.T, c *cluster) {
	topic, absent := c.createTopic([]int32{3}), c.node(3)
	absent.stop()
	c.node(1).configure(ofBroker, "3", "message.max.bytes=10")
	c.node(2).configure(ofGroup, "g", "consumer.session.timeout.ms=50000")
	c.start(absent)
	c.await(topic, ledBy(3))
	c.awaitSetting(ofGroup, "g", "consumer.session.timeout.ms", "50000 from GROUP_CONFIG")
	requireCode(t, "a write", produced(absent.conn().Do(produceRequest(topic, acksAll, kafkatest.Values("a")))).ErrorCode, kerr.MessageTooLarge)
	requireEqual(t, "at another broker", c.node(1).conn().Setting(ofTopic, topic.Name, "max.message.bytes"), "1048588 from DEFAULT_CONFIG")
}

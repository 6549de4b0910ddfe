package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const (
	minISR            = "min.insync.replicas"
	offsetsTopic      = "__consumer_offsets"
	transactionsTopic = "__transaction_state"
)

var smallInternalTopics = slices.Concat(patient, []string{"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"})

func copies(count int) expectation {
	return func(p partitionState) error { return differs("replica count", len(p.Replicas), count) }
}

// tryDefaultTopic asks for a topic without a replica count.
func (n *node) tryDefaultTopic(name string, timeoutMillis int32) kmsg.CreateTopicsResponseTopic {
	req := spreadRequest(name, 1, -1)
	req.TimeoutMillis = timeoutMillis
	return n.conn().Do(req).(*kmsg.CreateTopicsResponse).Topics[0]
}

func (n *node) defaultTopic(name string, wantReplicas int) kafkatest.Topic {
	c := n.cluster
	c.t.Helper()
	created := n.tryDefaultTopic(name, int32(kafkatest.Patience.Milliseconds()))
	requireCode(c.t, "create "+name, created.ErrorCode, nil)
	topic := kafkatest.Topic{Name: name, ID: created.TopicID}
	c.await(topic, copies(wantReplicas))
	return topic
}

// autoCreate returns the topic's code in the Metadata response.
func (n *node) autoCreate(name string) int16 {
	req := kafkatest.MetadataRequest(12, name)
	req.AllowAutoTopicCreation = true
	return n.conn().Do(req).(*kmsg.MetadataResponse).Topics[0].ErrorCode
}

func (n *node) tryWrite(topic kafkatest.Topic) int16 {
	return produced(n.conn().Do(produceRequest(topic, acksAll, kafkatest.Values("a")))).ErrorCode
}

// awaitInternalTopics uses both coordinators, which creates their topics.
func (c *cluster) awaitInternalTopics(replicas int) {
	c.t.Helper()
	for keyType, name := range []string{offsetsTopic, transactionsTopic} {
		req := kafkatest.FindGroupCoordinatorRequest(3, "key")
		req.CoordinatorType = int8(keyType)
		await(c.t, func() error {
			return kerr.ErrorForCode(c.witnesses()[0].conn().Do(req).(*kmsg.FindCoordinatorResponse).ErrorCode)
		})
		c.await(kafkatest.Topic{Name: name}, copies(replicas))
	}
}

func (n *node) awaitOnAdminPage(path, want string) {
	t := n.cluster.t
	t.Helper()
	await(t, func() error {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.process.AdminAddr+path, nil)
		must(t, err)
		response, err := http.DefaultClient.Do(req)
		must(t, err)
		page, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		return differs(fmt.Sprintf("%q in %s", want, path), strings.Contains(string(page), want), true)
	})
}

func TestThreeBrokersAreSafeByDefault(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, slices.Concat(smallInternalTopics, []string{"admin.listener=127.0.0.1:0"})...)
	c.awaitFeatures(2, false, "")
	c.run("a write needs two replicas", aWriteNeedsTwoReplicas)
	c.run("every way to make a topic gives three replicas", everyNewTopicHasThreeReplicas)
	c.run("a dead broker gets its replica", aDeadBrokerGetsItsReplica)
	c.run("a cordoned broker gets none", aCordonedBrokerGetsNoReplica)
	c.run("the minimum follows the replica count", theMinimumFollowsTheReplicaCount)
}

func aWriteNeedsTwoReplicas(t *testing.T, c *cluster) {
	topic, pair, leader := c.createTopic([]int32{1, 2, 3}), c.createTopic([]int32{1, 2}), c.node(1)
	lenient := c.createTopic([]int32{1, 2, 3}, minISR+"=1")
	c.node(3).stop()
	c.await(topic, inSync(1, 2))
	requireCode(t, "with two of three", leader.tryWrite(topic), nil)

	c.node(2).stop()
	c.await(topic, inSync(1), eligible(2))
	requireCode(t, "with one of three", leader.tryWrite(topic), kerr.NotEnoughReplicas)
	requireCode(t, "with one of two", leader.tryWrite(pair), nil)
	requireCode(t, "with one of three, and a minimum of 1", leader.tryWrite(lenient), nil)
	leader.awaitOnAdminPage("/metrics", "\nmillrace_under_min_isr_partitions 1\n")
	leader.awaitOnAdminPage("/page/report", `"underMinISR":1`)

	leader.configure(ofBroker, "", minISR+"=1")
	requireCode(t, "with a minimum of 1 for the cluster", leader.tryWrite(topic), nil)
	c.awaitSetting(ofTopic, topic.Name, minISR, "1 from DYNAMIC_DEFAULT_BROKER_CONFIG")
	leader.configure(ofBroker, "", minISR)
}

func everyNewTopicHasThreeReplicas(t *testing.T, c *cluster) {
	n := c.node(1)
	n.defaultTopic("asked", 3)
	requireCode(t, "add a partition", n.createPartitions("asked", 2), nil)
	n.autoCreate("automatic")
	requireEqual(t, "topic create", c.tool("topic", "create", "typed"), "Created topic typed with 1 partition and 3 replicas.\n")
	c.awaitInternalTopics(3)
	for _, name := range []string{"asked", "automatic", "typed", offsetsTopic} {
		c.await(kafkatest.Topic{Name: name}, copies(3))
		c.awaitSetting(ofTopic, name, minISR, "2 from DEFAULT_CONFIG")
	}

	requireEqual(t, "the broker's replicas", n.conn().Setting(ofBroker, "1", "default.replication.factor"), "3 from DEFAULT_CONFIG")
	requireEqual(t, "the broker's minimum", n.conn().Setting(ofBroker, "1", minISR), "2 from DEFAULT_CONFIG")
	for format, want := range map[string]string{"--json=false": minISR + " 2", "--json": `"min_insync_replicas": 2`} {
		if shown := c.tool("topic", "describe", "typed", format); !strings.Contains(strings.Join(strings.Fields(shown), " "), want) {
			t.Errorf("topic describe lacks %q:\n%s", want, shown)
		}
	}
}

func aDeadBrokerGetsItsReplica(_ *testing.T, c *cluster) {
	c.node(3).kill()
	c.awaitBrokers()
	topic := c.node(1).defaultTopic("during-an-outage", 3)
	c.node(c.await(topic, inSync(1, 2)).LeaderID).write(topic, acksAll, "a")
	c.start(c.node(3))
	c.await(topic, allInSync)
}

func aCordonedBrokerGetsNoReplica(_ *testing.T, c *cluster) {
	c.node(1).configure(ofBroker, "3", "cordoned.log.dirs=*")
	c.await(c.node(1).defaultTopic("beside-a-cordon", 2), inSync(1, 2))
	c.node(1).configure(ofBroker, "3", "cordoned.log.dirs")
	c.node(1).defaultTopic("after-the-cordon", 3)
}

func theMinimumFollowsTheReplicaCount(t *testing.T, c *cluster) {
	topic, leader := c.createTopic([]int32{1}), c.node(1)
	c.cut(leader, replicationListener)
	requireCode(t, "add two replicas", leader.reassign(topic, 1, 2, 3), nil)
	leader.write(topic, acksAll, "while they are added")
	c.awaitSetting(ofTopic, topic.Name, minISR, "1 from DEFAULT_CONFIG")
	c.heal()
	c.awaitSetting(ofTopic, topic.Name, minISR, "2 from DEFAULT_CONFIG")

	requireCode(t, "remove one", leader.reassign(topic, 1, 2), nil)
	c.awaitSetting(ofTopic, topic.Name, minISR, "1 from DEFAULT_CONFIG")
	c.node(2).stop()
	c.await(topic, inSync(1), eligible())
	leader.write(topic, acksAll, "alone")
}

func TestAClusterThatIsStartingMakesNoThinTopics(t *testing.T) {
	t.Parallel()
	c := newCluster(t, threeBrokers, slices.Concat(smallInternalTopics, []string{"new.broker.wait.ms=300000"})...)
	first := c.node(1)
	c.start(first, c.node(4))
	producer, err := kgo.NewClient(kgo.SeedBrokers(first.addr()), kgo.AllowAutoTopicCreation())
	must(t, err)
	defer producer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*kafkatest.Patience)
	defer cancel()
	delivered := make(chan error, 1)
	producer.Produce(ctx, &kgo.Record{Topic: "produced"}, func(_ *kgo.Record, err error) { delivered <- err })

	requireHeldBack := func() {
		requireCode(t, "CreateTopics", first.tryDefaultTopic("asked", 300).ErrorCode, kerr.RequestTimedOut)
		await(t, func() error {
			return differs("auto-creation", first.autoCreate("automatic"), kerr.LeaderNotAvailable.Code)
		})
		found := first.conn().Do(kafkatest.FindGroupCoordinatorRequest(3, "g")).(*kmsg.FindCoordinatorResponse)
		requireCode(t, "FindCoordinator", found.ErrorCode, kerr.CoordinatorNotAvailable)
	}
	requireHeldBack()
	c.spreadTopic("thin-on-purpose", 1, 1)
	c.start(c.node(2))
	requireHeldBack()

	c.node(3).spawn()
	created := first.tryDefaultTopic("asked", int32(kafkatest.Patience.Milliseconds()))
	requireCode(t, "CreateTopics that waits", created.ErrorCode, nil)
	requireEqual(t, "its replicas", created.ReplicationFactor, 3)
	c.node(3).process.AwaitReady()
	must(t, <-delivered)
	c.await(kafkatest.Topic{Name: "produced"}, copies(3))
	c.awaitInternalTopics(3)
}

func TestSmallerClustersUseAllTheirBrokers(t *testing.T) {
	t.Parallel()
	for name, small := range map[string]struct {
		layout  []roles
		brokers int
		waitMs  int
	}{
		"two brokers":                    {[]roles{combined, brokerOnly}, 2, 500},
		"one broker and two controllers": {[]roles{combined, controllerOnly, controllerOnly}, 1, 500},
		"a lone broker does not wait":    {[]roles{combined}, 1, 300_000},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, small.layout, slices.Concat(smallInternalTopics, []string{fmt.Sprint("new.broker.wait.ms=", small.waitMs)})...)
			topic := c.node(1).defaultTopic("t", small.brokers)
			c.awaitSetting(ofTopic, topic.Name, minISR, "1 from DEFAULT_CONFIG")
			c.awaitInternalTopics(small.brokers)
			for _, name := range []string{offsetsTopic, transactionsTopic} {
				warning := fmt.Sprintf(`--replicas 3" topic=%s replicas=%d`, name, small.brokers)
				if len(small.layout) > 1 {
					await(t, func() error { return c.node(1).hasLogged(warning) })
				} else if c.node(1).hasLogged(warning) == nil {
					t.Errorf("a lone node warns of the replicas of %s", name)
				}
			}
			shown := c.node(1).conn().Setting(ofBroker, "1", "default.replication.factor")
			requireEqual(t, "the broker's replicas", shown, fmt.Sprint(small.brokers, " from DEFAULT_CONFIG"))
		})
	}
}

func TestTheCoordinatorsTopicsGetAtLeastTheDefaultReplicas(t *testing.T) {
	t.Parallel()
	for factor, want := range map[int]int{2: 2, 3: 3, 5: 3} {
		t.Run(fmt.Sprint("default.replication.factor=", factor), func(t *testing.T) {
			settings := []string{fmt.Sprint("default.replication.factor=", factor), "new.broker.wait.ms=0"}
			c := newCluster(t, threeBrokers, slices.Concat(smallInternalTopics, settings)...)
			first := c.node(1)
			c.start(first, c.node(4))
			for keyType, name := range []string{offsetsTopic, transactionsTopic} {
				first.autoCreate(name)
				requireCode(t, "create "+name, first.tryDefaultTopic(name, 5000).ErrorCode, kerr.InvalidReplicationFactor)
				req := kafkatest.FindGroupCoordinatorRequest(3, "key")
				req.CoordinatorType = int8(keyType)
				found := first.conn().Do(req).(*kmsg.FindCoordinatorResponse)
				requireCode(t, "FindCoordinator", found.ErrorCode, kerr.CoordinatorNotAvailable)
			}
			shown := first.conn().Setting(ofBroker, "1", "offsets.topic.replication.factor")
			requireEqual(t, "the broker's setting", shown, fmt.Sprint(want, " from DEFAULT_CONFIG"))

			c.start(c.node(2))
			if want == 3 {
				c.start(c.node(3))
			}
			c.awaitInternalTopics(want)
		})
	}
}

func TestAGivenOneKeepsItsMeaning(t *testing.T) {
	t.Parallel()
	c := newCluster(t, threeBrokers, slices.Concat(smallInternalTopics, []string{"default.replication.factor=1", "new.broker.wait.ms=300000"})...)
	leader := c.node(1)
	leader.settings, c.node(2).settings = []string{minISR + "=1"}, []string{minISR + "=1"}
	c.start(leader, c.node(4))
	leader.defaultTopic("early", 1)
	c.start(c.node(2), c.node(3))
	leader.defaultTopic("late", 1)
	c.awaitInternalTopics(3)

	topic := c.createTopic([]int32{1, 2, 3})
	requireEqual(t, "while a broker has the default", leader.conn().Setting(ofTopic, topic.Name, minISR), "2 from STATIC_BROKER_CONFIG")
	c.node(3).stop()
	c.node(3).settings = leader.settings
	c.start(c.node(3))
	c.awaitSetting(ofTopic, topic.Name, minISR, "1 from STATIC_BROKER_CONFIG")
	c.stopTogether(c.node(2), c.node(3))
	c.await(topic, inSync(1))
	leader.write(topic, acksAll, "alone")
}

// upgradeRaisesTheMinimum takes a cluster of threeBrokers at level 1, and a way to replace a node with one of level 2.
func upgradeRaisesTheMinimum(t *testing.T, c *cluster, upgrade func(*node)) {
	topic, leader := c.createTopic([]int32{1, 2, 3}), c.node(1)
	restart := func(n *node) {
		n.stop()
		upgrade(n)
		c.start(n)
	}
	writeAlone := func() int16 {
		c.await(topic, allInSync)
		c.stopTogether(c.node(2), c.node(3))
		c.await(topic, inSync(1), ledBy(1))
		defer c.start(c.node(2), c.node(3))
		return leader.tryWrite(topic)
	}
	restart(leader)
	c.awaitSetting(ofTopic, topic.Name, minISR, "1 from DEFAULT_CONFIG")
	requireCode(t, "alone at level 1", writeAlone(), nil)
	leader.defaultTopic("during-the-upgrade", 3)

	for _, n := range c.except(leader) {
		restart(n)
	}
	c.awaitSetting(ofTopic, topic.Name, minISR, "2 from DEFAULT_CONFIG")
	requireCode(t, "alone at level 2", writeAlone(), kerr.NotEnoughReplicas)
}

func TestTheMinimumRisesWithTheFeatureLevel(t *testing.T) {
	t.Parallel()
	c := newCluster(t, threeBrokers, patient...)
	for _, n := range c.nodes {
		n.settings = []string{firstLevelOnly}
	}
	c.start(c.nodes...)
	upgradeRaisesTheMinimum(t, c, func(n *node) { n.settings = nil })
}

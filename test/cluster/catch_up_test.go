package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

func TestAFollowerCatchesUpWithALogThatHasShrunk(t *testing.T) {
	c := startCluster(t, threeBrokers, slices.Concat(patient, []string{
		"log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50", "log.segment.bytes=1048576", "transaction.state.log.num.partitions=1",
		"transaction.state.log.replication.factor=3",
	})...)
	c.run("retention has passed its end", followAfterRetention)
	c.run("DeleteRecords has passed its end", func(t *testing.T, c *cluster) { followAfterDeletion(t, c, 30) })
	c.run("DeleteRecords has passed only its start", func(t *testing.T, c *cluster) { followAfterDeletion(t, c, 2) })
	c.run("DeleteRecords has emptied the log", func(t *testing.T, c *cluster) { followAfterDeletion(t, c, 43) })
	c.run("DeleteRecords has cut a batch in two", followIntoABatch)
	c.run("the leader has compacted", followAfterCompaction)
}

// leaveBehind gives nodes 1 and 2 a topic with three records, and kills node 2.
func (c *cluster) leaveBehind(settings ...string) (kafkatest.Topic, []string) {
	topic, values := c.createTopic([]int32{1, 2}, settings...), []string{"a", "b", "c"}
	for _, value := range values {
		c.node(1).write(topic, acksAll, value)
	}
	c.node(2).kill()
	c.await(topic, inSync(1))
	return topic, values
}

// handOver brings node 2 back, and has it lead once it has caught up.
func (c *cluster) handOver(topic kafkatest.Topic) *node {
	c.t.Helper()
	c.start(c.node(2))
	c.await(topic, allInSync)
	c.node(1).kill()
	c.await(topic, ledBy(2))
	return c.node(2)
}

// requireLeadsFrom checks a leader's first offset and its records from there on, before and after a crash.
func (c *cluster) requireLeadsFrom(leader *node, topic kafkatest.Topic, start int64, values []string) {
	c.t.Helper()
	check := func() {
		c.t.Helper()
		await(c.t, func() error { return leader.serves(kafkatest.FetchRequest(12, topic, 0, start), values...) })
		requireEqual(c.t, "the first offset", leader.conn().Offset(topic, 0, kafkatest.Earliest), start)
		requireCode(c.t, "a fetch below it", fetched(leader.conn().Do(kafkatest.FetchRequest(12, topic, 0, start-1))).ErrorCode, kerr.OffsetOutOfRange)
	}
	check()
	leader.write(topic, acksAll, "later")
	values = append(values, "later")
	leader.kill()
	c.start(leader)
	c.await(topic, ledBy(leader.id))
	check()
}

func (n *node) deleteBelow(topic kafkatest.Topic, offset int64) {
	n.cluster.t.Helper()
	reply := n.conn().Do(&kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: int32(kafkatest.Patience.Milliseconds()), Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}})
	requireCode(n.cluster.t, "DeleteRecords", reply.(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].ErrorCode, nil)
}

func followAfterRetention(t *testing.T, c *cluster) {
	topic, values := c.leaveBehind()
	leader := c.node(1)
	values = append(values, leader.fill(topic, 40)...)
	// Fifteen batches fill a segment, so this leaves the second and the third.
	leader.configure(kmsg.ConfigResourceTypeTopic, topic.Name, "retention.bytes=1048576")
	const start = 3 + 15
	await(t, func() error {
		return differs("the first offset", leader.conn().Offset(topic, 0, kafkatest.Earliest), start)
	})
	c.requireLeadsFrom(c.handOver(topic), topic, start, values[start:])
}

func followAfterDeletion(_ *testing.T, c *cluster, start int64) {
	topic, values := c.leaveBehind()
	values = append(values, c.node(1).fill(topic, 40)...)
	c.node(1).deleteBelow(topic, start)
	c.requireLeadsFrom(c.handOver(topic), topic, start, values[start:])
}

func followIntoABatch(t *testing.T, c *cluster) {
	topic, _ := c.leaveBehind()
	c.node(1).write(topic, acksAll, "d")
	c.node(1).write(topic, acksAll, "e", "f", "g")
	c.node(1).write(topic, acksAll, "h")
	c.node(1).deleteBelow(topic, 5)
	leader := c.handOver(topic)
	requireEqual(t, "the first offset", leader.conn().Offset(topic, 0, kafkatest.Earliest), 5)
	requireEqual(t, "the records", c.readToTheEnd(topic), []string{"5 =f", "6 =g", "7 =h"})
}

// readToTheEnd gives the offset, key and value of each committed record in partition 0.
func (c *cluster) readToTheEnd(topic kafkatest.Topic) []string {
	c.t.Helper()
	r := c.startReader(topic, kgo.ReadCommitted())
	_, high := c.ends(topic)
	r.awaitPositions(high)
	return collect(r.records()[0], func(r *kgo.Record) string { return fmt.Sprintf("%d %s=%s", r.Offset, r.Key, r.Value) })
}

// The follower must cope with gaps between batches, within them, and in a producer's sequence, and must still
// end the transaction that it saw begin.
func followAfterCompaction(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2}, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")
	producer := c.newClient(kgo.TransactionalID("compacted"), kgo.DefaultProduceTopic(topic.Name), kgo.ProducerBatchCompression(kgo.NoCompression()))
	latest := map[string]string{}
	send := func(round int, keys ...string) (sent map[string]string) {
		records := collect(keys, func(key string) *kgo.Record {
			return &kgo.Record{Key: []byte(key), Value: append(fmt.Append(nil, round, "|"), make([]byte, 32<<10)...)}
		})
		must(t, producer.BeginTransaction())
		must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		sent = map[string]string{}
		for _, r := range records {
			sent[string(r.Key)] = fmt.Sprintf("%d %s=%d", r.Offset, r.Key, round)
		}
		return sent
	}
	send(0, "aborted", "a")
	c.node(2).kill()
	must(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	for round := 1; round <= 40; round++ {
		sent, commit := send(round, "a", fmt.Sprint("k", round%7), "b"), round%4 != 0
		must(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)))
		if commit {
			maps.Copy(latest, sent)
		}
	}
	await(t, func() error {
		if entries, err := c.node(1).stored(topic, 0); err != nil || len(entries) > 110 {
			return fmt.Errorf("the leader still has %d records and markers: %w", len(entries), err)
		}
		return nil
	})
	c.handOver(topic)
	last := map[string]string{}
	for _, record := range c.readToTheEnd(topic) {
		var offset, round int
		var key string
		_, err := fmt.Sscan(strings.Replace(record, "=", " ", 1), &offset, &key, &round)
		if last[key] = record; err != nil || round%4 == 0 {
			t.Errorf("read %s, which was aborted", record)
		}
	}
	requireEqual(t, "each key's last record", last, latest)
}

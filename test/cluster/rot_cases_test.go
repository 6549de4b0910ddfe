package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
)

// This file has the cases of scrub_test.go in which damage meets another event: a read, a crash, a truncation, an upgrade.

func rotJustAfterARead(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2)
	endTailing()
	for i, f := range []field{payload, offsetField} {
		c.requireAllRead(r)
		c.node(1).batches(r.Topic)[9+i].flip(t, f)
	}
	c.requireAllRead(r)
	c.awaitFindings(r.Name, "1 repaired 18-20", "1 repaired 20-22")
}

// transact writes a transaction of one record for each outcome, so that the markers have the odd offsets.
func (c *cluster) transact(topic kafkatest.Topic, commits ...kgo.TransactionEndTry) {
	c.t.Helper()
	producer := c.newClient(kgo.TransactionalID(topic.Name), kgo.DefaultProduceTopic(topic.Name))
	for i, commit := range commits {
		must(c.t, producer.BeginTransaction())
		must(c.t, producer.ProduceSync(c.t.Context(), &kgo.Record{Value: []byte(withPadding(fmt.Sprint(2 * i)))}).FirstErr())
		must(c.t, producer.EndTransaction(c.t.Context(), commit))
	}
	c.consumeUpTo(topic, kgo.ReadCommitted(), int64(2*len(commits))) // which waits for the last marker
}

// Zeros take an abort marker that a commit follows, and a commit marker that an abort follows. A new replica then goes by the log alone.
func rotOfMarkers(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2})
	c.transact(topic, kgo.TryAbort, kgo.TryCommit, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit)
	c.node(2).stop()
	must(t, os.RemoveAll(c.node(2).partitionDir(topic, 0)))
	batches := c.node(1).batches(topic)
	for _, lost := range []storedBatch{batches[1], batches[5]} {
		overwrite(t, lost.path, lost.position, make([]byte, lost.size))
	}
	endTailing()
	c.start(c.node(2))
	committed := []string{"2=2", "4=4", "8=8"}
	requireEqual(t, "committed records", c.consumeUpTo(topic, kgo.ReadCommitted(), 10), committed)
	c.await(topic, allInSync)
	c.node(1).stop()
	c.await(topic, ledBy(2))
	requireEqual(t, "committed records of the new replica", c.consumeUpTo(topic, kgo.ReadCommitted(), 10), committed)
}

func rotInAnEpochThatRecoveryReads(t *testing.T, c *cluster) {
	topics := map[int]rotting{28: c.newRotting(2), 29: c.newRotting(2)}
	c.node(2).kill()
	for place, r := range topics {
		c.node(2).batches(r.Topic)[place].flip(t, field{at: 13, mask: 1})
	}
	c.start(c.node(2))
	for place, r := range topics {
		c.await(r.Topic, ledBy(2))
		c.requireAllRead(r)
		c.awaitFindings(r.Name, fmt.Sprintf("2 repaired %d-%d", 2*place, 2*place+2))
	}
}

// A start cuts the active segment's .txnindex where it is not well formed.
func rotInTheAbortsThatAStartReads(t *testing.T, c *cluster) {
	topic, n := c.createTopic([]int32{2}), c.node(2)
	c.transact(topic, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort)
	n.stop()
	flipBit(t, filepath.Join(n.partitionDir(topic, 0), "00000000000000000000.txnindex"), 1, 0x01)
	c.start(n)
	c.awaitFindings(topic.Name, "2 repaired 0-0")
	requireEqual(t, "committed records", c.consumeUpTo(topic, kgo.ReadCommitted(), 6), []string{"2=2"})
}

func rotBeforeATruncation(t *testing.T, c *cluster) {
	topic, old := c.createTopic([]int32{1, 2, 3}), c.node(1)
	old.write(topic, acksAll, withPadding("a"))
	c.cut(old, replicationListener)
	old.write(topic, acksLeader, "only here")
	old.stop()
	c.heal()
	c.await(topic, ledBy(2))
	c.node(2).write(topic, acksAll, "b")
	c.cut(old, replicationListener)
	c.start(old)
	old.batches(topic)[0].flip(t, payload)
	c.heal()
	c.await(topic, allInSync)
	old.awaitStored(topic, "a", "b")
}

// Brokers may not ask each other for batches yet. No record is given up meanwhile that another replica may have.
func TestBitRotAtTheFirstFeatureLevel(t *testing.T) {
	t.Parallel()
	c := newCluster(t, threeBrokers, scrubbingFast...)
	c.node(4).settings = []string{firstLevelOnly}
	c.start(c.nodes...)
	c.awaitFeatures(1, false, "node 4")
	header, records, sole, active := c.newRotting(1, 2), c.newRotting(1, 2), c.newRotting(1), c.newRotting(1, 2)
	c.node(1).stop()
	c.node(1).batches(header.Topic)[9].flip(t, offsetField)
	c.node(1).batches(records.Topic)[9].flip(t, payload)
	c.node(1).batches(sole.Topic)[9].flip(t, payload)
	c.node(1).batches(active.Topic)[29].flip(t, payload)
	c.start(c.node(1))
	for _, r := range []rotting{header, records, active} {
		c.await(r.Topic, allInSync)
		c.node(1).elect(r.Topic, 0)
	}
	c.await(header.Topic, ledBy(1))
	c.requireAllRead(header)
	c.requireAllRead(sole, 18, 19)
	c.requireAllRead(active)
	c.node(1).awaitStored(active.Topic, active.values...)

	c.await(records.Topic, ledBy(1))
	reader := c.startReader(records.Topic, kgo.ReadUncommitted())
	await(t, func() error {
		waitsForLevel := func(f finding) bool { return f.Outcome == "waiting" && strings.Contains(f.Detail, "feature level 2") }
		return differs("it waits for the level", slices.ContainsFunc(c.findings(records.Name), waitsForLevel), true)
	})
	c.node(1).awaitFormat(1)
	c.node(4).restartWith()
	requireEqual(t, "records", reader.valuesUpTo(60), records.placed())
}

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
)

const paddingBytes = 4000

func padded(value string) []byte { return append([]byte(value+"|"), make([]byte, paddingBytes)...) }

// compaction is the chore of writing and deleting keys in a topic that is compacted all the time.
type compaction struct {
	topic        kafkatest.Topic
	keys         registers
	acknowledged []acknowledgement
	sent         int
}

const tombstoneLife = 2 * time.Second

func (c *cluster) newCompaction() *compaction {
	return &compaction{keys: registers{}, topic: c.spreadTopic("compacted", 1, -1, "cleanup.policy=compact", "segment.ms=300",
		"min.cleanable.dirty.ratio=0.01", fmt.Sprint("delete.retention.ms=", tombstoneLife.Milliseconds()))}
}

func (c *compaction) step(ctx context.Context, client *kgo.Client) error {
	var records []*kgo.Record
	for _, key := range rand.Perm(100)[:3] {
		record := &kgo.Record{Topic: c.topic.Name, Key: fmt.Append(nil, "key ", key)}
		if c.sent++; rand.IntN(4) > 0 {
			record.Value = padded(fmt.Sprint("value ", c.sent))
		}
		c.keys.attempt(string(record.Key), title(record.Value))
		records = append(records, record)
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	for _, record := range records {
		c.keys.confirm(string(record.Key))
		c.acknowledged = append(c.acknowledged, acknowledgement{title(record.Value), record.Offset})
	}
	return nil
}

func (c *compaction) audit(cl *cluster, found findings) {
	cl.t.Helper()
	var log served
	kafkatest.Eventually(cl.t, "the topic is read too quickly to miss a tombstone", func() bool {
		began := time.Now()
		log = cl.readBack(c.topic, 0, 0)
		return time.Since(began) < tombstoneLife
	})
	c.keys.audit(log.latest, lost, found)
	for _, record := range c.acknowledged {
		if got, kept := log.values[record.offset]; kept && got != record.value {
			found.note(moved, "%s has %q in place of %q at %d", log.name, got, record.value, record.offset)
		}
	}
}

func (c *compaction) finish(cl *cluster) {
	cl.t.Helper()
	kafkatest.Eventually(cl.t, "compaction has removed records", func() bool {
		log := cl.readBack(c.topic, 0, 0)
		return int64(len(log.values)) < log.end
	})
}

// A queue is a partition that grows at its end and shrinks at its start.
type queue struct {
	topic        kafkatest.Topic
	acknowledged []acknowledgement
	sent         int
	leastStart   int64 // clients were told that all before it is gone
}

// grow returns the offset that follows the new records.
func (q *queue) grow(ctx context.Context, client *kgo.Client) (end int64, err error) {
	records := make([]*kgo.Record, 3)
	for i := range records {
		q.sent++
		records[i] = &kgo.Record{Topic: q.topic.Name, Value: padded(fmt.Sprint("record ", q.sent))}
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return 0, err
	}
	for _, record := range records {
		q.acknowledged, end = append(q.acknowledged, acknowledgement{title(record.Value), record.Offset}), record.Offset+1
	}
	return end, nil
}

// auditFrom takes the latest offset at which the log may start.
func (q *queue) auditFrom(log served, mostStart int64, found findings) {
	log.auditKept(q.acknowledged, min(log.start, mostStart), lost, found)
	if log.start < q.leastStart {
		found.note(returned, "%s starts at %d, and had started at %d", log.name, log.start, q.leastStart)
	}
}

func (q *queue) finish(c *cluster) {
	c.t.Helper()
	kafkatest.Eventually(c.t, "the start of "+q.topic.Name+" has moved", func() bool { return c.readBack(q.topic, 0, 0).start > 0 })
}

// retention is the chore of writing to a topic that keeps only its last few segments.
type retention struct {
	queue
	// Each replica deletes on its own, so only without others can the start never go back.
	soleReplica bool
}

const retainedRecords = 10

func (c *cluster) newRetention() *retention {
	// A leader also counts the records that a cut may take from it, for which the doubling leaves room.
	topic := c.spreadTopic("retained", 1, -1, "segment.ms=200", fmt.Sprint("retention.bytes=", 2*retainedRecords*paddingBytes))
	return &retention{queue{topic: topic}, len(c.nodes) == 1}
}

func (r *retention) step(ctx context.Context, client *kgo.Client) error {
	if _, err := r.grow(ctx, client); err != nil || !r.soleReplica {
		return err
	}
	starts, err := kadm.NewClient(client).ListStartOffsets(ctx, r.topic.Name)
	if err := cmp.Or(err, starts.Error()); err != nil {
		return err
	}
	r.leastStart = max(r.leastStart, starts[r.topic.Name][0].Offset)
	return nil
}

func (r *retention) audit(c *cluster, found findings) {
	c.t.Helper()
	log := c.readBack(r.topic, 0, 0)
	r.auditFrom(log, log.end-retainedRecords, found)
}

// trimming is the chore of writing to a topic and calling DeleteRecords, mostly within the segment that is being written.
type trimming struct {
	queue
	mostStart int64 // the highest that was asked for
}

func (c *cluster) newTrimming() *trimming {
	return &trimming{queue: queue{topic: c.spreadTopic("trimmed", 1, -1, "segment.bytes=1048576")}}
}

func (t *trimming) step(ctx context.Context, client *kgo.Client) error {
	end, err := t.grow(ctx, client)
	if err != nil || rand.IntN(3) > 0 {
		return err
	}
	t.mostStart = max(t.mostStart, end-rand.Int64N(8))
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: t.topic.Name, At: t.mostStart})
	results, err := kadm.NewClient(client).DeleteRecords(ctx, offsets)
	if err := cmp.Or(err, results.Error()); err != nil {
		return err
	}
	t.leastStart = t.mostStart
	return nil
}

func (t *trimming) audit(c *cluster, found findings) {
	c.t.Helper()
	t.auditFrom(c.readBack(t.topic, 0, 0), t.mostStart, found)
}

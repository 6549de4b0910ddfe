package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const (
	takenBack  anomaly = "taken back from a consumer"
	returned   anomaly = "returned after its deletion"
	lostOffset anomaly = "lost offset commit"
)

// served is what a leader gives consumers of a partition.
type served struct {
	name       string
	start, end int64
	values     map[int64]string  // by offset; empty for a tombstone
	latest     map[string]string // by key
}

// readBack reads a partition from an offset, or from its start if that is later, up to its high watermark.
func (c *cluster) readBack(topic kafkatest.Topic, partition int32, from int64) (log served) {
	c.t.Helper()
	await(c.t, func() (err error) {
		described := c.witnesses()[0].describe(topic.Name)
		if err := kerr.ErrorForCode(described.ErrorCode); err != nil {
			return err
		}
		leader := described.Partitions[partition].LeaderID
		if leader == noLeader {
			return fmt.Errorf("%s-%d has no leader", topic.Name, partition)
		}
		log, err = c.node(leader).readBack(topic, partition, from)
		return err
	})
	return log
}

func (n *node) readBack(topic kafkatest.Topic, partition int32, from int64) (log served, err error) {
	n.cluster.t.Helper()
	bound := func(which int64) int64 {
		found := n.conn().Do(kafkatest.ListOffsetsRequest(7, topic, partition, which)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
		err = errors.Join(err, kerr.ErrorForCode(found.ErrorCode))
		return found.Offset
	}
	log = served{fmt.Sprintf("%s-%d at %v", topic.Name, partition, n), bound(kafkatest.Earliest), bound(kafkatest.Latest), map[int64]string{}, map[string]string{}}
	for position := max(from, log.start); err == nil && position < log.end; {
		result := fetched(n.conn().Do(kafkatest.FetchRequest(12, topic, partition, position)))
		batches, _, splitErr := kafkatest.SplitBatches(result.RecordBatches)
		must(n.cluster.t, splitErr)
		if len(batches) == 0 {
			return log, fmt.Errorf("%s gives nothing at %d of %d (error code %d)", log.name, position, log.end, result.ErrorCode)
		}
		for _, batch := range batches {
			records, decodeErr := kafkatest.RecordsOf(batch)
			must(n.cluster.t, decodeErr)
			for _, record := range records {
				log.values[batch.FirstOffset+int64(record.OffsetDelta)] = title(record.Value)
				log.latest[string(record.Key)] = title(record.Value)
			}
			position = batch.FirstOffset + int64(batch.LastOffsetDelta) + 1
		}
	}
	return log, err
}

// auditKept notes a record that is not at its offset, unless that lies below from.
func (log served) auditKept(promised []acknowledgement, from int64, kind anomaly, found findings) {
	for _, record := range promised {
		if got := log.values[record.offset]; record.offset >= from && got != record.value {
			found.note(kind, "%s has %q in place of %q at %d, and ends at %d", log.name, got, record.value, record.offset, log.end)
		}
	}
}

// A ledger is a load that can be audited while it runs. Each audit reads what has come since the one before.
type ledger struct {
	*load
	audited []int64 // by partition
}

func newLedger(l *load) *ledger { return &ledger{l, make([]int64, len(l.partitions))} }

func (l *ledger) audit(found findings) {
	l.cluster.t.Helper()
	for partition, from := range l.audited {
		l.mu.Lock()
		acknowledged := slices.Concat(l.partitions[partition].acknowledged...)
		consumed := collect(l.partitions[partition].consumed, func(e entry) acknowledgement { return acknowledgement{e.value, e.offset} })
		l.mu.Unlock()
		log := l.cluster.readBack(l.topic, int32(partition), from)
		log.auditKept(acknowledged, from, lost, found)
		log.auditKept(consumed, from, takenBack, found)
		l.audited[partition] = log.end
	}
}

// checkAgain checks what the consumer of a finished load has read, and that a new consumer reads the same.
func (l *transactionLoad) checkAgain() findings {
	l.cluster.t.Helper()
	late := l.cluster.startReader(l.topic, kgo.ReadCommitted())
	found := l.check(l.consumer)
	maps.Copy(found, l.check(late))
	same := func(a, b *kgo.Record) bool { return a.Offset == b.Offset && slices.Equal(a.Value, b.Value) }
	for partition, early := range l.consumer.records() {
		if !slices.EqualFunc(early, late.records()[partition], same) {
			found.note(takenBack, "a new consumer reads other records in partition %d", partition)
		}
	}
	return found
}

// deleted is the value of a key that has none.
const deleted = ""

// registers has the values that each key may have: the last that was acknowledged or seen, and then those in doubt.
type registers map[string][]string

func (r registers) attempt(key, value string) {
	if r[key] == nil {
		r[key] = []string{deleted}
	}
	r[key] = append(r[key], value)
}

// confirm says that the last attempt was acknowledged.
func (r registers) confirm(key string) { r[key] = r[key][len(r[key])-1:] }

// audit takes the keys' present values, and notes one that is too old as the given kind.
func (r registers) audit(present map[string]string, kind anomaly, found findings) {
	for key, allowed := range r {
		switch i := slices.Index(allowed, present[key]); {
		case i >= 0:
			r[key] = allowed[i:]
		case allowed[0] == deleted:
			found.note(returned, "%s has %q", key, present[key])
		default:
			found.note(kind, "%s has %q, want one of %q", key, present[key], allowed)
		}
	}
}

func TestRegistersNameEachAnomaly(t *testing.T) {
	for name, c := range map[string]struct {
		acknowledged, inDoubt string
		seen                  []string
		want                  []anomaly
	}{
		"the doubtful write lands late": {"new", "newer", []string{"new", "newer"}, nil},
		"the doubtful write goes again": {"new", "newer", []string{"newer", "new"}, []anomaly{lost}},
		"an older value":                {"new", "newer", []string{"old"}, []anomaly{lost}},
		"no value":                      {"new", "newer", []string{deleted}, []anomaly{lost}},
		"a deletion is undone":          {deleted, "newer", []string{"old"}, []anomaly{returned}},
	} {
		r, found := registers{}, findings{}
		for _, value := range []string{"old", c.acknowledged} {
			r.attempt("key", value)
			r.confirm("key")
		}
		r.attempt("key", c.inDoubt)
		for _, value := range c.seen {
			r.audit(map[string]string{"key": value}, lost, found)
		}
		requireEqual(t, name, slices.Sorted(maps.Keys(found)), c.want)
	}
}

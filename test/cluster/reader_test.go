package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A reader consumes every partition of a topic from its start, until the test ends.
type reader struct {
	cluster *cluster

	mu      sync.Mutex
	next    []int64         // by partition; markers count
	read    [][]*kgo.Record // by partition, without markers and padding
	failure error
}

func (c *cluster) startReader(topic kafkatest.Topic, isolation kgo.IsolationLevel) *reader {
	c.t.Helper()
	partitions := len(c.witnesses()[0].describe(topic.Name).Partitions)
	r := &reader{cluster: c, next: make([]int64, partitions), read: make([][]*kgo.Record, partitions)}
	client := c.newClient(kgo.ConsumeTopics(topic.Name), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(), kgo.FetchMaxWait(200*time.Millisecond))
	ctx := c.t.Context()
	go func() {
		for fetches := client.PollFetches(ctx); ctx.Err() == nil; fetches = client.PollFetches(ctx) {
			r.take(fetches)
		}
	}()
	return r
}

func (r *reader) take(fetches kgo.Fetches) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = cmp.Or(r.failure, fetches.Err())
	for record := range fetches.RecordsAll() {
		if r.next[record.Partition] = record.Offset + 1; !record.Attrs.IsControl() {
			r.read[record.Partition] = append(r.read[record.Partition],
				&kgo.Record{Offset: record.Offset, Key: slices.Clone(record.Key), Value: []byte(title(record.Value))})
		}
	}
}

func (r *reader) positions() []int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	must(r.cluster.t, r.failure)
	return slices.Clone(r.next)
}

func (r *reader) records() [][]*kgo.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.read)
}

// awaitPositions waits until the reader has passed everything below these offsets.
func (r *reader) awaitPositions(ends []int64) {
	r.cluster.t.Helper()
	await(r.cluster.t, func() error {
		for partition, position := range r.positions() {
			if position < ends[partition] {
				return fmt.Errorf("the consumer is at %d in partition %d, short of %d", position, partition, ends[partition])
			}
		}
		return nil
	})
}

// ends returns the last stable offset and the high watermark of each partition.
func (c *cluster) ends(topic kafkatest.Topic) (stable, high []int64) {
	c.t.Helper()
	await(c.t, func() (err error) {
		stable, high = nil, nil
		for _, p := range c.witnesses()[0].describe(topic.Name).Partitions {
			if !slices.Contains(idsOf(c.witnesses()), p.LeaderID) {
				return fmt.Errorf("the leader of partition %d is %d", p.Partition, p.LeaderID)
			}
			latest := func(isolation int8) int64 {
				req := kafkatest.ListOffsetsRequest(7, topic, p.Partition, kafkatest.Latest)
				req.IsolationLevel = isolation
				found := c.node(p.LeaderID).conn().Do(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
				err = errors.Join(err, kerr.ErrorForCode(found.ErrorCode))
				return found.Offset
			}
			stable, high = append(stable, latest(1)), append(high, latest(0))
		}
		return err
	})
	return stable, high
}

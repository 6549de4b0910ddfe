package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// Values of acks.
const (
	acksLeader int16 = 1
	acksAll    int16 = -1
)

func produceRequest(topic kafkatest.Topic, acks int16, batch kafkatest.Batch) *kmsg.ProduceRequest {
	req := kafkatest.ProduceRequest(12, topic, 0, batch.Bytes())
	req.Acks = acks
	return req
}

func produced(reply kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return reply.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func fetched(reply kmsg.Response) kmsg.FetchResponseTopicPartition {
	return reply.(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

// write stores one batch in partition 0, which this node must lead.
func (n *node) write(topic kafkatest.Topic, acks int16, values ...string) {
	n.cluster.t.Helper()
	result := produced(n.conn().Do(produceRequest(topic, acks, kafkatest.Values(values...))))
	requireCode(n.cluster.t, fmt.Sprint("produce to ", n), result.ErrorCode, nil)
}

// fill stores that many batches of 64 KiB in partition 0, and returns their values.
func (n *node) fill(topic kafkatest.Topic, batches int) (values []string) {
	n.cluster.t.Helper()
	for i := range batches {
		values = append(values, fmt.Sprint(i, "|", string(kafkatest.Noise(64<<10))))
		n.write(topic, acksAll, values[i])
	}
	return values
}

// An entry is a record at its place in a log.
type entry struct {
	offset int64
	epoch  int32
	value  string
}

func entriesOf(batches []kmsg.RecordBatch) (entries []entry, err error) {
	for _, batch := range batches {
		records, err := kafkatest.RecordsOf(batch)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			entries = append(entries, entry{batch.FirstOffset + int64(record.OffsetDelta), batch.PartitionLeaderEpoch, title(record.Value)})
		}
	}
	return entries, nil
}

// title drops the padding that follows a bar. The batches' checksums vouch for it.
func title(value []byte) string {
	before, _, _ := bytes.Cut(value, []byte("|"))
	return string(before)
}

func differingValues(what string, entries []entry, want []string) error {
	return differs(what, collect(entries, func(e entry) string { return e.value }), collect(want, func(v string) string { return title([]byte(v)) }))
}

// serves checks that a consumer who begins with this Fetch gets these values, with the high watermark just after them.
func (n *node) serves(req *kmsg.FetchRequest, values ...string) error {
	n.cluster.t.Helper()
	position := &req.Topics[0].Partitions[0].FetchOffset
	end := *position + int64(len(values))
	var all []entry
	// A reply may stop at the end of a segment.
	for {
		result := fetched(n.conn().Do(req))
		batches, _, splitErr := kafkatest.SplitBatches(result.RecordBatches)
		entries, decodeErr := entriesOf(batches)
		if err := errors.Join(kerr.ErrorForCode(result.ErrorCode), splitErr, decodeErr); err != nil {
			return fmt.Errorf("fetch from %v: %w", n, err)
		}
		if all = append(all, entries...); len(entries) == 0 || len(all) >= len(values) {
			return errors.Join(differingValues(fmt.Sprint("records from ", n), all, values), differs("high watermark", result.HighWatermark, end))
		}
		*position = entries[len(entries)-1].offset + 1
	}
}

func fetchAll(topic kafkatest.Topic) *kmsg.FetchRequest {
	return kafkatest.FetchRequest(12, topic, 0, 0)
}

func waiting(req *kmsg.FetchRequest, limit time.Duration) *kmsg.FetchRequest {
	req.MaxWaitMillis = int32(limit.Milliseconds())
	return req
}

// awaitServed waits until this leader gives consumers exactly these values.
func (n *node) awaitServed(topic kafkatest.Topic, values ...string) {
	n.cluster.t.Helper()
	await(n.cluster.t, func() error { return n.serves(fetchAll(topic), values...) })
}

// stored reads a replica from its files. While the node runs, that can fail on a batch that is half written.
func (n *node) stored(topic kafkatest.Topic, partition int32) ([]entry, error) {
	paths, err := filepath.Glob(filepath.Join(n.partitionDir(topic, partition), "*.log"))
	if err != nil {
		return nil, err
	}
	var all []kmsg.RecordBatch
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		// The segment that is being written ends in zeros.
		batches, rest, err := kafkatest.SplitBatches(data)
		if len(bytes.TrimLeft(rest, "\x00")) > 0 {
			return nil, errors.Join(fmt.Errorf("%s has no batch at byte %d", path, len(data)-len(rest)), err)
		}
		all = append(all, batches...)
	}
	return entriesOf(all)
}

// awaitStored waits until the node's files of partition 0 hold exactly these values.
func (n *node) awaitStored(topic kafkatest.Topic, values ...string) {
	n.cluster.t.Helper()
	await(n.cluster.t, func() error {
		entries, err := n.stored(topic, 0)
		return errors.Join(err, differingValues(fmt.Sprint("files of ", n), entries, values))
	})
}

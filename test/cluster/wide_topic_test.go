package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A wideTopic is written and read with one request for all the partitions that a broker leads. Nothing is tried
// again, so any error fails the test.
type wideTopic struct {
	kafkatest.Topic
	cluster *cluster
	written int64 // records in each partition, all acknowledged
}

func (c *cluster) wideTopic(name string, partitions int32, replicas int16, settings ...string) *wideTopic {
	c.t.Helper()
	return &wideTopic{Topic: c.spreadTopic(name, partitions, replicas, settings...), cluster: c}
}

func (w *wideTopic) titleAt(partition int32, offset int64) string {
	return fmt.Sprint(w.Name, " ", partition, " ", offset)
}

func (w *wideTopic) byLeader() map[*node][]int32 {
	led := map[*node][]int32{}
	for _, p := range w.cluster.witnesses()[0].metadata(w.Name).Topics[0].Partitions {
		leader := w.cluster.node(p.Leader)
		led[leader] = append(led[leader], p.Partition)
	}
	return led
}

// write adds a record to each partition. All have the same key.
func (w *wideTopic) write(acks int16, paddingBytes int) {
	t, led := w.cluster.t, w.byLeader()
	t.Helper()
	for leader, partitions := range led {
		leader.conn().Send(w.produceRequest(partitions, acks, paddingBytes))
	}
	for leader := range led {
		for _, p := range leader.conn().Receive().(*kmsg.ProduceResponse).Topics[0].Partitions {
			requireCode(t, fmt.Sprintf("write to %s-%d", w.Name, p.Partition), p.ErrorCode, nil)
			requireEqual(t, "offset", p.BaseOffset, w.written)
		}
	}
	w.written++
}

func (w *wideTopic) produceRequest(partitions []int32, acks int16, paddingBytes int) *kmsg.ProduceRequest {
	req, padding := kafkatest.ProduceRequest(9, w.Topic, 0, nil), "|"+strings.Repeat("x", paddingBytes)
	req.Acks = acks
	req.Topics[0].Partitions = collect(partitions, func(partition int32) kmsg.ProduceRequestTopicPartition {
		record := kafkatest.Record{Key: []byte("key"), Value: []byte(w.titleAt(partition, w.written) + padding), Timestamp: time.Now().UnixMilli()}
		return kmsg.ProduceRequestTopicPartition{Partition: partition, Records: kafkatest.Batch{Records: []kafkatest.Record{record}}.Bytes()}
	})
	return req
}

// fetchRequest always names the partitions in the same order, as the least helpful client would.
func (w *wideTopic) fetchRequest(partitions []int32, offsets map[int32]int64) *kmsg.FetchRequest {
	req := waiting(kafkatest.FetchRequest(12, w.Topic, 0, 0), 100*time.Millisecond)
	req.Topics[0].Partitions = collect(partitions, func(partition int32) kmsg.FetchRequestTopicPartition {
		return kafkatest.FetchPartition(partition, offsets[partition])
	})
	return req
}

// fetch checks each record against its place, and returns the acknowledged ones by partition.
func (w *wideTopic) fetch(leader *node, partitions []int32, offsets map[int32]int64) map[int32][]entry {
	t, found := w.cluster.t, map[int32][]entry{}
	t.Helper()
	for _, p := range leader.conn().Do(w.fetchRequest(partitions, offsets)).(*kmsg.FetchResponse).Topics[0].Partitions {
		if p.ErrorCode != kerr.OffsetNotAvailable.Code { // A new leader may have yet to learn its high watermark.
			requireCode(t, fmt.Sprintf("read from %s-%d", w.Name, p.Partition), p.ErrorCode, nil)
		}
		batches, _, splitErr := kafkatest.SplitBatches(p.RecordBatches)
		entries, err := entriesOf(batches)
		must(t, errors.Join(splitErr, err))
		for _, e := range entries {
			requireEqual(t, "value", e.value, w.titleAt(p.Partition, e.offset))
			if e.offset < w.written {
				found[p.Partition] = append(found[p.Partition], e)
			}
		}
	}
	return found
}

// read takes every partition from its start to its last record, and returns how many records there were.
func (w *wideTopic) read() (records int64) {
	t := w.cluster.t
	t.Helper()
	for leader, partitions := range w.byLeader() {
		offsets, finished, progressed := map[int32]int64{}, 0, time.Now()
		for finished < len(partitions) {
			if time.Since(progressed) > kafkatest.Patience {
				t.Fatalf("%v has served only %d of %d partitions of %s", leader, finished, len(partitions), w.Name)
			}
			for partition, entries := range w.fetch(leader, partitions, offsets) {
				offsets[partition], progressed = entries[len(entries)-1].offset+1, time.Now()
				records += int64(len(entries))
				if offsets[partition] == w.written {
					finished++
				}
			}
		}
	}
	return records
}

func (w *wideTopic) requireAll(partitions int64) {
	w.cluster.t.Helper()
	requireEqual(w.cluster.t, "records of "+w.Name, w.read(), partitions*w.written)
}

// peaks are the most descriptors and mappings that were seen in a process.
type peaks struct{ descriptors, mappings int }

// watchPeaks looks at a node's present process, until the function that it returns is called.
func watchPeaks(t *testing.T, n *node, interval time.Duration) (stop func() peaks) {
	var most peaks
	var watching sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	proc := fmt.Sprint("/proc/", n.process.PID())
	watching.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(interval) {
			// The folder's size is the count at one moment, whereas a listing would mix many. It is 0 before Linux 6.2.
			if info, err := os.Stat(proc + "/fd"); err == nil {
				most.descriptors = max(most.descriptors, int(info.Size()))
			}
			maps, _ := os.ReadFile(proc + "/maps") // The process may have been killed.
			most.mappings = max(most.mappings, bytes.Count(maps, []byte("\n")))
		}
	})
	return func() peaks {
		cancel()
		watching.Wait()
		return most
	}
}

// requireNoShortage looks through the log of a node's latest start.
func (n *node) requireNoShortage() {
	n.cluster.t.Helper()
	for line := range strings.Lines(n.process.Log()) {
		if strings.Contains(line, "too many open files") || strings.Contains(line, "cannot allocate memory") {
			n.cluster.t.Fatalf("%v has run short: %s", n, line)
		}
	}
}

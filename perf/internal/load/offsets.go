package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/wire"
)

// The timestamps that ask for the ends of a log.
const (
	latest   = -1
	earliest = -2
)

var errOtherPartitions = errors.New("the reply does not hold the partitions that were asked for")

type wrongCountError struct {
	partition          int32
	held, acknowledged int64
}

func (e wrongCountError) Error() string {
	return fmt.Sprintf("partition %d holds %d records, but %d were acknowledged", e.partition, e.held, e.acknowledged)
}

// verify checks, with no request in flight, that the acknowledgements and the broker's record counts agree.
func (t *Topic) verify(ctx context.Context) error {
	for _, p := range t.partitions {
		if !p.balanced() {
			return fmt.Errorf("partition %d: the acknowledged offsets have gaps or repeats", p.index)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return t.checkEndOffsets(ctx)
}

func (t *Topic) checkEndOffsets(ctx context.Context) error {
	ends, err := t.listOffsets(ctx, latest)
	if err != nil {
		return err
	}
	for _, p := range t.partitions {
		if ends[p.index] != p.records {
			return wrongCountError{p.index, ends[p.index], p.records}
		}
	}
	return nil
}

// Retained returns the bytes that retention has left of a topic filled with batch, and those that it has deleted.
func (t *Topic) Retained(ctx context.Context, batch wire.Batch) (kept, deleted int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	starts, err := t.listOffsets(ctx, earliest)
	for _, p := range t.partitions {
		kept += batch.Size(p.records - starts[p.index])
		deleted += batch.Size(starts[p.index])
	}
	return kept, deleted, err
}

// listOffsets asks each leader once.
func (t *Topic) listOffsets(ctx context.Context, timestamp int64) (map[int32]int64, error) {
	offsets := map[int32]int64{}
	for leader, led := range t.byLeader() {
		request := kmsg.NewPtrListOffsetsRequest()
		request.ReplicaID, request.Topics = -1, []kmsg.ListOffsetsRequestTopic{{Topic: t.Name}}
		for _, p := range led {
			wanted := kmsg.NewListOffsetsRequestTopicPartition()
			wanted.Partition, wanted.Timestamp = p.index, timestamp
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
		}
		response, err := request.RequestWith(ctx, t.cluster.client.Broker(int(leader)))
		if err != nil {
			return nil, fmt.Errorf("list offsets: %w", err)
		}
		for _, topic := range response.Topics {
			for _, result := range topic.Partitions {
				if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
					return nil, fmt.Errorf("partition %d: list offsets: %w", result.Partition, err)
				}
				offsets[result.Partition] = result.Offset
			}
		}
	}
	for _, p := range t.partitions {
		if _, listed := offsets[p.index]; !listed {
			return nil, fmt.Errorf("list offsets: %w", errOtherPartitions)
		}
	}
	return offsets, nil
}

func (t *Topic) byLeader() map[int32][]*partition {
	led := map[int32][]*partition{}
	for _, p := range t.partitions {
		led[p.leaderID] = append(led[p.leaderID], p)
	}
	return led
}

func indexes(partitions []*partition) []int32 {
	all := make([]int32, len(partitions))
	for i, p := range partitions {
		all[i] = p.index
	}
	return all
}

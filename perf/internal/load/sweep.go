package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/wire"
)

// WriteEach appends the batch to every partition, with one request to each leader.
func (t *Topic) WriteEach(ctx context.Context, batch wire.Batch) error {
	for _, led := range t.byLeader() {
		reply, err := askOnce(ctx, led[0].addr, wire.ProduceRequest(t.Name, batch, indexes(led)...))
		if err != nil {
			return err
		}
		results := map[int32]kmsg.ProduceResponseTopicPartition{}
		for _, topic := range reply.(*kmsg.ProduceResponse).Topics {
			for _, result := range topic.Partitions {
				results[result.Partition] = result
			}
		}
		for _, p := range led {
			result, answered := results[p.index]
			if !answered {
				return errOtherPartitions
			}
			if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
				return fmt.Errorf("produce to partition %d: %w", p.index, err)
			}
			p.acknowledge(result.BaseOffset, batch.Records)
		}
	}
	return t.verify(ctx)
}

// AwaitData returns once every partition has served all that was acknowledged, which must be a few copies of batch.
// It is for a broker that has just been restarted, and so waits out errors that may pass, but not missing records.
func (t *Topic) AwaitData(ctx context.Context, batch wire.Batch) error {
	for _, led := range t.byLeader() {
		if err := retry(ctx, longPatience, kerr.IsRetriable, func(ctx context.Context) error { return t.readEach(ctx, led, batch) }); err != nil {
			return err
		}
	}
	return nil
}

func (t *Topic) readEach(ctx context.Context, led []*partition, batch wire.Batch) error {
	return fetchEach(ctx, led, wire.FetchRequest(t.Name, indexes(led)...), func(p *partition, stored []byte) error {
		count, err := batch.CheckRecords(stored, 0)
		if records := int64(count) * batch.Records; err == nil && records != p.records {
			err = fmt.Errorf("got %d records, but %d were acknowledged", records, p.records)
		}
		return err
	})
}

// AwaitLastBatches is AwaitData for long logs. Each partition must serve the last batch that was acknowledged, a copy
// of batch, and nothing after it.
func (t *Topic) AwaitLastBatches(ctx context.Context, batch wire.Batch) error {
	for _, led := range t.byLeader() {
		request := wire.FetchRequest(t.Name, indexes(led)...)
		for i, p := range led {
			request.Topics[0].Partitions[i].FetchOffset = p.records - batch.Records
		}
		err := retry(ctx, longPatience, kerr.IsRetriable, func(ctx context.Context) error {
			return fetchEach(ctx, led, request, func(p *partition, stored []byte) error {
				return batch.CheckRecordsOf(stored, p.records-batch.Records)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fetchEach sends the request to the partitions' leader, and checks what it has for each.
func fetchEach(ctx context.Context, led []*partition, request *kmsg.FetchRequest, check func(p *partition, stored []byte) error) error {
	request.MaxWaitMillis = 0
	reply, err := askOnce(ctx, led[0].addr, request)
	if err != nil {
		return err
	}
	response := reply.(*kmsg.FetchResponse)
	results := map[int32]kmsg.FetchResponseTopicPartition{}
	for _, topic := range response.Topics {
		for _, result := range topic.Partitions {
			results[result.Partition] = result
		}
	}
	for _, p := range led {
		result := results[p.index]
		err := errors.Join(kerr.ErrorForCode(response.ErrorCode), kerr.ErrorForCode(result.ErrorCode))
		if err == nil {
			err = check(p, result.RecordBatches)
		}
		if err != nil {
			return fetchError(p, err)
		}
	}
	return nil
}

// longPatience is for a broker that is making or recovering thousands of partitions.
const longPatience = 10 * time.Minute

func askOnce(ctx context.Context, addr string, request kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, longPatience)
	defer cancel()
	broker := peer{addr: addr}
	defer broker.close()
	return broker.Request(ctx, request)
}

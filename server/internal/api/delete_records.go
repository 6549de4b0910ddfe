package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

var deleteRecordsAPI = api{key: kmsg.DeleteRecords, minVersion: 0, maxVersion: 2, start: waiting(answerDeleteRecords), rule: needs(authz.DeleteTopic)}

func answerDeleteRecords(c *call, request *kmsg.DeleteRecordsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(c.ctx, time.Duration(request.TimeoutMillis)*time.Millisecond)
	defer cancel()
	snapshot, response := c.Catalog.Current(), request.ResponseKind().(*kmsg.DeleteRecordsResponse)
	var waits []func()
	for _, asked := range request.Topics {
		t, allowed := snapshot.ByName(asked.Topic), c.may(authz.DeleteTopic, asked.Topic)
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, code := t.Replica(p.Partition, false)
			offset := p.Offset
			switch {
			case !allowed:
				code = errcode.TopicAuthorizationFailed
			case t != nil && t.Internal:
				code = errcode.InvalidTopic
			case partition != nil:
				engine.AwaitAcknowledged(c.ctx, []*engine.Partition{partition})
				offset, code = partition.DeleteBefore(offset)
			}
			results[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: int16(code)}
			if code == errcode.None {
				waits = append(waits, func() {
					start, code := partition.AwaitStart(ctx, offset)
					results[i].LowWatermark, results[i].ErrorCode = start, int16(code)
				})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	for _, wait := range waits {
		wait()
	}
	return response
}

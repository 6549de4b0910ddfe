package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/segment"
	"millrace/server/internal/authz"
	"millrace/server/internal/monitor"
)

// Version 0 answers with lists, 4 brings leader epochs, and 5 OFFSET_NOT_AVAILABLE.
// Later ones each allow one more of the special timestamps.
var listOffsetsAPI = api{key: kmsg.ListOffsets, minVersion: 0, maxVersion: 11, start: control(answerListOffsets), rule: needs(authz.DescribeTopic)}

// Negative timestamps ask for an offset by its role.
const (
	askLatest           = -1
	askEarliest         = -2
	askLargestTimestamp = -3
	askEarliestLocal    = -4
	askLatestTiered     = -5
	askPendingUpload    = -6
)

var firstVersionToAsk = map[int64]int16{
	askLatest: 0, askEarliest: 0, askLargestTimestamp: 7, askEarliestLocal: 8, askLatestTiered: 9, askPendingUpload: 11,
}

var noOffset = segment.Found{Offset: -1, Timestamp: -1, LeaderEpoch: -1}

func answerListOffsets(c *call, request *kmsg.ListOffsetsRequest) kmsg.Response {
	if request.IsolationLevel != readUncommitted && request.IsolationLevel != readCommitted {
		return nil
	}
	snapshot := c.Catalog.Current()
	if monitor.HasBacklogTag(&request.UnknownTags) {
		return monitor.AnswerBacklogs(c.ctx, snapshot, request, c.mayReplicate())
	}
	type topicPartition struct {
		topic string
		index int32
	}
	mentions := make(map[topicPartition]int)
	var searched []*engine.Partition
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			key := topicPartition{t.Topic, p.Partition}
			mentions[key]++
			partition, _ := snapshot.ByName(t.Topic).Replica(p.Partition, false)
			if partition != nil && mentions[key] == 1 && p.Timestamp != askEarliest {
				searched = append(searched, partition)
			}
		}
	}
	engine.AwaitAcknowledged(c.ctx, searched)
	response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
	for _, t := range request.Topics {
		answered := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		allowed := c.may(authz.DescribeTopic, t.Topic)
		for _, p := range t.Partitions {
			key, found := topicPartition{t.Topic, p.Partition}, noOffset
			partition, code := snapshot.ByName(t.Topic).Replica(p.Partition, false)
			var list []int64
			switch firstVersion, known := firstVersionToAsk[p.Timestamp]; {
			case mentions[key] == 0:
				continue // a repeat, which has had its answer
			case !allowed:
				code = errcode.TopicAuthorizationFailed
			case mentions[key] > 1:
				code = errcode.InvalidRequest
			case p.Timestamp < 0 && (!known || request.Version < firstVersion):
				code = errcode.UnsupportedVersion
			case partition != nil && request.Version == 0:
				list, code = listOffsets(partition, p.Timestamp, int(p.MaxNumOffsets))
			case partition != nil:
				found, code = findOffset(partition, p.CurrentLeaderEpoch, request.IsolationLevel == readCommitted, p.Timestamp)
			}
			if code == errcode.OffsetNotAvailable && request.Version < 5 {
				code = errcode.LeaderNotAvailable
			}
			delete(mentions, key)
			answered.Partitions = append(answered.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: int16(code), Timestamp: found.Timestamp, Offset: found.Offset, LeaderEpoch: found.LeaderEpoch,
				OldStyleOffsets: list,
			})
		}
		if len(answered.Partitions) > 0 {
			response.Topics = append(response.Topics, answered)
		}
	}
	return response
}

func findOffset(partition *engine.Partition, leaderEpoch int32, readCommitted bool, timestamp int64) (segment.Found, errcode.Code) {
	switch timestamp {
	case askLatest:
		return partition.End(leaderEpoch, readCommitted)
	case askEarliest, askEarliestLocal:
		return partition.Start(leaderEpoch)
	case askLargestTimestamp:
		return partition.MaxTimestamp(leaderEpoch, readCommitted)
	case askLatestTiered, askPendingUpload:
		_, code := partition.Start(leaderEpoch)
		return noOffset, code // nothing is tiered
	}
	return partition.FirstAtOrAfter(leaderEpoch, readCommitted, timestamp)
}

// listOffsets answers version 0, which wants places from which a consumer misses nothing after a time, the latest first.
// Kafka knew only the starts of segments. These are the exact place, and the log's start.
func listOffsets(partition *engine.Partition, timestamp int64, limit int) ([]int64, errcode.Code) {
	found, code := findOffset(partition, -1, false, timestamp)
	if code == errcode.None && found.Offset == -1 {
		found, code = partition.End(-1, false)
	}
	if code != errcode.None {
		return nil, code
	}
	list := []int64{found.Offset}
	if start := partition.StartOffset(); start < found.Offset {
		list = append(list, start)
	}
	return list[:min(len(list), max(limit, 0))], errcode.None
}

package monitor

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/catalog"
)

// Kafka's protocol has no way to ask for the time of an offset, short of fetching its records. So between
// brokers, a ListOffsets request with this tagged field has an offset in place of each timestamp, and is
// answered with an engine.Backlog for each. The response has the tag too, which shows that it was understood.
const (
	backlogTag         = 10_000
	backlogVersion     = 7
	backlogsPerRequest = 500
)

// HasBacklogTag reports whether a ListOffsets request or response is about backlogs.
func HasBacklogTag(tags *kmsg.Tags) (found bool) {
	tags.Each(func(tag uint32, _ []byte) { found = found || tag == backlogTag })
	return found
}

// askForBacklogs asks a leader, which may be this broker.
func (b *broker) askForBacklogs(ctx context.Context, snapshot *catalog.Snapshot, leader int32, positions []group.Position) backlogs {
	found := make(backlogs)
	for some := range slices.Chunk(positions, backlogsPerRequest) {
		request := &kmsg.ListOffsetsRequest{Version: backlogVersion, ReplicaID: snapshot.Self}
		request.UnknownTags.Set(backlogTag, nil)
		for _, p := range some {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{
				Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: p.Offset}},
			})
		}
		var response *kmsg.ListOffsetsResponse
		if leader == snapshot.Self {
			response = AnswerBacklogs(ctx, snapshot, request, true)
		} else {
			asking, cancel := context.WithTimeout(ctx, stepTimeout)
			response, _ = b.peers.Ask(asking, snapshot, leader, request).(*kmsg.ListOffsetsResponse)
			cancel()
		}
		if response == nil || !HasBacklogTag(&response.UnknownTags) || len(response.Topics) != len(some) {
			break
		}
		for i, t := range response.Topics {
			if len(t.Partitions) == 1 && t.Partitions[0].ErrorCode == 0 {
				found[some[i]] = engine.Backlog{HighWatermark: t.Partitions[0].Offset, Timestamp: t.Partitions[0].Timestamp}
			}
		}
	}
	return found
}

// AnswerBacklogs answers a request that has the tag. allowed says whether its sender may act as a broker.
func AnswerBacklogs(ctx context.Context, snapshot *catalog.Snapshot, request *kmsg.ListOffsetsRequest, allowed bool) *kmsg.ListOffsetsResponse {
	response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
	response.UnknownTags.Set(backlogTag, nil)
	left := backlogsPerRequest
	for _, t := range request.Topics {
		answered := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			backlog := engine.Backlog{HighWatermark: -1, Timestamp: -1}
			partition, code := snapshot.ByName(t.Topic).Replica(p.Partition, false)
			left--
			switch {
			case !allowed:
				code = errcode.ClusterAuthorizationFailed
			case left < 0:
				code = errcode.InvalidRequest
			case ctx.Err() != nil:
				code = errcode.RequestTimedOut
			case partition != nil:
				backlog, code = partition.Backlog(p.Timestamp)
			}
			answered.Partitions = append(answered.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: int16(code), Offset: backlog.HighWatermark, Timestamp: backlog.Timestamp, LeaderEpoch: -1,
			})
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

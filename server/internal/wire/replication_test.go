package wire

import (
	"bytes"
	"math"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/replica"
)

func TestAFollowersRequest(t *testing.T) {
	ours := FetchRequest{ReplicaID: 3, ReplicaEpoch: 44, MaxWaitMs: 500, MinBytes: 1, MaxBytes: 999, SessionID: 5, SessionEpoch: 6}
	theirs := kmsg.NewPtrFetchRequest()
	theirs.Version, theirs.MaxWaitMillis, theirs.MinBytes, theirs.MaxBytes, theirs.SessionID, theirs.SessionEpoch = FollowerVersion, 500, 1, 999, 5, 6
	theirs.ReplicaState.ID, theirs.ReplicaState.Epoch = 3, 44
	theirs.Topics = []kmsg.FetchRequestTopic{{TopicID: firstID}}
	for index := range int32(2) {
		ours.Want(firstID, FetchPartition{Index: index, CurrentLeaderEpoch: 7, LastFetchedEpoch: 8, Offset: 9, LogStartOffset: -1, MaxBytes: 10})
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.LastFetchedEpoch, p.FetchOffset, p.PartitionMaxBytes = index, 7, 8, 9, 10
		theirs.Topics[0].Partitions = append(theirs.Topics[0].Partitions, p)
	}
	ours.Forget(secondID, 11)
	theirs.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: secondID, Partitions: []int32{11}}}
	want := kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-follower")).AppendRequest(nil, theirs, 77)
	if got := ours.EncodeAsFollower(nil, 77); !bytes.Equal(got, want) {
		t.Errorf("\n got %x\nwant %x", got, want)
	}
}

func TestWhatAFollowerHasNotSyncedReachesItsLeaderAndPassesForAnUnknownTag(t *testing.T) {
	var sent FetchRequest
	sent.Want(firstID, FetchPartition{Index: 0, Offset: 9, Unsynced: 4})
	sent.Want(firstID, FetchPartition{Index: 1, Offset: 9})
	const headerBytes = 4 + 8 + 2 + len("millrace-follower")
	body := sent.EncodeAsFollower(nil, 77)[headerBytes:]
	var got FetchRequest
	if err := got.Decode(body, FollowerVersion); err != nil || !reflect.DeepEqual(got.Partitions, sent.Partitions) {
		t.Errorf("got %+v, %v", got, err)
	}
	theirs := kmsg.FetchRequest{Version: FollowerVersion}
	if err := theirs.ReadFrom(body[1:]); err != nil || theirs.Topics[0].Partitions[0].UnknownTags.Len() != 1 {
		t.Errorf("another reader got %+v, %v", theirs, err)
	}
}

func sampleLeaderResponse() []byte {
	full, diverged := kmsg.NewFetchResponseTopicPartition(), kmsg.NewFetchResponseTopicPartition()
	full.Partition, full.HighWatermark, full.LogStartOffset, full.RecordBatches = 1, 2, 1, []byte("records")
	full.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 1}}
	diverged.Partition, diverged.ErrorCode, diverged.CurrentLeader.LeaderID = 3, 6, 9
	diverged.DivergingEpoch.Epoch, diverged.DivergingEpoch.EndOffset = 4, 5
	response := kmsg.FetchResponse{Version: FollowerVersion, SessionID: 8, Topics: []kmsg.FetchResponseTopic{
		{TopicID: firstID, Partitions: []kmsg.FetchResponseTopicPartition{full, diverged}},
	}}
	return Encode(77, &response)[4:]
}

func TestALeadersResponse(t *testing.T) {
	want := LeaderResponse{SessionID: 8, Partitions: []LeaderResult{
		{Topic: firstID, Index: 1, HighWatermark: 2, LogStartOffset: 1, DivergingEpoch: -1, DivergingOffset: -1, Records: []byte("records")},
		{Topic: firstID, Index: 3, Code: errcode.NotLeaderOrFollower, LogStartOffset: -1, DivergingEpoch: 4, DivergingOffset: 5},
	}}
	var got LeaderResponse
	if err := got.Decode(sampleLeaderResponse(), 77); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got.Decode(sampleLeaderResponse(), 78) == nil {
		t.Error("the response to another request was accepted")
	}
	requireEveryCutFails(t, sampleLeaderResponse(), FollowerVersion, func(data []byte, _ int16) error { return got.Decode(data, 77) })
}

func TestALeadersPurgeReachesItsFollowerAndPassesForAnUnknownTag(t *testing.T) {
	purge := replica.Purge{Below: 7, ID: math.MaxUint64}
	var sent FetchResponse
	sent.Add("", firstID, FetchResult{DivergingEpoch: -1, Purge: purge})
	frame := sent.Encode(nil, Header{Version: FollowerVersion, CorrelationID: 77})[4:]
	var got LeaderResponse
	if err := got.Decode(frame, 77); err != nil || got.Partitions[0].Purge != purge {
		t.Errorf("got %+v, %v", got, err)
	}
	const headerBytes = 4 + 1
	theirs := kmsg.FetchResponse{Version: FollowerVersion}
	if err := theirs.ReadFrom(frame[headerBytes:]); err != nil || theirs.Topics[0].Partitions[0].UnknownTags.Len() != 1 {
		t.Errorf("another reader got %+v, %v", theirs, err)
	}
}

func FuzzLeaderResponse(f *testing.F) {
	f.Add(sampleLeaderResponse())
	f.Fuzz(func(t *testing.T, frame []byte) {
		var response LeaderResponse
		if response.Decode(frame, 77) != nil {
			return
		}
		left := len(frame)
		for _, result := range response.Partitions {
			if left -= len(result.Records) + 1; left < 0 {
				t.Fatal("the response has more in it than its frame")
			}
		}
	})
}

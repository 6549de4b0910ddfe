package server_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

// sessionView is what a client has learnt of a partition, from all the responses of its session.
type sessionView struct {
	code                        int16
	watermark, stable, logStart int64
	recordBytes                 int // of the last response
}

func viewOf(p kmsg.FetchResponseTopicPartition) sessionView {
	return sessionView{p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset, len(p.RecordBatches)}
}

// A session reads only the partitions that it takes to have changed. Whatever happens, it must tell what a full read does.
func TestASessionTellsWhatAFetchWithoutOneWould(t *testing.T) {
	type place struct {
		topic string
		index int32
	}
	broker := startGuarded(t, "log.write.caching=true")
	admin, conn := dialBoth(t, broker)
	random, names := rand.New(rand.NewPCG(3, 0)), []string{"a", "b", "c"}
	const partitions = 4 // and the client also asks for a fifth
	exists, allowed := map[string]bool{}, map[string]bool{}
	offsets, views := map[place]int64{}, map[place]sessionView{}
	var sessionID, epoch int32
	var isolation int8
	for step := range 1500 {
		request := kmsg.NewPtrFetchRequest()
		at := place{names[random.IntN(len(names))], random.Int32N(partitions + 1)}
		topic := kafkatest.Topic{Name: at.topic}
		isThere := exists[at.topic] && at.index < partitions
		action := random.IntN(60)
		switch {
		case !exists[at.topic] && action < 10:
			admin.CreateTopic(at.topic, partitions)
			exists[at.topic] = true
		case exists[at.topic] && action == 0:
			admin.Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{at.topic}})
			exists[at.topic] = false
		case allowed[at.topic] && action == 1:
			admin.Revoke(guestMay(kmsg.ACLOperationRead, at.topic))
			allowed[at.topic] = false
		case !allowed[at.topic] && action < 20:
			admin.Grant(guestMay(kmsg.ACLOperationRead, at.topic))
			allowed[at.topic] = true
		case isThere && action == 2:
			admin.Do(&kmsg.DeleteRecordsRequest{TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
				Topic: at.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: at.index, Offset: -1}},
			}}})
		case action == 3:
			isolation = 1 - isolation
		case action == 4:
			conn.Close()
			_, conn = dialBoth(t, broker)
		case action < 8 && len(offsets) > 1 && epoch > 0:
			request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: at.topic, Partitions: []int32{at.index}}}
			delete(offsets, at)
			delete(views, at)
		case isThere && action < 30 && len(offsets) > 0:
			admin.Append(topic, at.index, kafkatest.Values(fmt.Sprint(step)))
		default: // The client has read all that it has heard of.
			offsets[at] = max(views[at].watermark, 0)
			request.Topics = kafkatest.FetchRequest(12, topic, at.index, offsets[at]).Topics
		}
		if len(offsets) == 0 {
			continue
		}
		request.Version, request.MinBytes, request.IsolationLevel, request.SessionID, request.SessionEpoch = 12, 1, isolation, sessionID, epoch
		response := conn.Do(request).(*kmsg.FetchResponse)
		if response.ErrorCode == int16(errcode.InvalidFetchSessionEpoch) && action == 4 { // It met the end of the old connection.
			response = conn.Do(request).(*kmsg.FetchResponse)
		}
		if response.ErrorCode != 0 || response.SessionID == 0 {
			t.Fatalf("step %d got code %d and session %d", step, response.ErrorCode, response.SessionID)
		}
		sessionID, epoch = response.SessionID, epoch+1
		for p, view := range views {
			view.recordBytes = 0
			views[p] = view
		}
		for _, answered := range response.Topics {
			for _, p := range answered.Partitions {
				views[place{answered.Topic, p.Partition}] = viewOf(p)
			}
		}

		full := kmsg.NewPtrFetchRequest()
		full.Version, full.IsolationLevel = 12, isolation
		for p, offset := range offsets {
			full.Topics = append(full.Topics, kafkatest.FetchRequest(12, kafkatest.Topic{Name: p.topic}, p.index, offset).Topics...)
		}
		for _, answered := range conn.Do(full).(*kmsg.FetchResponse).Topics {
			for _, p := range answered.Partitions {
				if got := views[place{answered.Topic, p.Partition}]; got != viewOf(p) {
					t.Fatalf("at step %d the session has %+v of %s-%d, and a full read %+v", step, got, answered.Topic, p.Partition, viewOf(p))
				}
			}
		}
	}
}

func TestFollowersHaveSessionsBeyondTheSlots(t *testing.T) {
	conn := kafkatest.Dial(t, start(t, "max.incremental.fetch.session.cache.slots=0").Addr())
	request := kafkatest.FetchRequest(12, conn.CreateTopic("t", 1), 0, 0)
	request.SessionEpoch = 0
	if id := conn.Do(request).(*kmsg.FetchResponse).SessionID; id != 0 {
		t.Errorf("a consumer got session %d", id)
	}
	request.ReplicaID = 2
	if id := conn.Do(request).(*kmsg.FetchResponse).SessionID; id == 0 {
		t.Error("a follower got no session")
	}
}

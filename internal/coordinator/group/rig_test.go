package group

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/config"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/coordinatortest"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// TestMain fixes the seed of the property tests, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const (
	testGroup        = "g"
	sessionTimeout   = 45 * time.Second
	rebalanceTimeout = 60 * time.Second
)

// rig is a machine with the topic "a" of 6 partitions. Its requests are for testGroup.
type rig struct {
	testing.TB
	*coordinatortest.Rig[*Machine]
	*Shared
	topicsMade byte
}

// run gives a test a rig on synctest's clock. The settings are names and values in turn.
func run(t *testing.T, test func(*rig), settings ...string) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, settings...)) })
}

func newRig(t testing.TB, settings ...string) *rig {
	overrides := map[string]string{"group.initial.rebalance.delay.ms": "0"}
	for i := 0; i < len(settings); i += 2 {
		overrides[settings[i]] = settings[i+1]
	}
	broker, _, err := config.Load(config.Sources{Overrides: overrides})
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{TB: t, Shared: NewShared(broker.Groups, slog.New(slog.DiscardHandler))}
	r.Rig = coordinatortest.New(t, r.NewMachine)
	r.apply(metadata.RegisterBroker{Broker: metadata.Broker{ID: 1}})
	r.apply(metadata.UnfenceBroker{ID: 1, Epoch: 1})
	r.createTopic("a", 6)
	return r
}

func (r *rig) apply(command metadata.Command) {
	image, outcome := r.Image().Apply(r.Image().Index()+1, command)
	for _, err := range outcome.Errors {
		if err != nil {
			r.Fatal(err)
		}
	}
	r.SetImage(image, r.latest.Load().rules)
	r.Each((*Machine).Refresh)
}

func newPartitions(count int) []metadata.Partition {
	partitions := make([]metadata.Partition, count)
	for i := range partitions {
		partitions[i].Replicas = []int32{1}
	}
	return partitions
}

func (r *rig) createTopic(name string, partitions int) {
	r.topicsMade++
	r.apply(metadata.CreateTopics{Topics: []*metadata.Topic{{Name: name, ID: metadata.TopicID{r.topicsMade}, Partitions: newPartitions(partitions)}}})
}

func (r *rig) growTopic(name string) {
	t := r.Image().Topic(name)
	r.apply(metadata.CreatePartitions{Topics: []metadata.Growth{{Topic: t.ID, First: int32(len(t.Partitions)), Partitions: newPartitions(1)}}})
}

func (r *rig) deleteTopic(name string) {
	r.apply(metadata.DeleteTopics{IDs: []metadata.TopicID{r.Image().Topic(name).ID}})
}

// reload has another machine take over from a compacted log.
func (r *rig) reload() {
	synctest.Wait()
	r.Compact()
	r.FailOver()
	synctest.Wait()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func call[R any](r *rig, handle func(*Machine) R) R {
	r.Helper()
	result, code := coordinator.Call(context.Background(), r.Service, "", handle)
	expect(r, "the coordinator's code", code, errcode.None)
	return result
}

// awaited is the reply to a request that may wait. It is nil until then.
type awaited[R any] struct{ atomic.Pointer[R] }

func (a *awaited[R]) reply() *R { return a.Load() }

func ask[R any](r *rig, handle func(*Machine, func(*R))) *awaited[R] {
	a := &awaited[R]{}
	r.Each(func(m *Machine) { handle(m, a.Store) })
	synctest.Wait()
	return a
}

func expect[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func (r *rig) expectCode(got int16, want errcode.Code) {
	r.Helper()
	expect(r, "the code", errcode.Code(got), want)
}

// state returns the group's type and state, or "" if there is none.
func (r *rig) state() string {
	for _, g := range call(r, (*Machine).List) {
		if g.Group == testGroup {
			return g.GroupType + " " + g.GroupState
		}
	}
	return ""
}

func (r *rig) used() amounts {
	synctest.Wait()
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.budget.used
}

// liveRecords counts the keys that compaction would keep for ever.
func (r *rig) liveRecords() int {
	synctest.Wait()
	live := make(map[string]bool)
	for _, record := range r.Records() {
		if live[string(record.Key)] = true; record.Value == nil {
			delete(live, string(record.Key))
		}
	}
	return len(live)
}

// Offsets.

func (r *rig) commitOf(topic string, partition int32, position int64) *Commit {
	return &Commit{
		Group: testGroup, Generation: -1, RetentionMs: -1, KnowsEpochs: true,
		Offsets: []CommitOffset{{Topic: r.Image().Topic(topic), Partition: partition, Offset: position, LeaderEpoch: -1, TimestampMs: -1}},
	}
}

func (c *Commit) by(memberID string, generation int32) *Commit {
	c.MemberID, c.Generation = memberID, generation
	return c
}

func (c *Commit) in(producerID int64) *Commit {
	c.Transaction = &coordinator.Transaction{ProducerID: producerID}
	return c
}

func (r *rig) commit(c *Commit, want errcode.Code) {
	r.Helper()
	expect(r, "the commit's code", call(r, func(m *Machine) errcode.Code { return m.Commit(c) }), want)
}

func (r *rig) endTransaction(producerID int64, commit bool) {
	r.Helper()
	expect(r, "the marker's code", r.Mark(context.Background(), 0, batch.Marker{ProducerID: producerID, Commit: commit}, false), errcode.None)
}

func (r *rig) fetch(topic string, partition int32, requireStable bool) kmsg.OffsetFetchResponseGroupTopicPartition {
	request := kmsg.OffsetFetchRequestGroup{Group: testGroup, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{partition}}}}
	return call(r, func(m *Machine) kmsg.OffsetFetchResponseGroupTopicPartition {
		response, _ := m.FetchOffsets(request, false, requireStable)
		return response.Topics[0].Partitions[0]
	})
}

func (r *rig) expectOffset(topic string, partition int32, want int64) {
	r.Helper()
	expect(r, "the offset", r.fetch(topic, partition, false).Offset, want)
}

// The classic protocol.

func joinRequest(memberID string, protocolNames ...string) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{
		Version: 3, Group: testGroup, MemberID: memberID, ProtocolType: consumerProtocolType,
		SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
	}
	if protocolNames == nil {
		protocolNames = []string{"range"}
	}
	for _, name := range protocolNames {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"a"}}).AppendTo(nil)})
	}
	return request
}

func staticJoin(memberID string) *kmsg.JoinGroupRequest {
	request := joinRequest(memberID)
	request.Version, request.InstanceID = 9, new("i")
	return request
}

func (r *rig) join(request *kmsg.JoinGroupRequest) *awaited[kmsg.JoinGroupResponse] {
	return ask(r, func(m *Machine, reply func(*kmsg.JoinGroupResponse)) { m.Join(Client{ID: "client"}, request, reply) })
}

func (r *rig) sync(joined *kmsg.JoinGroupResponse, assignments ...kmsg.SyncGroupRequestGroupAssignment) *awaited[kmsg.SyncGroupResponse] {
	request := &kmsg.SyncGroupRequest{Group: testGroup, MemberID: joined.MemberID, Generation: joined.Generation, GroupAssignment: assignments}
	return ask(r, func(m *Machine, reply func(*kmsg.SyncGroupResponse)) { m.Sync(request, reply) })
}

func (r *rig) heartbeat(joined *kmsg.JoinGroupResponse) errcode.Code {
	request := &kmsg.HeartbeatRequest{Group: testGroup, MemberID: joined.MemberID, Generation: joined.Generation}
	return call(r, func(m *Machine) errcode.Code { return m.Heartbeat(request) })
}

func (r *rig) leave(who kmsg.LeaveGroupRequestMember) errcode.Code {
	return call(r, func(m *Machine) errcode.Code { return m.Leave(testGroup, []kmsg.LeaveGroupRequestMember{who})[0] })
}

// settleAlone makes a stable classic group of one member.
func (r *rig) settleAlone(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	r.Helper()
	joined := r.join(request).reply()
	r.expectCode(joined.ErrorCode, errcode.None)
	r.expectCode(r.sync(joined).reply().ErrorCode, errcode.None)
	return joined
}

// The consumer protocol.

func consumerJoin(memberID string, topics ...string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: testGroup, MemberID: memberID, RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func consumerBeat(memberID string, epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: testGroup, MemberID: memberID, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
}

// acknowledge is the heartbeat that reports an assignment as taken up.
func acknowledge(answer *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatRequest {
	request := consumerBeat(*answer.MemberID, answer.MemberEpoch)
	request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, t := range answer.Assignment.Topics {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
	}
	return request
}

func (r *rig) tryBeat(request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	h, err := r.ReadHeartbeat(Client{ID: "client"}, acl.Client{}, request)
	return call(r, func(m *Machine) (response *kmsg.ConsumerGroupHeartbeatResponse) {
		if err == nil {
			response, err = m.ConsumerHeartbeat(h)
		}
		if err != nil {
			return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: int16(errcode.Of(err))}
		}
		return response
	})
}

// beat expects an assignment of so many partitions, or with -1 none.
func (r *rig) beat(request *kmsg.ConsumerGroupHeartbeatRequest, partitions int) *kmsg.ConsumerGroupHeartbeatResponse {
	r.Helper()
	response, count := r.tryBeat(request), -1
	r.expectCode(response.ErrorCode, errcode.None)
	if response.Assignment != nil {
		count = 0
		for _, t := range response.Assignment.Topics {
			count += len(t.Partitions)
		}
	}
	expect(r, "the number of assigned partitions", count, partitions)
	return response
}

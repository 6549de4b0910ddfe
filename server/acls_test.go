package server_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/server"
)

// Without authentication every client is User:ANONYMOUS, so these tests tell them apart by address.
const (
	administrator = "127.0.0.1"
	guest         = "127.0.0.2"
)

var guarded = []string{
	kafkatest.StandardAuthorizer, "allow.everyone.if.no.acl.found=true",
	"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0",
}

// startGuarded runs a broker on which the administrator may do everything, and nobody else anything.
func startGuarded(t testing.TB, settings ...string) *server.Broker {
	broker := start(t, slices.Concat(guarded, settings)...)
	reserveForAdministrator(kafkatest.Dial(t, broker.Addr()))
	return broker
}

func reserveForAdministrator(conn *kafkatest.Conn) {
	conn.Grant(
		kafkatest.Allow(administrator, kmsg.ACLOperationAll, kmsg.ACLResourceTypeCluster, acl.ClusterName),
		kafkatest.Allow(administrator, kmsg.ACLOperationAll, kmsg.ACLResourceTypeTopic, "*"),
		kafkatest.Allow(administrator, kmsg.ACLOperationAll, kmsg.ACLResourceTypeGroup, "*"),
		kafkatest.Allow(administrator, kmsg.ACLOperationAll, kmsg.ACLResourceTypeTransactionalId, "*"))
}

// dialBoth returns connections of the administrator and of a guest.
func dialBoth(t *testing.T, broker *server.Broker) (admin, visitor *kafkatest.Conn) {
	return kafkatest.Dial(t, broker.Addr()), kafkatest.DialFrom(t, guest, broker.Addr())
}

func guestMay(operation kmsg.ACLOperation, topic string) kafkatest.ACL {
	return kafkatest.Allow(guest, operation, kmsg.ACLResourceTypeTopic, topic)
}

func requireCode(t *testing.T, what string, got int16, want errcode.Code) {
	if t.Helper(); errcode.Code(got) != want {
		t.Fatalf("%s got code %d, want %d", what, got, want)
	}
}

func TestACLsAreStoredFilteredAndDeleted(t *testing.T) {
	settings := []string{kafkatest.StandardAuthorizer, "super.users=User:other;User:ANONYMOUS", "log.dirs=" + t.TempDir()}
	first := start(t, settings...)
	conn := kafkatest.Dial(t, first.Addr())
	exact, prefix, bad := guestMay(kmsg.ACLOperationRead, "orders"), guestMay(kmsg.ACLOperationRead, "ord*"), guestMay(kmsg.ACLOperationAny, "x")
	results := conn.Do(&kmsg.CreateACLsRequest{Version: 3, Creations: []kafkatest.ACL{exact, bad, prefix, exact}}).(*kmsg.CreateACLsResponse).Results
	for i, want := range []errcode.Code{errcode.None, errcode.InvalidRequest, errcode.None, errcode.None} {
		requireCode(t, "a creation", results[i].ErrorCode, want)
	}
	conn.Grant(guestMay(kmsg.ACLOperationRead, "*"), guestMay(kmsg.ACLOperationRead, "other"))
	stop(t, first)

	conn = kafkatest.Dial(t, start(t, settings...).Addr())
	requireListed := func(request *kmsg.DescribeACLsRequest, want string) {
		t.Helper()
		var names []string
		for _, resource := range conn.Do(request).(*kmsg.DescribeACLsResponse).Resources {
			names = append(names, slices.Repeat([]string{resource.ResourceName}, len(resource.ACLs))...)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got ACLs for %q, want %q", got, want)
		}
	}
	requireListed(kafkatest.DescribeACLsRequest(3), "* orders other ord")
	requireListed(kafkatest.DescribeACLsRequest(0), "* orders other")
	covering := kafkatest.DescribeACLsRequest(3)
	covering.ResourcePatternType, covering.ResourceName = kmsg.ACLResourcePatternTypeMatch, new("orders")
	requireListed(covering, "* orders ord")

	deletion := kafkatest.DeleteACLsRequest(3, prefix, exact)
	deletion.Filters[1].Operation = kmsg.ACLOperationUnknown
	deleted := conn.Do(deletion).(*kmsg.DeleteACLsResponse).Results
	requireCode(t, "an unknown operation", deleted[1].ErrorCode, errcode.InvalidRequest)
	if len(deleted[0].MatchingACLs) != 1 || deleted[0].MatchingACLs[0].ResourceName != "ord" {
		t.Errorf("deleted %+v", deleted[0])
	}
	requireListed(covering, "* orders")
}

func TestACLAPIsNeedAnAuthorizer(t *testing.T) {
	conn := kafkatest.Dial(t, start(t).Addr())
	for _, key := range []kmsg.Key{kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs} {
		if response := conn.Do(probes[key].at(nil, 1)); !reveals(response, reaches(errcode.SecurityDisabled)) {
			t.Errorf("got %s", render(response))
		}
	}
}

func TestProduceChecksThePermissionBeforeAcks(t *testing.T) {
	admin, visitor := dialBoth(t, startGuarded(t))
	request := kafkatest.ProduceRequest(9, admin.CreateTopic("t", 1), 0, kafkatest.Values("v").Bytes())
	request.Acks = 2
	requireCode(t, "no right", produced(visitor.Do(request)).ErrorCode, errcode.TopicAuthorizationFailed)
	admin.Grant(guestMay(kmsg.ACLOperationWrite, "t"))
	requireCode(t, "bad acks", produced(visitor.Do(request)).ErrorCode, errcode.InvalidRequiredAcks)
	request.Acks = 1
	requireCode(t, "a write", produced(visitor.Do(request)).ErrorCode, errcode.None)
	requireCode(t, "a read", fetched(visitor.Do(kafkatest.FetchRequest(12, kafkatest.Topic{Name: "t"}, 0, 0))).ErrorCode, errcode.TopicAuthorizationFailed)
	admin.Revoke(guestMay(kmsg.ACLOperationWrite, "t"))
	requireCode(t, "a revoked right", produced(visitor.Do(request)).ErrorCode, errcode.TopicAuthorizationFailed)
}

func TestIdempotenceNeedsWriteOnSomeTopic(t *testing.T) {
	admin, visitor := dialBoth(t, startGuarded(t))
	ask := func() int16 {
		return visitor.Do(&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}).(*kmsg.InitProducerIDResponse).ErrorCode
	}
	requireCode(t, "no right", ask(), errcode.ClusterAuthorizationFailed)
	for _, entry := range []kafkatest.ACL{
		guestMay(kmsg.ACLOperationWrite, "t*"),
		kafkatest.Allow(guest, kmsg.ACLOperationIdempotentWrite, kmsg.ACLResourceTypeCluster, acl.ClusterName),
	} {
		admin.Grant(entry)
		requireCode(t, entry.Operation.String(), ask(), errcode.None)
		admin.Revoke(entry)
	}
}

func TestAFetchSessionServesOnlyItsOwnerAndOnlyWhileItMayRead(t *testing.T) {
	admin, visitor := dialBoth(t, startGuarded(t))
	topic := admin.CreateTopic("t", 1)
	admin.Grant(guestMay(kmsg.ACLOperationRead, "t"))
	request := kafkatest.FetchRequest(12, topic, 0, 0)
	request.SessionEpoch = 0
	request.SessionID = visitor.Do(request).(*kmsg.FetchResponse).SessionID

	request.Topics, request.SessionEpoch = nil, 1
	requireCode(t, "another's session", admin.Do(request).(*kmsg.FetchResponse).ErrorCode, errcode.FetchSessionIDNotFound)
	request.SessionEpoch = -1
	admin.Do(request) // would end the session

	request.SessionEpoch = 1
	requireCode(t, "the owner", visitor.Do(request).(*kmsg.FetchResponse).ErrorCode, errcode.None)
	request.SessionEpoch, request.MaxWaitMillis = 2, 3_600_000
	visitor.Send(request)
	admin.Revoke(guestMay(kmsg.ACLOperationRead, "t"))
	admin.Append(topic, 0, kafkatest.Values("later"))
	request.SessionEpoch = 3
	for _, response := range []kmsg.Response{visitor.Receive(), visitor.Do(request)} {
		if got := fetched(response); got.ErrorCode != int16(errcode.TopicAuthorizationFailed) || len(got.RecordBatches) > 0 || got.HighWatermark != -1 {
			t.Errorf("after the right has ended, got %+v", got)
		}
	}
}

func TestBrokersRequestsNeedClusterActionAndTheInterBrokerListener(t *testing.T) {
	requireRefused := func(conn *kafkatest.Conn, topic kafkatest.Topic, want bool) {
		t.Helper()
		request := kafkatest.FetchRequest(12, topic, 0, 0)
		request.ReplicaID = 2
		fetch, add := fetched(conn.Do(request)).ErrorCode, conn.Do(&kmsg.AddPartitionsToTxnRequest{Version: 4}).(*kmsg.AddPartitionsToTxnResponse).ErrorCode
		if (fetch == int16(errcode.TopicAuthorizationFailed)) != want || (add == int16(errcode.ClusterAuthorizationFailed)) != want {
			t.Errorf("got codes %d and %d", fetch, add)
		}
	}
	admin, visitor := dialBoth(t, startGuarded(t))
	topic := admin.CreateTopic("t", 1)
	admin.Grant(guestMay(kmsg.ACLOperationAll, "t"))
	requireRefused(visitor, topic, true)
	requireRefused(admin, topic, false)

	outside := kafkatest.Dial(t, start(t, "listeners=OUT://127.0.0.1:0,IN://127.0.0.1:0", "listener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT",
		"inter.broker.listener.name=IN").Addr())
	requireRefused(outside, outside.CreateTopic("t", 1), true)
}

func TestListingsShowOnlyWhatMayBeDescribed(t *testing.T) {
	admin, visitor := dialBoth(t, startGuarded(t))
	open, hidden := admin.CreateTopic("open", 1), admin.CreateTopic("hidden", 1)
	admin.AwaitCoordinator("g")
	admin.Do(kafkatest.OffsetCommitRequest(8, "g", open, 0, 1))
	admin.Do(kafkatest.OffsetCommitRequest(8, "g", hidden, 0, 1))
	admin.Grant(guestMay(kmsg.ACLOperationRead, "open"), kafkatest.Allow(guest, kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, "g"))
	all := kafkatest.MetadataRequest(12)
	all.IncludeTopicAuthorizedOperations = true
	for _, request := range []kmsg.Request{all, kafkatest.DescribeTopicPartitionsRequest(), kafkatest.OffsetFetchRequest(9, "g", open)} {
		if response := visitor.Do(request); !reveals(response, `"open"`) || reveals(response, "hidden") || reveals(response, "__consumer_offsets") {
			t.Errorf("got %s", render(response))
		}
	}
	if got := visitor.Do(all).(*kmsg.MetadataResponse).Topics[0].AuthorizedOperations; got != 1<<kmsg.ACLOperationRead|1<<kmsg.ACLOperationDescribe {
		t.Errorf("the authorized operations are %b", got)
	}
	for _, byID := range []kmsg.Request{
		&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: hidden.ID}}},
		&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: hidden.ID}}},
	} {
		if response := visitor.Do(byID); !reveals(response, topicDenied) || reveals(response, "hidden") {
			t.Errorf("got %s", render(response))
		}
	}
	admin.Grant(guestMay(kmsg.ACLOperationCreate, "new"))
	if created := visitor.Do(kafkatest.CreateTopicsRequest(7, "new", 1)).(*kmsg.CreateTopicsResponse).Topics[0]; created.ErrorCode != 0 || len(created.Configs) > 0 {
		t.Errorf("without DescribeConfigs, got %+v", created)
	}
}

func TestARegularExpressionFollowsItsMembersRights(t *testing.T) {
	dir := "log.dirs=" + t.TempDir()
	first := startGuarded(t, dir)
	admin, visitor := dialBoth(t, first)
	a, b := admin.CreateTopic("a", 1), admin.CreateTopic("b", 1)
	admin.AwaitCoordinator("g")
	admin.Grant(guestMay(kmsg.ACLOperationRead, "a"), kafkatest.Allow(guest, kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, "g"))
	request := kafkatest.ConsumerJoinRequest(1, "g", "m")
	request.SubscribedTopicRegex = new(".*")
	assigned := func() (ids [][16]byte) {
		response := visitor.Do(request).(*kmsg.ConsumerGroupHeartbeatResponse)
		requireCode(t, "a heartbeat", response.ErrorCode, errcode.None)
		request.MemberEpoch = response.MemberEpoch
		for _, topic := range response.Assignment.Topics {
			ids = append(ids, topic.TopicID)
		}
		return ids
	}
	if got := assigned(); !slices.Equal(got, [][16]byte{a.ID}) {
		t.Fatalf("the member got the topics %x", got)
	}
	stop(t, first)

	admin, visitor = dialBoth(t, startGuarded(t, dir))
	admin.AwaitCoordinator("g")
	if epoch, got := request.MemberEpoch, assigned(); !slices.Equal(got, [][16]byte{a.ID}) || request.MemberEpoch != epoch {
		t.Fatalf("after a restart, the member got the topics %x in epoch %d", got, request.MemberEpoch)
	}
	admin.Grant(guestMay(kmsg.ACLOperationRead, "b"))
	admin.Revoke(guestMay(kmsg.ACLOperationRead, "a"))
	kafkatest.Eventually(t, "the assignment follows the rights", func() bool { return slices.Equal(assigned(), [][16]byte{b.ID}) })
}

func TestDenialsAreLoggedAsTextAndAtABoundedRate(t *testing.T) {
	var log bytes.Buffer
	config := configure(t, kafkatest.StandardAuthorizer)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	broker, err := server.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	began, conn := time.Now(), kafkatest.Dial(t, broker.Addr())
	for range 500 {
		conn.Do(&kmsg.HeartbeatRequest{Group: "g\nforged" + strings.Repeat("x", 10_000)})
	}
	stop(t, broker)
	lines, most := strings.Count(log.String(), `principal=User:ANONYMOUS host=127.0.0.1 operation=READ resource=GROUP name="g\nforged`), 10*(int(time.Since(began).Seconds())+2)
	if lines == 0 || lines > most || log.Len() > 1000*most || strings.Contains(log.String(), "\nforged") {
		t.Errorf("%d denials are logged, in\n%.2000s", lines, &log)
	}
}

package server_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/kafkatest"
)

var (
	nodesOwn = firstUser(kafkatest.Scram256)
	alice    = kafkatest.User{Mechanism: kafkatest.Scram256, Name: "alice", Password: "hers"}
	bob      = kafkatest.User{Mechanism: kafkatest.Scram256, Name: "bob", Password: "his"}
)

// withOneListener is withLogins for a broker whose clients share the listener on which brokers would call it.
func withOneListener(settings ...string) []string {
	return append(withLogins("listeners=USERS://127.0.0.1:0", "inter.broker.listener.name=USERS"), settings...)
}

func withPassword(user kafkatest.User, password string) kafkatest.User {
	user.Password = password
	return user
}

func setPassword(conn *kafkatest.Conn, user kafkatest.User) int16 {
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []scramUpsertion{user.Upsertion()}}
	return conn.Do(request).(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode
}

func deleteUser(conn *kafkatest.Conn, user kafkatest.User) int16 {
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []scramDeletion{{Name: user.Name, Mechanism: user.Upsertion().Mechanism}}}
	return conn.Do(request).(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode
}

// nodeRequestsRefused makes each request that only nodes make, and returns the names of those that are refused as not allowed.
func nodeRequestsRefused(conn *kafkatest.Conn, topic kafkatest.Topic) (refused []string) {
	follow := kafkatest.FetchRequest(12, topic, 0, 0)
	follow.ReplicaID = 2
	backlog := &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic.Name, Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 1)}}}
	backlog.UnknownTags.Set(10_000, nil)
	marker := &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic.Name, Partitions: []int32{0}}},
	}}}
	copying, digest := scrubbing.NewRequest(scrubbing.CopyTag, nil), scrubbing.NewRequest(scrubbing.DigestTag, nil)
	for _, request := range []kmsg.Request{follow, backlog, marker, &kmsg.AddPartitionsToTxnRequest{Version: 4}, copying, digest} {
		response := conn.Do(request)
		if reveals(response, topicDenied) || reveals(response, reaches(errcode.ClusterAuthorizationFailed)) {
			refused = append(refused, kmsg.NameForKey(request.Key()))
		}
	}
	return refused
}

func TestWithoutAnAuthorizerAUserCannotActAsANode(t *testing.T) {
	addr := start(t, withOneListener("super.users=User:bob")...).Addr()
	own := kafkatest.Dial(t, addr).As(nodesOwn)
	own.StoreUser(alice)
	own.StoreUser(bob)
	topic := kafkatest.Dial(t, addr).As(alice).CreateTopic("t", 1)
	for user, want := range map[kafkatest.User][]string{nodesOwn: nil, bob: nil, alice: {"Fetch", "ListOffsets", "WriteTxnMarkers", "AddPartitionsToTxn", "DescribeLogDirs", "DescribeLogDirs"}} {
		if got := nodeRequestsRefused(kafkatest.Dial(t, addr).As(user), topic); !slices.Equal(got, want) {
			t.Errorf("%s is refused %v, want %v", user.Name, got, want)
		}
	}
}

func TestWithoutAnAuthorizerAUserChangesOnlyItsOwnPassword(t *testing.T) {
	carol := kafkatest.User{Mechanism: kafkatest.Plain, Name: "carol", Password: "listed"}
	plainUsers := "listener.name.users.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_carol=listed;"
	addr := start(t, withOneListener("super.users=User:bob", plainUsers)...).Addr()
	kafkatest.Dial(t, addr).As(nodesOwn).StoreUser(bob)
	kafkatest.Dial(t, addr).As(bob).StoreUser(alice)

	conn := kafkatest.Dial(t, addr).As(alice)
	for _, other := range []kafkatest.User{bob, nodesOwn, {Mechanism: kafkatest.Scram256, Name: "newcomer"}} {
		requireCode(t, "setting the password of "+other.Name, setPassword(conn, withPassword(other, "stolen")), errcode.ClusterAuthorizationFailed)
	}
	requireCode(t, "deleting another", deleteUser(conn, bob), errcode.ClusterAuthorizationFailed)
	requireCode(t, "deleting oneself", deleteUser(conn, alice), errcode.ClusterAuthorizationFailed)
	// A credential that she made for herself would outlast her removal from the file.
	secondKey := kafkatest.User{Mechanism: kafkatest.Scram256, Name: carol.Name, Password: "own"}
	requireCode(t, "a PLAIN user's first credential", setPassword(kafkatest.Dial(t, addr).As(carol), secondKey), errcode.ClusterAuthorizationFailed)

	for _, password := range []string{"second", "third"} {
		requireCode(t, "her own password", setPassword(conn, withPassword(alice, password)), errcode.None)
		kafkatest.Dial(t, addr).As(withPassword(alice, password))
	}
	kafkatest.Dial(t, addr).As(bob)
}

func TestAnOpenListenerBesideOneWithLoginsManagesNoUsers(t *testing.T) {
	addr := start(t, withLogins("listeners=NODES://127.0.0.1:0,USERS://127.0.0.1:0", "inter.broker.listener.name=USERS")...).Addr()
	requireCode(t, "a stranger's new user", setPassword(kafkatest.Dial(t, addr), alice), errcode.ClusterAuthorizationFailed)
}

func TestWithoutAnAuthorizerAClientsCertificateIsNoNodes(t *testing.T) {
	authority := kafkatest.NewAuthority(t)
	own := authority.Issue("node")
	addr := start(t, append(authority.Settings(own), "listeners=SSL://127.0.0.1:0", "ssl.client.auth=required", "super.users=User:CN=root")...).Addr()
	dial := func(identity *kafkatest.Identity) *kafkatest.Conn {
		return kafkatest.DialTLS(t, addr, authority.Config(identity))
	}
	client := dial(authority.Issue("client"))
	topic := client.CreateTopic("t", 1)
	if refused := nodeRequestsRefused(client, topic); len(refused) != 6 {
		t.Errorf("a client is refused only %v", refused)
	}
	requireCode(t, "a client's new user", setPassword(client, alice), errcode.ClusterAuthorizationFailed)
	for _, trusted := range []*kafkatest.Conn{dial(own), dial(authority.Issue("root"))} {
		if refused := nodeRequestsRefused(trusted, topic); refused != nil {
			t.Errorf("a node or a super user is refused %v", refused)
		}
		requireCode(t, "a new user", setPassword(trusted, alice), errcode.None)
	}
}

func TestALoginEndsWithItsPassword(t *testing.T) {
	for name, revoke := range map[string]func(admin *kafkatest.Conn){
		"deleted":    func(admin *kafkatest.Conn) { deleteUser(admin, alice) },
		"changed":    func(admin *kafkatest.Conn) { admin.StoreUser(withPassword(alice, "new")) },
		"made again": func(admin *kafkatest.Conn) { deleteUser(admin, alice); admin.StoreUser(alice) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := start(t, withLogins("offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=3600000")...).Addr()
			admin := kafkatest.Dial(t, addr).As(nodesOwn)
			admin.StoreUser(alice)
			admin.StoreUser(bob)
			topic := admin.CreateTopic("t", 1)
			admin.AwaitCoordinator("g")
			as := func(user kafkatest.User) *kafkatest.Conn { return kafkatest.Dial(t, addr).As(user) }
			idle, busy, fetching, joining, bystander := as(alice), as(alice), as(alice), as(alice), as(bob)
			fetching.Send(longPoll(topic, 0))
			joining.Send(&kmsg.JoinGroupRequest{
				Version: 3, Group: "g", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 3_600_000,
				ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
			})
			halfway := kafkatest.Dial(t, addr)
			finishLogin := halfway.BeginLogIn(alice)

			revoke(admin)
			busy.Send(kafkatest.ProduceRequest(9, topic, 0, kafkatest.Values("too late").Bytes()))
			for _, conn := range []*kafkatest.Conn{busy, idle, fetching, joining} {
				conn.RequireClosed()
			}
			if finishLogin() == nil {
				t.Error("a login that was under way succeeds with the old password")
			}
			if offset := bystander.Append(topic, 0, kafkatest.Values("v")); offset != 0 {
				t.Errorf("the log had %d records", offset)
			}
		})
	}
}

func TestAUserWhoDeletesItselfGetsTheAnswer(t *testing.T) {
	addr := start(t, withLogins("super.users=User:bob")...).Addr()
	kafkatest.Dial(t, addr).As(nodesOwn).StoreUser(bob)
	conn := kafkatest.Dial(t, addr).As(bob)
	requireCode(t, "the deletion", deleteUser(conn, bob), errcode.None)
	conn.RequireClosed()
}

func TestALoneNodesFirstUserCanReplaceItsPassword(t *testing.T) {
	addr := start(t, withOneListener("sasl.mechanism.inter.broker.protocol="+nodesOwn.Mechanism)...).Addr()
	conn, other := kafkatest.Dial(t, addr).As(nodesOwn), kafkatest.Dial(t, addr).As(nodesOwn)
	conn.StoreUser(withPassword(nodesOwn, "new"))
	other.RequireClosed()
	if _, err := kafkatest.Dial(t, addr).LogIn(1, nodesOwn); err == nil {
		t.Error("the password in the file still logs in")
	}
	kafkatest.Dial(t, addr).As(withPassword(nodesOwn, "new")).StoreUser(alice)
}

func TestACLsStayInForceWhenALoneNodeLosesItsAuthorizer(t *testing.T) {
	dir := "log.dirs=" + t.TempDir()
	first := startGuarded(t, dir)
	topic := kafkatest.Dial(t, first.Addr()).CreateTopic("t", 1)
	stop(t, first)

	admin, visitor := dialBoth(t, start(t, dir))
	read := kafkatest.FetchRequest(12, topic, 0, 0)
	requireCode(t, "a guest's read", fetched(visitor.Do(read)).ErrorCode, errcode.TopicAuthorizationFailed)
	if refused := nodeRequestsRefused(visitor, topic); len(refused) != 6 {
		t.Errorf("a guest is refused only %v", refused)
	}
	admin.Do(&kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}})
	requireCode(t, "a read once the ACLs are gone too", fetched(visitor.Do(read)).ErrorCode, errcode.None)
}

func TestASecuredNodeShowsNamesAndProfilesOnlyForTheToken(t *testing.T) {
	for name, secured := range map[string][]string{
		"ACLs":   {kafkatest.StandardAuthorizer, "super.users=User:ANONYMOUS"},
		"logins": withOneListener(),
	} {
		for token, wantShown := range map[string]bool{"": false, adminToken: true} {
			t.Run(name+"/token="+token, func(t *testing.T) {
				t.Parallel()
				broker := start(t, slices.Concat(secured, []string{withAdmin, "admin.token=" + token, "offsets.topic.num.partitions=1"})...)
				conn := kafkatest.Dial(t, broker.Addr())
				if name == "logins" {
					conn.As(nodesOwn)
				}
				topic := conn.CreateTopic("secret-topic", 1)
				conn.Append(topic, 0, kafkatest.Values("a", "b", "c"))
				conn.AwaitCoordinator("secret-group")
				commitOffset(t, conn, "secret-group", topic, 0, 1)
				get := func(path string) (int, string) {
					return httpGet(t, broker.AdminAddr(), path, "Authorization", "Bearer "+token)
				}

				kafkatest.Eventually(t, "the lag is reported", func() bool {
					_, body := get("/metrics")
					return strings.Contains(body, "\nmillrace_group_lag_records{") && strings.Contains(body, "\nmillrace_topic_records_in_total{")
				})
				for _, path := range []string{"/metrics", "/page/report"} {
					if _, body := get(path); strings.Contains(body, "secret-topic") != wantShown || strings.Contains(body, "secret-group") != wantShown {
						t.Errorf("%s should show names: %t", path, wantShown)
					}
				}
				if _, body := get("/page/report"); strings.Contains(body, `"namesHidden":true`) == wantShown {
					t.Errorf("the status page should say why it has no names: %t", !wantShown)
				}
				for _, path := range []string{"/debug/pprof/", "/debug/pprof/goroutine", "/debug/pprof/symbol"} {
					if status, _ := get(path); (status == http.StatusOK) != wantShown {
						t.Errorf("%s answers %d", path, status)
					}
				}
			})
		}
	}
}

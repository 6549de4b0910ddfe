package config

import (
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "server.properties")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, sources Sources) (*Broker, []Notice) {
	t.Helper()
	b, notices, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return b, notices
}

func loadText(t *testing.T, content string) (*Broker, []Notice) {
	t.Helper()
	return mustLoad(t, Sources{File: writeFile(t, content)})
}

// exported drops the record of where each value came from, and the settings of coordinators, limits and logins, which are tested apart.
func exported(b *Broker) Broker {
	plain := *b
	plain.values, plain.Groups, plain.Transactions = nil, Groups{}, Transactions{}
	plain.atStart, plain.Connections, plain.MemoryBytes, plain.LoginTimeout, plain.FailedLoginDelay = nil, Connections{}, 0, 0, 0
	plain.QuotaWindow = Broker{}.QuotaWindow
	return plain
}

func plaintext(name, host string, port int, advertisedHost string, advertisedPort int) Listener {
	return Listener{Name: name, Host: host, Port: port, AdvertisedHost: advertisedHost, AdvertisedPort: advertisedPort}
}

func messages(notices []Notice, level slog.Level) []string {
	var texts []string
	for _, notice := range notices {
		if notice.Level == level {
			texts = append(texts, notice.Message)
		}
	}
	return texts
}

func TestDefaults(t *testing.T) {
	b, notices := mustLoad(t, Sources{})
	want := Broker{
		NodeID: 1, Listeners: []Listener{plaintext("PLAINTEXT", "127.0.0.1", 9092, "127.0.0.1", 9092)},
		LogDirs: []string{"./millrace-data"}, MetadataDir: "./millrace-data",
		NetworkBackend: "auto", AdminListener: "127.0.0.1:9644", AdminListenerIsDefault: true,
		SocketRequestMaxBytes: 100 << 20, SocketSendBufferBytes: 100 << 10, SocketReceiveBufferBytes: 100 << 10, SocketListenBacklog: 50,
		QueuedMaxRequestBytes: 256 << 20, ConnectionsMaxIdle: 10 * time.Minute, FetchMaxBytes: 55 << 20, FetchSessionSlots: 1000,
		NumPartitions: 1, NewBrokerWait: 10 * time.Second, AutoCreateTopics: true, DeleteTopicEnable: true,
		ProducerIDExpiration: 24 * time.Hour, CheckpointInterval: time.Minute, JournalBytes: 256 << 20, DiskTimeout: 3 * time.Second,
		IsBroker: true, IsController: true, InterBrokerListener: "PLAINTEXT",
		FeatureLevelLimit: math.MaxInt16, QuorumTimeout: 2 * time.Second, HeartbeatInterval: 250 * time.Millisecond, SessionTimeout: 2 * time.Second,
		ControlledShutdown: true, AutoLeaderRebalance: true, LeaderRebalanceInterval: 5 * time.Minute,
		ReplicaLagTimeMax: 30 * time.Second, ReplicaFetchWaitMax: 500 * time.Millisecond, ReplicaFetchBackoff: 50 * time.Millisecond,
		ReplicaSocketTimeout: 30 * time.Second, WatermarkCheckpointInterval: 5 * time.Second,
		ReplicaFetchMinBytes: 1, ReplicaFetchMaxBytes: 1 << 20, ReplicaFetchResponseMaxBytes: 10 << 20, ReplicaSocketReceiveBufferBytes: 64 << 10,
		RetentionCheckInterval: 5 * time.Minute, MaxProducersPerPartition: 500_000,
		Cleaner: Cleaner{Enabled: true, Threads: 1, DedupeBufferBytes: 128 << 20, Backoff: 15 * time.Second, MaxBytesPerSecond: math.MaxFloat64},
		Scrub:   Scrub{BytesPerSecond: 8 << 20, Interval: 7 * 24 * time.Hour},
	}
	if got := exported(b); !reflect.DeepEqual(got, want) || len(notices) > 0 {
		t.Errorf("got %+v with notices %v\nwant %+v and none", got, notices, want)
	}
}

func TestEverySettingReachesItsField(t *testing.T) {
	b, _ := loadText(t, `
broker.id=7
broker.rack=r1
listeners=PLAINTEXT://[::1]:0
log.dir=/a
metadata.log.dir=/b
network.backend=EPOLL
engine.cpus=5, 0,2-3,3
admin.listener=
socket.request.max.bytes=11
socket.send.buffer.bytes=12
socket.receive.buffer.bytes=-1
socket.listen.backlog.size=14
queued.max.request.bytes=15
connections.max.idle.ms=-1
fetch.max.bytes=1600
max.incremental.fetch.session.cache.slots=17
num.partitions=18
default.replication.factor=19
new.broker.wait.ms=43
auto.create.topics.enable=FALSE
producer.id.expiration.ms=20
log.flush.offset.checkpoint.interval.ms=21
controller.quorum.fetch.timeout.ms=122
feature.level.limit=1
broker.heartbeat.interval.ms=23
broker.session.timeout.ms=24
controlled.shutdown.enable=false
leader.imbalance.check.interval.seconds=25
min.insync.replicas=26
unclean.leader.election.enable=true
replica.fetch.wait.max.ms=27
replica.lag.time.max.ms=28
replica.fetch.backoff.ms=29
replica.socket.timeout.ms=30
replica.high.watermark.checkpoint.interval.ms=31
replica.fetch.min.bytes=32
replica.fetch.max.bytes=33
replica.fetch.response.max.bytes=34
replica.socket.receive.buffer.bytes=35
log.retention.check.interval.ms=36
max.producers.per.partition=37
log.cleaner.enable=false
log.cleaner.threads=38
log.cleaner.dedupe.buffer.size=39
log.cleaner.backoff.ms=40
log.journal.bytes=44040192
disk.timeout.ms=4400
log.cleaner.io.max.bytes.per.second=41.5
log.scrub.bytes.per.second=70000
log.scrub.interval.ms=7000
replica.selector.class=`+rackAwareSelector)
	const ms = time.Millisecond
	want := Broker{
		NodeID: 7, Rack: "r1", Listeners: []Listener{plaintext("PLAINTEXT", "::1", 0, "::1", 0)}, LogDirs: []string{"/a"}, MetadataDir: "/b",
		NetworkBackend: "epoll", EngineCPUs: []int{0, 2, 3, 5},
		SocketRequestMaxBytes: 11, SocketSendBufferBytes: 12, SocketReceiveBufferBytes: -1, SocketListenBacklog: 14,
		QueuedMaxRequestBytes: 15, FetchMaxBytes: 1600, FetchSessionSlots: 17,
		NumPartitions: 18, DefaultReplicationFactor: 19, NewBrokerWait: 43 * ms, DeleteTopicEnable: true,
		ProducerIDExpiration: 20 * time.Millisecond, CheckpointInterval: 21 * time.Millisecond, JournalBytes: 42 << 20, DiskTimeout: 4400 * ms,
		IsBroker: true, IsController: true, InterBrokerListener: "PLAINTEXT",
		FeatureLevelLimit: 1, QuorumTimeout: 122 * ms, HeartbeatInterval: 23 * ms, SessionTimeout: 24 * ms,
		AutoLeaderRebalance: true, LeaderRebalanceInterval: 25 * time.Second, MinInsyncReplicas: 26, UncleanElection: true,
		ReplicaFetchWaitMax: 27 * ms, ReplicaLagTimeMax: 28 * ms, ReplicaFetchBackoff: 29 * ms, ReplicaSocketTimeout: 30 * ms,
		WatermarkCheckpointInterval: 31 * ms, ReplicaFetchMinBytes: 32, ReplicaFetchMaxBytes: 33, ReplicaFetchResponseMaxBytes: 34,
		ReplicaSocketReceiveBufferBytes: 35, RackAwareFetch: true,
		RetentionCheckInterval: 36 * ms, MaxProducersPerPartition: 37,
		Cleaner: Cleaner{Threads: 38, DedupeBufferBytes: 39, Backoff: 40 * ms, MaxBytesPerSecond: 41.5},
		Scrub:   Scrub{BytesPerSecond: 70_000, Interval: 7 * time.Second},
	}
	if got := exported(b); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestKafkasFilesLoadUnchanged(t *testing.T) {
	loopback := plaintext("PLAINTEXT", "127.0.0.1", 9092, "127.0.0.1", 9092)
	for file, want := range map[string]struct {
		listener Listener
		logDir   string
		warnings int
	}{
		"stock":     {plaintext("PLAINTEXT", "", 9092, "localhost", 9092), "/tmp/kraft-combined-logs", 1},
		"one-node":  {loopback, "data/1", 0},
		"one-voter": {loopback, "data/1", 0},
	} {
		b, notices := mustLoad(t, Sources{File: "testdata/" + file + ".properties"})
		if !slices.Equal(b.Listeners, []Listener{want.listener}) || b.LogDirs[0] != want.logDir || b.ControllerListener == nil || len(b.Controllers) > 0 {
			t.Errorf("%s: got %+v", file, exported(b))
		}
		infos, warnings := messages(notices, slog.LevelInfo), messages(notices, slog.LevelWarn)
		if len(infos) != 1 || !strings.Contains(infos[0], "share.coordinator.state.topic.replication.factor") {
			t.Errorf("%s: notices are %q", file, infos)
		}
		if len(warnings) != want.warnings || len(warnings) > 0 && !strings.Contains(warnings[0], "PLAINTEXT://:9092, CONTROLLER://:9093") {
			t.Errorf("%s: warnings are %q", file, warnings)
		}
	}
}

func TestLaterSourcesWin(t *testing.T) {
	b, notices := mustLoad(t, Sources{
		File:        writeFile(t, "node.id=2\nlog.dirs=/file\nnum.partitions=2"),
		Environment: []string{"NODE_ID=9", "MILLRACE_LOG_DIRS=/a=b", "MILLRACE_NUM_PARTITIONS=3", "MILLRACE_CLI_USER=alice"},
		Overrides:   map[string]string{"num.partitions": " 4 "},
	})
	if b.NodeID != 2 || b.LogDirs[0] != "/a=b" || b.NumPartitions != 4 || len(notices) > 0 {
		t.Errorf("got %+v with notices %v", exported(b), notices)
	}
}

func TestDerivedValues(t *testing.T) {
	b, _ := loadText(t, "socket.request.max.bytes=1000000000\nconnections.max.idle.ms="+unlimited+"\nlog.dirs=data\nmetadata.log.dir=./data/")
	if b.QueuedMaxRequestBytes != 1e9 {
		t.Errorf("a budget of %d cannot hold the largest request", b.QueuedMaxRequestBytes)
	}
	if b.ConnectionsMaxIdle < 24*time.Hour || 2*b.ConnectionsMaxIdle < 0 {
		t.Errorf("the longest idle time became %v", b.ConnectionsMaxIdle)
	}
	if b.MetadataDir != b.LogDirs[0] {
		t.Errorf("one folder has the two names %s and %s", b.MetadataDir, b.LogDirs[0])
	}
}

func TestAdvertisedAddresses(t *testing.T) {
	hostname, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	b, _ := loadText(t, `
listeners=a://:1, B://0.0.0.0:2, C://10.0.0.1:0, D://[::1]:2, CONTROLLER://:4
advertised.listeners=B://b.example:20,C://:0,CONTROLLER://me.example:40
listener.security.protocol.map=A:PLAINTEXT,b:plaintext,C:PLAINTEXT,D:PLAINTEXT,UNUSED:SSL
controller.listener.names=CONTROLLER
controller.quorum.bootstrap.servers=me.example:40`)
	want := []Listener{plaintext("A", "", 1, hostname, 1), plaintext("B", "0.0.0.0", 2, "b.example", 20), plaintext("C", "10.0.0.1", 0, hostname, 0), plaintext("D", "::1", 2, "::1", 2)}
	if !slices.Equal(b.Listeners, want) {
		t.Errorf("got %v, want %v", b.Listeners, want)
	}
}

func TestRefusals(t *testing.T) {
	const controller = "listeners=PLAINTEXT://:9092,C://:9093\ncontroller.listener.names=C\n"
	for content, want := range map[string]string{
		"\n# c\nnode.id=one":                    `server.properties:3: node.id: "one" is not valid`,
		"node.id=-1":                            "from 0 to 2147483647",
		"node.id=":                              `"" is not valid`,
		"node.id=1\nbroker.id=2":                ":2: broker.id: differs from node.id",
		"log.segment.bytes=1024":                "from 1048576",
		"log.roll.hours=0":                      "log.roll.hours",
		"delete.topic.enable=yes":               "write true or false",
		"network.backend=kqueue":                "auto, io_uring or epoll",
		"engine.cpus=3-1":                       "rising ranges",
		"engine.cpus=-1":                        "rising ranges",
		"engine.cpus=0-99999999999":             "below 1024",
		"admin.listener=:9644":                  "set admin.token",
		"admin.listener=0.0.0.0:9644":           "set admin.token",
		"admin.listener=broker.example:9644":    "set admin.token",
		"admin.token=short":                     "at least 16 characters",
		"admin.listener=9644":                   "write host:port",
		"queued.max.request.bytes=5":            "raise it to 104857600",
		"log.dirs=/a,/b,/a/":                    "named twice",
		"log.dirs=/a,/a/disk-2":                 "taken for a partition",
		"log.dirs=":                             "at least one",
		`log.dirs="/a"`:                         "quotation mark",
		"log.dirs=/a # fast disk":               "own line",
		`log.dirs=C:\temp`:                      "control character",
		`log.dirs=C:\users`:                     ":1: cannot read this line",
		"=value":                                ":1: cannot read this line",
		"ab\x00\x00\x01":                        "not a text file",
		"log.dirs=/a\nmetadata.log.dir=/a/m-1":  "taken for a partition",
		"config.providers=e\nlog.dirs=${e:DIR}": "config.providers is not supported",

		"listeners=localhost:9092":                         "write NAME://host:port",
		"listeners=PLAINTEXT://:65536":                     "up to 65535",
		"listeners=PLAINTEXT://a b:1":                      "write NAME://host:port",
		"listeners=":                                       "no listener for clients",
		"listeners=PLAINTEXT://:1,plaintext://:2":          "appears twice",
		"listeners=PLAINTEXT://:1,SASL_PLAINTEXT://:2":     "SASL_PLAINTEXT uses SASL",
		`node.id="1"`:                                      "quotation mark",
		"listeners=PLAINTEXT://:1,CONTROLLER://:2":         "opened to clients",
		"listeners=INSIDE://:1":                            "add INSIDE:PLAINTEXT",
		"listeners=PLAINTEXT://0.0.0.0:1":                  "advertised.listeners",
		"advertised.listeners=OTHER://h:1":                 "OTHER is not in listeners",
		"listener.security.protocol.map=PLAINTEXT:SSL":     "PLAINTEXT uses SSL",
		"listener.security.protocol.map=PLAINTEXT":         "write NAME:PROTOCOL",
		"listener.security.protocol.map=A:SSL,A:PLAINTEXT": "second protocol",
		"listeners=A://:1,B://h:1\n" + twoPlaintextNames:   "both use port 1",
		"process.roles=broker":                             "set controller.quorum.bootstrap.servers",
		"process.roles=observer":                           "write broker, controller or",
		"process.roles=controller":                         "this node is no broker",
		"process.roles=controller\nlisteners=":             "brokers could not reach",
		"security.inter.broker.protocol=SSL":               "not one of this broker's",
		"inter.broker.listener.name=INSIDE":                "not one of this broker's",
		"broker.heartbeat.interval.ms=3000":                "above broker.session.timeout.ms",
		"replica.lag.time.max.ms=100":                      "below replica.fetch.wait.max.ms",
		"replica.selector.class=my.Selector":               "RackAwareReplicaSelector",
		"authorizer.class.name=x.Authorizer":               "write " + standardAuthorizer,
		"super.users=User:a;b":                             `"b" is not valid`,
		"zookeeper.connect=zk:2181":                        "ZooKeeper",
		"max.connections.per.ip=0":                         "nobody could connect",
		"remote.log.storage.system.enable=TRUE":            "tiered storage",

		"controller.quorum.voters=1@a:1,2@b:1":                                  "could not reach this one",
		"controller.quorum.voters=2@localhost:9093":                             "could not reach this one",
		"controller.quorum.voters=localhost:9093":                               "write id@host:port",
		"controller.quorum.voters=1@a:1,1@b:1":                                  "repeats an id",
		"controller.quorum.bootstrap.servers=a":                                 "write host:port",
		"process.roles=broker\ncontroller.quorum.voters=1@a:1":                  "node 1 is a voter",
		controller + "process.roles=broker":                                     "C is for controllers",
		controller + "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,C:SSL": "C uses SSL",
		"listeners=PLAINTEXT://:1,C://:1\ncontroller.listener.names=C":          "both use port 1",
	} {
		_, _, err := Load(Sources{File: writeFile(t, content)})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got error %v, want one line with %q", content, err, want)
		}
	}
}

const twoPlaintextNames = "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT"

func TestOnlyANodeThatListsItselfAloneIsTheWholeQuorum(t *testing.T) {
	const node = "listeners=PLAINTEXT://:9092,C://127.0.0.1:9093\ncontroller.listener.names=C\ncontroller.quorum."
	for setting, want := range map[string][]Controller{
		"voters=1@localhost:9093":                                          nil,
		"bootstrap.servers=localhost:9093":                                 nil,
		"bootstrap.servers=localhost:9193":                                 {{UnknownID, "localhost:9193"}},
		"bootstrap.servers=127.0.0.2:9093":                                 {{UnknownID, "127.0.0.2:9093"}},
		"bootstrap.servers=far.example:9093":                               {{UnknownID, "far.example:9093"}},
		"voters=1@a:1, 2@[::1]:2\ncontroller.quorum.bootstrap.servers=b:3": {{1, "a:1"}, {2, "[::1]:2"}},
	} {
		if b, _ := loadText(t, node+setting); !slices.Equal(b.Controllers, want) {
			t.Errorf("%q: got %v, want %v", setting, b.Controllers, want)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing"), t.TempDir(), writeFile(t, strings.Repeat("#", maxFileBytes+1))} {
		if _, _, err := Load(Sources{File: path}); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got error %v", path, err)
		}
	}
}

func TestWarnings(t *testing.T) {
	for content, want := range map[string]string{
		"num.partitons=2":                    `:1: ignoring the unknown setting "num.partitons"; did you mean num.partitions?`,
		"num.io.thread=1":                    "did you mean num.io.threads?",
		"entirely.our.own.invention=1":       `"entirely.our.own.invention"`,
		"":                                   "holds no settings",
		"[broker]":                           "not a setting",
		"num.partitions=1\nnum.partitions=2": ":2: num.partitions is set again",
		"log.dirs=/a\nlog.dir=/b":            "log.dir has no effect",
		"default.replication.factor=3":       "will fail",
		"advertised.listeners=PLAINTEXT://far.example:1": "only 127.0.0.1",
	} {
		_, notices := loadText(t, content)
		if got := messages(notices, slog.LevelWarn); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q: got warnings %q, want one with %q", content, got, want)
		}
	}
}

func TestHarmlessKafkaSettingsShareOneNotice(t *testing.T) {
	_, notices := loadText(t, "create.topic.policy.class.name=\nmax.connection.creation.rate=2147483647\nnum.io.threads=8\nlistener.name.a.ssl.protocol=TLS")
	want := "create.topic.policy.class.name, listener.name.a.ssl.protocol, max.connection.creation.rate, num.io.threads"
	if len(notices) != 1 || notices[0].Level != slog.LevelInfo || !strings.HasSuffix(notices[0].Message, want) {
		t.Errorf("got %v", notices)
	}
}

func TestSecretsAreNeverEchoed(t *testing.T) {
	const secret = "Hunter2Hunter2"
	for _, content := range []string{
		"ssl.key.password=" + secret + "\nssl.keystore.key=" + secret + "\nlisteners=SSL://:1",
		"ssl.key.password=old\nssl.key.password=" + secret,
		"ssl.key.pasword=" + secret,
		"ssl.key.password=" + secret + `\u12`,
		"ssl.keystore.key=-----BEGIN\n" + secret + "==",
		"listener.name.a.plain.sasl.jaas.config=Module required \\\n password=" + secret,
		"=" + secret,
	} {
		_, notices, err := Load(Sources{File: writeFile(t, content)})
		if err != nil {
			notices = append(notices, Notice{Message: err.Error()})
		}
		if len(notices) == 0 || slices.ContainsFunc(notices, func(n Notice) bool { return strings.Contains(n.Message, secret) }) {
			t.Errorf("%q: got %v", content, notices)
		}
	}
}

func TestTablesUseKafkasNames(t *testing.T) {
	kafka, own := strings.Fields(kafkaNameList), []string{"zookeeper.connect", "log.message.timestamp.difference.max.ms"}
	for _, s := range settings {
		if strings.HasSuffix(s.doc, "Not a Kafka setting.") {
			own = append(own, s.name)
		}
	}
	names := slices.Clone(knownNames())
	for _, s := range ignoredWithWarning {
		names = append(names, s.names...)
	}
	for _, name := range names {
		if slices.Contains(kafka, name) == slices.Contains(own, name) {
			t.Errorf("%s must be either Kafka 4's or documented as not being so", name)
		}
	}
}

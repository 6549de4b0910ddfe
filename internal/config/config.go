// Package config reads a broker's settings from a properties file, the environment and overrides,
// and checks and describes those that change at run time.
//
// Settings have Kafka's names and units. The table in settings.go declares each one that is honoured;
// parsing, the answers to DescribeConfigs and the reference in docs/configuration.md all come from it.
// No message holds the value of a secret, or of a setting outside that table, which may be one.
package config

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"millrace/internal/auth/acl"
)

// Sources says where settings come from. Each source beats those before it.
type Sources struct {
	File        string            // path of a properties file; empty for none
	Environment []string          // KEY=value, as from os.Environ; MILLRACE_LOG_DIRS and KAFKA_LOG_DIRS set log.dirs
	Overrides   map[string]string // by setting name
	// MemoryBytes is what the process may use, for the defaults that follow from it. 0 is plenty.
	MemoryBytes int64
}

// Notice is something that the operator should hear of, but that does not stop the start.
type Notice struct {
	Level   slog.Level
	Message string
}

// Broker holds a broker's settings, checked and with defaults filled in.
type Broker struct {
	NodeID      int32
	Rack        string
	Listeners   []Listener // for clients and other brokers; empty only without the broker role
	LogDirs     []string
	MetadataDir string // the same string as one of LogDirs when both name one folder

	IsBroker, IsController bool
	ControllerListener     *Listener // nil if this node opens none
	// ToControllers has the name and the security, but no address, of the listener on which controllers are called.
	ToControllers Listener
	// Controllers are where the quorum is looked for. With none, this node is the quorum.
	Controllers         []Controller
	InterBrokerListener string // the name of one of Listeners

	FeatureLevelLimit       int16 // the highest level to announce, if this release has it
	QuorumTimeout           time.Duration
	HeartbeatInterval       time.Duration
	SessionTimeout          time.Duration
	ControlledShutdown      bool
	AutoLeaderRebalance     bool
	LeaderRebalanceInterval time.Duration
	MinInsyncReplicas       int32 // for topics without their own; 0 if not given
	UncleanElection         bool  // for topics without their own

	ReplicaLagTimeMax               time.Duration
	ReplicaFetchWaitMax             time.Duration
	ReplicaFetchBackoff             time.Duration
	ReplicaSocketTimeout            time.Duration
	WatermarkCheckpointInterval     time.Duration
	ReplicaFetchMinBytes            int32
	ReplicaFetchMaxBytes            int32
	ReplicaFetchResponseMaxBytes    int32
	ReplicaSocketReceiveBufferBytes int // -1 for the operating system's default
	RackAwareFetch                  bool
	// The bytes per second for throttled replicas, or 0 for no limit.
	LeaderThrottleRate, FollowerThrottleRate int64

	NetworkBackend         string // auto, io_uring or epoll
	EngineCPUs             []int  // ascending; nil for every CPU that the process may use
	AdminListener          string // host:port; empty for off
	AdminListenerIsDefault bool
	AdminToken             Secret

	SocketRequestMaxBytes          int
	SocketSendBufferBytes          int // -1 for the operating system's default
	SocketReceiveBufferBytes       int // -1 for the operating system's default
	SocketListenBacklog            int
	QueuedMaxRequestBytes          int64         // at least SocketRequestMaxBytes
	ConnectionsMaxIdle             time.Duration // 0 for never
	FetchMaxBytes                  int32
	FetchSessionSlots              int
	Connections                    Connections
	LoginTimeout, FailedLoginDelay time.Duration
	MemoryBytes                    int64

	NumPartitions            int32
	DefaultReplicationFactor int16 // 0 if not given
	NewBrokerWait            time.Duration
	AutoCreateTopics         bool
	DeleteTopicEnable        bool
	ProducerIDExpiration     time.Duration
	CheckpointInterval       time.Duration // above 0
	JournalBytes             int64
	DiskTimeout              time.Duration
	RetentionCheckInterval   time.Duration
	MaxProducersPerPartition int

	Cleaner      Cleaner
	Scrub        Scrub
	Groups       Groups
	Transactions Transactions
	Authorizer   acl.Policy
	QuotaWindow  QuotaWindow

	values map[string]value // of every setting in the table, by its main name
	// What has been assigned to the names in the table, and to no others, which may hold secrets.
	atStart, forCluster, forBroker map[string]string
	loaded                         *Broker // what With was called on; nil if this is as loaded
}

// ListenerCheck judges what the settings only name, such as the certificates of a listener.
type ListenerCheck func(Listener) error

// Load reads and checks the settings. The checks see each listener whose settings are sound. Its error is Problems.
func Load(sources Sources, checks ...ListenerCheck) (*Broker, []Notice, error) {
	l := &loader{given: map[string]assignment{}, broker: &Broker{values: map[string]value{}, atStart: map[string]string{}}, listenerChecks: checks}
	if err := l.gather(sources); err != nil {
		return nil, nil, Problems{err}
	}
	l.refuseSafeguards()
	l.parseTable()
	l.parseOverrides()
	l.reportUnused()
	l.check(func() error { return l.resolveMemory(sources.MemoryBytes) })
	l.check(l.checkNodeID)
	l.check(l.resolveCPUs)
	l.check(l.resolveFolders)
	l.resolveNetwork()
	l.check(l.resolveAdminListener)
	l.check(l.resolveMemoryBudget)
	l.check(l.checkBatchLimit)
	l.check(l.resolveConnectionLimits)
	l.checkOrder()
	l.checkTimeouts()
	if len(l.problems) > 0 {
		return nil, l.notices, l.problems
	}
	return l.broker, l.notices, nil
}

// loader is the state of one Load.
type loader struct {
	given          map[string]assignment // the last one for each name
	listenerChecks []ListenerCheck
	broker         *Broker
	notices        []Notice
	problems       Problems
	readRefused    bool // the step in progress has; see check
}

func (l *loader) notify(level slog.Level, format string, args ...any) {
	// Listeners that share a setting would each repeat its notice.
	if notice := (Notice{Level: level, Message: fmt.Sprintf(format, args...)}); !slices.Contains(l.notices, notice) {
		l.notices = append(l.notices, notice)
	}
}

// value returns the value in force of a setting in the table.
func (l *loader) value(name string) value {
	v, ok := l.broker.values[name]
	if !ok {
		panic("config: " + name + " is not in the table")
	}
	l.readRefused = l.readRefused || v.isRefused
	return v
}

func (b *Broker) keep(s setting, v value) {
	b.values[s.name] = v
	if s.store != nil {
		s.store(b, v)
	}
}

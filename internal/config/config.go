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

	"millrace/internal/acl"
)

// Sources says where settings come from. Each source beats those before it.
type Sources struct {
	File        string            // path of a properties file; empty for none
	Environment []string          // KEY=value, as from os.Environ; MILLRACE_LOG_DIRS sets log.dirs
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

	QuorumTimeout           time.Duration
	HeartbeatInterval       time.Duration
	SessionTimeout          time.Duration
	ControlledShutdown      bool
	AutoLeaderRebalance     bool
	LeaderRebalanceInterval time.Duration
	MinInsyncReplicas       int32 // for topics without their own
	UncleanElection         bool  // likewise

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
	DefaultReplicationFactor int16
	AutoCreateTopics         bool
	DeleteTopicEnable        bool
	ProducerIDExpiration     time.Duration
	CheckpointInterval       time.Duration // above 0
	RetentionCheckInterval   time.Duration
	MaxProducersPerPartition int

	Cleaner      Cleaner
	Groups       Groups
	Transactions Transactions
	Authorizer   acl.Policy
	QuotaWindow  QuotaWindow

	values map[string]value // of every setting in the table, by its main name
	// What has been assigned to the names in the table, and to no others, which may hold secrets.
	atStart, forCluster, forBroker map[string]string
	loaded                         *Broker // what With was called on; nil if this is as loaded
}

// Load reads and checks the settings. Its error is one line, with the cause and the remedy.
func Load(sources Sources) (*Broker, []Notice, error) {
	l := &loader{given: map[string]assignment{}, broker: &Broker{values: map[string]value{}, atStart: map[string]string{}}}
	if err := l.gather(sources); err != nil {
		return nil, nil, err
	}
	for _, step := range []func() error{
		l.refuseSafeguards,
		l.parseTable,
		l.parseOverrides,
		func() error { return l.resolveMemory(sources.MemoryBytes) },
		l.resolveNode,
		l.resolveFolders,
		l.resolveNetwork,
		l.useStandaloneDefaults,
		l.resolveMemoryBudget,
		l.resolveConnectionLimits,
		l.checkOrder,
		l.checkTimeouts,
	} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	l.reportUnused()
	return l.broker, l.notices, nil
}

// loader is the state of one Load.
type loader struct {
	given   map[string]assignment // the last one for each name
	broker  *Broker
	notices []Notice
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
	return v
}

func (l *loader) parseTable() error {
	for _, s := range settings {
		v, err := l.parseSetting(s)
		if err != nil {
			return err
		}
		l.broker.keep(s, v)
	}
	return nil
}

func (b *Broker) keep(s setting, v value) {
	b.values[s.name] = v
	if s.store != nil {
		s.store(b, v)
	}
}

func (l *loader) useStandaloneDefaults() error {
	for _, s := range settings {
		if s.whenStandalone == "" || len(l.broker.Controllers) > 0 {
			continue
		}
		if !l.value(s.name).isGiven() {
			v, err := s.parseDefault(s.whenStandalone)
			if err != nil {
				return err
			}
			l.broker.keep(s, v)
		}
	}
	return nil
}

// checkOrder refuses a value above the one that bounds it.
func (l *loader) checkOrder() error {
	for _, s := range settings {
		if s.notAbove == "" {
			continue
		}
		switch low, high := l.value(s.name), l.value(s.notAbove); {
		case low.number <= high.number:
		case low.isGiven():
			return low.from.refuse("%d is above %s (%d); lower it, or raise that", low.number, s.notAbove, high.number)
		default:
			return high.from.refuse("%d is below %s (%d); raise it, or lower that", high.number, s.name, low.number)
		}
	}
	return nil
}

// parseSetting takes the value under the setting's main name, or else its first given synonym, or else its default.
func (l *loader) parseSetting(s setting) (value, error) {
	var chosen value
	for _, name := range s.names() {
		given, ok := l.given[name.name]
		if !ok {
			continue
		}
		if l.needsProvider(given) {
			return value{}, given.refuse("config.providers is not supported; write the value itself")
		}
		if isSecret(s.kind) {
			given.text = "" // from here on, messages cannot quote it
		} else if err := given.checkSpelling(); err != nil {
			return value{}, err
		}
		v, err := s.kind.parse(l.given[name.name].text)
		if err != nil {
			return value{}, given.refuse("%v", err)
		}
		l.broker.atStart[name.name] = v.text
		v = v.times(name.factor)
		v.from = given
		if !chosen.isGiven() {
			chosen = v
		} else if chosen.text != v.text {
			l.notify(slog.LevelWarn, "%s: %s has no effect, because %s is set too", given.origin, given.name, chosen.from.name)
		}
	}
	if chosen.isGiven() {
		return chosen, nil
	}
	return s.parseDefault(s.byDefault)
}

func (s setting) parseDefault(text string) (value, error) {
	v, err := s.kind.parse(text)
	v.from = assignment{name: s.name, text: text}
	return v, err
}

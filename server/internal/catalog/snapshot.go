package catalog

import (
	"iter"
	"net"
	"slices"
	"strconv"

	"millrace/internal/auth/access"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/server/internal/wire"
)

// Snapshot is the metadata that this broker's partitions reflect. It never changes, so any thread
// reads it without a lock.
type Snapshot struct {
	Image    *metadata.Image
	Self     int32          // this broker's id
	Settings *config.Broker // with what has been set at run time
	Rules    *access.Rules
	byName   map[string]*Topic
	byID     map[metadata.TopicID]*Topic
	// These rise at each change, so that a connection can tell without keeping the old state alive.
	ACLVersion, QuotaVersion, LoginVersion uint64
}

// Resolve finds a topic of a Produce or Fetch request, or nil, and how the response names it.
// It allocates only for an unknown name.
func (s *Snapshot) Resolve(named wire.RequestTopic, byID bool) (*Topic, wire.ResponseTopic) {
	answered := wire.ResponseTopic{ID: named.ID, Count: named.Count}
	if byID {
		return s.byID[named.ID], answered
	}
	t := s.byName[string(named.Name)]
	if t != nil {
		answered.Name = t.Name
	} else {
		answered.Name = string(named.Name)
	}
	return t, answered
}

// NearbyReplica returns the in-sync follower to which this broker, as leader, should send a consumer
// of the given rack, or -1.
func (s *Snapshot) NearbyReplica(p *metadata.Partition, rack []byte) int32 {
	inRack := func(id int32) bool {
		broker := s.Image.Broker(id)
		return broker != nil && broker.Rack == string(rack)
	}
	i := slices.IndexFunc(p.ISR, inRack)
	if i < 0 || p.Leader != s.Self || inRack(s.Self) {
		return -1
	}
	return p.ISR[i]
}

// PeerAddress returns where this broker reaches another, if that is registered and has our inter-broker listener.
func (s *Snapshot) PeerAddress(id int32) (address string, found bool) {
	endpoint, found := EndpointOf(s.Image, id, s.Settings.InterBrokerListener)
	if !found {
		return "", false
	}
	return net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port))), true
}

// EndpointOf returns where a broker is reached on a listener, if it is registered and has that one.
func EndpointOf(image *metadata.Image, id int32, listener string) (wire.Endpoint, bool) {
	broker := image.Broker(id)
	if broker == nil {
		return wire.Endpoint{}, false
	}
	for _, e := range broker.Endpoints {
		if e.Listener == listener {
			return wire.Endpoint{ID: id, Host: e.Host, Port: e.Port, Rack: broker.Rack}, true
		}
	}
	return wire.Endpoint{}, false
}

// ByName returns the topic of that name, or nil.
func (s *Snapshot) ByName(name string) *Topic { return s.byName[name] }

// ByID returns the topic with that id, or nil.
func (s *Snapshot) ByID(id metadata.TopicID) *Topic { return s.byID[id] }

// Topics yields all topics, in no particular order.
func (s *Snapshot) Topics(yield func(*Topic) bool) {
	for _, t := range s.byID {
		if !yield(t) {
			return
		}
	}
}

// SnapshotOf returns a snapshot that has those topics and no settings, for tests of the code that reads it.
func SnapshotOf(image *metadata.Image, topics []*Topic) *Snapshot {
	s := &Snapshot{Image: image, byName: map[string]*Topic{}, byID: map[metadata.TopicID]*Topic{}}
	for _, t := range topics {
		s.byName[t.Name], s.byID[t.ID] = t, t
	}
	leaseTrafficSlots(s, topics)
	return s
}

// ChangesSince yields each topic that is not as it was in an earlier snapshot: before is nil if the topic is
// new, and after is nil if it is gone. Topics are told apart by id. earlier may be nil, which has no topics.
func (s *Snapshot) ChangesSince(earlier *Snapshot) iter.Seq2[*Topic, *Topic] {
	return func(yield func(before, after *Topic) bool) {
		if earlier == nil {
			earlier = &Snapshot{}
		}
		for id, before := range earlier.byID {
			if after := s.byID[id]; after != before && !yield(before, after) {
				return
			}
		}
		for id, after := range s.byID {
			if earlier.byID[id] == nil && !yield(nil, after) {
				return
			}
		}
	}
}

// DiffersBeyondTopics reports whether the rules of access, this broker's settings or the brokers have changed since
// an earlier snapshot. If not, a request is routed as it was then, but for the topics that ChangesSince yields.
func (s *Snapshot) DiffersBeyondTopics(earlier *Snapshot) bool {
	return earlier == nil || s.ACLVersion != earlier.ACLVersion || s.Settings != earlier.Settings ||
		!slices.EqualFunc(s.Image.Brokers(), earlier.Image.Brokers(), sameStatus)
}

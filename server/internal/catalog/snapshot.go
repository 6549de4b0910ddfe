package catalog

import (
	"iter"
	"net"
	"slices"
	"strconv"
	"unsafe"

	"millrace/internal/auth/access"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/persistent"
	"millrace/server/internal/wire"
)

// Snapshot is the metadata that this broker's partitions reflect. It never changes, so any thread
// reads it without a lock.
type Snapshot struct {
	Image    *metadata.Image
	Self     int32          // this broker's id
	Settings *config.Broker // with what has been set at run time
	Rules    *access.Rules
	// These rise at each change, so that a connection can tell without keeping the old state alive.
	ACLVersion, QuotaVersion, LoginVersion uint64

	// Successive snapshots share most of these maps' memory, but none refers to another.
	byName     persistent.Map[string, *Topic]
	byID       persistent.Map[metadata.TopicID, *Topic]
	sizeLimits persistent.Map[int, int] // how many topics have each LargestBytes
	takenSlots slotSet
}

// Resolve finds a topic of a Produce or Fetch request, or nil, and how the response names it.
// It allocates only for an unknown name.
func (s *Snapshot) Resolve(named wire.RequestTopic, byID bool) (*Topic, wire.ResponseTopic) {
	answered := wire.ResponseTopic{ID: named.ID, Count: named.Count}
	if byID {
		return s.ByID(named.ID), answered
	}
	t := s.ByName(unsafe.String(unsafe.SliceData(named.Name), len(named.Name))) // A conversion would allocate for a long name.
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
func (s *Snapshot) ByName(name string) *Topic { return s.byName.Get(name) }

// ByID returns the topic with that id, or nil.
func (s *Snapshot) ByID(id metadata.TopicID) *Topic { return s.byID.Get(id) }

// Topics yields all topics, in no particular order.
func (s *Snapshot) Topics(yield func(*Topic) bool) { s.byID.Values(yield) }

// SnapshotOf returns a snapshot that has those topics and no settings, for tests of the code that reads it.
func SnapshotOf(image *metadata.Image, topics []*Topic) *Snapshot {
	s := &Snapshot{Image: image}
	for _, t := range topics {
		s.put(t)
	}
	return s
}

// put adds a topic to a snapshot under construction, or replaces an earlier state of it.
func (s *Snapshot) put(t *Topic) {
	if t.Slot.Index == 0 {
		t.Slot = s.takenSlots.lease(s.Image.Index())
	}
	if earlier := s.ByID(t.ID); earlier != nil {
		s.countSizeLimit(earlier, -1)
	}
	s.countSizeLimit(t, 1)
	s.byName.Set(t.Name, t)
	s.byID.Set(t.ID, t)
}

// remove must come before the put of a namesake.
func (s *Snapshot) remove(t *Topic) {
	s.takenSlots.release(t.Slot)
	s.countSizeLimit(t, -1)
	s.byName.Delete(t.Name)
	s.byID.Delete(t.ID)
}

func (s *Snapshot) countSizeLimit(t *Topic, count int) {
	limit := t.Settings.LargestBytes()
	s.sizeLimits.Set(limit, s.sizeLimits.Get(limit)+count)
}

// LargestBytes returns the highest config.Topic.LargestBytes among the topics, or 0.
func (s *Snapshot) LargestBytes() (largest int) {
	for limit := range s.sizeLimits.Keys {
		largest = max(largest, limit)
	}
	return largest
}

// ChangesSince yields each topic that is not as it was in an earlier snapshot: before is nil if the topic is
// new, and after is nil if it is gone. Topics are told apart by id. earlier may be nil, which has no topics.
// It costs what has changed, however many snapshots lie between the two.
func (s *Snapshot) ChangesSince(earlier *Snapshot) iter.Seq2[*Topic, *Topic] {
	if earlier == nil {
		earlier = &Snapshot{}
	}
	return s.byID.ChangesSince(&earlier.byID)
}

// DiffersBeyondTopics reports whether the rules of access, this broker's settings or the brokers have changed since
// an earlier snapshot. If not, a request is routed as it was then, but for the topics that ChangesSince yields.
func (s *Snapshot) DiffersBeyondTopics(earlier *Snapshot) bool {
	return earlier == nil || s.ACLVersion != earlier.ACLVersion || s.Settings != earlier.Settings || s.BrokersDiffer(earlier)
}

// BrokersDiffer reports whether a broker has come, gone, restarted, or entered or left service since an earlier snapshot.
func (s *Snapshot) BrokersDiffer(earlier *Snapshot) bool {
	return !slices.EqualFunc(s.Image.Brokers(), earlier.Image.Brokers(), sameStatus)
}

// Package metadata is the cluster's state machine: brokers, topics and producer ids.
//
// It does no I/O and reads no clock or random source. Applying the same commands at the same log indexes
// gives the same Image on every node. An Image never changes, so any goroutine may read one without a lock;
// callers must not write to what they get from it.
//
// # Stored format
//
// Commands and snapshots share one envelope:
//
//	version (1 byte, now 1) | kind (1 byte) | body | CRC-32C of all that (4 bytes, big-endian)
//
// A newer version or an unknown kind is refused with ErrNewerFormat. In a body, an int is a zigzag varint,
// an id is 16 bytes, and a string or a [list] starts with its length as an int.
//
//	kind 0  snapshot            [broker] [topic] [deleted id] nextProducerID:int
//	kind 1  RegisterBroker      broker
//	kind 2  CreateTopics        [topic]
//	kind 3  DeleteTopics        [id]
//	kind 4  ReserveProducerIDs  count:int
//
//	broker     id:int epoch:int rack:string [listener:string host:string port:int]
//	topic      name:string id [partition] [name:string value:string]
//	partition  leader:int leaderEpoch:int [replica:int] [inSyncReplica:int]
//
// A snapshot has brokers by id, topics and their settings by name, and deleted ids oldest first.
package metadata

import (
	"cmp"
	"slices"
	"sync"
)

// Partition says where the replicas of a partition are and which one leads.
type Partition struct {
	Leader      int32
	LeaderEpoch int32
	Replicas    []int32
	ISR         []int32
}

// Topic keeps its address from one Image to the next for as long as nothing in it changes.
type Topic struct {
	Name       string
	ID         TopicID
	Partitions []Partition
	Config     map[string]string // overrides of the broker's defaults
}

// Endpoint is the address that a broker advertises for one listener.
type Endpoint struct {
	Listener string
	Host     string
	Port     int32
}

// Broker is a broker's latest registration.
type Broker struct {
	ID        int32
	Epoch     int64 // the log index of the registration; set when that is applied
	Rack      string
	Endpoints []Endpoint
}

// Image is the metadata at one point of the log. The zero value is an empty cluster.
type Image struct {
	brokers        []Broker // by id
	topics         topicTable
	deleted        deletions
	nextProducerID int64
}

// Brokers returns the registered brokers, by id.
func (im *Image) Brokers() []Broker { return im.brokers }

// Broker returns the registration of the broker with that id, or nil.
func (im *Image) Broker(id int32) *Broker {
	if i, found := im.brokerPosition(id); found {
		return &im.brokers[i]
	}
	return nil
}

func (im *Image) brokerPosition(id int32) (int, bool) {
	return slices.BinarySearchFunc(im.brokers, id, func(b Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

// Topic returns the topic of that name, or nil.
func (im *Image) Topic(name string) *Topic { return im.topics.byName[name] }

// TopicByID returns the topic with that id, or nil.
func (im *Image) TopicByID(id TopicID) *Topic { return im.topics.byID[id] }

// Topics returns all topics, by name.
func (im *Image) Topics() []*Topic { return im.topics.sorted }

// PartitionCount returns the number of partitions of all topics together.
func (im *Image) PartitionCount() int { return im.topics.partitionCount }

// WasDeleted reports whether the id is among the most recently deleted. Only then is a folder
// with that id known to be a leftover, and not data that the metadata has lost track of.
func (im *Image) WasDeleted(id TopicID) bool {
	return im.deleted.set != nil && im.deleted.set()[id]
}

// rememberedDeletions leaves room for several of the largest commands to be in progress at a crash.
const rememberedDeletions = 5 * MaxDeletionsPerCommand

type deletions struct {
	ids []TopicID               // oldest first
	set func() map[TopicID]bool // built on demand, since most images are never asked
}

func newDeletions(ids []TopicID) deletions {
	ids = ids[max(0, len(ids)-rememberedDeletions):]
	return deletions{ids, sync.OnceValue(func() map[TopicID]bool {
		set := make(map[TopicID]bool, len(ids))
		for _, id := range ids {
			set[id] = true
		}
		return set
	})}
}

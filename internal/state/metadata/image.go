package metadata

import (
	"sync"

	"millrace/internal/auth/access"
	"millrace/internal/auth/acl"
	"millrace/internal/auth/quota"
)

// Topic keeps its address from one Image to the next for as long as nothing in it changes.
type Topic struct {
	Name       string
	ID         TopicID
	Partitions []Partition
	Config     map[string]string // overrides of the broker's defaults, in their canonical spelling

	throttledLeaders, throttledFollowers ReplicaSet // read from Config
}

// Image is the metadata at one point of the log. The zero value is an empty cluster.
type Image struct {
	index          uint64
	level          Level    // 0 until it is first raised
	capacity       Capacity // zero until it is first set
	brokers        brokerList
	unregistered   brokerList // kept to tell whether one returns with the same folder
	brokerConfigs  configs[int32]
	groupConfigs   configs[string]
	topics         topicTable
	deleted        deletions
	credentials    Credentials
	nextProducerID int64
	acls           *acl.Set
	declarations   *access.Declarations
	quotas         *quota.Table
	restoration    Restoration
}

// Index returns the log index of the last command applied.
func (im *Image) Index() uint64 { return im.index }

// Brokers returns the registered brokers, by id.
func (im *Image) Brokers() []Broker { return im.brokers }

// Broker returns the registration of the broker with that id, or nil.
func (im *Image) Broker(id int32) *Broker {
	return im.brokers.find(id)
}

// Active reports whether a broker may lead and be in ISRs: it is registered, unfenced and not shutting down.
func (im *Image) Active(broker int32) bool {
	b := im.Broker(broker)
	return b != nil && !b.Fenced && !b.ShuttingDown
}

// Eligible reports whether a broker is active under that very registration.
func (im *Image) Eligible(broker int32, epoch int64) bool {
	return im.Active(broker) && im.Broker(broker).Epoch == epoch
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

// areAll reports whether no deletion has been forgotten yet.
func (d deletions) areAll() bool { return len(d.ids) < rememberedDeletions }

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

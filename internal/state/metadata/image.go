package metadata

import (
	"iter"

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
func (im *Image) Topic(name string) *Topic { return im.topics.byName.Get(name) }

// TopicByID returns the topic with that id, or nil.
func (im *Image) TopicByID(id TopicID) *Topic { return im.topics.byID.Get(id) }

// Topics returns all topics, by name. The first call after a change of any topic sorts them all.
func (im *Image) Topics() []*Topic {
	if im.topics.sorted == nil {
		return nil
	}
	return im.topics.sorted()
}

// UnsortedTopics yields all topics, in an order that differs from one node to the next.
func (im *Image) UnsortedTopics(yield func(*Topic) bool) { im.topics.byID.Values(yield) }

// TopicsChangedSince yields each topic that is not as it was in an earlier image, in no particular order: before is nil if
// the topic is new, and after is nil if it is gone. Topics are told apart by id. It costs what has changed, unless a
// snapshot was decoded in between: then every topic counts as changed.
func (im *Image) TopicsChangedSince(earlier *Image) iter.Seq2[*Topic, *Topic] {
	return im.topics.byID.ChangesSince(&earlier.topics.byID)
}

// WithoutTopics returns the rest of the image, for those who keep it for long and need only the brokers.
func (im *Image) WithoutTopics() *Image {
	rest := *im
	rest.topics, rest.deleted = topicTable{}, deletions{}
	return &rest
}

// PartitionCount returns the number of partitions of all topics together.
func (im *Image) PartitionCount() int { return im.topics.partitionCount }

// Load is what has been placed on a broker, as it will be once every reassignment is complete.
type Load struct {
	Leaders  int // the partitions whose preferred leader it is
	Replicas int // those included
}

// Load returns that of a broker.
func (im *Image) Load(broker int32) Load { return im.topics.loads[broker] }

package metadata

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"millrace/internal/errcode"
)

// Side is the end of replication that a throttle holds back.
type Side int8

// The sides. These numbers are stored.
const (
	LeaderSide Side = iota
	FollowerSide
)

// AllBrokers stands for every broker that has no rate of its own.
const AllBrokers = -1

// Rate limits what a broker sends or fetches for throttled replicas.
type Rate struct {
	Broker         int32
	Side           Side
	BytesPerSecond int64 // 0 for no limit of its own
}

func compareRates(a, b Rate) int {
	return cmp.Or(cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.Side, b.Side))
}

// Throttle returns a broker's limits for throttled replicas, each 0 if there is none.
func (im *Image) Throttle(broker int32) (leaderBytesPerSecond, followerBytesPerSecond int64) {
	return im.rate(broker, LeaderSide), im.rate(broker, FollowerSide)
}

func (im *Image) rate(broker int32, side Side) int64 {
	for _, id := range [...]int32{broker, AllBrokers} {
		if i, found := slices.BinarySearchFunc(im.rates, Rate{Broker: id, Side: side}, compareRates); found {
			return im.rates[i].BytesPerSecond
		}
	}
	return 0
}

// Replica is one broker's copy of a partition of some topic.
type Replica struct{ Partition, Broker int32 }

var everyReplica = Replica{-1, -1}

func compareReplicas(a, b Replica) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Broker, b.Broker))
}

// ReplicaSet is sorted, and has no replica twice.
type ReplicaSet []Replica

func newReplicaSet(replicas []Replica) ReplicaSet {
	return slices.Compact(slices.SortedFunc(slices.Values(replicas), compareReplicas))
}

// ParseReplicaSet reads Kafka's form: partition:broker pairs with commas between them, or * for all.
func ParseReplicaSet(text string) (ReplicaSet, error) {
	if strings.TrimSpace(text) == "*" {
		return ReplicaSet{everyReplica}, nil
	}
	var replicas []Replica
	for pair := range strings.SplitSeq(text, ",") {
		if pair = strings.TrimSpace(pair); pair == "" {
			continue
		}
		left, right, _ := strings.Cut(pair, ":")
		partition, leftErr := strconv.ParseUint(left, 10, 31)
		broker, rightErr := strconv.ParseUint(right, 10, 31)
		if leftErr != nil || rightErr != nil {
			return nil, fmt.Errorf("%.40q is not a replica; write partition:broker pairs with commas between them, or * alone", pair)
		}
		replicas = append(replicas, Replica{int32(partition), int32(broker)})
	}
	return newReplicaSet(replicas), nil
}

func (s ReplicaSet) lists(r Replica) bool {
	_, found := slices.BinarySearchFunc(s, r, compareReplicas)
	return found
}

func (s ReplicaSet) covers(r Replica) bool { return s.lists(everyReplica) || s.lists(r) }

// Throttled reports whether a broker's rates apply to its replica of a partition.
func (t *Topic) Throttled(partition, broker int32) (asLeader, asFollower bool) {
	r := Replica{partition, broker}
	return t.Throttles[LeaderSide].covers(r), t.Throttles[FollowerSide].covers(r)
}

// Edit is a way to change a ReplicaSet.
type Edit int8

// The edits. These numbers are stored.
const (
	Replace Edit = iota
	Add
	Subtract
)

// ThrottleEdit changes which replicas of a topic are throttled.
type ThrottleEdit struct {
	Topic    TopicID
	Side     Side
	Edit     Edit
	Replicas ReplicaSet
}

// SetThrottles sets rates, which cannot fail, and edits topics. The outcome has an entry in Errors for each edit.
type SetThrottles struct {
	Rates []Rate
	Edits []ThrottleEdit
}

func (c SetThrottles) apply(next *Image) Outcome {
	next.rates = slices.Clone(next.rates)
	for _, rate := range c.Rates {
		i, found := slices.BinarySearchFunc(next.rates, rate, compareRates)
		if found {
			next.rates = slices.Delete(next.rates, i, i+1)
		}
		if rate.BytesPerSecond > 0 {
			next.rates = slices.Insert(next.rates, i, rate)
		}
	}
	errs, d := make([]error, len(c.Edits)), newDraft(next)
	for i, edit := range c.Edits {
		t := d.topic(edit.Topic)
		if t == nil {
			errs[i] = errcode.Errorf(errcode.UnknownTopicOrPartition, "the topic has been deleted")
		} else if set := edit.of(t.Throttles[edit.Side]); !slices.Equal(set, t.Throttles[edit.Side]) {
			d.writable(t.ID).Throttles[edit.Side] = set
		}
	}
	d.commit()
	return Outcome{Errors: errs}
}

func (e ThrottleEdit) of(current ReplicaSet) ReplicaSet {
	switch e.Edit {
	case Add:
		return newReplicaSet(slices.Concat(current, e.Replicas))
	case Subtract:
		return slices.DeleteFunc(slices.Clone(current), e.Replicas.lists)
	}
	return e.Replicas
}

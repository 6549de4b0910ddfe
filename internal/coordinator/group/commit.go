package group

import (
	"cmp"
	"math"
	"slices"

	"millrace/internal/coordinator"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// Commit is an OffsetCommit or a TxnOffsetCommit, of any version.
type Commit struct {
	Group, MemberID string
	InstanceID      *string
	Generation      int32 // or member epoch; negative from outside the group
	// KnowsEpochs says that the request's version has the consumer protocol's error codes.
	KnowsEpochs bool
	RetentionMs int64                    // -1 for the broker's
	Transaction *coordinator.Transaction // nil for a plain commit
	Offsets     []CommitOffset
}

// CommitOffset is one partition of a Commit.
type CommitOffset struct {
	Topic       *metadata.Topic // from Shared.Image
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	TimestampMs int64 // -1 for now
}

func (c *Commit) identity() identity { return identityOf(c.MemberID, c.InstanceID) }

// isAnonymous reports whether the committer claims no membership.
func (c *Commit) isAnonymous() bool { return c.Generation < 0 && c.identity() == identity{} }

func (c *Commit) producerID() int64 {
	if c.Transaction == nil {
		return coordinator.NoProducer
	}
	return c.Transaction.ProducerID
}

// hasPartition reports whether a topic, which may be nil, has a partition with this index.
func hasPartition(t *metadata.Topic, index int32) bool {
	return t != nil && index >= 0 && int(index) < len(t.Partitions)
}

// CheckOffset refuses one partition of a commit. Those that it passes go into a Commit.
func (c *Shared) CheckOffset(o CommitOffset) errcode.Code {
	switch {
	case !hasPartition(o.Topic, o.Partition):
		return errcode.UnknownTopicOrPartition
	case len(o.Metadata) > min(c.settings.MaxOffsetMetadataBytes, maxTextBytes):
		return errcode.OffsetMetadataTooLarge
	}
	return errcode.None
}

// Commit stores all of the offsets, or none.
func (m *Machine) Commit(c *Commit) errcode.Code {
	if code := m.admit(c); code != errcode.None || len(c.Offsets) == 0 {
		return code
	}
	held := cmp.Or(m.groups[c.Group], &group{})
	records, offsets := make([]coordinator.Record, len(c.Offsets)), make([]offset, len(c.Offsets))
	nowMs, size, growth := m.shard.NowMs(), 0, 0
	for i, given := range c.Offsets {
		p := given.partition()
		offsets[i] = given.stored(nowMs, c.RetentionMs)
		records[i] = offsetRecord(c.Group, p, offsets[i])
		growth += max(0, offsets[i].weight(p, c.producerID())-held.heldWeight(p, c.producerID()))
		size += len(records[i].Key) + len(records[i].Value)
		if size > m.shard.MaxBatchBytes() {
			return errcode.InvalidCommitOffsetSize
		}
	}
	if err := m.checkGroupBudget(c.Group); err != nil {
		return errcode.InvalidCommitOffsetSize
	}
	if err := m.checkBudget(offsetBytes, growth); err != nil {
		return errcode.InvalidCommitOffsetSize
	}
	first := m.shard.NextOffset()
	if code := m.writeOffsets(c.Transaction, records); code != errcode.None {
		return code
	}
	g := m.ensureGroup(c.Group)
	for i, o := range offsets {
		o.logOffset = first + int64(i)
		m.putOffset(g, c.Offsets[i].partition(), c.producerID(), o)
	}
	return errcode.None
}

func (m *Machine) knowsTopicsOf(c *Commit) bool {
	return !slices.ContainsFunc(c.Offsets, func(o CommitOffset) bool { return m.image.TopicByID(o.Topic.ID) == nil })
}

func (m *Machine) admit(c *Commit) errcode.Code {
	// The topics were looked up on another thread, in metadata that may be newer or older than ours. A brief
	// commit must not refresh. If one of its topics has just been deleted, the next Refresh drops the offset.
	if !m.knowsTopicsOf(c) {
		m.Refresh()
		if !m.knowsTopicsOf(c) {
			return errcode.UnknownTopicOrPartition
		}
	}
	g := m.groups[c.Group]
	switch {
	case anyTooLong(c.Group):
		return errcode.InvalidGroupID
	case !m.shard.Writable():
		return errcode.CoordinatorNotAvailable
	case g != nil:
		return g.members.admit(c)
	case c.Generation < 0:
		return errcode.None
	case c.KnowsEpochs:
		return errcode.GroupIDNotFound
	}
	return errcode.IllegalGeneration
}

func (m *Machine) writeOffsets(t *coordinator.Transaction, records []coordinator.Record) (code errcode.Code) {
	if t != nil {
		code = m.shard.WriteTransactional(*t, records...)
	} else {
		code = errcode.Of(m.shard.Write(records...))
	}
	if code == errcode.MessageTooLarge {
		return errcode.InvalidCommitOffsetSize
	}
	return code
}

func (o CommitOffset) partition() topicPartition { return topicPartition{o.Topic.Name, o.Partition} }

func (o CommitOffset) stored(nowMs, retentionMs int64) offset {
	stored := offset{position: o.Offset, leaderEpoch: max(o.LeaderEpoch, -1), metadata: o.Metadata, topicID: o.Topic.ID, committedMs: nowMs, expiresMs: never}
	if o.TimestampMs != -1 {
		stored.committedMs = o.TimestampMs
	}
	if retentionMs != -1 {
		stored.expiresMs = max(0, nowMs+min(retentionMs, math.MaxInt64-nowMs))
	}
	return stored
}

package group

import (
	"millrace/internal/coordinator"
	"millrace/internal/kafka/batch"
	"millrace/internal/state/metadata"
)

type topicPartition struct {
	topic string
	index int32
}

// never is the expiry of an offset whose committer has not chosen one.
const never = -1

// offset is a committed offset, or one that waits for its transaction.
type offset struct {
	position    int64
	leaderEpoch int32
	metadata    string
	topicID     metadata.TopicID // zero if its record has no room for one
	committedMs int64            // or when its topic lost its last reader
	expiresMs   int64
	// logOffset is that of its record. The later record wins, whenever its transaction ends, as it does in compaction.
	logOffset int64
	// renewalUnsaved says that its record still has an earlier committedMs.
	renewalUnsaved bool
}

// isOf reports whether the offset was committed for that very topic, which may be nil.
func (o offset) isOf(t *metadata.Topic) bool {
	return t != nil && (o.topicID == t.ID || o.topicID == metadata.TopicID{})
}

func (o offset) weight(p topicPartition, producerID int64) int {
	if producerID != coordinator.NoProducer {
		return pendingOverhead + len(p.topic) + len(o.metadata)
	}
	return offsetOverhead + len(p.topic) + len(o.metadata)
}

type pendingKey struct {
	group *group
	topicPartition
}

// heldWeight returns the weight of the offset that a commit would replace.
func (g *group) heldWeight(p topicPartition, producerID int64) int {
	held, ok := g.offsets[p]
	if producerID != coordinator.NoProducer {
		held, ok = g.pending[p][producerID]
	}
	if !ok {
		return 0
	}
	return held.weight(p, producerID)
}

func (m *Machine) putOffset(g *group, p topicPartition, producerID int64, o offset) {
	m.account.add(offsetBytes, o.weight(p, producerID)-g.heldWeight(p, producerID))
	g.highestIndex = max(g.highestIndex, p.index)
	if producerID == coordinator.NoProducer {
		put(&g.offsets, p, o)
		return
	}
	byProducer, keys := g.pending[p], m.transactions[producerID]
	put(&byProducer, producerID, o)
	put(&g.pending, p, byProducer)
	put(&keys, pendingKey{g, p}, struct{}{})
	m.transactions[producerID] = keys
}

// put stores into a map that may not have been made yet.
func put[K comparable, V any](table *map[K]V, key K, value V) {
	if *table == nil {
		*table = make(map[K]V)
	}
	(*table)[key] = value
}

func (m *Machine) dropPending(g *group, p topicPartition, producerID int64) {
	m.account.add(offsetBytes, -g.heldWeight(p, producerID))
	delete(g.pending[p], producerID)
	if len(g.pending[p]) == 0 {
		delete(g.pending, p)
	}
	delete(m.transactions[producerID], pendingKey{g, p})
	if len(m.transactions[producerID]) == 0 {
		delete(m.transactions, producerID)
	}
}

// dropOffset is the effect of a tombstone, which also overrides the earlier records of open transactions.
func (m *Machine) dropOffset(g *group, p topicPartition) {
	m.account.add(offsetBytes, -g.heldWeight(p, coordinator.NoProducer))
	delete(g.offsets, p)
	if len(g.offsets) == 0 {
		g.offsets = nil // a map never shrinks
	}
	for producerID := range g.pending[p] {
		m.dropPending(g, p, producerID)
	}
}

func (m *Machine) deleteOffset(g *group, p topicPartition) {
	if _, committed := g.offsets[p]; committed || g.pending[p] != nil {
		m.write(coordinator.Record{Key: offsetKey(g.id, p)})
		m.dropOffset(g, p)
	}
}

func (m *Machine) endTransaction(marker *batch.Marker) {
	for key := range m.transactions[marker.ProducerID] {
		g, p := key.group, key.topicPartition
		o := g.pending[p][marker.ProducerID]
		m.dropPending(g, p, marker.ProducerID)
		held, ok := g.offsets[p]
		isLatest := !ok || held.logOffset < o.logOffset
		if marker.Commit && isLatest {
			m.putOffset(g, p, coordinator.NoProducer, o)
		}
	}
}

// dropOffsetsOfDeletedTopics spares a partition that has a commit for a new topic of the same name.
func (m *Machine) dropOffsetsOfDeletedTopics(changes topicChanges) {
	for _, g := range m.groups {
		changes.eachSuspect(g, func(p topicPartition) {
			t := m.image.Topic(p.topic)
			o, live := g.offsets[p]
			live = live && o.isOf(t)
			for _, o := range g.pending[p] {
				live = live || o.isOf(t)
			}
			if !live {
				m.deleteOffset(g, p)
			}
		})
	}
}

func (m *Machine) deleteGroup(g *group) {
	for p := range g.offsets {
		m.deleteOffset(g, p)
	}
	for p := range g.pending {
		m.deleteOffset(g, p)
	}
	g.members.erase()
	m.forgetGroup(g)
}

package server

import (
	"fmt"
	"sync"
	"sync/atomic"

	"millrace/engine"
	"millrace/internal/batch"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
	"millrace/server/internal/wire"
)

// catalog joins the metadata to the engine's partitions.
type catalog struct {
	current atomic.Pointer[snapshot]
	mu      sync.Mutex // one refresh at a time
}

// snapshot never changes, so any thread reads it without a lock.
type snapshot struct {
	image  *metadata.Image
	byName map[string]*topic
	byID   map[metadata.TopicID]*topic
}

// topic is a topic whose partitions are open.
type topic struct {
	*metadata.Topic
	rules      batch.Rules
	internal   bool
	partitions []*engine.Partition
}

// isInternal reports whether a name is that of a topic which only brokers write.
func isInternal(name string) bool {
	return name == "__consumer_offsets" || name == "__transaction_state" || name == "__share_group_state"
}

// partition finds a partition of a topic, which may be nil, or says why there is none.
func (t *topic) partition(index int32, namedByID bool) (*engine.Partition, errcode.Code) {
	switch {
	case t == nil && namedByID:
		return nil, errcode.UnknownTopicID
	case t == nil || index < 0 || int(index) >= len(t.partitions):
		return nil, errcode.UnknownTopicOrPartition
	}
	return t.partitions[index], errcode.None
}

// refreshCatalog brings the partitions in line with the controller's newest metadata.
func (b *Broker) refreshCatalog() error {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	image, previous := b.controller.Image(), b.catalog.current.Load()
	starting := previous == nil
	if starting {
		previous = &snapshot{}
	} else if previous.image == image {
		return nil
	}
	next := &snapshot{image: image, byName: make(map[string]*topic), byID: make(map[metadata.TopicID]*topic)}
	var added []*topic
	var specs []engine.PartitionSpec
	for _, described := range image.Topics() {
		t := previous.byID[described.ID]
		if t == nil {
			var err error
			if t, specs, err = b.planTopic(described, specs); err != nil {
				return err
			}
			added = append(added, t)
		}
		next.byName[t.Name], next.byID[t.ID] = t, t
	}
	if starting {
		if err := b.engine.Tidy(specs, image.WasDeleted); err != nil {
			return fmt.Errorf("cannot tidy the data folder: %w", err)
		}
	}
	b.deleteMissing(previous, next)
	opened := b.engine.Open(specs)
	for _, t := range added {
		t.partitions, opened = opened[:len(t.Partitions)], opened[len(t.Partitions):]
	}
	b.catalog.current.Store(next)
	return nil
}

// planTopic returns a topic that still lacks its partitions, and adds their specs to the list.
func (b *Broker) planTopic(described *metadata.Topic, specs []engine.PartitionSpec) (*topic, []engine.PartitionSpec, error) {
	settings, err := b.settings.Topic(described.Config)
	if err != nil {
		return nil, nil, fmt.Errorf("topic %s: %w", described.Name, err)
	}
	for index, partition := range described.Partitions {
		specs = append(specs, engine.PartitionSpec{
			Topic: described.Name, TopicID: described.ID, Index: int32(index), LeaderEpoch: partition.LeaderEpoch, Config: settings,
		})
	}
	return &topic{Topic: described, internal: isInternal(described.Name), rules: batch.Rules{
		MaxBytes: settings.MaxMessageBytes, LogAppendTime: settings.LogAppendTime,
		BeforeMaxMs: settings.TimestampBeforeMaxMs, AfterMaxMs: settings.TimestampAfterMaxMs,
	}}, specs, nil
}

func (b *Broker) deleteMissing(previous, next *snapshot) {
	var deleted []*engine.Partition
	for id, t := range previous.byID {
		if next.byID[id] == nil {
			deleted = append(deleted, t.partitions...)
		}
	}
	if err := b.engine.Delete(deleted); err != nil {
		b.logger.Error("cannot remove a deleted topic's folders; the next start tries again", "error", err.Error())
	}
}

// resolve finds a topic of a Produce or Fetch request, or nil, and how the response names it.
// It allocates only for an unknown name.
func (s *snapshot) resolve(named wire.RequestTopic, byID bool) (*topic, wire.ResponseTopic) {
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

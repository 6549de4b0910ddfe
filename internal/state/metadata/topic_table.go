package metadata

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/persistent"
)

// topicTable indexes the topics of an Image. To change one: clone it, put and remove, then seal.
// None of that costs more for the topics that stay as they are.
type topicTable struct {
	byName         persistent.Map[string, *Topic]
	byID           persistent.Map[TopicID, *Topic]
	byFoldedName   persistent.Map[string, string] // only names with a '.' or a '_'
	loads          map[int32]Load                 // by broker
	partitionCount int
	configBytes    int
	sorted         func() []*Topic // by name; nil from a change until seal
}

func (t topicTable) clone() topicTable {
	t.byName, t.byID, t.byFoldedName = t.byName.Clone(), t.byID.Clone(), t.byFoldedName.Clone()
	loads := make(map[int32]Load, len(t.loads))
	maps.Copy(loads, t.loads)
	t.loads = loads
	return t
}

// put adds a topic, or replaces an earlier state of it.
func (t *topicTable) put(topic *Topic) {
	t.recount(cmp.Or(t.byName.Get(topic.Name), &Topic{}), topic)
	t.byName.Set(topic.Name, topic)
	t.byID.Set(topic.ID, topic)
	if folded, ok := foldName(topic.Name); ok {
		t.byFoldedName.Set(folded, topic.Name)
	}
	t.sorted = nil
}

func (t *topicTable) remove(topic *Topic) {
	t.recount(topic, &Topic{})
	t.byName.Delete(topic.Name)
	t.byID.Delete(topic.ID)
	if folded, ok := foldName(topic.Name); ok {
		t.byFoldedName.Delete(folded)
	}
	t.sorted = nil
}

// recount brings the sums from one state of a topic to another.
func (t *topicTable) recount(before, after *Topic) {
	t.partitionCount += len(after.Partitions) - len(before.Partitions)
	t.configBytes += configBytes(after.Config) - configBytes(before.Config)
	for i := range max(len(before.Partitions), len(after.Partitions)) {
		if from, to := before.targetOf(i), after.targetOf(i); !slices.Equal(from, to) {
			t.addLoad(from, -1)
			t.addLoad(to, 1)
		}
	}
}

// targetOf returns nil for a partition that the topic lacks.
func (t *Topic) targetOf(index int) []int32 {
	if index >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index].Target()
}

func (t *topicTable) addLoad(replicas []int32, count int) {
	for i, broker := range replicas {
		load := t.loads[broker]
		load.Replicas += count
		if i == 0 {
			load.Leaders += count
		}
		t.loads[broker] = load
	}
}

// seal ends the changes. The topics are sorted on demand, since most images are never asked for them all.
func (t *topicTable) seal() {
	if t.sorted != nil {
		return
	}
	topics := t.byName
	t.sorted = sync.OnceValue(func() []*Topic {
		sorted := slices.AppendSeq(make([]*Topic, 0, topics.Len()), topics.Values)
		slices.SortFunc(sorted, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
		return sorted
	})
}

func (t *topicTable) checkNewName(name string) error {
	if t.byName.Get(name) != nil {
		return errcode.Errorf(errcode.TopicAlreadyExists, "topic %q already exists", name)
	}
	if err := ValidateTopicName(name); err != nil {
		return err
	}
	if folded, ok := foldName(name); ok && t.byFoldedName.Get(folded) != "" {
		return errcode.Errorf(errcode.InvalidTopic, "topic %q collides with topic %q: names must differ in more than '.' and '_'",
			name, t.byFoldedName.Get(folded))
	}
	return nil
}

func (t *topicTable) checkNew(topic *Topic) error {
	if err := t.checkNewName(topic.Name); err != nil {
		return err
	}
	if topic.ID == (TopicID{}) || t.byID.Get(topic.ID) != nil {
		return errcode.Errorf(errcode.InvalidRequest, "topic id %s is reserved or in use", topic.ID)
	}
	return t.checkConfigRoom(configBytes(topic.Config))
}

func configBytes(config map[string]string) (size int) {
	for name, text := range config {
		size += len(name) + len(text)
	}
	return size
}

func (t *topicTable) checkConfigRoom(bytes int) error {
	if t.configBytes+bytes > MaxTopicConfigBytes {
		return errcode.Errorf(errcode.PolicyViolation, "the settings of all topics would pass their limit of %d bytes", MaxTopicConfigBytes)
	}
	return nil
}

// draft collects changes to existing topics, copying each topic once.
type draft struct {
	image   *Image
	copies  map[TopicID]*Topic
	scratch *Partition // spares settle an allocation for each topic
}

func newDraft(next *Image) draft { return draft{next, map[TopicID]*Topic{}, new(Partition)} }

// topic returns the newest state of a topic, or nil.
func (d draft) topic(id TopicID) *Topic {
	if t := d.copies[id]; t != nil {
		return t
	}
	return d.image.TopicByID(id)
}

// writable returns a copy of an existing topic whose fields and partitions may be replaced.
func (d draft) writable(id TopicID) *Topic {
	if d.copies[id] == nil {
		t := *d.image.TopicByID(id)
		t.Partitions = slices.Clone(t.Partitions)
		d.copies[id] = &t
	}
	return d.copies[id]
}

// change lets edit work on a copy of a partition, and stores the settled result unless edit fails.
func (d draft) change(id PartitionID, edit func(*Partition, rules) error) error {
	t := d.topic(id.Topic)
	if t == nil || id.Partition < 0 || int(id.Partition) >= len(t.Partitions) {
		return errcode.Errorf(errcode.UnknownTopicOrPartition, "there is no such partition")
	}
	p, r := t.Partitions[id.Partition], d.image.rulesFor(t)
	if err := edit(&p, r); err != nil {
		return err
	}
	d.store(t, int(id.Partition), &p, r)
	return nil
}

func (d draft) store(t *Topic, index int, p *Partition, r rules) {
	r.settle(p)
	if p.follow(&t.Partitions[index]) {
		d.writable(t.ID).Partitions[index] = *p
	}
}

// settle lets edit work on a copy of each partition of a topic, and stores the settled results.
func (d draft) settle(t *Topic, edit func(PartitionID, *Partition)) {
	r := d.image.rulesFor(t)
	for i := range t.Partitions {
		*d.scratch = t.Partitions[i]
		edit(PartitionID{t.ID, int32(i)}, d.scratch)
		d.store(t, i, d.scratch, r)
	}
}

func (d draft) commit() {
	if len(d.copies) == 0 {
		return
	}
	d.image.topics = d.image.topics.clone()
	for _, t := range d.copies {
		d.image.topics.put(t)
	}
	d.image.topics.seal()
}

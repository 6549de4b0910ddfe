package metadata

import (
	"fmt"
	"maps"
	"slices"
)

// The kinds of envelope. These numbers are stored.
const (
	kindSnapshot byte = iota
	kindRegisterBroker
	kindCreateTopics
	kindDeleteTopics
	kindReserveProducerIDs
)

// EncodeCommand returns the stored form of a command.
func EncodeCommand(command Command) []byte {
	var e encoder
	command.encode(&e)
	return e.finish()
}

func (c RegisterBroker) encode(e *encoder) {
	e.begin(kindRegisterBroker)
	e.broker(c.Broker)
}

func (c CreateTopics) encode(e *encoder) {
	e.begin(kindCreateTopics)
	encodeList(e, c.Topics, e.topic)
}

func (c DeleteTopics) encode(e *encoder) {
	e.begin(kindDeleteTopics)
	encodeList(e, c.IDs, e.id)
}

func (c ReserveProducerIDs) encode(e *encoder) {
	e.begin(kindReserveProducerIDs)
	e.int32(c.Count)
}

// DecodeCommand is the inverse of EncodeCommand. The result shares no memory with data.
func DecodeCommand(data []byte) (Command, error) {
	d, kind, err := openEnvelope(data)
	if err != nil {
		return nil, err
	}
	var command Command
	switch kind {
	case kindRegisterBroker:
		command = RegisterBroker{d.broker()}
	case kindCreateTopics:
		command = CreateTopics{decodeList(d, d.topic)}
	case kindDeleteTopics:
		command = DeleteTopics{decodeList(d, d.id)}
	case kindReserveProducerIDs:
		command = ReserveProducerIDs{d.int32()}
	case kindSnapshot:
		return nil, fmt.Errorf("%w: a snapshot in place of a command", ErrDamaged)
	default:
		return nil, fmt.Errorf("%w: command of kind %d", ErrNewerFormat, kind)
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	return command, nil
}

// EncodeSnapshot returns the stored form of an image. Equal images give equal bytes.
func EncodeSnapshot(im *Image) []byte {
	e := &encoder{}
	e.begin(kindSnapshot)
	encodeList(e, im.brokers, e.broker)
	encodeList(e, im.topics.sorted, e.topic)
	encodeList(e, im.deleted.ids, e.id)
	e.int64(im.nextProducerID)
	return e.finish()
}

// DecodeSnapshot is the inverse of EncodeSnapshot.
func DecodeSnapshot(data []byte) (*Image, error) {
	d, kind, err := openEnvelope(data)
	if err != nil {
		return nil, err
	}
	if kind != kindSnapshot {
		return nil, fmt.Errorf("%w: a command in place of a snapshot", ErrDamaged)
	}
	im := &Image{brokers: decodeList(d, d.broker), topics: topicTable{}.clone()}
	topics := decodeList(d, d.topic)
	im.deleted = newDeletions(decodeList(d, d.id))
	im.nextProducerID = d.int64()
	if err := d.finish(); err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if err := im.topics.checkNew(topic); err != nil {
			return nil, fmt.Errorf("%w: %s", ErrDamaged, err.Error())
		}
		im.topics.put(topic)
	}
	im.topics.seal()
	return im, nil
}

func (e *encoder) broker(b Broker) {
	e.int32(b.ID)
	e.int64(b.Epoch)
	e.string(b.Rack)
	encodeList(e, b.Endpoints, func(endpoint Endpoint) {
		e.string(endpoint.Listener)
		e.string(endpoint.Host)
		e.int32(endpoint.Port)
	})
}

func (d *decoder) broker() Broker {
	return Broker{
		ID: d.int32(), Epoch: d.int64(), Rack: d.string(),
		Endpoints: decodeList(d, func() Endpoint { return Endpoint{Listener: d.string(), Host: d.string(), Port: d.int32()} }),
	}
}

func (e *encoder) topic(t *Topic) {
	e.string(t.Name)
	e.id(t.ID)
	encodeList(e, t.Partitions, e.partition)
	encodeList(e, slices.Sorted(maps.Keys(t.Config)), func(name string) {
		e.string(name)
		e.string(t.Config[name])
	})
}

func (d *decoder) topic() *Topic {
	t := &Topic{Name: d.string(), ID: d.id(), Partitions: decodeList(d, d.partition)}
	for _, pair := range decodeList(d, func() [2]string { return [2]string{d.string(), d.string()} }) {
		if t.Config == nil {
			t.Config = map[string]string{}
		}
		t.Config[pair[0]] = pair[1]
	}
	return t
}

func (e *encoder) partition(p Partition) {
	e.int32(p.Leader)
	e.int32(p.LeaderEpoch)
	encodeList(e, p.Replicas, e.int32)
	encodeList(e, p.ISR, e.int32)
}

func (d *decoder) partition() Partition {
	return Partition{Leader: d.int32(), LeaderEpoch: d.int32(), Replicas: decodeList(d, d.int32), ISR: decodeList(d, d.int32)}
}

package metadata

import (
	"fmt"

	"millrace/internal/kafka/errcode"
)

// EncodeSnapshot returns the stored form of an image. Equal images give equal bytes.
func EncodeSnapshot(im *Image) []byte {
	e := &encoder{}
	e.beginAt(im.Level(), kindSnapshot)
	e.int64(int64(im.index))
	encodeList(e, im.brokers, e.broker)
	encodeList(e, im.unregistered, e.broker)
	encodeMap(e, im.brokerConfigs, e.int32, e.config)
	encodeMap(e, im.groupConfigs, e.string, e.config)
	encodeList(e, im.Topics(), e.topic)
	encodeList(e, im.deleted.ids(), e.id)
	e.credentials(im.credentials)
	e.int64(im.nextProducerID)
	encodeList(e, im.acls.Entries(), e.aclEntry)
	encodeList(e, im.quotas.All(), e.quotaChange)
	if im.Level() >= Level2 {
		e.level2Fields(im)
		e.restoration(im.restoration)
	}
	return e.finish()
}

// level2Fields writes what follows the fields of level 1 in a snapshot.
func (e *encoder) level2Fields(im *Image) {
	e.int32(int32(im.level))
	e.capacity(im.capacity)
	e.declarations(im.declarations)
}

func (d *decoder) level2Fields(im *Image) {
	im.level = d.level()
	im.capacity = d.capacity()
	im.declarations = d.declarations()
}

// DecodeSnapshot is the inverse of EncodeSnapshot.
func DecodeSnapshot(data []byte) (*Image, error) {
	d, err := openKind(data, kindSnapshot)
	if err != nil {
		return nil, err
	}
	im := &Image{
		index: uint64(d.int64()), brokers: decodeList(d, d.broker), unregistered: decodeList(d, d.broker),
		brokerConfigs: decodeMap(d, d.int32, d.config), groupConfigs: decodeMap(d, d.string, d.config),
		topics: topicTable{}.clone(),
	}
	topics := decodeList(d, d.topic)
	im.deleted = im.deleted.with(decodeList(d, d.id))
	im.credentials = d.credentials()
	im.nextProducerID = d.int64()
	im.acls, im.quotas = d.aclSet(), d.quotaTable()
	if d.version >= Level2 {
		d.level2Fields(im)
		im.restoration = d.restoration()
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if err := im.topics.checkNew(topic); err != nil {
			return nil, fmt.Errorf("%w: %s", ErrDamaged, err.Error())
		}
		topic.configure(topic.Config)
		im.topics.put(topic)
	}
	im.topics.seal()
	return im, nil
}

// EncodeOutcome returns the form in which an outcome goes back to the node that forwarded its command.
func EncodeOutcome(outcome Outcome) []byte {
	e := &encoder{}
	e.begin(kindOutcome)
	encodeList(e, outcome.Errors, func(err error) {
		message := ""
		if err != nil {
			message = err.Error()
		}
		e.int32(int32(errcode.Of(err)))
		e.string(message)
	})
	e.int64(outcome.FirstProducerID)
	return e.finish()
}

// DecodeOutcome is the inverse of EncodeOutcome.
func DecodeOutcome(data []byte) (Outcome, error) {
	d, err := openKind(data, kindOutcome)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Errors: decodeList(d, d.refusal), FirstProducerID: d.int64()}
	if err := d.finish(); err != nil {
		return Outcome{}, err
	}
	return outcome, nil
}

func (d *decoder) refusal() error {
	code, message := errcode.Code(d.int32()), d.string()
	if code != errcode.None {
		return &errcode.Error{Code: code, Message: message}
	}
	return nil
}

func openKind(data []byte, want byte) (*decoder, error) {
	d, kind, err := openEnvelope(data)
	if err == nil && kind != want {
		return nil, fmt.Errorf("%w: kind %d in place of kind %d", ErrDamaged, kind, want)
	}
	return d, err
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
	e.id(b.DirectoryID)
	e.int64(b.Incarnation)
	e.bool(b.Fenced)
	e.bool(b.ShuttingDown)
	e.int32(b.MinISR)
	e.bool(b.UncleanElection)
}

func (d *decoder) broker() Broker {
	return Broker{
		ID: d.int32(), Epoch: d.int64(), Rack: d.string(),
		Endpoints:   decodeList(d, func() Endpoint { return Endpoint{Listener: d.string(), Host: d.string(), Port: d.int32()} }),
		DirectoryID: d.id(), Incarnation: d.int64(), Fenced: d.bool(), ShuttingDown: d.bool(),
		MinISR: d.int32(), UncleanElection: d.bool(),
	}
}

func (e *encoder) topic(t *Topic) {
	e.string(t.Name)
	e.id(t.ID)
	encodeList(e, t.Partitions, e.partition)
	e.config(t.Config)
}

func (d *decoder) topic() *Topic {
	return &Topic{Name: d.string(), ID: d.id(), Partitions: decodeList(d, d.partition), Config: d.config()}
}

func (e *encoder) config(config map[string]string) { encodeMap(e, config, e.string, e.string) }
func (d *decoder) config() map[string]string       { return decodeMap(d, d.string, d.string) }

// version returns that of the envelope which is being written.
func (e *encoder) version() Level { return Level(e.data[0]) }

func (e *encoder) partition(p Partition) {
	e.int32(p.Leader)
	e.int32(p.LeaderEpoch)
	e.int32(p.PartitionEpoch)
	e.int32(p.LastLeader)
	for _, list := range p.lists() {
		encodeList(e, *list, e.int32)
	}
	if e.version() >= Level2 {
		e.int32(p.CleanSince)
		e.recovery(p.Recovery)
	}
}

func (d *decoder) partition() Partition {
	p := Partition{Leader: d.int32(), LeaderEpoch: d.int32(), PartitionEpoch: d.int32(), LastLeader: d.int32()}
	for _, list := range p.lists() {
		*list = decodeList(d, d.int32)
	}
	if d.version >= Level2 {
		p.CleanSince = d.int32()
		p.Recovery = d.recovery()
	}
	return p
}

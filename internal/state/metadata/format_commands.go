package metadata

import "fmt"

// The kinds of envelope. These numbers are stored.
const (
	kindSnapshot byte = iota
	kindRegisterBroker
	kindCreateTopics
	kindDeleteTopics
	kindReserveProducerIDs
	kindFenceBroker
	kindUnfenceBroker
	kindShutDownBroker
	kindUnregisterBroker
	kindAlterPartitions
	kindElectLeaders
	kindReassign
	kindCreatePartitions
	kindConfigure
	kindLoseReplicas

	kindCreateACLs  byte = 20
	kindDeleteACLs  byte = 21
	kindAlterQuotas byte = 22

	kindSetCredentials byte = 24
	kindOutcome        byte = 255
)

// The kinds that need feature level 2.
const (
	kindRaiseLevel    byte = 25
	kindOfferReplicas byte = 30
	kindSetCapacity   byte = 26

	kindSuspendReplicas byte = 31
	kindVoidFetches     byte = 32

	kindDeclareAccess  byte = 45
	kindSettleAccess   byte = 46
	kindChangePassword byte = 47

	kindRegisterSynced byte = 55

	kindReportHoldings    byte = 60
	kindFinishRestoration byte = 61
)

func levelOf(kind byte) Level {
	if kind < kindRaiseLevel || kind == kindOutcome {
		return Level1
	}
	return Level2
}

// LevelNeeded returns the feature level that a cluster must have before an encoded command may enter its log.
func LevelNeeded(command []byte) Level { return levelOf(command[1]) }

// EncodeCommand returns the stored form of a command.
func EncodeCommand(command Command) []byte {
	var e encoder
	command.encode(&e)
	return e.finish()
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
		command = d.registerBroker()
	case kindRegisterSynced:
		registration := d.registerBroker()
		registration.Synced = d.partitionSet()
		command = registration
	case kindCreateTopics:
		command = CreateTopics{decodeList(d, d.topic)}
	case kindDeleteTopics:
		command = DeleteTopics{decodeList(d, d.id)}
	case kindReserveProducerIDs:
		command = ReserveProducerIDs{d.int32()}
	case kindFenceBroker:
		command = FenceBroker(d.member())
	case kindUnfenceBroker:
		command = UnfenceBroker(d.member())
	case kindShutDownBroker:
		command = ShutDownBroker(d.member())
	case kindUnregisterBroker:
		command = UnregisterBroker{d.int32()}
	case kindAlterPartitions:
		command = AlterPartitions{d.int32(), d.int64(), decodeList(d, d.isrChange)}
	case kindElectLeaders:
		command = ElectLeaders{d.bool(), decodeList(d, d.partitionID)}
	case kindReassign:
		command = Reassign{d.bool(), decodeList(d, d.move)}
	case kindCreatePartitions:
		command = CreatePartitions{decodeList(d, d.growth)}
	case kindConfigure:
		command = Configure{decodeList(d, d.configChange)}
	case kindLoseReplicas:
		command = LoseReplicas{d.int32(), d.int64(), d.bool(), decodeList(d, d.partitionID)}
	case kindCreateACLs:
		command = CreateACLs{decodeList(d, d.aclEntry)}
	case kindDeleteACLs:
		command = DeleteACLs{decodeList(d, d.aclEntry)}
	case kindSetCredentials:
		command = d.setCredentials()
	case kindAlterQuotas:
		command = AlterQuotas{decodeList(d, d.quotaChange)}
	case kindRaiseLevel:
		command = RaiseLevel{d.level()}
	case kindSetCapacity:
		command = SetCapacity{d.capacity()}
	case kindVoidFetches:
		command = d.voidFetches()
	case kindSuspendReplicas:
		command = d.suspendReplicas()
	case kindOfferReplicas:
		command = OfferReplicas{decodeList(d, d.replicaOffer)}
	case kindDeclareAccess:
		command = DeclareAccess{d.int32(), d.declaration()}
	case kindSettleAccess:
		command = SettleAccess{decodeList(d, d.int32), d.bool()}
	case kindChangePassword:
		command = ChangePassword{d.credential(), d.bytes()}
	case kindReportHoldings:
		command = d.reportHoldings()
	case kindFinishRestoration:
		command = FinishRestoration{}
	case kindSnapshot, kindOutcome:
		return nil, fmt.Errorf("%w: kind %d in place of a command", ErrDamaged, kind)
	default:
		return nil, fmt.Errorf("%w: command of kind %d", ErrNewerFormat, kind)
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	return command, nil
}

func (c RegisterBroker) encode(e *encoder) {
	kind := kindRegisterBroker
	if len(c.Synced) > 0 {
		kind = kindRegisterSynced
	}
	e.begin(kind)
	e.broker(c.Broker)
	e.int64(c.PreviousEpoch)
	e.int64(int64(c.Stop))
	if kind == kindRegisterSynced {
		e.partitionSet(c.Synced)
	}
}

func (d *decoder) registerBroker() RegisterBroker {
	return RegisterBroker{Broker: d.broker(), PreviousEpoch: d.int64(), Stop: Stop(d.below(int8(StopUnknown) + 1))}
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

func (c FenceBroker) encode(e *encoder) {
	e.begin(kindFenceBroker)
	e.member(Member(c))
}

func (c UnfenceBroker) encode(e *encoder) {
	e.begin(kindUnfenceBroker)
	e.member(Member(c))
}

func (c ShutDownBroker) encode(e *encoder) {
	e.begin(kindShutDownBroker)
	e.member(Member(c))
}

func (c UnregisterBroker) encode(e *encoder) {
	e.begin(kindUnregisterBroker)
	e.int32(c.ID)
}

func (c AlterPartitions) encode(e *encoder) {
	e.begin(kindAlterPartitions)
	e.member(Member{c.Broker, c.BrokerEpoch})
	encodeList(e, c.Changes, func(change ISRChange) {
		e.partitionID(PartitionID{change.Topic, change.Partition})
		e.int32(change.LeaderEpoch)
		e.int32(change.PartitionEpoch)
		encodeList(e, change.ISR, e.member)
	})
}

func (d *decoder) isrChange() ISRChange {
	return ISRChange{d.id(), d.int32(), d.int32(), d.int32(), decodeList(d, d.member)}
}

func (c LoseReplicas) encode(e *encoder) {
	e.begin(kindLoseReplicas)
	e.member(Member{c.Broker, c.BrokerEpoch})
	e.bool(c.Wiped)
	encodeList(e, c.Partitions, e.partitionID)
}

func (c ElectLeaders) encode(e *encoder) {
	e.begin(kindElectLeaders)
	e.bool(c.Unclean)
	encodeList(e, c.Partitions, e.partitionID)
}

func (c Reassign) encode(e *encoder) {
	e.begin(kindReassign)
	e.bool(c.KeepReplicaCount)
	encodeList(e, c.Moves, func(move Move) {
		e.partitionID(move.PartitionID)
		encodeList(e, move.Replicas, e.int32)
	})
}

func (d *decoder) move() Move { return Move{d.partitionID(), decodeList(d, d.int32)} }

func (c CreatePartitions) encode(e *encoder) {
	e.begin(kindCreatePartitions)
	encodeList(e, c.Topics, func(growth Growth) {
		e.partitionID(PartitionID{growth.Topic, growth.First})
		encodeList(e, growth.Partitions, e.partition)
	})
}

func (d *decoder) growth() Growth { return Growth{d.id(), d.int32(), decodeList(d, d.partition)} }

func (c Configure) encode(e *encoder) {
	e.begin(kindConfigure)
	encodeList(e, c.Changes, func(change ConfigChange) {
		e.int64(int64(change.Scope))
		switch change.Scope {
		case TopicScope:
			e.id(change.Topic)
		case BrokerScope:
			e.int32(change.Broker)
		case GroupScope:
			e.string(change.Group)
		}
		e.config(change.Before)
		e.config(change.After)
		encodeMap(e, change.Beside, e.int32, e.config)
	})
}

func (d *decoder) configChange() (change ConfigChange) {
	change.Scope = Scope(d.below(int8(GroupScope) + 1))
	switch change.Scope {
	case TopicScope:
		change.Topic = d.id()
	case BrokerScope:
		change.Broker = d.int32()
	case GroupScope:
		change.Group = d.string()
	}
	change.Before, change.After, change.Beside = d.config(), d.config(), decodeMap(d, d.int32, d.config)
	return change
}

func (e *encoder) member(m Member) {
	e.int32(m.ID)
	e.int64(m.Epoch)
}

func (d *decoder) member() Member { return Member{d.int32(), d.int64()} }

func (e *encoder) partitionID(id PartitionID) {
	e.id(id.Topic)
	e.int32(id.Partition)
}

func (d *decoder) partitionID() PartitionID { return PartitionID{d.id(), d.int32()} }

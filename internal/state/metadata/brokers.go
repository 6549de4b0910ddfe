package metadata

import (
	"cmp"
	"slices"

	"millrace/internal/kafka/errcode"
)

// Endpoint is the address that a broker advertises for one listener.
type Endpoint struct {
	Listener string
	Host     string
	Port     int32
}

// Broker is a broker's latest registration.
type Broker struct {
	ID          int32
	Epoch       int64 // the log index of the registration; set when that is applied
	Rack        string
	Endpoints   []Endpoint
	DirectoryID [16]byte // stands for its data folders
	Incarnation int64    // counts starts on those folders

	Fenced       bool // hidden from clients, and in no ISR
	ShuttingDown bool // leads only what no other replica can take

	MinISR          int32 // its default for min.insync.replicas, or 0 if its settings have none
	UncleanElection bool  // its default for unclean.leader.election.enable
}

// brokerList is ordered by id, and is copied to be changed.
type brokerList []Broker

func (l brokerList) position(id int32) (int, bool) {
	return slices.BinarySearchFunc(l, id, func(b Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

func (l brokerList) find(id int32) *Broker {
	if i, found := l.position(id); found {
		return &l[i]
	}
	return nil
}

func (l brokerList) without(id int32) brokerList {
	return slices.DeleteFunc(slices.Clone(l), func(b Broker) bool { return b.ID == id })
}

func (l brokerList) with(b Broker) brokerList {
	l = l.without(b.ID)
	i, _ := l.position(b.ID)
	return slices.Insert(l, i, b)
}

// registration returns a broker if that epoch is still its own, or else nil.
func (im *Image) registration(id int32, epoch int64) *Broker {
	if b := im.Broker(id); b != nil && b.Epoch == epoch {
		return b
	}
	return nil
}

// Stop says how a broker's last run ended.
type Stop int8

// The ways to stop. These numbers are stored.
const (
	StopClean   Stop = iota // every log was whole and on disk
	StopKilled              // the process died, but the machine and its page cache lived on
	StopUnknown             // whatever was not synced may be gone
)

// RegisterBroker announces that a broker has started. It begins fenced. The outcome has one entry in Errors.
type RegisterBroker struct {
	Broker        Broker
	PreviousEpoch int64 // of the folder's last registration, or -1
	Stop          Stop
	// Synced are the replicas that had synced all that they ever acknowledged, in any order. For them any stop
	// counts as a clean one. Unless it is empty, the command needs feature level 2.
	Synced []PartitionID
}

func (c RegisterBroker) apply(next *Image) Outcome {
	broker, current := c.Broker, next.Broker(c.Broker.ID)
	if current != nil {
		if repeat, err := c.compare(current); repeat || err != nil {
			return Outcome{Errors: []error{err}}
		}
	}
	earlier := cmp.Or(current, next.unregistered.find(broker.ID))
	wiped := earlier == nil || earlier.DirectoryID != broker.DirectoryID
	stop, synced := c.Stop, c.Synced
	if wiped || earlier.Epoch != c.PreviousEpoch {
		stop, synced = StopUnknown, nil // What the folder says is not about the run that the cluster saw last.
	}

	broker.Epoch, broker.Fenced, broker.ShuttingDown = int64(next.index), true, false
	next.brokers, next.unregistered = next.brokers.with(broker), next.unregistered.without(broker.ID)
	isSynced := setOf(synced)
	next.settleEach(func(id PartitionID, p *Partition) {
		if wiped && next.Level() >= Level2 {
			p.missFolder(earlier)
		}
		p.Failed = without(p.Failed, broker.ID)
		if stop != StopClean && !isSynced[id] {
			p.distrust(broker.ID, stop == StopKilled)
		}
		if wiped {
			p.LastKnownELR = without(p.LastKnownELR, broker.ID)
			p.forgetHolder(broker.ID)
		}
	})
	return Outcome{Errors: []error{nil}}
}

// compare reports whether current is this very registration, or why this one may not replace it.
func (c RegisterBroker) compare(current *Broker) (repeat bool, err error) {
	b := c.Broker
	sameFolder := b.DirectoryID == current.DirectoryID
	samePlace := sameFolder && slices.Equal(b.Endpoints, current.Endpoints)
	switch {
	case sameFolder && b.Incarnation < current.Incarnation:
		return false, errcode.Errorf(errcode.StaleBrokerEpoch,
			"broker %d has since started from a newer state of this data folder; to go back to this copy, unregister the broker first", b.ID)
	case samePlace:
		return b.Incarnation == current.Incarnation, nil
	case sameFolder && c.Stop == StopClean && c.PreviousEpoch == current.Epoch:
		return false, nil // That run has ended, so the folder may move to another address.
	case !current.Fenced:
		return false, errcode.Errorf(errcode.DuplicateBrokerRegistration,
			"another broker is running with node.id %d; give each node an id of its own", b.ID)
	}
	return false, nil
}

// FenceBroker takes a broker that has gone silent out of service. Like UnfenceBroker and ShutDownBroker,
// it does nothing if the registration has been superseded.
type FenceBroker struct {
	ID    int32
	Epoch int64
}

func (c FenceBroker) apply(next *Image) Outcome {
	return next.changeBroker(c.ID, c.Epoch, func(b *Broker) { b.Fenced = true })
}

// UnfenceBroker puts a broker in service, unless it has begun to shut down.
type UnfenceBroker struct {
	ID    int32
	Epoch int64
}

func (c UnfenceBroker) apply(next *Image) Outcome {
	return next.changeBroker(c.ID, c.Epoch, func(b *Broker) { b.Fenced = b.Fenced && b.ShuttingDown })
}

// ShutDownBroker hands over what a broker leads, and takes it out of the ISRs of what it then does not.
type ShutDownBroker struct {
	ID    int32
	Epoch int64
}

func (c ShutDownBroker) apply(next *Image) Outcome {
	return next.changeBroker(c.ID, c.Epoch, func(b *Broker) { b.ShuttingDown = true })
}

func (im *Image) changeBroker(id int32, epoch int64, edit func(*Broker)) Outcome {
	if current := im.registration(id, epoch); current != nil {
		changed := *current
		edit(&changed)
		im.brokers = im.brokers.with(changed)
		im.settleAll(func(*Partition) {})
	}
	return Outcome{}
}

// UnregisterBroker removes a broker, so that no partition waits for it. Its replicas stay assigned.
type UnregisterBroker struct{ ID int32 }

func (c UnregisterBroker) apply(next *Image) Outcome {
	if current := next.Broker(c.ID); current != nil {
		next.brokers, next.unregistered = next.brokers.without(c.ID), next.unregistered.with(*current)
	}
	next.stopAwaiting(c.ID) // It may be known only from another broker's report.
	next.settleAll(func(p *Partition) { p.distrust(c.ID, false) })
	return Outcome{}
}

// settleAll edits and settles every partition, since a broker's defaults bear on those it has no replica of too.
func (im *Image) settleAll(edit func(*Partition)) {
	im.settleEach(func(_ PartitionID, p *Partition) { edit(p) })
}

func (im *Image) settleEach(edit func(PartitionID, *Partition)) {
	d := newDraft(im)
	for t := range im.UnsortedTopics {
		d.settle(t, edit)
	}
	d.commit()
}

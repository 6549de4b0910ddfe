package engine

import (
	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
)

// This file says which records a replica answers for. A durable one answers only for those that are secured, which
// means that they would survive a power cut. One with write.caching answers for all that it has stored.

// unawaitedSyncMs is how long records that nobody waits for, as under acks=1, may gather before they are secured.
const unawaitedSyncMs = 10

// durability is how far a replica's records are on disk, against how far they have to be.
type durability struct {
	// storedEnd ends the records that count as stored: all, unless flush.messages wants a sync first.
	storedEnd int64
	// syncOwed is the offset up to which flush.messages wants the log secured.
	syncOwed int64
	// syncAsked is the log's end when flush.messages or flush.ms last had it secured.
	syncAsked int64

	// durable follows write.caching, but stays true until the inventory on disk no longer says so.
	durable bool
	// cachedBelow ends the records that it may have answered for before it was durable.
	cachedBelow int64
	// withdrawing says that the inventory is being synced, so that the replica can stop being durable.
	withdrawing bool

	// writtenEnd is the log's Written when the followers were last told.
	writtenEnd int64

	// earlyEnd ends the records whose producers did not ask to wait for the high watermark.
	earlyEnd  int64
	questions []question
	// lastSecured is what syncEnded last told of.
	lastSecured int64
	syncEnded   func() // or nil
}

// resetDurability is for a log that has just been attached.
func (p *ownedPartition) resetDurability() {
	secured := p.log.Secured()
	p.storedEnd, p.syncOwed, p.syncAsked, p.lastSecured, p.earlyEnd = secured, secured, secured, secured, secured
	p.durable, p.cachedBelow = p.durable || p.slot.Entry().Durable, p.log.End()
	p.followWriteCaching()
}

// answeredEnd ends the records that count toward the high watermark.
func (p *ownedPartition) answeredEnd() int64 {
	if p.durable {
		return p.log.Secured()
	}
	return p.storedEnd
}

// isWholeAfterPowerCut reports whether the replica has secured all that it has answered for, and will go on doing so.
func (p *ownedPartition) isWholeAfterPowerCut() bool {
	staysDurable := p.durable && !p.spec.Config.WriteCaching && !p.withdrawing
	return staysDurable && p.log.Secured() >= p.cachedBelow
}

// followWriteCaching applies the topic's setting.
func (p *ownedPartition) followWriteCaching() {
	caching := p.spec.Config.WriteCaching
	switch {
	case !caching && !p.durable:
		p.durable, p.cachedBelow = true, p.log.End()
	case caching && p.durable && !p.withdrawing:
		p.withdrawDurability()
	}
}

// withdrawDurability takes the promise out of the inventory first, or after a power cut the broker would vouch for records that it lacks.
func (p *ownedPartition) withdrawDurability() {
	entry := p.slot.Entry()
	entry.Durable = false
	if err := p.slot.Store(entry); err != nil {
		p.suspectDisk()
		return
	}
	p.withdrawing = true
	var err error
	medium := p.disk.medium
	p.offload(commitlog.LaneSync, func() { err = medium.SyncInventory() }, func() {
		if p.retired != errcode.None {
			return
		}
		p.withdrawing = false
		if err != nil {
			p.suspectDisk()
		} else if p.spec.Config.WriteCaching {
			p.durable = false
			if p.unavailable() == errcode.None {
				p.logGrew() // flush.ms now applies to this turn's records.
			}
		}
		p.markChanged()
	})
}

// secureOwed has the log secure what it must. It runs once in a turn, so that the turn's appends go together.
func (p storage) secureOwed() {
	switch {
	case p.syncOwed > p.syncAsked:
		p.flush()
	case !p.hasUnsecured():
	case p.syncIsAwaited():
		p.log.Secure()
	default: // The timers of all partitions end together, and so share a sync.
		p.startTimer(&p.secureTimer, min(unawaitedSyncMs-p.thread.clock.SteadyMs%unawaitedSyncMs, p.spec.Config.FlushMs))
	}
}

// hasUnsecured reports whether records are held back until they are secured. The log must be available.
func (p *ownedPartition) hasUnsecured() bool {
	return p.durable && p.log.Secured() < p.log.End()
}

// syncIsAwaited assumes the worst of a replicated partition, whose clients may be waiting at another broker.
func (p *ownedPartition) syncIsAwaited() bool {
	return p.uncommitted.first != nil || p.consumers.first != nil || len(p.questions) > 0 || p.replicated()
}

// hurrySync is for somebody who has begun to wait for the high watermark.
func (p *ownedPartition) hurrySync() {
	if p.secureTimer.IsSet() {
		p.thread.timers.Stop(&p.secureTimer)
		p.markChanged()
	}
}

// flush is the sync of flush.messages and flush.ms.
func (p storage) flush() {
	p.syncAsked = p.log.End()
	p.log.Secure()
}

// announceSyncs tells those who wait for the log to be secured. The high watermark has been advanced.
func (p *ownedPartition) announceSyncs() {
	available := p.unavailable() == errcode.None
	p.releaseQuestions()
	if p.syncEnded != nil && available && p.lastSecured != p.log.Secured() {
		p.lastSecured = p.log.Secured()
		if p.durable && !p.replica.Leads() {
			p.syncEnded()
		}
	}
}

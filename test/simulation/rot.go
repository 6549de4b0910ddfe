package simulation

import (
	"errors"
	"slices"

	"millrace/segment"
)

// This file has stored records go bad, and models what the server's scrubbing does about it. The engine's part is real: readers
// wait at the damage and are woken by its repair, and a replica that cannot be repaired in its place is given up and refilled.

const (
	rotMet       Occurrence = "reader meets a rotten record"
	rotRepaired  Occurrence = "rotten record repaired"
	rotAbandoned Occurrence = "rotten replica given up"
)

const (
	repairRetryMs = 300
	// recentRecords are those that readers have most likely yet to get.
	recentRecords = 3
)

// rot is one record that has gone bad.
type rot struct {
	offset    int64
	inPlace   bool     // it can be repaired there
	suspected *process // the one that is trying to repair it, or nil
}

func (f *folder) isRotten(offset int64) bool { return f.rot != nil && f.rot.offset == offset }

// beforeRot returns where the sound records of a span end.
func (f *folder) beforeRot(from, to int64) int64 {
	if f.rot != nil && from <= f.rot.offset {
		return min(to, f.rot.offset)
	}
	return to
}

func (l *ledger) rotsOn(b *broker) bool {
	f := b.disk.folders[l.index]
	return f != nil && f.rot != nil
}

// rotAtRandom spoils a committed record. A reader may meet it, and otherwise a pass of the scrubbing does.
func rotAtRandom(b *broker, ms int64) {
	w := b.world
	l := oneOf(w.random, w.ledgers...)
	f := b.disk.folders[l.index]
	if f == nil || f.rot != nil {
		return
	}
	end := min(f.Written(), l.committed.End())
	offset := end - w.between(1, oneOf(w.random, recentRecords, end+1))
	if offset < 0 || f.removed[offset] || !f.has(offset, l.committed.list[offset]) {
		return
	}
	f.rot = &rot{offset: offset, inPlace: w.chance(0.7)}
	w.repeat(max(ms, repairRetryMs), func() bool {
		if p := b.serving(l.index); p != nil && p.log.rot != nil {
			_ = p.meetRot() // No reader waits for this pass.
		}
		return l.rotsOn(b)
	})
}

// meetRot has a repair started, and returns what a read gets meanwhile.
func (p *partition) meetRot() error {
	if r := p.log.rot; r.suspected != p.host {
		p.world.note(rotMet, "%v, offset %d", p, r.offset)
		r.suspected = p.host
		p.host.after(p.world.span(repairRetryMs), func() { p.repair(r) })
	}
	return &segment.DamageError{Problem: "the record has rotted"}
}

// repair asks the other replicas for the record. It gives that up only if each has said that it lacks it.
func (p *partition) repair(r *rot) {
	r.suspected = nil
	if !p.usable() || p.log.rot != r {
		return
	}
	own, state, allLackIt := p.log.list[r.offset], p.replica().State(), true
	for _, id := range state.Replicas {
		other := p.world.broker(id).serving(p.index)
		if other == nil || other.host.hangs() || !p.world.reaches(fetchRequests, p.host.id, id) {
			allLackIt = false
			continue
		}
		theirs := other.log
		if r.offset >= theirs.Written() || theirs.isRotten(r.offset) || theirs.list[r.offset].epoch != own.epoch {
			continue
		}
		allLackIt = false
		switch {
		case r.inPlace && !theirs.removed[r.offset]:
			p.patch(theirs.list[r.offset])
			return
		case slices.Contains(state.ISR, id):
			p.abandon()
			return
		}
	}
	if allLackIt {
		p.ledger.breach(ruleDurability, "no replica has a sound copy of offset %d for %v", r.offset, p)
		p.log.remove(r.offset)
		p.patch(own)
		return
	}
	_ = p.meetRot() // for another try
}

func (p *partition) patch(sound record) {
	offset := p.log.rot.offset
	p.world.note(rotRepaired, "%v, offset %d", p, offset)
	if !p.log.has(offset, sound) {
		p.ledger.breach(ruleAgreement, "%v is given %+v for offset %d", p, sound, offset)
	}
	p.log.rot = nil
	p.host.engine.Repaired(p.handle)
}

func (p *partition) abandon() {
	p.world.note(rotAbandoned, "%v", p)
	d := &p.ledger.damage[p.host.id]
	d.counts, d.abandoned, p.host.disk.harmed[p.index] = true, p, true
	p.host.engine.Abandon(p.handle, errors.New("the damage cannot be repaired in its place"))
	p.world.provoke()
}

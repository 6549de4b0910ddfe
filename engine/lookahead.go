package engine

import (
	"slices"

	"millrace/engine/internal/commitlog"
	"millrace/internal/kafka/errcode"
	"millrace/internal/storage/inventory"
	"millrace/internal/sys/prefetch"
	"millrace/internal/sys/tally"
)

// An append goes through some forty cache lines of its partition, along a chain of pointers. With many partitions, or after
// a sleep, none of them is in the CPU's cache, and waiting for each in turn costs more than all the rest of the append.
// So a thread follows the chains of several appends side by side before it stores them, and their waits overlap.
// This is only a matter of speed: no step changes anything.

// lookaheadParts is about as many as the CPU's first cache has room for.
const lookaheadParts = 12

// lookahead is the messages that a thread has taken from its ring, and has yet to deliver.
type lookahead struct {
	messages []message
	parts    []*AppendPart // of those messages, in order
	next     int           // the part that is stored next
}

// drain is the function of that name, for an inbox that brings appends.
func (l *lookahead) drain(r inbox) {
	for delivered := 0; delivered < ringCapacity && r.Ready(); {
		l.take(r)
		for _, m := range l.messages {
			tally.WroteThrough(m)
			m.deliver()
		}
		delivered += len(l.messages)
		clear(l.messages)
		clear(l.parts)
		l.messages, l.parts, l.next = l.messages[:0], l.parts[:0], 0
	}
}

func (l *lookahead) take(r inbox) {
	for max(len(l.messages), len(l.parts)) < lookaheadParts {
		m, ok := r.Pop()
		if !ok {
			return
		}
		l.messages = append(l.messages, m)
		if task, isAppend := m.(*appendTask); isAppend {
			l.parts = append(l.parts, task.parts...)
		}
	}
}

// advance comes before each part is stored.
func (l *lookahead) advance() {
	if l.next%lookaheadParts == 0 && l.next < len(l.parts) {
		prefetchAppends(l.parts[l.next:min(l.next+lookaheadParts, len(l.parts))])
	}
	l.next++
}

// prefetchAppends leaves out the partitions that this turn has used already.
func prefetchAppends(parts []*AppendPart) {
	var room [lookaheadParts]chain
	cold := room[:0]
	for _, part := range parts {
		p := part.Partition.onThread()
		if isCached := p.isChanged || p.inventoryDue; !isCached {
			cold = append(cold, chain{partition: p, batch: part.Batch})
		}
	}
	prefetchChains(cold)
}

// prefetchChanged is for the end of a turn that has changed more partitions than the cache holds, as a round of the journal may.
func prefetchChanged(changed []*ownedPartition) {
	var room [lookaheadParts]chain
	cold := room[:0]
	for _, p := range changed[:min(len(changed), lookaheadParts)] {
		cold = append(cold, chain{partition: p})
	}
	prefetchChains(cold)
}

// chain is the way from a partition to the end of its log.
type chain struct {
	partition *ownedPartition
	batch     []byte // that is to be appended, or nil
}

// mayBeWithJob reports whether a disk job may be closing or opening the log and its slot. Then not even a hint may follow their pointers.
func (c chain) mayBeWithJob() bool {
	return c.partition.retired != errcode.None || c.partition.log == nil
}

func prefetchChains(chains []chain) {
	for _, c := range chains {
		prefetch.Fields(&c.partition.thread, &c.partition.spec.Config.TimestampBeforeMaxMs)
	}
	chains = slices.DeleteFunc(chains, chain.mayBeWithJob)
	for _, c := range chains {
		prefetch.Value(c.partition.replica)
		if slot, hasSlot := c.partition.slot.(*inventory.Slot); hasSlot {
			prefetch.Value(slot)
		}
	}
	for step := range commitlog.PrefetchSteps {
		for _, c := range chains {
			if log := c.partition.files(); log != nil {
				log.Prefetch(step, c.batch)
			}
		}
	}
	for _, c := range chains {
		if slot, hasSlot := c.partition.slot.(*inventory.Slot); hasSlot {
			slot.Prefetch()
		}
	}
}

// Prefetch hints at what Thread.Append reads of a partition, so that it arrives while the batch is validated. Any thread may call it.
func (p *Partition) Prefetch() { prefetch.Value(&p.handler) }

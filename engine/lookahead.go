package engine

import (
	"millrace/engine/internal/commitlog"
	"millrace/engine/internal/ring"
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

// drain is the function of that name, for a ring that brings appends.
func (l *lookahead) drain(r *ring.Ring[message]) {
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

func (l *lookahead) take(r *ring.Ring[message]) {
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
	for _, part := range parts {
		p := part.Partition.onThread()
		prefetch.Fields(&p.thread, &p.spec.Config.TimestampBeforeMaxMs)
	}
	var cold [lookaheadParts]struct {
		log   *commitlog.Log
		slot  *inventory.Slot
		batch []byte
	}
	count := 0
	for _, part := range parts {
		p := part.Partition.onThread()
		slot, hasSlot := p.slot.(*inventory.Slot)
		isCached := p.isChanged || p.inventoryDue
		if isCached || !hasSlot || p.files() == nil {
			continue
		}
		prefetch.Value(p.replica)
		prefetch.Value(slot)
		cold[count].log, cold[count].slot, cold[count].batch = p.files(), slot, part.Batch
		count++
	}
	for step := range commitlog.PrefetchSteps {
		for i := range count {
			cold[i].log.Prefetch(step, cold[i].batch)
		}
	}
	for i := range count {
		cold[i].slot.Prefetch()
	}
}

// Prefetch hints at what Thread.Append reads of a partition, so that it arrives while the batch is validated. Any thread may call it.
func (p *Partition) Prefetch() { prefetch.Value(&p.handler) }

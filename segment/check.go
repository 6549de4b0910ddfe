package segment

import (
	"golang.org/x/sys/unix"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/storage/damage"
	"millrace/internal/sys/mapped"
)

// Records leave by sendfile, and some clients test no checksum. So a read checks its batches first, unless it follows the
// appends closely, which have just been checked on their way in. What it has checked counts for other reads too.

const (
	// tailingForMs is how soon after an append a read of fresh batches goes unchecked.
	tailingForMs = 250
	// checkedForMs is how long a check counts. None counts once the file has changed, or a read finds that pages have left the cache.
	checkedForMs = 60_000
	// amidAppendsForMs is how long it counts after an append, which changes the file too and so hides what else has.
	amidAppendsForMs = 1000
	// maxOwnCheckBytes is the most that the owner checks for one read, which takes some tens of microseconds.
	maxOwnCheckBytes = 128 << 10
)

// Checked is a run of sound batches.
type Checked struct {
	from, to int
	next     int64 // the offset that is due at its end
	// metDamage says that the batch at its end is damaged.
	metDamage bool
	// These are the file's time of change and the length of its batches, as they were before the check.
	changedNs    int64
	segmentBytes int
}

// checks are the runs that reads have lately found sound. A reader that goes on through the segment extends one.
type checks [8]struct {
	Checked
	atMs int64
}

// furthest returns the place of the run that reaches furthest from a position, or -1.
func (c *checks) furthest(position int) int {
	best := -1
	for i := range c {
		reaches := c[i].from <= position && position < c[i].to
		if reaches && (best < 0 || c[i].to > c[best].to) {
			best = i
		}
	}
	return best
}

// changedNs returns when anybody last wrote to the file. The kernel has that in memory.
func (s *Segment) changedNs() int64 {
	var status unix.Stat_t
	_ = unix.Fstat(s.fd, &status) // It fails only on a filesystem that has been shut down, where nothing changes.
	return status.Ctim.Nano()
}

// forgetOutdatedChecks takes the file's time of change.
func (s *Segment) forgetOutdatedChecks(changedNs, nowMs int64) {
	for i := range s.checks {
		c := &s.checks[i]
		age := nowMs - c.atMs
		unchanged := c.changedNs == changedNs && age < checkedForMs
		mayBeOnlyAppended := c.segmentBytes < s.size && age < amidAppendsForMs
		if !unchanged && !mayBeOnlyAppended {
			c.Checked = Checked{}
		}
	}
}

// Remember takes the outcome of View.Check.
func (s *Segment) Remember(run Checked, nowMs int64) {
	c := &s.checks
	if run.metDamage {
		*c = checks{} // it may lie in a run that was sound
	}
	shortest := 0
	for i := range c {
		continues := c[i].from <= run.from && run.from <= c[i].to && c[i].from < c[i].to
		if continues && c[i].changedNs == run.changedNs {
			if run.to > c[i].to {
				c[i].to, c[i].next = run.to, run.next
			}
			return
		}
		if c[i].to-c[i].from < c[shortest].to-c[shortest].from {
			shortest = i
		}
	}
	c[shortest].Checked, c[shortest].atMs = run, nowMs
}

// confine cuts a slice down to the batches that are known to be sound. It fails if that leaves none.
func (s *Segment) confine(view *View, slice *Slice, read *Read, nowMs int64) error {
	end := slice.Position + slice.Length
	run := view.runBefore(read.Offset, slice.Position)
	run.changedNs, run.segmentBytes = s.changedNs(), len(view.log)
	s.forgetOutdatedChecks(run.changedNs, nowMs)
	if i := s.checks.furthest(run.from); i >= 0 {
		run.to, run.next = s.checks[i].to, s.checks[i].next
	}
	if run.to >= end {
		return nil
	}
	unchecked := run.to
	if end-run.to > maxOwnCheckBytes && !read.Prefetched {
		return ErrCold
	}
	err := view.check(&run, end, max(run.to+maxOwnCheckBytes, slice.Position+1), read.Epochs)
	added := run
	added.from = unchecked // What was checked before must not count as younger than it is.
	s.Remember(added, nowMs)
	if run.to <= slice.Position {
		return err
	}
	if run.to < end {
		slice.Length, slice.NextOffset, slice.Full = run.to-slice.Position, run.next, true
	}
	return nil
}

// Check tests the batches that a read would return, and follows Prefetch. It is slow. It fails only if the first is not sound.
func (v *View) Check(read Read) (run Checked, err error) {
	defer v.segment.blameDisk(&err)
	defer mapped.Catch(mapped.Guard(), &err)
	start, first, err := v.locate(read.Offset)
	if err != nil {
		return Checked{metDamage: true}, err
	}
	end, _, _ := v.extend(start+first.Size(), first.LastOffset()+1, start+min(read.MaxBytes, len(v.log)), read.Limit)
	run = v.runBefore(read.Offset, start)
	run.changedNs, run.segmentBytes = v.segment.changedNs(), len(v.log)
	if err := v.check(&run, end, end, read.Epochs); run.to <= start {
		return run, err
	}
	return run, nil
}

// runBefore returns the empty run from which the batch that locate has found at a position is checked.
// Among gaps, a damaged batch may have made that search go too far.
func (v *View) runBefore(offset int64, position int) Checked {
	if v.segment.gaps.Load() {
		position = v.boundary(v.offsets.KeysBelow(offset - v.segment.base + 1))
	}
	if position == v.floor {
		return Checked{from: position, to: position, next: v.floorOffset}
	}
	return Checked{from: position, to: position, next: v.header(position).BaseOffset()}
}

// check extends a run toward the batch boundary end, until it has reached enough.
func (v *View) check(run *Checked, end, enough int, history *epochs.History) error {
	order := v.order(history)
	for run.to < min(end, enough) {
		b, fault := batch.Batch(v.log[run.to:end]), damage.Unframed
		if b.Plausible(len(b)) {
			b, fault = b[:b.Size()], damage.Garbled
			if b.ChecksumHolds() {
				fault = order.Judge(b, v.placeAt(run.to, run.next, v.log[run.to+len(b):], order.Gaps))
			}
		}
		if fault != damage.None {
			run.metDamage = true
			return v.segment.damage(run.to, fault.String())
		}
		run.to, run.next = run.to+len(b), b.LastOffset()+1
	}
	return nil
}

func (v *View) order(history *epochs.History) damage.Order {
	return damage.Order{End: v.next, Gaps: v.segment.gaps.Load(), Epochs: history}
}

func (v *View) placeAt(position int, due int64, rest []byte, gaps bool) damage.Place {
	place := damage.Place{Due: due, Rest: rest, Indexed: damage.NotIndexed}
	if !gaps {
		return place
	}
	if i := v.offsets.ValuesBelow(int64(position)); i < v.offsets.Len() && int(v.offsets.At(i).Value) == position {
		place.Indexed = v.segment.base + v.offsets.At(i).Key
	}
	return place
}

// orderedScanner is a scanner that also checks each batch's offset and leader epoch.
type orderedScanner struct {
	*scanner
	view  *View
	order damage.Order
	due   int64 // negative if only locate vouches for the first batch
}

// scanFrom starts at a position that locate has found.
func (v *View) scanFrom(position int) orderedScanner {
	r := orderedScanner{scanner: v.segment.scan(position, len(v.log)), view: v, order: v.order(v.Epochs), due: -1}
	if position == 0 || r.order.Gaps {
		r.due = v.segment.base
	}
	return r
}

func (r *orderedScanner) next() (_ batch.Batch, err error) {
	defer r.segment.blameDisk(&err)
	defer mapped.Catch(mapped.Guard(), &err)
	position := r.position
	b, err := r.scanner.next()
	if err != nil {
		return nil, err
	}
	rest, err := r.reader.Peek(min(batch.HeaderBytes, r.end-r.position))
	if err != nil {
		return nil, err
	}
	if r.due < 0 {
		r.due = b.BaseOffset()
	}
	if fault := r.order.Judge(b, r.view.placeAt(position, r.due, rest, r.order.Gaps)); fault != damage.None {
		return nil, r.segment.damage(position, fault.String())
	}
	r.due = b.LastOffset() + 1
	return b, nil
}

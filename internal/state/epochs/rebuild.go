package epochs

import "math/bits"

// Rebuilder extends a history by the batches that recovery reads. No checksum covers their epochs, and a single one that has
// flipped upward would supersede all that follow. So an epoch that rests on one batch gives way to two witnesses against it.
type Rebuilder struct {
	*History
	lone      bool  // the latest epoch has only one batch
	dissenter entry // the batch after that, if its epoch is lower
	dissents  bool
}

// Add takes the next batch's epoch and offset.
func (r *Rebuilder) Add(epoch int32, offset int64) {
	switch {
	case !r.lone || epoch >= r.Latest():
		r.lone, r.dissents = r.Begin(epoch, offset), false
	case !r.dissents:
		r.dissenter, r.dissents = entry{epoch, offset}, true
	default:
		r.overrule(r.dissenter)
		r.lone = r.Begin(epoch, offset)
	}
}

// Finish takes the epoch of the record before an offset as it is known from elsewhere, or None. That is the second witness.
func (r *Rebuilder) Finish(epoch int32, end int64) {
	if !r.lone || epoch == None {
		return
	}
	last := r.entries[len(r.entries)-1]
	switch {
	case last.epoch <= epoch || last.start >= end:
	case r.dissents:
		r.overrule(r.dissenter)
	case oneBitApart(last.epoch, epoch):
		r.overrule(entry{epoch, last.start})
	}
}

// overrule drops the latest epoch. Its batch belongs to the one before or to the witness's.
func (r *Rebuilder) overrule(witness entry) {
	flipped := r.entries[len(r.entries)-1]
	r.DropFrom(flipped.start)
	if oneBitApart(flipped.epoch, witness.epoch) || r.Latest() == None {
		witness.start = flipped.start
	}
	r.Begin(witness.epoch, witness.start)
	r.lone, r.dissents = false, false
}

func oneBitApart(a, b int32) bool { return bits.OnesCount32(uint32(a^b)) == 1 }

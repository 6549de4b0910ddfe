package segment

import (
	"millrace/index"
	"millrace/internal/state/epochs"
	"millrace/internal/sys/mapped"
)

// View is a segment as it was at one moment. Any goroutine may use it, and then releases it.
type View struct {
	// Epochs, unless it is nil, is the history that a replay or a search holds the batches' leader epochs against.
	Epochs *epochs.History

	segment        *Segment
	log            []byte
	next           int64
	offsets, times index.Entries
	floor          int   // a batch boundary at or before all that the view is asked for
	floorOffset    int64 // the offset that is due there
}

// View returns the segment as it is now, with a reference of its own.
func (s *Segment) View() View {
	s.views.Add(1)
	s.lend()
	return s.view()
}

// NextOffset returns the offset that follows the view's last batch.
func (v *View) NextOffset() int64 { return v.next }

// Release drops the view's reference.
func (v *View) Release() {
	v.segment.views.Add(-1)
	v.segment.takeBack()
}

// Prefetch brings in the pages that a read needs. It is slow.
func (v *View) Prefetch(read Read) (err error) {
	defer v.segment.blameDisk(&err)
	defer mapped.Catch(mapped.Guard(), &err)
	if err := v.offsets.Prefetch(); err != nil {
		return err
	}
	if err := mapped.Prefetch(v.touchedBy(read)); err != nil {
		return err
	}
	start, first, err := v.locate(read.Offset)
	if err != nil {
		return err
	}
	return mapped.Prefetch(v.log[start : start+first.Size()])
}

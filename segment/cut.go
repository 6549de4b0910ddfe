package segment

import (
	"millrace/internal/sys/durable"
	"millrace/internal/sys/mapped"
)

// Replay is View.Replay for the segment as it is.
func (s *Segment) Replay(from, below int64, visit func(batch []byte)) error {
	view := s.view()
	return view.Replay(from, below, func(b []byte) error {
		visit(b)
		return nil
	})
}

// Replay checks the batches from the one that holds an offset on, and lends visit those that end
// below another. It stops at visit's first error. It is slow.
func (v *View) Replay(from, below int64, visit func(batch []byte) error) error {
	position, err := v.positionOf(from)
	if err != nil {
		return err
	}
	batches := v.scanFrom(position)
	defer batches.release()
	for due := from; due < min(below, v.next); {
		b, err := batches.next()
		if err != nil {
			return err
		}
		due = b.LastOffset() + 1
		if due > below {
			break
		}
		if err := visit(b); err != nil {
			return err
		}
	}
	return nil
}

// Cut durably erases the batch that holds an offset and all after it. It is slow. The segment is
// then good only for Drop, and the next Open mends its indexes. Slices and views that reach
// beyond the cut meet zeros, a fault or the end of the file.
func (s *Segment) Cut(offset int64) error {
	view := s.view()
	position, err := view.positionOf(offset)
	if err != nil {
		return err
	}
	if err := s.file.Truncate(int64(position)); err != nil {
		return err
	}
	return s.file.Sync()
}

// CutAside is Cut that leaves all that has been read from the segment as it was, by putting a copy of the part
// that stays in the file's place. Shortening a file zeroes the rest of its last page, and that very page may
// still be in a socket's buffer, long after sendfile has returned. It needs room for the copy.
func (s *Segment) CutAside(offset int64) error {
	view := s.view()
	position, err := view.positionOf(offset)
	if err != nil {
		return err
	}
	return durable.WriteFile(s.file.Name(), view.log[:position])
}

// positionOf returns where the batch that holds an offset starts, or would start. It is slow.
func (v *View) positionOf(offset int64) (position int, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	if offset >= v.next {
		return len(v.log), nil
	}
	if err := v.Prefetch(Read{Offset: offset}); err != nil {
		return 0, err
	}
	position, _, err = v.locate(offset)
	return position, err
}

package segment

import "millrace/internal/mapped"

// Replay checks the batches that lie wholly between two offsets, and passes them to visit, which
// must not keep them. from is where a batch starts. It is slow.
func (s *Segment) Replay(from, below int64, visit func(batch []byte)) error {
	position, err := s.positionOf(from)
	if err != nil {
		return err
	}
	for batches, due := s.scan(position, s.size), from; due < min(below, s.next); position = batches.position {
		b, err := batches.next()
		if err != nil {
			return err
		}
		if b.BaseOffset() != due {
			return s.misplaced(position, b, due)
		}
		if due = b.LastOffset() + 1; due <= below {
			visit(b)
		}
	}
	return nil
}

// Cut durably erases the batch that holds an offset and all after it. It is slow. The segment is
// then good only for Release, and the next Open mends its indexes. Slices and views that reach
// beyond the cut meet zeros, a fault or the end of the file.
func (s *Segment) Cut(offset int64) error {
	position, err := s.positionOf(offset)
	if err != nil {
		return err
	}
	if err := s.file.Truncate(int64(position)); err != nil {
		return err
	}
	return s.file.Sync()
}

// positionOf returns where the batch that holds an offset starts, or would start. It is slow.
func (s *Segment) positionOf(offset int64) (position int, err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	if offset >= s.next {
		return s.size, nil
	}
	view := s.view()
	if err := view.Prefetch(Read{Offset: offset}); err != nil {
		return 0, err
	}
	position, _, err = view.locate(offset)
	return position, err
}

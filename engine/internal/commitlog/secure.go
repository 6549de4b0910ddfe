package commitlog

import "millrace/internal/storage/journal"

// With directBytes to secure, a sync of the log's own segment costs less than writing them twice. A disk writes about this
// much in the time of one sync.
const directBytes = 256 << 10

// Securer makes a log's records survive a power cut, in the cheaper of two ways: it has them copied to the
// disk's journal, or has the Syncer sync the log's own files. It belongs to the log's handler.
//
// Its offsets stand in this order: Syncer.Synced <= Secured <= End.
type Securer struct {
	log    *Log
	source *journal.Source // nil until the folder's key is on disk

	secured mark
	handed  mark  // the journal has been given the records up to here, or they are secured
	wanted  int64 // the log's end when Secure was last called
	// awaitedSync is the offset that the Syncer is to reach. Until it has, nothing goes to the journal.
	awaitedSync int64
	// syncsDirectly says which way the last records went.
	syncsDirectly bool
}

// mark is a place in a log.
type mark struct {
	offset int64
	bytes  int64 // that had been appended by then, since the log was opened
}

func (l *Log) endMark() mark { return mark{l.end, l.appendedBytes} }

// Secured returns the offset below which the records would survive a power cut.
func (s *Securer) Secured() int64 { return s.secured.offset }

// Secure asks for the records so far to be secured. It may leave something in the Outbox.
func (s *Securer) Secure() {
	s.wanted = s.log.end
	s.resume()
}

func (s *Securer) resume() {
	l := s.log
	written := l.writtenMark() // The rest follows when it is written.
	if s.handed.offset >= min(s.wanted, written.offset) || l.Syncer.synced < s.awaitedSync || l.failure != nil {
		return
	}
	s.syncsDirectly = !s.suitsJournal(written)
	if s.syncsDirectly {
		s.syncDirectly()
		return
	}
	active, bytes := l.files.active().openOrShelved(), int(written.bytes-s.handed.bytes)
	part := journal.Part{Source: s.source, From: s.handed.offset, Next: written.offset, Position: active.Size() - active.Unwritten() - bytes, Bytes: bytes}
	s.handed = written
	l.options.Journal.Outbox.add(l, active, part, written)
}

func (s *Securer) suitsJournal(written mark) bool {
	l := s.log
	active, bytes := l.files.active().openOrShelved(), written.bytes-s.handed.bytes
	inOneSegment := active != nil && bytes <= int64(active.Size()-active.Unwritten())
	if s.source == nil || !l.options.Journal.inUse() || !inOneSegment || bytes > int64(l.options.Journal.Outbox.journal.MaxPartBytes()) {
		return false
	}
	if l.Syncer.working && !s.syncsDirectly {
		return true // A sync would have to wait for that job, which may be far back in its lane.
	}
	return l.appendedBytes-s.secured.bytes < directBytes
}

func (s *Securer) syncDirectly() {
	s.awaitedSync, s.syncsDirectly = s.wanted, true
	s.log.Syncer.Sync()
}

// journalAnswered takes the outcome of a part that ends at a mark.
func (s *Securer) journalAnswered(end mark, secured bool) {
	switch {
	case secured:
		s.reach(end)
	case end.offset > max(s.secured.offset, s.awaitedSync):
		s.syncDirectly()
	}
}

func (s *Securer) reach(m mark) {
	if m.offset > s.secured.offset {
		s.secured = m
	}
	if m.offset > s.handed.offset {
		s.handed = m
	}
}

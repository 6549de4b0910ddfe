package commitlog

import (
	"cmp"
	"slices"
	"sync"

	"millrace/internal/storage/reserve"
	"millrace/segment"
)

// Any write or store may wait for a disk that hangs, and a handler that waited would take the other disks' partitions with it.
// So a broker with several disks stages its appends: the handler decides everything and copies the batches, and another thread
// writes them. They count as stored from then on.

const (
	// maxRoundBytes is how much may gather for one disk before a handler's appends wait.
	maxRoundBytes = 4 << 20
	// Pieces up to gatherBytes are copied together, which costs less than a system call for each.
	gatherBytes = 64 << 10
)

// Stage gathers the appends of one handler to one disk, and has one round of them written at a time. It belongs to that handler.
type Stage struct {
	run func(write func())

	filling, writing *round // either may be nil
	writeAndReturn   func() // kept, so that a round allocates nothing
}

// NewStage returns an empty stage. run calls a function on the disk's thread, and post on the handler's.
func NewStage(run, post func(func())) *Stage {
	s := &Stage{run: run}
	finish := s.finish
	s.writeAndReturn = func() {
		s.writing.write()
		post(finish)
	}
	return s
}

// round is what a stage has gathered. Between Send and its return to the handler, it is the disk thread's.
type round struct {
	bytes    []byte
	pieces   []piece
	writes   []logWrite
	gathered []byte
}

var rounds = sync.Pool{New: func() any { return new(round) }}

// piece is a span of round.bytes.
type piece struct {
	start, end int
	next       int // the same log's next piece, or noPiece
}

const noPiece = -1

// logWrite is one log's share of a round. It keeps the log Busy, and its segment open.
type logWrite struct {
	log     *Log // for the handler only
	segment *segment.Segment

	firstPiece, lastPiece int
	position, bytes       int
	end                   mark
	entries               segment.StagedEntries
	waiters               []func(error)

	err, entriesErr error
}

// join returns a log's share of the round that is filling. The log's last segment must be open.
func (s *Stage) join(l *Log) *logWrite {
	if s.filling == nil {
		s.filling = rounds.Get().(*round)
	}
	r := s.filling
	active := l.files.active().segment
	if l.shareOfRound == 0 || r.writes[l.shareOfRound-1].segment != active { // It may have rolled meanwhile.
		active.Retain()
		l.jobs++
		r.writes = append(r.writes, logWrite{log: l, segment: active, firstPiece: noPiece, position: active.Size(), end: l.endMark()})
		l.shareOfRound = len(r.writes)
	}
	return &r.writes[l.shareOfRound-1]
}

func (s *Stage) isFull() bool { return s.filling != nil && len(s.filling.bytes) >= maxRoundBytes }

// add copies batches into a log's share.
func (r *round) add(w *logWrite, batches []byte) {
	number, start := len(r.pieces), len(r.bytes)
	r.bytes = append(r.bytes, batches...)
	w.bytes += len(batches)
	switch {
	case w.firstPiece == noPiece:
		w.firstPiece = number
	case w.lastPiece == number-1:
		r.pieces[w.lastPiece].end = len(r.bytes)
		return
	default:
		r.pieces[w.lastPiece].next = number
	}
	r.pieces, w.lastPiece = append(r.pieces, piece{start, len(r.bytes), noPiece}), number
}

// Send has what has gathered written, unless a round is under way. It must come before the handler sleeps.
func (s *Stage) Send() {
	if s.filling == nil || s.writing != nil {
		return
	}
	s.writing, s.filling = s.filling, nil
	for i := range s.writing.writes {
		w := &s.writing.writes[i]
		w.log.shareOfRound, w.err = 0, w.log.failure
		if len(w.waiters) > 0 || w.segment.IndexesLag() {
			w.entries = w.segment.StagedEntries()
		}
	}
	s.run(s.writeAndReturn)
}

// write runs on the disk's thread.
func (r *round) write() {
	for i := range r.writes {
		w := &r.writes[i]
		for number, position := w.firstPiece, w.position; number != noPiece && w.err == nil; {
			var batches []byte
			batches, number = r.gather(number)
			w.err = w.segment.WriteAt(batches, position)
			position += len(batches)
		}
		if w.err == nil {
			w.entriesErr = w.entries.Write()
		}
	}
}

// gather returns the bytes of a piece and of some that follow it, and the piece after those.
func (r *round) gather(number int) (batches []byte, next int) {
	isSmall := func(number int) bool {
		return number != noPiece && r.pieces[number].end-r.pieces[number].start <= gatherBytes
	}
	if p := r.pieces[number]; !isSmall(number) || !isSmall(p.next) {
		return r.bytes[p.start:p.end], p.next
	}
	r.gathered = r.gathered[:0]
	for ; isSmall(number); number = r.pieces[number].next {
		p := r.pieces[number]
		r.gathered = append(r.gathered, r.bytes[p.start:p.end]...)
	}
	return r.gathered, number
}

func (s *Stage) finish() {
	r := s.writing
	for i := range r.writes {
		r.writes[i].apply()
	}
	r.bytes, r.pieces, r.writes = r.bytes[:0], r.pieces[:0], slices.Delete(r.writes, 0, len(r.writes))
	s.writing = nil
	rounds.Put(r)
}

func (w *logWrite) apply() {
	l := w.log
	if w.err == nil {
		w.segment.Wrote(w.bytes, w.end.offset)
		l.written = w.end
	}
	switch {
	case w.err != nil:
		l.fail(w.err)
	case w.entriesErr == nil:
		w.entries.Show()
	case !reserve.Shortage(w.entriesErr):
		l.fail(w.entriesErr)
	}
	w.segment.Drop()
	l.jobs--
	for _, waiter := range w.waiters {
		waiter(cmp.Or(l.failure, w.entriesErr))
	}
	l.Securer.resume()
	l.host.Progressed()
}

// Written returns the offset below which the records are in the log's files, where readers and the next process find them.
func (l *Log) Written() int64 { return l.writtenMark().offset }

func (l *Log) writtenMark() mark {
	if l.options.Stage != nil && l.written.bytes < l.appendedBytes {
		return l.written
	}
	return l.endMark()
}

// stage is store for a log that has a Stage.
func (l *Log) stage(f *logFile, batches []byte) {
	l.written = l.writtenMark()
	w := l.options.Stage.join(l)
	l.options.Stage.filling.add(w, batches)
	f.segment.Stage(batches, l.clock.SteadyMs)
	w.end = mark{f.segment.NextOffset(), l.appendedBytes + int64(len(batches))}
}

// stageIsFull reports whether appends have to wait for the disk. If so, Host.Progressed follows when they may go on.
func (l *Log) stageIsFull() bool {
	stage := l.options.Stage
	if stage == nil || !stage.isFull() {
		return false
	}
	stage.join(l)
	return true
}

// afterWrites calls then, at once or later, when the files have all that is staged by now, or else with the reason why not.
// Unless the log has failed, another try may work.
func (l *Log) afterWrites(then func(error)) {
	f := l.files.active()
	if f == nil || !f.hasStaged() {
		then(nil)
		return
	}
	w := l.options.Stage.join(l)
	w.waiters = append(w.waiters, then)
}

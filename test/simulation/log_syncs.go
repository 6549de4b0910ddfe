package simulation

import "millrace/internal/state/metadata"

// This file models commitlog's Securer and Syncer, which bring records to the disk when the engine asks for that.

const (
	// maxSmallAppend is the most records that go to the journal at once.
	maxSmallAppend = 4
	// segmentSyncFactor is how much longer a segment's sync takes than the journal's.
	segmentSyncFactor = 3
)

// syncs is what an open log has under way.
type syncs struct {
	secured int64 // the segment is synced up to here, or the journal has the records
	handed  int64 // the records below this are on their way
	asked   int64 // the log's end at the last call of Secure

	running    bool  // a sync of the segment
	wanted     int64 // of the next
	checkpoint bool  // the next is one
}

func (l *openLog) Secured() int64        { return l.syncs.secured }
func (l *openLog) NeedsCheckpoint() bool { return l.checkpointed < l.End() }
func (*openLog) SyncStalled() bool       { return false }
func (l *openLog) RetrySync()            { l.startSync() }

func (l *openLog) Secure() {
	l.syncs.asked = l.End()
	l.resumeSecuring()
}

func (l *openLog) resumeSecuring() {
	s := &l.syncs
	from, to := max(s.handed, s.secured), l.Written()
	if from >= min(s.asked, to) || l.failure != nil {
		return
	}
	s.handed = to
	isLarge := to-from > maxSmallAppend || l.world.chance(l.world.largeShare)
	if isLarge || !l.copyToJournal(from, to) {
		l.syncSegment()
	}
}

func (l *openLog) Checkpoint() {
	l.syncs.checkpoint = true
	l.syncSegment()
}

// syncSegment has the log synced as far as it is written.
func (l *openLog) syncSegment() {
	l.syncs.wanted = l.Written()
	l.startSync()
}

func (l *openLog) startSync() {
	s, host := &l.syncs, l.owner.host
	if s.running || s.wanted <= l.synced || l.failure != nil {
		return
	}
	covered, isCheckpoint := l.Written(), s.checkpoint
	s.running, s.checkpoint = true, false
	l.startJob(segmentSyncFactor*l.world.journalSyncMs, func() {
		s.running = false
		if l.failure != nil {
			return
		}
		if l.world.trace != nil {
			l.world.tracef("%v has synced %d of %d", l.owner, covered, l.End())
		}
		l.synced = max(l.synced, covered)
		if isCheckpoint {
			l.checkpointed = covered
		}
		if l.key == noKey && s.asked > 0 && host.image.Level() >= metadata.Level2 {
			l.key = l.world.random.Uint64() | 1
		}
		l.countSecured()
		host.freeJournal()
		l.startSync()
	})
}

// syncNow stands for a sync that its caller waits for. After one has failed, the next would succeed and prove nothing.
func (l *openLog) syncNow() {
	if l.failure == nil {
		l.synced = l.Written()
	}
}

// countSecured follows a sync. The journal's entries count only once the segment has all that lies between them.
func (l *openLog) countSecured() {
	s, j := &l.syncs, &l.owner.host.disk.journal
	s.secured = max(s.secured, l.synced)
	for i := range j.synced {
		if e := &j.entries[i]; e.key == l.key && e.offset == s.secured {
			s.secured = e.offset + 1
		}
	}
}

// failSync has the kernel give up on some of a log's dirty pages and mark them clean. The log goes offline.
func (l *openLog) failSync(from int64) {
	if from < l.Written() && l.failure == nil {
		l.hole = &from
	}
	l.fail()
}

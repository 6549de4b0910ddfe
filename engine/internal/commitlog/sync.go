package commitlog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
	"millrace/segment"
)

// Syncer puts a log's own files on disk, and knows how much of them is. It belongs to the log's handler.
//
// A sync puts the records on disk. A checkpoint also syncs the indexes, then writes the producer
// snapshot. The snapshot's name is its offset, so it is the record of the last synced point too.
type Syncer struct {
	log *Log

	synced, checkpointed int64
	snapshots            []int64 // on disk now, in rising order
	checkpointedBytes    int64   // of the log's appendedBytes; what a recovery has read makes it negative

	folderIsNew   bool // the folder's own name and its topic id are not known to be on disk
	namesChanged  bool
	epochsChanged bool
	// producersForgotten says that the newest snapshot has producers that the log no longer knows.
	producersForgotten bool

	working                      bool
	syncWanted, checkpointWanted bool
	stalled                      error // the passing error that the last job met, such as a full disk
	onlyCheckpointStalled        bool  // so syncs go on
}

// checkpointWorthBytes is how much of a log a recovery may as well read again, rather than have a checkpoint spare it that.
const checkpointWorthBytes = 512 << 10

// Synced returns the offset below which the records are on disk.
func (s *Syncer) Synced() int64 { return s.synced }

// snapshotsToKeep chooses, in rising order, what remains after a snapshot at newest: the last at or
// below the high watermark, and the first above it. Without that one, a watermark that always lags by
// more than a checkpoint would never reach another snapshot.
func (s *Syncer) snapshotsToKeep(newest int64) []int64 {
	older, _ := slices.BinarySearch(s.snapshots, newest)
	all := append(slices.Clone(s.snapshots[:older]), newest)
	above := sort.Search(len(all), func(i int) bool { return all[i] > s.log.committed })
	return slices.Compact(append(all[max(above-1, 0):min(above+1, len(all))], newest))
}

// settled reports whether f is sealed, and all of it is on disk as it will stay.
func (s *Syncer) settled(f *logFile) bool { return f.end <= s.checkpointed && !f.untrimmed }

// NeedsCheckpoint reports whether there is anything that the last checkpoint does not cover.
func (s *Syncer) NeedsCheckpoint() bool {
	l := s.log
	untrimmed := len(l.files) > 1 && l.files[len(l.files)-2].untrimmed
	return s.checkpointed < l.end || untrimmed || s.producersForgotten
}

// Stalled reports whether syncing has met a passing error, and waits for Retry.
func (s *Syncer) Stalled() bool { return s.stalled != nil }

// Retry takes up the syncing that stalled.
func (s *Syncer) Retry() {
	s.stalled = nil
	s.resume()
}

// Sync asks for the records so far to be put on disk. All who ask during one sync share the next.
func (s *Syncer) Sync() {
	s.syncWanted = true
	s.resume()
}

// Checkpoint asks for a sync after which recovery has nothing to read.
func (s *Syncer) Checkpoint() {
	s.checkpointWanted = true
	s.resume()
}

// FreeJournal asks for a sync, so that the journal no longer has to keep the records so far.
func (s *Syncer) FreeJournal() {
	s.checkpointWanted = s.checkpointWanted || s.log.appendedBytes-s.checkpointedBytes >= checkpointWorthBytes
	s.Sync()
}

func (s *Syncer) resume() {
	l := s.log
	if s.working || l.failure != nil {
		return
	}
	s.syncWanted = s.syncWanted && s.synced < l.end
	s.checkpointWanted = s.checkpointWanted && s.NeedsCheckpoint()
	checkpoint := s.checkpointWanted && s.stalled == nil
	maySync := s.stalled == nil || s.onlyCheckpointStalled
	if due := checkpoint || s.syncWanted && maySync; !due {
		return
	}
	lane := LaneCheckpoint
	if l.Securer.syncsDirectly {
		lane = LaneSync
	}
	job := s.plan(checkpoint)
	s.working, s.syncWanted, s.checkpointWanted = true, false, s.checkpointWanted && !checkpoint
	l.afterWrites(func(err error) {
		job.fatal, job.passing = l.failure, err // Either keeps the job from claiming what the files lack.
		l.offload(lane, job.run, func() {
			s.working = false
			s.apply(job)
			s.resume()
			l.Securer.resume()
			l.Retention.resumeRemoval()
		})
	})
}

// syncJob is all that a sync needs, copied from the log, and then what came of it. Its methods run on a disk thread.
type syncJob struct {
	dir                         string
	draw                        func(write func() error) error // on the reserve
	end                         mark
	source                      *journal.Source    // or nil
	key                         *keyMaker          // or nil
	files                       []*logFile         // for the handler only
	segments                    []*segment.Segment // the cache may shelve them while the job waits in its lane
	trim                        []bool
	aborts                      []abortsWrite
	folderIsNew, namesChanged   bool
	producersForgotten          bool
	snapshot, epochs            []byte // nil where none is to be written
	oldSnapshots, keptSnapshots []int64

	synced  bool
	fatal   error // the disk may have lost records
	passing error // nothing is lost, and another try may work
}

func (s *Syncer) plan(checkpoint bool) *syncJob {
	l := s.log
	job := &syncJob{dir: l.Folder.dir, draw: l.Folder.reserve.DrawSparingly, end: l.endMark(), folderIsNew: s.folderIsNew, namesChanged: s.namesChanged}
	s.folderIsNew, s.namesChanged = false, false
	job.source, job.key = l.Securer.source, l.Securer.planKey()
	deletionWaits := len(l.files) > 0 && l.files[0].end <= l.start
	if deletionWaits {
		job.draw = l.Folder.reserve.Draw
	}
	from := s.synced
	if checkpoint {
		from = s.checkpointed - 1 // a segment that ends just there may still be untrimmed
		l.forgetExpiredProducers()
		job.producersForgotten, s.producersForgotten = s.producersForgotten, false
		job.snapshot, job.oldSnapshots, job.keptSnapshots = l.producers.Snapshot(), s.snapshots, s.snapshotsToKeep(l.end)
		if s.epochsChanged {
			job.epochs, s.epochsChanged = l.epochs.Format(), false
		}
	}
	for _, f := range l.files.from(from) {
		if write, due := f.unsavedAborts(); due && checkpoint {
			job.aborts = append(job.aborts, write)
		}
		unsettled := f.end > s.checkpointed || f.untrimmed
		if held := f.openOrShelved(); held != nil && unsettled {
			job.files, job.segments = append(job.files, f), append(job.segments, held)
			job.trim = append(job.trim, checkpoint && f.untrimmed)
		}
	}
	return job
}

func (j *syncJob) run() {
	for i, s := range j.segments {
		if j.trim[i] {
			j.passing = errors.Join(j.passing, s.Trim())
		}
		if err := s.Sync(); errors.Is(err, segment.ErrCannotOpen) {
			j.passing = errors.Join(j.passing, err)
		} else {
			j.fatal = errors.Join(j.fatal, err)
		}
	}
	if j.folderIsNew {
		j.note(durable.Sync(filepath.Join(j.dir, logformat.TopicIDFile)))
		j.note(durable.Sync(filepath.Dir(j.dir)))
	}
	hasNewKey := j.key != nil && j.key.create(j.dir)
	if j.namesChanged || j.folderIsNew || hasNewKey {
		j.note(durable.Sync(j.dir))
	}
	j.synced = j.fatal == nil && j.passing == nil
	if !j.synced {
		return
	}
	if hasNewKey {
		j.source = j.key.adopt()
	}
	if j.source != nil {
		j.source.Synced(j.end.offset)
	}
	if j.snapshot != nil {
		j.checkpoint()
	}
}

// note sorts an error. A failed sync is fatal, as the kernel then drops the pages and reports
// success the next time; a file that could not be opened is not.
func (j *syncJob) note(err error) {
	if durable.SyncFailed(err) {
		j.fatal = errors.Join(j.fatal, err)
	} else {
		j.passing = errors.Join(j.passing, err)
	}
}

func (j *syncJob) checkpoint() {
	for _, s := range j.segments {
		j.note(s.SyncIndexes())
	}
	for _, write := range j.aborts {
		j.note(j.draw(func() error { return write.run(j.dir) }))
	}
	if j.fatal != nil || j.passing != nil {
		return
	}
	if j.epochs != nil {
		j.passing = j.writeFile(filepath.Join(j.dir, logformat.EpochsFile), j.epochs)
		if j.passing != nil {
			return
		}
	}
	j.passing = j.writeFile(logformat.Path(j.dir, j.end.offset, logformat.SnapshotSuffix), j.snapshot)
	if j.passing != nil {
		return
	}
	for _, offset := range j.oldSnapshots {
		if offset < j.end.offset && !slices.Contains(j.keptSnapshots, offset) {
			_ = os.Remove(logformat.Path(j.dir, offset, logformat.SnapshotSuffix)) // one that stays does no harm
		}
	}
}

func (j *syncJob) writeFile(path string, content []byte) error {
	return j.draw(func() error { return durable.WriteFile(path, content) })
}

func (s *Syncer) apply(job *syncJob) {
	if job.fatal != nil {
		s.log.fail(job.fatal)
		return
	}
	if job.synced {
		s.synced, s.log.Securer.source = job.end.offset, job.source
		s.log.Securer.reach(job.end)
		for _, f := range job.files {
			if f.shelved != nil && !f.unsynced() {
				f.shelved.MarkSynced()
			}
		}
	} else {
		s.syncWanted = true
		s.folderIsNew, s.namesChanged = job.folderIsNew, s.namesChanged || job.namesChanged
	}
	switch {
	case job.passing != nil:
		s.log.Folder.warnOf(job.passing, "cannot sync now; trying again")
		s.stalled, s.onlyCheckpointStalled = job.passing, job.synced
		s.checkpointWanted = s.checkpointWanted || job.snapshot != nil
		s.epochsChanged = s.epochsChanged || job.epochs != nil
		s.producersForgotten = s.producersForgotten || job.producersForgotten
	case job.snapshot != nil:
		s.checkpointed, s.checkpointedBytes, s.snapshots = job.end.offset, job.end.bytes, job.keptSnapshots
		for _, write := range job.aborts {
			write.file.aborts.saved = write.position + len(write.entries)
		}
		for i, f := range job.files {
			f.untrimmed = f.untrimmed && !job.trim[i]
		}
	}
}

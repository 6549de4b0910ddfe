package commitlog

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/storage/slots"
	"millrace/internal/sys/durable"
	"millrace/segment"
)

// Folder opens and creates the segments of one log. Any goroutine may use it, so jobs do.
// What touches the disk is slow, and not for a handler.
type Folder struct {
	dir       string
	logger    *slog.Logger
	reserve   *reserve.Reserve
	essential bool
	journal   JournalOptions
	staged    bool
	damaged   func(base int64)
	cache     *Cache // or nil; only its holder is for any goroutine

	shape  atomic.Pointer[segment.Options] // from the settings, which only the handler may read
	ledger segment.Ledger
}

func folderOf(o *Options) Folder {
	return Folder{
		dir: o.Dir, logger: o.Logger, reserve: o.Reserve, essential: o.Essential, journal: o.Journal,
		staged: o.Stage != nil, damaged: o.Damaged, cache: o.Cache,
	}
}

// reshape sets the options of the segments that are opened from now on.
func (f *Folder) reshape(settings *config.Topic, gaps bool) {
	options := &segment.Options{
		MaxBytes: settings.SegmentBytes, MaxIndexBytes: settings.SegmentIndexBytes, IndexIntervalBytes: settings.IndexIntervalBytes,
		Synced: settings.FlushMessages == 1 && !f.journal.inUse(), Staged: f.staged, Gaps: gaps, Ledger: &f.ledger, Damaged: f.damaged,
	}
	if f.cache != nil {
		options.Pool, options.Loans = f.cache.holder.Pool(), &f.cache.holder.Loans
	}
	f.shape.Store(options)
}

// rationed reports whether the log takes only markers, as its disk is full.
func (f *Folder) rationed() bool { return f.reserve.Full() && !f.essential }

func (f *Folder) segmentOptions(writable bool) segment.Options {
	options := *f.shape.Load()
	if !writable {
		options.MaxBytes = 0
	}
	return options
}

// openSegment logs what it had to mend.
func (f *Folder) openSegment(base int64, options segment.Options, recovery segment.Recovery) (*segment.Segment, error) {
	s, repairs, err := segment.Open(f.dir, base, options, recovery)
	if repairs.RebuiltIndexes {
		f.logger.Warn("rebuilt a segment's indexes", "file", logformat.Path(f.dir, base, logformat.LogSuffix))
	}
	if repairs.Erased != nil {
		f.logger.Warn("erased an unfinished write and all after it", "at", repairs.Erased.Error(), "log_end", s.NextOffset())
	}
	return s, err
}

// reopenSegment opens a segment that was synced up to its end.
func (f *Folder) reopenSegment(base, end int64, writable bool) (*segment.Segment, error) {
	s, err := f.openSegment(base, f.segmentOptions(writable), segment.Recovery{Synced: end})
	if err == nil && s.NextOffset() > end {
		defer s.Drop()
		return nil, f.overrun(base, s, end)
	}
	return s, err
}

// openClosed opens a segment that is closed, or else shelved. The slot is nil for a log without a handler, and is released after an error.
func (f *Folder) openClosed(shelved *segment.Segment, slot *slots.Slot, base, end int64, writable bool) (s *segment.Segment, err error) {
	defer func() {
		if err != nil && slot != nil {
			slot.Release()
		}
	}()
	if shelved != nil {
		err = shelved.Reopen(slot)
		if err == nil {
			return shelved, nil
		}
		// Once all is synced, the files alone say what is damaged and what can be mended.
		if !errors.Is(err, segment.ErrChanged) || shelved.Unsynced() {
			return nil, err
		}
	}
	err = f.reserve.Draw(func() (err error) { // its indexes may have to be mended
		s, err = f.reopenSegment(base, end, writable)
		return err
	})
	if err == nil {
		s.Assign(slot)
	}
	return s, err
}

func (f *Folder) overrun(base int64, s *segment.Segment, end int64) error {
	return &segment.DamageError{
		Path: logformat.Path(f.dir, base, logformat.LogSuffix), Position: s.Size(),
		Problem: fmt.Sprintf("it runs on to offset %d, but must end at %d", s.NextOffset(), end),
	}
}

// allocate extends a file from its reserved length to a step beyond that, or beyond the needed one. As the disk fills the
// step shrinks, and the smallest comes from last. It is slow.
func (f *Folder) allocate(reserved, needed, limit int, last source, extend func(length int) error) error {
	try := func(from source, extra int) error {
		return from(int64(min(needed+extra, limit)-reserved), func() error { return extend(needed + extra) })
	}
	length := max(reserved, needed)
	for extra := length - needed + step(length); extra > firstStepBytes; extra /= 4 {
		if err := try(f.reserve.Spare, extra); !reserve.NoRoom(err) {
			return err
		}
	}
	return try(last, firstStepBytes)
}

// warnOf leaves a full disk to the reserve, which reports it once for all logs.
func (f *Folder) warnOf(err error, message string) {
	if !reserve.NoRoom(err) {
		f.logger.Warn(message, "error", err.Error())
	}
}

// contents are a folder's files, in the order of their offsets.
type contents struct {
	segments    []listedSegment
	snapshots   []int64
	journalKeys []logformat.JournalKey
}

type listedSegment struct {
	base, size, modifiedMs int64
	hasAborts              bool
}

// claimFolder makes sure that dir exists and is the topic's.
func claimFolder(dir string, topicID metadata.TopicID) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	owner, err := logformat.ReadTopicID(dir)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, logformat.ErrNoTopicID) {
		err = logformat.WriteTopicID(dir, topicID)
	} else if err == nil && owner != topicID {
		err = fmt.Errorf("%w: %s belongs to the topic with id %s, not %s", ErrLost, dir, owner, topicID)
	}
	return err
}

// listFolder also removes what a crash has left unfinished, and the files of deleted segments.
func listFolder(dir string) (found contents, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return contents{}, err
	}
	names := make(map[string]bool, len(entries))
	for _, entry := range entries {
		names[entry.Name()] = true
	}
	for _, entry := range entries {
		name := entry.Name()
		offset, suffix, _ := logformat.SplitName(name)
		indexLacksSegment := logformat.IsIndexSuffix(suffix) && !names[logformat.Name(offset, logformat.LogSuffix)]
		key, isKey := logformat.ParseJournalKey(name)
		switch {
		case isKey:
			found.journalKeys = append(found.journalKeys, key)
		case suffix == logformat.LogSuffix:
			info, err := entry.Info()
			if err != nil {
				return contents{}, err
			}
			hasAborts := names[logformat.Name(offset, logformat.TxnIndexSuffix)]
			found.segments = append(found.segments, listedSegment{offset, info.Size(), info.ModTime().UnixMilli(), hasAborts})
		case suffix == logformat.SnapshotSuffix:
			found.snapshots = append(found.snapshots, offset)
		case strings.HasPrefix(name, logformat.DraftPrefix):
			// A compaction that a cut has overtaken may still be writing here, and then removes the draft itself.
			_ = os.RemoveAll(filepath.Join(dir, name))
		case indexLacksSegment || logformat.IsLeftOverSuffix(suffix):
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return found, err
}

// removeSegment deletes a segment's files. Its aborted transactions go only once its records are sure to be gone.
func removeSegment(dir string, base int64) error {
	if err := segment.Remove(dir, base); err != nil {
		return err
	}
	if err := durable.Sync(dir); err != nil {
		return err
	}
	return removeFile(logformat.Path(dir, base, logformat.TxnIndexSuffix))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// seal completes a segment and puts it on disk. It is slow.
func seal(s *segment.Segment) error {
	return errors.Join(s.Finish(0), s.Trim(), s.Sync(), s.SyncIndexes())
}

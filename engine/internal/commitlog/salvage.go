package commitlog

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"millrace/internal/kafka/batch"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
	"millrace/segment"
)

// Salvage makes a sound log of what remains in a folder, for a replica that is to lead though it has lost records.
// Their offsets, up to end, become gaps like those of compaction, so that none is given to another record.
// It reads every segment, and may be called again after an error or a crash.
func Salvage(options Options, end int64) (*Detached, error) {
	s := salvage{folder: folderOf(&options), options: &options, last: batch.Plain()}
	s.last.LeaderEpoch = 0
	s.folder.reshape(&options.Config, true)
	if err := options.Reserve.Draw(func() error { return s.run(end) }); err != nil {
		return nil, err
	}
	return Open(options)
}

type salvage struct {
	folder  Folder
	options *Options
	last    batch.Header // has the epoch and the time of the last batch that was kept
}

func (s *salvage) run(end int64) error {
	dir := s.folder.dir
	err := removeFile(filepath.Join(dir, logformat.TopicIDFile))
	if err = errors.Join(err, claimFolder(dir, s.options.TopicID), finishSwaps(dir), dropJournalKey(s.options)); err != nil {
		return err
	}
	found, err := listFolder(dir)
	if err != nil {
		return err
	}
	if err := s.forgetSummaries(found); err != nil {
		return err
	}
	if len(found.segments) == 0 {
		return durable.WriteFile(logformat.Path(dir, end, logformat.LogSuffix), nil)
	}
	for i, listed := range found.segments {
		due := end
		if i+1 < len(found.segments) {
			due = found.segments[i+1].base
		}
		reached, err := s.keepSoundPart(listed.base)
		if err != nil {
			return err
		}
		if err := s.bridge(reached, due); err != nil {
			return err
		}
	}
	return nil
}

// forgetSummaries has Open derive the producers and the epochs from the records that are left.
func (s *salvage) forgetSummaries(found contents) error {
	dir := s.folder.dir
	errs := []error{removeFile(filepath.Join(dir, logformat.EpochsFile)), logformat.WriteOffset(dir, logformat.CompactedFile, 0)}
	for _, offset := range found.snapshots {
		errs = append(errs, removeFile(logformat.Path(dir, offset, logformat.SnapshotSuffix)))
	}
	start, _, _ := logformat.ReadOffset(dir, logformat.StartFile) // One that is damaged is replaced.
	if len(found.segments) > 0 {
		start = max(start, found.segments[0].base)
	}
	return errors.Join(append(errs, logformat.WriteOffset(dir, logformat.StartFile, start))...)
}

// keepSoundPart cuts a segment at its first bad batch, and returns the offset at which it then ends.
func (s *salvage) keepSoundPart(base int64) (int64, error) {
	options := s.folder.segmentOptions(true)
	note := func(b []byte) {
		s.last.LeaderEpoch, s.last.MaxTimestamp = batch.Batch(b).LeaderEpoch(), batch.Batch(b).MaxTimestamp()
	}
	// No segment reaches this far, so Open cuts nothing and says where it had to stop.
	_, _, err := segment.Open(s.folder.dir, base, options, segment.Recovery{Synced: math.MaxInt64, Replay: note, ReplayFrom: base})
	damage, stopped := errors.AsType[*segment.DamageError](err)
	if !stopped || damage.Position < 0 { // What follows a bad block cannot be copied, and so must not be cut.
		return 0, err
	}
	if err := saveTail(damage.Path, int64(damage.Position), logformat.Path(s.folder.dir, base, logformat.CutOffSuffix)); err != nil {
		return 0, err
	}
	kept, err := s.folder.openSegment(base, options, segment.Recovery{Synced: base})
	if err != nil {
		return 0, err
	}
	defer kept.Drop()
	return kept.NextOffset(), seal(kept)
}

// saveTail copies a file from a position on, if there is anything there.
func saveTail(path string, position int64, to string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // it is only read
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil || size <= position {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.NewSectionReader(source, position, size-position))
	return errors.Join(err, target.Sync(), target.Close())
}

// bridge fills a hole with segments that hold one batch without records, at their last offset.
func (s *salvage) bridge(from, to int64) error {
	var builder batch.Builder
	for from < to {
		header := s.last
		header.BaseOffset = min(to-1, from+math.MaxInt32)
		builder.Begin(header)
		if err := durable.WriteFile(logformat.Path(s.folder.dir, from, logformat.LogSuffix), builder.Finish()); err != nil {
			return err
		}
		from = header.BaseOffset + 1
	}
	return nil
}

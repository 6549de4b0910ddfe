package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/logformat"
	"millrace/segment"
)

// ErrLost marks an error that says that a folder lacks records which it once held.
var ErrLost = errors.New("the replica is damaged")

// Lost reports whether an error of Open or OpenExpecting is the fault of what the folder holds, and so will not pass.
func Lost(err error) bool {
	_, damaged := errors.AsType[*segment.DamageError](err)
	return damaged || errors.Is(err, ErrLost)
}

// Expected is what a folder is known to have held.
type Expected struct {
	End metadata.LogEnd
	// Secured is an offset below which a sync of the log or of the journal is known to have succeeded.
	Secured int64
	Start   int64 // negative if it is not known
	Layout  uint32
	Bytes   int64 // of all segments
	// StartIsCurrent says that no deletion beyond Start was acknowledged. After a power cut, one may have been.
	StartIsCurrent bool
	// LiveCopy says that the folder was copied from under a running broker. The inventory and the journal
	// may then have been copied later than the segments, so the log may end anywhere.
	LiveCopy bool
}

// OpenExpecting is Open for a folder that must hold certain records. If it does not, the error is Lost, and no record is erased.
func OpenExpecting(options Options, expected Expected) (*Detached, error) {
	if expected.End.Offset > 0 {
		// Open would make the folder, or give it a topic id.
		_, err := logformat.ReadTopicID(options.Dir)
		if errors.Is(err, os.ErrNotExist) && SegmentBytes(options.Dir) == 0 {
			return nil, fmt.Errorf("%w: %s is gone or empty", ErrLost, options.Dir)
		}
	}
	if expected.LiveCopy {
		expected.End, expected.Secured = metadata.LogEnd{Epoch: epochs.None}, 0
	}
	d, err := openKeeping(options, expected)
	if err != nil {
		return nil, err
	}
	if err := d.compareWith(expected); err != nil {
		d.Discard()
		return nil, err
	}
	return d, nil
}

func (d *Detached) compareWith(expected Expected) error {
	// A damaged last segment of another length has been cut, or may have records beyond the checkpoint.
	if last := d.log.files.active(); last != nil && last.broken != nil && d.log.Size() != expected.Bytes {
		return last.broken
	}
	if expected.StartIsCurrent && expected.Start >= 0 {
		if err := d.confineStart(max(expected.Start, d.log.First())); err != nil {
			return err
		}
	}
	return cmp.Or(d.checkEnd(expected.End), d.checkStart(expected.Start), d.checkMiddle(expected.Layout))
}

// confineStart takes back a saved start that no deletion accounts for. Its file has no checksum,
// and every follower would delete up to a damaged one.
func (d *Detached) confineStart(limit int64) error {
	l := d.log
	if l.start <= limit {
		return nil
	}
	l.Folder.logger.Warn("the log's saved start is beyond what was deleted; keeping the records between", "saved", l.start, "start", limit)
	l.start, l.Retention.savedStart = limit, limit
	return l.Folder.reserve.Draw(func() error { return logformat.WriteOffset(l.Folder.dir, logformat.StartFile, limit) })
}

func (d *Detached) checkEnd(end metadata.LogEnd) error {
	if replica.Reaches(d.log, end) {
		return nil
	}
	return fmt.Errorf("%w: %s ends at offset %d, and lacks the record before offset %d that it held", ErrLost, d.log.Folder.dir, d.log.end, end.Offset)
}

// checkStart tells missing segments from deleted ones. A deletion saves the new start before it removes a file.
func (d *Detached) checkStart(start int64) error {
	l := d.log
	first := l.First()
	neverHadEarlier := start < 0 && l.epochs.At(first-1) == epochs.None // as a follower that began at its leader's start
	if first <= start || neverHadEarlier {
		return nil
	}
	saved, _, err := logformat.ReadOffset(l.Folder.dir, logformat.StartFile)
	if err != nil || first <= saved {
		return err
	}
	return fmt.Errorf("%w: %s begins at offset %d, though nothing from offset %d on was deleted", ErrLost, l.Folder.dir, first, max(start, saved))
}

// checkMiddle makes sure that each older segment ends where the next begins. It opens them only if they have changed since that was known.
func (d *Detached) checkMiddle(layout uint32) (err error) {
	l := d.log
	if l.Layout() == layout {
		return nil
	}
	for _, f := range l.files {
		if f.end > l.Syncer.checkpointed {
			break // Recovery has read the rest.
		}
		if f.segment, err = l.Folder.reopenSegment(f.base, f.end, false); err != nil {
			return err
		}
		f.close()
	}
	return nil
}

// Vanished reports whether a segment's file is gone from a folder. It is slow.
func Vanished(dir string, base int64) bool {
	_, err := os.Stat(logformat.Path(dir, base, logformat.LogSuffix))
	return errors.Is(err, os.ErrNotExist)
}

// SegmentBytes returns the size of the segments in a folder that is not open, as far as it can be read. It is slow.
func SegmentBytes(dir string) (bytes int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if _, isSegment := logformat.ParseName(entry.Name(), logformat.LogSuffix); !isSegment {
			continue
		}
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

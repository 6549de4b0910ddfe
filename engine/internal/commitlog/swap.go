package commitlog

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/segment"
)

const draftBufferBytes = 1 << 20

// ErrOvertaken says that a file has been deleted while it was being compacted.
var ErrOvertaken = errors.New("the log has changed under the compaction")

// Draft is a segment that is to replace a run of files. One goroutine writes it, away from the handler.
//
// It lies in a folder of its own inside the partition's. Renaming that folder to a logformat.SwapName decides
// that it replaces the segments of those offsets. After a crash, a draft is removed and a swap is finished.
type Draft struct {
	// Aborted are the transactions that its markers abort, in order.
	Aborted []producers.Aborted
	// PurgedBelow lies above the tombstones and markers that it leaves out for good, or is 0.
	PurgedBelow int64

	files   []Extent
	folder  string
	segment *segment.Segment
	pending []byte
	reserve *reserve.Reserve
}

// NewDraft is slow, and may run on any goroutine. Discard must follow.
func (f *Folder) NewDraft(files []Extent) (_ *Draft, err error) {
	d := &Draft{files: files, reserve: f.reserve}
	if d.folder, err = os.MkdirTemp(f.dir, logformat.DraftPrefix); err != nil {
		return nil, err
	}
	// A batch can grow when it is compressed again, and no limit may then stop the draft.
	options := f.segmentOptions(true)
	options.MaxBytes, options.Gaps, options.Synced = math.MaxInt32, true, true
	options.MaxIndexBytes = math.MaxInt32 / 4
	options.IndexGaps = true
	options.Ledger = nil // a compaction may outlast the log
	if d.segment, err = segment.Create(d.folder, files[0].Base, options, 0); err != nil {
		return nil, errors.Join(err, d.Discard())
	}
	return d, nil
}

// Append copies a batch.
func (d *Draft) Append(b []byte) error {
	d.pending = append(d.pending, b...)
	if len(d.pending) < draftBufferBytes {
		return nil
	}
	return d.flush()
}

func (d *Draft) flush() error {
	length := d.segment.Size() + len(d.pending)
	if length > math.MaxInt32 {
		return errors.New("the compacted segment would be longer than a segment can be")
	}
	if err := d.reserve.Spare(int64(len(d.pending)), func() error { return d.segment.Reserve(length) }); err != nil {
		return err
	}
	defer func() { d.pending = d.pending[:0] }()
	return d.segment.Append(d.pending, 0)
}

// Finish puts the draft on disk. Its last batch must end where its last file does.
func (d *Draft) Finish() error {
	if err := d.flush(); err != nil {
		return err
	}
	base, end := d.span()
	if d.segment.NextOffset() != end {
		return fmt.Errorf("the compacted segment ends at offset %d, and must end at %d", d.segment.NextOffset(), end)
	}
	if err := seal(d.segment); err != nil {
		return err
	}
	// Even an empty list is written, so that moving it replaces the old one. This syncs the folder too.
	return abortsWrite{file: &logFile{base: base}, entries: d.Aborted}.run(d.folder)
}

func (d *Draft) span() (base, end int64) { return d.files[0].Base, d.files[len(d.files)-1].End }

// Discard closes the draft, and removes it unless it has been swapped in.
func (d *Draft) Discard() error {
	if d.segment != nil {
		d.segment.Drop()
	}
	return os.RemoveAll(d.folder)
}

// Swap replaces files with a finished draft. done is called on the handler, at once or later.
func (c *Cleaner) Swap(d *Draft, done func(error)) {
	l := c.log
	base, end := d.span()
	files := l.files.from(base)
	stillThere := len(files) > len(d.files) && files[0].base == base && files[len(d.files)].base == end
	if l.failure != nil || !stillThere {
		done(ErrOvertaken)
		return
	}
	c.swap(slices.Clone(files[:len(d.files)]), d, c.loadPinned, done)
}

// swap first has load open what readers need of the files.
func (c *Cleaner) swap(files []*logFile, d *Draft, load func([]*logFile, func(error)), done func(error)) {
	l, base := c.log, files[0].base
	if beingRepaired := slices.ContainsFunc(files, func(f *logFile) bool { return f.pinned }); beingRepaired {
		done(ErrOvertaken)
		return
	}
	pin := func(pinned bool) {
		for _, f := range files {
			f.pinned = pinned
		}
	}
	finish := func(err error) {
		pin(false)
		l.Retention.resumeRemoval()
		done(err)
	}
	// While names change, readers are served from what is already open.
	pin(true)
	commit := func(err error) {
		if err != nil {
			finish(err)
			return
		}
		var decided bool
		modifiedMs := files[len(files)-1].modifiedMs
		l.offload(LaneCheckpoint, func() {
			stampSegment(d.folder, base, modifiedMs)
			decided, err = commitDraft(l.Folder.dir, d)
		}, func() {
			if err == nil {
				c.replace(files, d)
			} else if decided {
				l.fail(err)
			}
			finish(err)
		})
	}
	load(files, func(err error) {
		if err != nil {
			finish(err)
		} else {
			c.announcePurge(d.PurgedBelow, commit)
		}
	})
}

// loadPinned opens pinned files, and reads their aborted transactions.
func (c *Cleaner) loadPinned(files []*logFile, done func(error)) {
	if len(files) == 0 {
		done(nil)
		return
	}
	next := func(err error) {
		if err != nil {
			done(err)
		} else {
			c.loadPinned(files, done)
		}
	}
	switch f := files[0]; {
	case f.segment == nil:
		c.log.opener.open(f, next)
	case f.aborts.unread:
		c.log.Aborts.read(f, next)
	default:
		c.loadPinned(files[1:], done)
	}
}

func (c *Cleaner) replace(old []*logFile, d *Draft) {
	l := c.log
	first, last := old[0], old[len(old)-1]
	merged := &logFile{
		log: l, base: first.base, end: last.end, size: d.segment.Size(), wasOpen: true,
		firstWriteMs: first.firstWriteMs, modifiedMs: last.modifiedMs, aborts: aborts{entries: d.Aborted, saved: len(d.Aborted)},
	}
	merged.firstTimestamp, merged.largestTimestamp = d.segment.Timestamps()
	for _, f := range old {
		l.opener.cache.remove(f)
		f.close()
	}
	at := slices.Index(l.files, first)
	l.files = slices.Replace(l.files, at, at+len(old), merged)
	l.summary = summary{}
	if d.PurgedBelow > 0 {
		c.purge = newPurge(max(c.purge.Below, d.PurgedBelow))
	}
}

// commitDraft opens the folder first, so that nothing after the decision needs another descriptor.
func commitDraft(dir string, d *Draft) (decided bool, err error) {
	opened, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer opened.Close() //nolint:errcheck // each sync has reported
	base, end := d.span()
	name := logformat.SwapName(base, end)
	if err := os.Rename(d.folder, filepath.Join(dir, name)); err != nil {
		return false, err
	}
	return true, d.reserve.Draw(func() error { return finishSwap(opened, name) })
}

func finishSwaps(dir string) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer opened.Close() //nolint:errcheck // each sync has reported
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && entry.IsDir() && strings.HasSuffix(entry.Name(), logformat.SwapSuffix) {
			err = finishSwap(opened, entry.Name())
		}
	}
	return err
}

func finishSwap(opened *os.File, name string) error {
	for _, step := range swapSteps(opened, name) {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// swapSteps may be begun again after any of them.
func swapSteps(opened *os.File, name string) []func() error {
	dir, sync := opened.Name(), opened.Sync
	folder := filepath.Join(dir, name)
	base, end, ok := logformat.ParseSwapName(name)
	if !ok {
		return nil
	}
	steps := []func() error{sync, func() error {
		if _, err := opened.Seek(0, io.SeekStart); err != nil {
			return err
		}
		entries, err := opened.ReadDir(0)
		for _, entry := range entries {
			offset, ok := logformat.SegmentOf(entry.Name())
			if ok && offset > base && offset < end {
				err = errors.Join(err, removeFile(filepath.Join(dir, entry.Name())))
			}
		}
		return err
	}}
	for _, suffix := range []string{logformat.IndexSuffix, logformat.TimeIndexSuffix, logformat.TxnIndexSuffix, logformat.LogSuffix} {
		steps = append(steps, func() error {
			if err := os.Rename(logformat.Path(folder, base, suffix), logformat.Path(dir, base, suffix)); !errors.Is(err, os.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	return append(steps, sync, func() error {
		if info, err := os.Stat(logformat.Path(dir, base, logformat.TxnIndexSuffix)); err == nil && info.Size() == 0 {
			return os.Remove(logformat.Path(dir, base, logformat.TxnIndexSuffix))
		}
		return nil
	}, func() error { return os.Remove(folder) }, sync)
}

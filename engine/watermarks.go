package engine

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
)

const unsaved = -1

// watermarks lets a replica serve its committed records after a restart, before it has heard from
// the others. The file may be stale or missing without harm: no log is ever cut by it.
type watermarks struct {
	engine *Engine
	opened atomic.Bool // the first Open has ended, so the files may be replaced
}

// savedWatermarks is one disk's file.
type savedWatermarks struct {
	restored map[string]int64 // by folder name; for the first Open only

	mu      sync.Mutex
	content []byte
	failing bool
}

func (w *watermarks) restore() {
	for _, d := range w.engine.disks {
		saved := &d.watermarks
		saved.content = logformat.FormatWatermarks(nil)
		content, err := os.ReadFile(filepath.Join(d.path, logformat.WatermarksFile))
		if err == nil {
			saved.content = content
			saved.restored, err = logformat.ParseWatermarks(content)
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			w.engine.options.Logger.Warn("ignoring "+logformat.WatermarksFile, "folder", d.path, "reason", err.Error())
		}
	}
}

// restored trusts only the disk that has the partition's folder.
func (w *watermarks) restored(folderName string) int64 {
	w.engine.mu.Lock()
	defer w.engine.mu.Unlock()
	if d := w.engine.holder(folderName); d != nil {
		return d.watermarks.restored[folderName]
	}
	return 0
}

func (w *watermarks) forgetRestored() {
	w.engine.mu.Lock()
	for _, d := range w.engine.disks {
		d.watermarks.restored = nil
	}
	w.engine.mu.Unlock()
	w.opened.Store(true)
	w.saveAll()
}

func (w *watermarks) saveAtTimes(ctx context.Context, d *disk) {
	for pause(ctx, w.engine.options.WatermarkInterval) {
		w.save(d)
	}
}

func (w *watermarks) saveAll() {
	for _, d := range w.engine.disks {
		w.save(d)
	}
}

// forget runs when partitions go, so that no namesake inherits an entry. It waits for the disk.
func (w *watermarks) forget(d *disk, partitions []retiring) {
	if !w.opened.Load() || d.hasFailed() {
		return
	}
	if blanked := d.watermarks.blank(d.path, partitions); !blanked {
		w.save(d)
	}
}

// blank overwrites the offsets of some partitions with zeros, which count as no entry. That spares a list of all
// the others, and a write that is torn leaves a lower offset. It reports false if the file has to be saved anew.
func (s *savedWatermarks) blank(dir string, partitions []retiring) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failing { // The file may have either content.
		return false
	}
	var places []place
	for _, p := range partitions {
		if start, end := logformat.FindWatermark(s.content, p.topic, p.id.Partition); start < end {
			places = append(places, place{start, end})
		}
	}
	return len(places) == 0 || s.writeZeros(filepath.Join(dir, logformat.WatermarksFile), places) == nil
}

// place is where an offset stands in the file.
type place struct{ start, end int }

func (s *savedWatermarks) writeZeros(path string, places []place) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for _, at := range places {
		digits := s.content[at.start:at.end]
		copy(digits, bytes.Repeat([]byte("0"), len(digits)))
		if _, err := file.WriteAt(digits, int64(at.start)); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return errors.Join(file.Sync(), file.Close())
}

// save waits for the disk.
func (w *watermarks) save(d *disk) {
	saved := &d.watermarks
	saved.mu.Lock()
	defer saved.mu.Unlock()
	var lines []logformat.Watermark
	for _, p := range w.engine.partitionsOn(d) {
		if offset := p.published().watermarkToSave.Load(); offset > 0 {
			lines = append(lines, logformat.Watermark{Topic: p.topic, Partition: p.id.Partition, Offset: offset})
		}
	}
	content := logformat.FormatWatermarks(lines)
	isSaved := !saved.failing && bytes.Equal(content, saved.content) // A save can fail after it has replaced the file.
	if !w.opened.Load() || d.hasFailed() || isSaved {
		return
	}
	defer d.health.Jobs.Begin().End()
	err := d.reserve.DrawSparingly(func() error { return durable.WriteFile(filepath.Join(d.path, logformat.WatermarksFile), content) })
	if err == nil {
		saved.content = content
	} else {
		d.health.Suspect()
	}
	beginsToFail := err != nil && !saved.failing
	if beginsToFail && !reserve.NoRoom(err) {
		w.engine.options.Logger.Warn("cannot save the high watermarks", "error", err.Error())
	}
	saved.failing = err != nil
}

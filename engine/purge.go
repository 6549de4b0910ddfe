package engine

import (
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
)

// purge makes the renames durable, so that no deleted folder comes back under a name in use. Then it removes, in the
// background, the deleted folders among some paths, and those that an earlier purge had to leave.
func (e *Engine) purge(d *disk, paths []string) error {
	if d.hasFailed() {
		return nil
	}
	e.mu.Lock()
	paths, d.unpurged = slices.Concat(paths, d.unpurged), nil
	e.mu.Unlock()
	if err := durable.Sync(d.path); err != nil {
		d.health.Suspect()
		e.putOffPurge(d, err, paths...)
		return err
	}
	e.jobs.Go(func() { e.removeDeleted(d, paths) })
	return nil
}

func (e *Engine) removeDeleted(d *disk, paths []string) {
	d.purging.Lock()
	defer d.purging.Unlock()
	for _, path := range paths {
		if !logformat.IsDeletedFolder(filepath.Base(path)) {
			continue
		}
		err := os.RemoveAll(path)
		if err == nil {
			continue
		}
		e.putOffPurge(d, err, path)
		if !reserve.Shortage(err) {
			e.options.Logger.Warn("cannot remove the files of a deleted topic; the next deletion or start tries again", "error", err.Error())
		}
	}
}

// putOffPurge leaves some paths to the next purge. After a shortage, which passes by itself, retryPurge makes that one.
func (e *Engine) putOffPurge(d *disk, cause error, paths ...string) {
	e.mu.Lock()
	d.unpurged = append(d.unpurged, paths...)
	e.mu.Unlock()
	if reserve.Shortage(cause) {
		d.purgeIsDue.Store(true)
	}
}

// retryPurge may wait for the disk.
func (e *Engine) retryPurge(d *disk) {
	if due := d.purgeIsDue.Swap(false); due {
		_ = e.purge(d, nil) // A failure puts it off again.
	}
}

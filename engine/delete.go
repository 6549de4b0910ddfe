package engine

import (
	"errors"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
)

const strayNotice = "set aside a folder that belongs to no known topic; remove it once you are sure"

// Delete ends partitions, whose waiting requests get the given answer. Their names are free when it returns, and their
// files go in the background. Those on a disk that hangs go when it returns, and those on a failed one at a later Tidy.
func (e *Engine) Delete(partitions []*Partition, answer errcode.Code) {
	e.end(partitions, answer, logformat.DeletedFolderSuffix)
}

// Disown is Delete for partitions whose topic is gone without having been deleted. Their folders are kept as strays.
func (e *Engine) Disown(partitions []*Partition, answer errcode.Code) {
	e.end(partitions, answer, logformat.StrayFolderSuffix)
}

// end gives the partitions' folders a suffix, which says what becomes of them.
func (e *Engine) end(partitions []*Partition, answer errcode.Code, suffix string) {
	if len(partitions) == 0 {
		return
	}
	byDisk := make(map[*disk][]retiring)
	for _, p := range partitions {
		e.forget(p)
		byDisk[p.disk] = append(byDisk[p.disk], p.retire(answer))
	}
	for _, homeless := range byDisk[nil] {
		homeless.wait()
		e.sources.Release(homeless.id)
	}
	for _, d := range e.disks {
		var listed []metadata.PartitionID // One that is offline may have its entry on any disk.
		for _, p := range partitions {
			if p.disk == d || d.inventory.Find(p.id) != nil {
				listed = append(listed, p.id)
			}
		}
		if len(listed) > 0 {
			e.startChore(d, func() { e.deleteFrom(d, byDisk[d], listed, suffix) })
		}
	}
	e.awaitChores()
}

func (e *Engine) forget(p *Partition) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.partitions, p)
	if p.disk != nil {
		delete(p.disk.replicas, p.folder)
		p.disk.leaving[p.folder] = p
	}
}

// deleteFrom is a disk's chore.
func (e *Engine) deleteFrom(d *disk, partitions []retiring, listed []metadata.PartitionID, suffix string) {
	e.watermarks.forget(d, partitions)
	asidePaths := make([]string, len(partitions))
	err := e.inParallel(len(partitions), func(i int) error {
		p := partitions[i]
		if log := p.wait().retiredLog; log != nil {
			log.Discard()
		}
		path, err := d.setAside(p.folder, suffix)
		asidePaths[i] = path
		if err == nil && suffix == logformat.StrayFolderSuffix {
			e.options.Logger.Warn(strayNotice, "folder", path)
		}
		e.openedOrDeleted.Add(1)
		return err
	})
	err = errors.Join(err, d.removeEntries(listed), e.purge(d, asidePaths))
	if err != nil {
		e.options.Logger.Error("cannot remove a partition's folder; it is tried again by the next start at the latest", "error", err.Error())
	}
	for _, p := range partitions {
		e.sources.Release(p.id)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range partitions {
		if d.leaving[p.folder] == p.Partition {
			delete(d.leaving, p.folder)
		}
	}
}

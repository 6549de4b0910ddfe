package engine

import (
	"path/filepath"
	"sync/atomic"
)

// disk is one folder of log.dirs.
type disk struct {
	failed atomic.Bool
}

// place gives a partition its disk, and returns the path of its folder.
func (e *Engine) place(p *Partition) (string, error) {
	p.disk = new(disk)
	return filepath.Join(e.options.Dir, p.spec.folderName()), nil
}

// suspectDisk is called on the partition's handler when its log is offline.
func (p *Partition) suspectDisk() {}

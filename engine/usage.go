package engine

import (
	"os"

	"golang.org/x/sys/unix"

	"millrace/internal/errcode"
)

// Size returns the bytes of a replica's batches, or false if it is offline. It is for any goroutine
// but a handler's.
func (p *Partition) Size() (bytes int64, online bool) {
	var unopened []string
	p.await(func(done func()) {
		if online = p.unavailable() == errcode.None; online {
			bytes, unopened = p.log.Size()
		}
		done()
	})
	for _, path := range unopened {
		if info, err := os.Stat(path); err == nil { // it may have been deleted since
			bytes += info.Size()
		}
	}
	return bytes, online
}

// Space returns the size of the filesystem that holds the partitions, and how much of it is free.
func (e *Engine) Space() (totalBytes, usableBytes int64, err error) {
	var stats unix.Statfs_t
	err = os.NewSyscallError("statfs", unix.Statfs(e.options.Dir, &stats))
	return int64(stats.Blocks) * stats.Frsize, int64(stats.Bavail) * stats.Frsize, err
}

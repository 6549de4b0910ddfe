package load

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const blockSize = 4 << 10

// Disk is the disk under a folder, written to with no broker between. Its samples count each sync as a batch.
type Disk struct{ Dir string }

// Stream fills a new file in sequence, with a sync after each write of so many bytes. It does that once through the
// page cache and once past it, and returns the faster. Its one part is the first.
func (d Disk) Stream(ctx context.Context, writeSize int, window Window) (Sample, error) {
	window.Duration /= 2
	cached, err := d.stream(ctx, writeSize, window, 0)
	if err != nil {
		return Sample{}, err
	}
	direct, err := d.stream(ctx, writeSize, window, unix.O_DIRECT)
	faster := cached
	switch {
	case errors.Is(err, unix.EINVAL): // the filesystem has no direct writes
	case err != nil:
		return Sample{}, err
	case float64(direct.Bytes)/direct.Elapsed.Seconds() > float64(cached.Bytes)/cached.Elapsed.Seconds():
		faster = direct
	}
	faster.Parts = []Sample{cached}
	return faster, nil
}

func (d Disk) stream(ctx context.Context, writeSize int, window Window, flags int) (Sample, error) {
	file, err := d.namelessFile()
	if err != nil {
		return Sample{}, err
	}
	defer file.Close() //nolint:errcheck // its data is of no use
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags); err != nil {
		return Sample{}, os.NewSyscallError("fcntl", err)
	}
	// A file that grows makes each sync store its size too.
	if err := unix.Fallocate(int(file.Fd()), 0, 0, window.MaxBytes); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return Sample{}, os.NewSyscallError("fallocate", err)
	}
	return writeAndSync(ctx, file, writeSize, window, func(written int64) int64 { return written })
}

// Syncs times the cheapest sync that there is, again and again: that of one block which has been on the disk before.
func (d Disk) Syncs(ctx context.Context, window Window) (Sample, error) {
	file, err := d.namelessFile()
	if err != nil {
		return Sample{}, err
	}
	defer file.Close() //nolint:errcheck // its data is of no use
	atStart := func(int64) int64 { return 0 }
	if _, err := writeAndSync(ctx, file, blockSize, Window{}, atStart); err != nil {
		return Sample{}, err
	}
	return writeAndSync(ctx, file, blockSize, window, atStart)
}

func (d Disk) namelessFile() (*os.File, error) {
	file, err := os.CreateTemp(d.Dir, "disk-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// writeAndSync writes at least once. A Latency covers a write and its sync.
func writeAndSync(ctx context.Context, file *os.File, size int, window Window, position func(written int64) int64) (Sample, error) {
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) // aligned for direct writes
	if err != nil {
		return Sample{}, os.NewSyscallError("mmap", err)
	}
	defer unix.Munmap(data) //nolint:errcheck // it is a whole mapping
	_, _ = rand.Read(data)  // never fails

	sample, start := Sample{Latency: NewHistogram()}, time.Now()
	for sample.Batches == 0 || sample.Elapsed < window.Duration && sample.Bytes < window.MaxBytes {
		if _, err := file.WriteAt(data, position(sample.Bytes)); err != nil {
			return Sample{}, err
		}
		if err := unix.Fdatasync(int(file.Fd())); err != nil {
			return Sample{}, os.NewSyscallError("fdatasync", err)
		}
		now := time.Since(start)
		if err := errors.Join(sample.Latency.RecordValue(int64(now-sample.Elapsed)), ctx.Err()); err != nil {
			return Sample{}, err
		}
		sample.Batches, sample.Bytes, sample.Elapsed = sample.Batches+1, sample.Bytes+int64(size), now
	}
	return sample, nil
}

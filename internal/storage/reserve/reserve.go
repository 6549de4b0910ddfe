// Package reserve holds back room on a data folder's disk, so that a full disk stops only the producers.
//
// The room is a ballast file. A write that the node cannot do without, and that finds no room, is given
// a piece of it and tried again. Giving up no more than that keeps the rest from whoever filled the disk.
package reserve

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/durable"
)

const (
	ballastFile = "ballast"

	// The ballast takes a share of its disk, within bounds. That of a tiny disk is below the least.
	diskShare, tinyDiskShare = 8192, 8
	leastBytes, mostBytes    = 8 << 20, 256 << 20

	// Shares of the ballast, as divisors.
	pieceShare  = 16 // is given up at a time
	lastShare   = 4  // is not for DrawSparingly
	marginShare = 4  // is the free room, beside the ballast, that records leave alone

	// With less than this to spare, allocations take turns, or together they could overrun the margin.
	tightBytes = 2 << 30
)

// ErrFull refuses an allocation that would cut into the reserve.
var ErrFull = errors.New("the disk is full")

// NoRoom reports whether an error comes of a full disk or a used-up quota.
func NoRoom(err error) bool {
	return errors.Is(err, ErrFull) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
}

// Shortage reports whether an error may pass, and so says nothing against a disk.
func Shortage(err error) bool {
	return NoRoom(err) || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// Reserve is one folder's. It is safe for concurrent use, and all but Full and Bytes are slow.
// A nil Reserve holds nothing back and refuses nothing.
type Reserve struct {
	folder, ballast string
	size            int64 // of the whole ballast

	full atomic.Bool
	held atomic.Int64
	mu   sync.Mutex // for changes of the ballast, and allocations on a tight disk
}

// Open finds what is left of a folder's ballast. Making it is left to Keep.
func Open(folder string) *Reserve {
	r := &Reserve{folder: folder, ballast: filepath.Join(folder, ballastFile)}
	if total, _, known := r.space(); known {
		r.size = min(max(total/diskShare, leastBytes), mostBytes, total/tinyDiskShare)
	}
	r.weigh()
	r.full.Store(r.spareBytes() < 0)
	return r
}

// Full reports whether records are refused.
func (r *Reserve) Full() bool { return r != nil && r.full.Load() }

// Bytes returns the size that the ballast has now.
func (r *Reserve) Bytes() int64 {
	if r == nil {
		return 0
	}
	return r.held.Load()
}

func (r *Reserve) space() (total, free int64, known bool) {
	var stats unix.Statfs_t
	known = unix.Statfs(r.folder, &stats) == nil && stats.Blocks > 0
	return int64(stats.Blocks) * stats.Frsize, int64(stats.Bavail) * stats.Frsize, known
}

// spareBytes returns the room that would be free beside a whole ballast and the margin.
func (r *Reserve) spareBytes() int64 {
	_, free, known := r.space()
	if !known {
		return math.MaxInt64
	}
	return free + r.held.Load() - r.size - r.size/marginShare
}

// Spare runs an allocation that can be done without, if it leaves the reserve whole. Otherwise it returns ErrFull.
func (r *Reserve) Spare(bytes int64, allocate func() error) error {
	if r == nil || r.spareBytes()-bytes >= tightBytes {
		return allocate()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spareBytes() < bytes {
		return ErrFull
	}
	return allocate()
}

// Take is Spare for room that producers wait for. When it returns ErrFull, the disk counts as full.
func (r *Reserve) Take(bytes int64, allocate func() error) error {
	if r.Full() {
		return ErrFull
	}
	err := r.Spare(bytes, allocate)
	if r == nil || !NoRoom(err) {
		return err
	}
	r.full.Store(true)
	return ErrFull
}

// Draw runs a write, and runs it again for as long as it finds no room and there is ballast to give up.
// It does not after a failed sync, whose pages the kernel may have dropped.
func (r *Reserve) Draw(write func() error) error { return r.draw(write, false) }

// DrawSparingly is Draw for writes that there may be no end of. It leaves enough to delete and to restart.
func (r *Reserve) DrawSparingly(write func() error) error { return r.draw(write, true) }

// DrawIfEnough is DrawSparingly for an allocation that may be larger than the ballast. It gives up nothing for one
// that cannot fit in any case. For want of room it returns ErrFull, for which a Draw around it gives up nothing either.
func (r *Reserve) DrawIfEnough(bytes int64, allocate func() error) error {
	if r == nil {
		return allocate()
	}
	_, free, known := r.space()
	if drawable := max(r.Bytes()-r.size/lastShare, 0); known && free+drawable < bytes {
		return ErrFull
	}
	err := r.DrawSparingly(allocate)
	if NoRoom(err) && !durable.SyncFailed(err) {
		return ErrFull
	}
	return err
}

func (r *Reserve) draw(write func() error, sparingly bool) error {
	for {
		held := r.Bytes()
		err := write()
		if r == nil || !NoRoom(err) || errors.Is(err, ErrFull) {
			return err
		}
		madeRoom := r.giveUpPiece(held, sparingly)
		if !madeRoom || durable.SyncFailed(err) {
			return err
		}
	}
}

// giveUpPiece reports whether the ballast is now below what it held before a write. Writes that fail together share a piece.
func (r *Reserve) giveUpPiece(before int64, sparingly bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.full.Store(true)
	held, floor := r.weigh(), int64(0)
	if sparingly {
		floor = r.size / lastShare
	}
	if held < before || held <= floor {
		return held < before
	}
	if os.Truncate(r.ballast, max(held-r.size/pieceShare, floor)) != nil {
		return false
	}
	_ = durable.Sync(r.ballast) // some filesystems hand out freed blocks only after that
	return r.weigh() < held
}

// weigh looks at the ballast, which somebody may have removed, or copied without its blocks.
func (r *Reserve) weigh() (held int64) {
	const blockBytes = 512
	var stat unix.Stat_t
	if unix.Stat(r.ballast, &stat) == nil && stat.Blocks*blockBytes >= stat.Size {
		held = stat.Size
	}
	r.held.Store(held)
	return held
}

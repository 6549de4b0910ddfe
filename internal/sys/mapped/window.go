package mapped

import "golang.org/x/sys/unix"

const (
	// A wider window costs hardly less for each page, and leaves more zeros to be written back.
	maxWindowBytes = 64 << 10
	// Write-back makes pages read-only again, so a window is not trusted for long.
	windowLifeMs = 1000
	// More appends than this, with no sync or pause between them, are no trickle. Stores are then worth the whole folio.
	maxTrickleWrites = 8
)

var zeros [maxWindowBytes]byte

// Window keeps the pages just ahead of an appender writable. Any wait for write-back then happens
// in a system call, not in a page fault. It widens with the rate of appends, so that a quiet file
// dirties no page that it does not use. The zero value is ready.
type Window struct {
	end       int
	expiresMs int64
	step      int // a power of two; the window ends at a multiple of it
	zeroedEnd int
	wideEnd   int // below it, a page may share its folio with others

	writes    int // that FavorsWrite has allowed since the last sync or pause
	writtenMs int64
}

// Prepare makes allocated[from:to] writable without a fault.
func (w *Window) Prepare(allocated []byte, from, to int, nowMs int64) error {
	if w.Covers(to, nowMs) {
		return nil
	}
	from = w.move(from, to, len(allocated), nowMs)
	return populate(allocated[from:w.end], unix.MADV_POPULATE_WRITE)
}

// PrepareUnused is Prepare for the mapping of a file that holds nothing of use beyond from.
//
// It first writes zeros to the pages that are new. The kernel then makes one folio of them, and maps that in one step.
// Left to itself, it would read, zero and map each page apart, at nearly twice the cost.
func (w *Window) PrepareUnused(fd int, allocated []byte, from, to int, nowMs int64) error {
	if w.Covers(to, nowMs) {
		return nil
	}
	from = w.move(from, to, len(allocated), nowMs)
	firstNew := max(roundUp(from, pageBytes), w.zeroedEnd)
	if firstNew < w.end && reaches(fd, len(allocated)) {
		count := min(w.end-firstNew, len(zeros))
		_, _ = unix.Pwrite(fd, zeros[:count], int64(firstNew)) // If it fails, populate does its work or meets the same error.
		w.zeroedEnd = w.end
		if count > pageBytes {
			w.wideEnd = w.end
		}
	}
	return populate(allocated[from:w.end], unix.MADV_POPULATE_WRITE)
}

// Covers reports whether an append that ends at a position needs no preparing.
func (w *Window) Covers(to int, nowMs int64) bool { return to <= w.end && nowMs < w.expiresMs }

// Close is for a file that has been synced or mapped again, so that no page is writable. The next window is a narrow one.
func (w *Window) Close() { w.end, w.expiresMs, w.step, w.writes = 0, 0, 0, 0 }

// FavorsWrite reports whether an append at a position had better be written than stored. That is so for a trickle into what is left of a wide
// window after a sync or a pause: a store would send the whole folio to the disk again, and a write only the blocks that it changes.
func (w *Window) FavorsWrite(fd int, allocated []byte, from int, nowMs int64) bool {
	lapsed := w.step == 0 || nowMs >= w.expiresMs+windowLifeMs
	if !lapsed || from >= w.wideEnd {
		return false
	}
	if paused := nowMs >= w.writtenMs+windowLifeMs; paused {
		w.writes = 0
	}
	w.writes, w.writtenMs = w.writes+1, nowMs
	return w.writes <= maxTrickleWrites && reaches(fd, len(allocated))
}

// move puts the window's end beyond an append, and returns from where its pages are not known to be writable.
func (w *Window) move(from, to, limit int, nowMs int64) int {
	switch {
	case nowMs < w.expiresMs:
		w.step = min(2*w.step, maxWindowBytes)
		from = max(from, w.end)
	case nowMs < w.expiresMs+windowLifeMs:
		w.step /= 2
	default:
		w.step = 0
	}
	w.step = max(w.step, pageBytes)
	w.end, w.expiresMs = min(roundUp(to, w.step), limit), nowMs+windowLifeMs
	return from
}

func roundUp(n, powerOfTwo int) int { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }

// reaches reports whether a file still has a length. A write would hide that somebody has cut it short.
func reaches(fd, length int) bool {
	var file unix.Stat_t
	return unix.Fstat(fd, &file) == nil && file.Size >= int64(length)
}

package segment

import (
	"os"

	"golang.org/x/sys/unix"
)

// folioBytes is the largest unit of the page cache. The kernel drops only those that lie wholly inside a range.
const folioBytes = 2 << 20

// rewrite writes the batches from a position on again, so that the next sync really puts them on disk. After a failed
// sync Linux marks the pages as clean, and goes on showing them. It is slow.
//
// The pages are dropped from the cache before they are written. Otherwise ext4 takes their blocks to be in use already,
// and leaves them marked as preallocated, which reads as zeros after a reboot.
func (s *Segment) rewrite(from int) error {
	from &^= os.Getpagesize() - 1
	buffer, giveBack := borrowBuffer()
	defer giveBack()
	for from < s.size {
		folio := from &^ (folioBytes - 1)
		chunk := buffer[:min(folio+folioBytes, s.size)-from]
		if _, err := s.file.ReadAt(chunk, int64(from)); err != nil {
			return err
		}
		if err := unix.Madvise(s.memory[folio:min(folio+folioBytes, len(s.memory))], unix.MADV_DONTNEED); err != nil {
			return os.NewSyscallError("madvise", err)
		}
		if err := unix.Fadvise(s.fd, int64(folio), folioBytes, unix.FADV_DONTNEED); err != nil {
			return os.NewSyscallError("fadvise", err)
		}
		if _, err := s.file.WriteAt(chunk, int64(from)); err != nil {
			return err
		}
		from += len(chunk)
	}
	return nil
}

package netpoll

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/mapped"
	"millrace/netpoll/internal/bufpool"
	"millrace/netpoll/internal/socket"
)

const (
	// outputHighWaterBytes of unsent replies stop a connection's next frame.
	outputHighWaterBytes = 256 << 10
	// fileBytesPerTurn keeps one fast reader from starving its neighbours.
	fileBytesPerTurn = 2 << 20

	// A slow reader's pages may have left the cache, and sendfile would wait for the disk. So after
	// warmPeriod, the rest of a range is read ahead on another thread, a piece at a time.
	warmPeriod    = time.Second
	prefetchBytes = 1 << 20
	// prefetchThreads may wait for each disk, so one that hangs holds up no reader of another.
	prefetchThreads = 4

	fileRangeBytes = 80
)

var errFileEnded = errors.New("a file ended within the range that was being sent")

// File is an open file that stays so until Release, which is called on the thread of the connection's loop.
type File interface {
	Fd() int
	// Mapping returns nil, unless reading the descriptor may wait even for cached pages. The loop then copies from the mapping.
	Mapping() []byte
	Release()
}

type fileRange struct {
	file        File
	offset      int64
	length      int
	bytesBefore int // queued bytes that go out first

	warmBytes int // how much of the range is taken to be cached, until warmUntil
	warmUntil time.Time
}

func (r *fileRange) isCold(now time.Time) bool { return r.warmBytes == 0 || now.After(r.warmUntil) }

// sendTo writes what fits of the range's first bytes.
func (r *fileRange) sendTo(fd, length int) (int, unix.Errno) {
	if memory := r.file.Mapping(); memory != nil {
		return socket.SendMapped(fd, memory[r.offset:][:length])
	}
	return socket.SendFile(fd, r.file.Fd(), r.offset, length)
}

// readInto copies the range's first bytes.
func (r *fileRange) readInto(to []byte) (count int, err error) {
	memory := r.file.Mapping()
	if memory == nil {
		return unix.Pread(r.file.Fd(), to, r.offset)
	}
	defer mapped.Catch(mapped.Guard(), &err)
	return copy(to, memory[r.offset:]), nil
}

// output is a run of bytes with file ranges spliced into it.
type output struct {
	bytes         bufpool.Queue
	ranges        []fileRange
	nextRange     int
	trailingBytes int // queued bytes behind the last range
	fileBytes     int
	sealed        bufpool.Queue // under TLS, what has been taken from all that and encrypted

	offeredBytes int  // of the send that the back end has not reported on
	blocked      bool // the socket is full
	prefetching  bool // another thread is using the next range's file
}

func (out *output) plainBytes() int   { return out.bytes.Len() + out.fileBytes }
func (out *output) pendingBytes() int { return out.plainBytes() + out.sealed.Len() }

func (out *output) memoryBytes() int {
	return out.bytes.Len() + out.sealed.Len() + (len(out.ranges)-out.nextRange)*fileRangeBytes
}

// consume moves past the first bytes of the next range, which is r.
func (out *output) consume(r *fileRange, count int) {
	r.offset += int64(count)
	r.length -= count
	r.warmBytes -= count
	out.fileBytes -= count
	if r.length == 0 {
		r.file.Release()
		*r = fileRange{}
		out.nextRange++
	}
}

// waiting reports whether nothing can be sent for now. A send's report may be several turns late,
// when the completion queue overflows, and until then the bytes that left are still queued.
func (out *output) waiting() bool { return out.blocked || out.prefetching || out.offeredBytes > 0 }

// Write queues a copy of data. All that is queued in one turn leaves together, at the next Wait.
func (c *Conn) Write(data []byte) {
	c.checkOwner()
	if c.state < stateLingering {
		c.out.bytes.Push(&c.loop.buffers, data)
		c.out.trailingBytes += len(data)
		c.asWriter().recountOutput()
		c.markChanged()
	}
}

// WriteFile queues a range of a file, to leave without a copy or to be encrypted as the socket drains, and
// takes over the file's release. The range should be in the page cache now.
func (c *Conn) WriteFile(file File, offset int64, length int) {
	c.checkOwner()
	if c.state >= stateLingering || length <= 0 {
		file.Release()
		return
	}
	out := &c.out
	if out.nextRange > len(out.ranges)/2 {
		kept := copy(out.ranges, out.ranges[out.nextRange:])
		clear(out.ranges[kept:])
		out.ranges, out.nextRange = out.ranges[:kept], 0
	}
	out.ranges = append(out.ranges, fileRange{
		file: file, offset: offset, length: length, bytesBefore: out.trailingBytes,
		warmBytes: length, warmUntil: c.loop.now.Add(warmPeriod),
	})
	out.trailingBytes = 0
	out.fileBytes += length
	c.markChanged()
}

func (c writer) flush() {
	if c.tls != nil {
		c.flushSealed()
		return
	}
	out := &c.out
	for allowance := fileBytesPerTurn; !out.waiting() && c.state < stateClosing; {
		switch {
		case out.nextRange == len(out.ranges):
			out.offeredBytes = out.bytes.Len()
			if out.offeredBytes > 0 {
				c.loop.driver.send(c.Conn, out.bytes.Bytes())
			}
			return
		case allowance <= 0:
			c.markChanged()
			return
		}
		allowance -= c.flushRange(&out.ranges[out.nextRange], allowance)
	}
}

// flushRange makes one step toward sending r, and returns how many of the file's bytes left.
func (c writer) flushRange(r *fileRange, allowance int) int {
	out := &c.out
	if r.isCold(c.loop.now) {
		c.prefetch(r)
		return 0
	}
	if r.bytesBefore > 0 {
		count, errno := socket.Send(c.fd, out.bytes.Bytes()[:r.bytesBefore], true)
		r.bytesBefore -= count
		out.bytes.Pop(&c.loop.buffers, count)
		c.wrote(count, r.bytesBefore > 0, errno)
		return 0
	}
	wanted := min(r.warmBytes, allowance)
	count, errno := r.sendTo(c.fd, wanted)
	switch {
	case count == 0 && errno == 0:
		c.close(errFileEnded)
	case errno == unix.EIO || errno == unix.EBADF || errno == unix.EINVAL || errno == unix.EFAULT:
		c.close(os.NewSyscallError("sendfile", errno)) // the file's fault, not the peer's
	}
	out.consume(r, count)
	c.wrote(count, count < wanted, errno)
	return count
}

// sent is the back end's report on a send.
func (c writer) sent(count int, errno unix.Errno) {
	out := &c.out
	offered := out.offeredBytes
	out.offeredBytes = 0
	switch {
	case c.tls != nil:
		out.sealed.Pop(&c.loop.buffers, count)
	case out.nextRange < len(out.ranges):
		out.bytes.Pop(&c.loop.buffers, count)
		out.ranges[out.nextRange].bytesBefore -= count
	default:
		out.bytes.Pop(&c.loop.buffers, count)
		out.trailingBytes -= count
	}
	c.wrote(count, count < offered, errno)
	if c.isMoving() {
		c.markChanged()
	}
}

func (c writer) wrote(count int, short bool, errno unix.Errno) {
	if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		c.close(nil)
		return
	}
	c.out.blocked = short
	c.recountOutput()
	if count > 0 {
		c.lastActive, c.lastDrained = c.loop.now, c.loop.now
	}
	pending := c.out.pendingBytes()
	fellBelowHighWater := pending <= outputHighWaterBytes && pending+count > outputHighWaterBytes
	if fellBelowHighWater {
		c.asReader().revisitInput()
	}
}

// writable is the back end's report that a full socket has room again.
func (c writer) writable() {
	c.out.blocked = false
	c.markChanged()
}

// prefetchersByDevice has a channel for each filesystem, with a place for each of its prefetchThreads.
var prefetchersByDevice sync.Map

func prefetchersOf(fd int) chan struct{} {
	var file unix.Stat_t
	_ = unix.Fstat(fd, &file) // The read meets any error again.
	places, _ := prefetchersByDevice.LoadOrStore(file.Dev, make(chan struct{}, prefetchThreads))
	return places.(chan struct{})
}

var prefetchBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func (c writer) prefetch(r *fileRange) {
	c.out.prefetching = true
	file, fd, offset, length := r.file, r.file.Fd(), r.offset, min(r.length, prefetchBytes)
	c.loop.prefetches.Go(func() {
		readAhead(fd, offset, length)
		c.loop.post(func() {
			c.out.prefetching = false
			if c.state == stateClosed {
				file.Release()
				return
			}
			r := &c.out.ranges[c.out.nextRange]
			r.warmBytes, r.warmUntil = length, c.loop.now.Add(warmPeriod)
			c.markChanged()
		})
	})
}

// readAhead returns when the range is cached. A failure is left for sendfile to meet.
func readAhead(fd int, offset int64, length int) {
	prefetchers := prefetchersOf(fd)
	prefetchers <- struct{}{}
	defer func() { <-prefetchers }()
	buffer := prefetchBuffers.Get().(*[128 << 10]byte)
	defer prefetchBuffers.Put(buffer)
	for length > 0 {
		count, _ := unix.Pread(fd, buffer[:min(length, len(buffer))], offset)
		if count <= 0 {
			return
		}
		offset, length = offset+int64(count), length-count
	}
}

func (c writer) dropOutput() {
	out := &c.out
	if out.prefetching {
		out.nextRange++ // released when the prefetch reports back
	}
	for _, r := range out.ranges[out.nextRange:] {
		r.file.Release()
	}
	out.bytes.Pop(&c.loop.buffers, out.bytes.Len())
	out.sealed.Pop(&c.loop.buffers, out.sealed.Len())
	*out = output{}
}

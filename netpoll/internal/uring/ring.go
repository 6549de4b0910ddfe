// Package uring is the part of io_uring that a network loop needs. It wants Linux 6.1 or later.
//
// New may run anywhere. From Enable on, only the thread that called it may use the ring.
package uring

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Ring is a submission queue, a completion queue and one group of receive buffers.
type Ring struct {
	fd       int
	mappings [][]byte

	submissions    []submission
	sqHead, sqTail *atomic.Uint32
	queuedTail     uint32

	completions    []Completion
	cqHead, cqTail *atomic.Uint32

	buffers    bufferRing
	enterFlags uintptr // for every call
	keepProc   bool    // of the last Wait

	// The kernel is given these by address, so they must not lie on a stack, which can move.
	argument enterArgument
	timeout  timespec
}

// Sizes are a ring's dimensions. The three counts are powers of two.
type Sizes struct {
	Submissions, Completions, Buffers, BufferBytes int
}

// New sets up a ring that no thread owns yet.
func New(sizes Sizes) (*Ring, error) {
	p := params{
		cqEntries: uint32(sizes.Completions),
		flags:     setupCQSize | setupDisabled | setupSubmitAll | setupSingleIssuer | setupDeferTaskrun,
	}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(sizes.Submissions), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &Ring{fd: int(fd), enterFlags: enterExtArg}
	if p.features&featureNoIOWait != 0 {
		r.enterFlags |= enterNoIOWait // or an idle loop shows as a CPU that waits for the disk
	}
	err := r.mapQueues(&p)
	if err == nil {
		err = r.provideBuffers(sizes.Buffers, sizes.BufferBytes)
	}
	// A seccomp filter may allow the set-up and still forbid the call that does the work.
	probed := r.enter(0, 0, 0)
	if err == nil && probed != unix.EBADFD && probed != 0 {
		err = os.NewSyscallError("io_uring_enter", probed)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Ring) mapQueues(p *params) error {
	ringBytes := max(p.sq.array+p.sqEntries*4, p.cq.completions+p.cqEntries*uint32(unsafe.Sizeof(Completion{})))
	rings, err := r.mmap(r.fd, mapOffsetRings, int(ringBytes), unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	entries, err := r.mmap(r.fd, mapOffsetEntries, int(p.sqEntries)*int(unsafe.Sizeof(submission{})), unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	word := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&rings[offset])) }
	r.sqHead, r.sqTail = word(p.sq.head), word(p.sq.tail)
	r.cqHead, r.cqTail = word(p.cq.head), word(p.cq.tail)
	r.submissions = unsafe.Slice((*submission)(unsafe.Pointer(&entries[0])), p.sqEntries)
	r.completions = unsafe.Slice((*Completion)(unsafe.Pointer(&rings[p.cq.completions])), p.cqEntries)
	for i := range p.sqEntries {
		word(p.sq.array + 4*i).Store(i)
	}
	return nil
}

func (r *Ring) mmap(fd int, offset int64, length, flags int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, length, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	r.mappings = append(r.mappings, memory)
	return memory, nil
}

func (r *Ring) register(opcode uintptr, argument unsafe.Pointer, count uintptr) error {
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), opcode, uintptr(argument), count, 0, 0)
	if errno != 0 {
		return os.NewSyscallError("io_uring_register", errno)
	}
	return nil
}

// Enable makes the calling thread the ring's owner.
func (r *Ring) Enable() error { return r.register(registerEnableRings, nil, 0) }

// Close frees the ring. The kernel cancels what is still in flight.
func (r *Ring) Close() error {
	err := unix.Close(r.fd)
	for _, memory := range r.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	r.mappings = nil
	return err
}

func (r *Ring) enter(submit, await uint32, flags uintptr) unix.Errno {
	call := unix.Syscall6
	if r.keepProc {
		call = unix.RawSyscall6
	}
	_, _, errno := call(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(submit), uintptr(await),
		flags|r.enterFlags, uintptr(unsafe.Pointer(&r.argument)), unsafe.Sizeof(r.argument))
	return errno
}

// Wait hands every queued operation to the kernel, then waits up to timeout for a completion.
// With keepProc, Go's scheduler is not told of the wait.
func (r *Ring) Wait(timeout time.Duration, keepProc bool) {
	r.keepProc = keepProc
	if timeout <= 0 {
		r.submit(0, enterGetEvents)
		return
	}
	r.timeout = timespec{int64(timeout / time.Second), int64(timeout % time.Second)}
	r.argument.timeout = uint64(uintptr(unsafe.Pointer(&r.timeout)))
	r.submit(1, enterGetEvents)
	r.argument.timeout = 0
}

// submit returns only when the submission queue is empty: callers rely on that to lend memory and descriptors.
func (r *Ring) submit(await uint32, flags uintptr) {
	r.sqTail.Store(r.queuedTail)
	for {
		errno := r.enter(r.queuedTail-r.sqHead.Load(), await, flags)
		switch errno {
		case 0, unix.ETIME, unix.EINTR:
		case unix.EAGAIN, unix.ENOMEM, unix.EBUSY:
			time.Sleep(time.Millisecond)
		default:
			panic(os.NewSyscallError("io_uring_enter", errno))
		}
		if r.sqHead.Load() == r.queuedTail {
			return
		}
		await = 0
	}
}

func (r *Ring) queue(entry submission) {
	if int(r.queuedTail-r.sqHead.Load()) == len(r.submissions) {
		r.submit(0, 0)
	}
	r.submissions[int(r.queuedTail)&(len(r.submissions)-1)] = entry
	r.queuedTail++
}

// Completion is the outcome of an operation, or of one shot of a multishot operation.
type Completion struct {
	Tag    uint64
	Result int32 // a count or a descriptor, or a negated errno
	flags  uint32
}

// More reports whether the operation is still armed.
func (c Completion) More() bool { return c.flags&completionMore != 0 }

// Errno returns why the operation failed, or 0.
func (c Completion) Errno() unix.Errno { return unix.Errno(max(-c.Result, 0)) }

// Next takes the oldest completion, if there is one.
func (r *Ring) Next() (Completion, bool) {
	head := r.cqHead.Load()
	if head == r.cqTail.Load() {
		return Completion{}, false
	}
	completion := r.completions[int(head)&(len(r.completions)-1)]
	r.cqHead.Store(head + 1)
	return completion, true
}

// Receive queues a multishot receive into the ring's buffers.
func (r *Ring) Receive(tag uint64, fd int) {
	r.queue(submission{opcode: opRecv, tag: tag, fd: int32(fd), flags: entrySelectBuffer, modifiers: recvMultishot})
}

// AwaitReadable queues a poll that completes once, when fd has input or has ended.
func (r *Ring) AwaitReadable(tag uint64, fd int) {
	r.queue(submission{opcode: opPollAdd, tag: tag, fd: int32(fd), opFlags: unix.POLLIN})
}

// Send queues a send that never waits for room, so the kernel is done with data when Wait returns.
// Until then the caller keeps data on the heap, reachable and unchanged.
func (r *Ring) Send(tag uint64, fd int, data []byte) {
	r.queue(submission{
		opcode: opSend, tag: tag, fd: int32(fd), opFlags: unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL,
		address: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data)))), length: uint32(len(data)),
	})
}

// WatchReadable queues a poll that completes each time fd is signalled as readable.
func (r *Ring) WatchReadable(tag uint64, fd int) {
	r.queue(submission{opcode: opPollAdd, tag: tag, fd: int32(fd), opFlags: unix.POLLIN, length: pollMultishot})
}

// WatchWritable queues a poll that completes each time fd is signalled as having room.
func (r *Ring) WatchWritable(tag uint64, fd int) {
	r.queue(submission{opcode: opPollAdd, tag: tag, fd: int32(fd), opFlags: unix.POLLOUT, length: pollMultishot})
}

// AwaitWritable queues a poll that completes once, when fd has room. It may also complete
// at once if the peer has stopped sending: many kernels add POLLRDHUP to every mask.
func (r *Ring) AwaitWritable(tag uint64, fd int) {
	r.queue(submission{opcode: opPollAdd, tag: tag, fd: int32(fd), opFlags: unix.POLLOUT})
}

// Cancel queues the end of the operation tagged target, which still delivers a last completion.
func (r *Ring) Cancel(tag, target uint64) {
	r.queue(submission{opcode: opCancel, tag: tag, fd: -1, address: target})
}

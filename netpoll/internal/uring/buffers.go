package uring

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// bufferRing is the memory that the kernel receives into. It lies outside the Go heap.
type bufferRing struct {
	slots       []providedBuffer
	memory      []byte
	bufferBytes int
	tail        uint16
}

func (r *Ring) provideBuffers(count, bufferBytes int) error {
	const private = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	slots, err := r.mmap(-1, 0, count*int(unsafe.Sizeof(providedBuffer{})), private)
	if err != nil {
		return err
	}
	memory, err := r.mmap(-1, 0, count*bufferBytes, private)
	if err != nil {
		return err
	}
	r.buffers = bufferRing{
		slots:       unsafe.Slice((*providedBuffer)(unsafe.Pointer(&slots[0])), count),
		memory:      memory,
		bufferBytes: bufferBytes,
	}
	for id := range count {
		r.buffers.provide(uint16(id))
	}
	registration := bufferRingRegistration{address: uint64(uintptr(unsafe.Pointer(&slots[0]))), entries: uint32(count)}
	return r.register(registerBufferRing, unsafe.Pointer(&registration), 1)
}

func (b *bufferRing) provide(id uint16) {
	slot := &b.slots[int(b.tail)&(len(b.slots)-1)]
	slot.address = uint64(uintptr(unsafe.Pointer(&b.memory[int(id)*b.bufferBytes])))
	slot.length = uint32(b.bufferBytes)
	slot.id = id
	b.tail++
	// Go has no 16-bit atomics, so the tail is stored with the id before it (little-endian).
	first := &b.slots[0]
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&first.id)), uint32(first.id)|uint32(b.tail)<<16)
}

// Received returns the bytes of a successful receive. They are valid until Recycle.
func (r *Ring) Received(c Completion) []byte {
	start := int(c.flags>>completionBufferShift) * r.buffers.bufferBytes
	return r.buffers.memory[start : start+int(c.Result)]
}

// Recycle gives the completion's buffer, if it has one, back to the kernel.
func (r *Ring) Recycle(c Completion) {
	if c.flags&completionHasBuffer != 0 {
		r.buffers.provide(uint16(c.flags >> completionBufferShift))
	}
}

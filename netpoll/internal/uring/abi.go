package uring

// The kernel's interface, as include/uapi/linux/io_uring.h lays it out.

const (
	setupCQSize       = 1 << 3
	setupDisabled     = 1 << 6
	setupSubmitAll    = 1 << 7
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3
	enterNoIOWait  = 1 << 7

	featureNoIOWait = 1 << 17

	registerEnableRings = 12
	registerBufferRing  = 22

	mapOffsetRings   = 0
	mapOffsetEntries = 0x10000000

	opPollAdd = 6
	opCancel  = 14
	opSend    = 26
	opRecv    = 27

	entrySelectBuffer = 1 << 5

	pollMultishot = 1 << 0
	recvMultishot = 1 << 1

	completionHasBuffer   = 1 << 0
	completionMore        = 1 << 1
	completionBufferShift = 16
)

type params struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail, mask, entries, flags, dropped, array uint32
		_                                                [3]uint32
	}
	cq struct {
		head, tail, mask, entries, overflow, completions uint32
		_                                                [4]uint32
	}
}

type submission struct {
	opcode      uint8
	flags       uint8
	modifiers   uint16
	fd          int32
	_           uint64
	address     uint64
	length      uint32
	opFlags     uint32
	tag         uint64
	bufferGroup uint16
	_           [22]byte
}

type enterArgument struct {
	_       [2]uint64
	timeout uint64
}

type timespec struct{ seconds, nanoseconds int64 }

type bufferRingRegistration struct {
	address uint64
	entries uint32
	group   uint16
	_       [26]byte
}

// providedBuffer is one slot of a buffer ring. The first slot's last field doubles as the ring's tail.
type providedBuffer struct {
	address uint64
	length  uint32
	id      uint16
	_       uint16
}

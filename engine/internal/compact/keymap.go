package compact

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"os"

	"golang.org/x/sys/unix"
)

// A slot holds a key's digest and its offset plus one, so that zeros are a free slot.
const (
	digestBytes = 16
	slotBytes   = digestBytes + 8
	// The map is full when one slot in this many is left.
	freeShare = 8
)

// keyMap holds the latest offset of each key. Its memory is off the heap: untouched pages cost
// nothing, and all go back to the kernel at close. The digests are salted, so no client can make two collide.
type keyMap struct {
	slots []byte
	room  int
	salt  [16]byte
	hash  hash.Hash
	sum   []byte
}

func newKeyMap(keys, maxBytes int64) (*keyMap, error) {
	count := int(max(min(maxBytes/slotBytes, 2*min(keys, maxBytes)), 2))
	slots, err := unix.Mmap(-1, 0, count*slotBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	m := &keyMap{slots: slots, room: count - max(count/freeShare, 1), hash: sha256.New()}
	rand.Read(m.salt[:])
	return m, nil
}

func (m *keyMap) close() error { return unix.Munmap(m.slots) }

// find returns the key's slot, or else the free one that it would take, and the offset there or -1.
func (m *keyMap) find(key []byte) (slot []byte, offset int64) {
	m.hash.Reset()
	m.hash.Write(m.salt[:])
	m.hash.Write(key)
	m.sum = m.hash.Sum(m.sum[:0])
	count := uint64(len(m.slots) / slotBytes)
	for i := binary.LittleEndian.Uint64(m.sum) % count; ; i = (i + 1) % count {
		slot = m.slots[i*slotBytes:][:slotBytes]
		offset = int64(binary.LittleEndian.Uint64(slot[digestBytes:])) - 1
		if offset < 0 || [digestBytes]byte(slot) == [digestBytes]byte(m.sum) {
			return slot, offset
		}
	}
}

// put reports false if the key is new and there is no room for it.
func (m *keyMap) put(key []byte, offset int64) bool {
	slot, previous := m.find(key)
	if previous < 0 {
		if m.room == 0 {
			return false
		}
		m.room--
		copy(slot, m.sum[:digestBytes])
	}
	binary.LittleEndian.PutUint64(slot[digestBytes:], uint64(offset+1))
	return true
}

// latest returns a key's offset, or -1.
func (m *keyMap) latest(key []byte) int64 {
	_, offset := m.find(key)
	return offset
}

package compact

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"millrace/internal/sys/mapped"
)

// A slot holds a key's digest and its offset plus one, so that zeros are a free slot.
const (
	digestBytes = 16
	offsetBytes = 8
	slotBytes   = digestBytes + offsetBytes
	// The map is full when one slot in this many is left.
	freeShare = 8
)

// digest stands for a key.
type digest [digestBytes]byte

// digester salts its digests, so no client can make two collide, or crowd its keys into one bucket.
type digester struct {
	salt [16]byte
	hash hash.Hash
	sum  []byte
}

func newDigester() *digester {
	d := &digester{hash: sha256.New()}
	rand.Read(d.salt[:])
	return d
}

func (d *digester) of(key []byte) digest {
	d.hash.Reset()
	d.hash.Write(d.salt[:])
	d.hash.Write(key)
	d.sum = d.hash.Sum(d.sum[:0])
	return digest(d.sum)
}

// keyMap holds the latest offset of each key. Its memory is off the heap: untouched pages cost
// nothing, and all go back to the kernel at close.
type keyMap struct {
	memory []byte
	slots  []byte // the part of the memory that is in use
	room   int
}

// newKeyMap has room for a number of keys, or for as many as maxBytes allow.
func newKeyMap(keys, maxBytes int64) (*keyMap, error) {
	memory, err := mapped.Anonymous(slotsFor(keys, maxBytes) * slotBytes)
	if err != nil {
		return nil, err
	}
	m := &keyMap{memory: memory}
	m.resize(keys)
	return m, nil
}

func slotsFor(keys, maxBytes int64) int {
	return int(max(min(maxBytes/slotBytes, 2*min(keys, maxBytes)), 2))
}

func (m *keyMap) resize(keys int64) {
	count := slotsFor(keys, int64(len(m.memory)))
	m.slots, m.room = m.memory[:count*slotBytes], count-max(count/freeShare, 1)
}

// reset empties the map, and fits it to another number of keys.
func (m *keyMap) reset(keys int64) {
	clear(m.slots)
	m.resize(keys)
}

func (m *keyMap) close() error { return mapped.Unmap(m.memory) }

// find returns the key's slot, or else the free one that it would take, and the offset there or -1.
func (m *keyMap) find(key digest) (slot []byte, offset int64) {
	count := uint64(len(m.slots) / slotBytes)
	for i := binary.LittleEndian.Uint64(key[:]) % count; ; i = (i + 1) % count {
		slot = m.slots[i*slotBytes:][:slotBytes]
		offset = int64(binary.LittleEndian.Uint64(slot[digestBytes:])) - 1
		if offset < 0 || digest(slot) == key {
			return slot, offset
		}
	}
}

// put reports false if the key is new and there is no room for it.
func (m *keyMap) put(key digest, offset int64) bool {
	slot, previous := m.find(key)
	if previous < 0 {
		if m.room == 0 {
			return false
		}
		m.room--
		copy(slot, key[:])
	}
	binary.LittleEndian.PutUint64(slot[digestBytes:], uint64(offset+1))
	return true
}

// latest returns a key's offset, or -1.
func (m *keyMap) latest(key digest) int64 {
	_, offset := m.find(key)
	return offset
}

// Package inventory records, outside the partitions' folders, what each replica of a data folder holds.
// Without it, a folder that has lost records looks like one that never had them.
//
// The file is mapped, and an entry is stored before the records that it covers are acknowledged. So it is exact after
// kill -9, and costs no system call. After a power cut only Entry.Synced counts. That may rise whenever the kernel
// writes the page, but must be lowered on disk before a log is cut. A broker with several disks gives up being exact;
// see lagging.go.
//
// The file is a row of 128-byte slots. Numbers are big-endian, and a slot whose checksum fails is free.
//
//	topic id (16) | partition (4) | end's epoch (4) | end (8) | synced (8) | start (8) | bytes (8) | layout (4)
//	| complete in (4) | certainty (1) | version, now 1 (1) | durable (1) | lags (1) | watermark (8) | CRC-32C of all that (4) | zeros (48)
package inventory

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/mapped"
	"millrace/internal/sys/prefetch"
)

const (
	// mappedBytes is only address space. It has slots for eight million replicas.
	mappedBytes = 1 << 30
	growthBytes = 16 << 10
)

// Inventory is one data folder's. Any goroutine but a handler's may call its methods.
type Inventory struct {
	file    *os.File
	reserve *reserve.Reserve
	// It has one of these two.
	memory  []byte
	lagging *lagging

	writing sync.Mutex // held across waits for the disk
	size    int
	free    []int // positions

	mu    sync.Mutex // never held across such a wait. Changing the slots takes both locks, and reading them either.
	slots map[metadata.PartitionID]*Slot
}

// Slot is the place of one replica's entry. It belongs to whichever thread has the replica's log.
type Slot struct {
	inventory *Inventory
	id        metadata.PartitionID
	position  int
	entry     Entry
	pending   pending
}

// Open reads or creates a folder's inventory, and keeps of it what the folder's past lets one believe.
// In one that lags, Slot.Store never waits for the disk.
func Open(dir string, lastRun datadir.LastRun, room *reserve.Reserve, lags bool) (*Inventory, error) {
	inv := &Inventory{reserve: room, slots: make(map[metadata.PartitionID]*Slot)}
	err := room.Draw(func() (err error) {
		inv.file, err = os.OpenFile(filepath.Join(dir, datadir.InventoryFile), os.O_RDWR|os.O_CREATE, 0o644)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := inv.load(lastRun, lags); err != nil {
		return nil, errors.Join(err, inv.Close())
	}
	return inv, nil
}

func (inv *Inventory) load(lastRun datadir.LastRun, lags bool) error {
	content, err := io.ReadAll(io.LimitReader(inv.file, mappedBytes))
	if err != nil {
		return err
	}
	inv.size = len(content) - len(content)%slotBytes
	for position := inv.size - slotBytes; position >= 0; position -= slotBytes {
		place := content[position : position+slotBytes]
		id, entry, believed := believe(place, lastRun)
		if !believed || inv.slots[id] != nil {
			clear(place)
			inv.free = append(inv.free, position)
			continue
		}
		encode(place, id, &entry)
		inv.slots[id] = &Slot{inventory: inv, id: id, position: position, entry: entry}
	}
	// The next start must not believe what this one has not. Writing also gives blocks to a sparse copy.
	err = inv.reserve.Draw(func() error {
		_, err := inv.file.WriteAt(content, 0)
		return err
	})
	if err != nil {
		return err
	}
	if lags {
		inv.beginLagging(content[:inv.size])
		return inv.Sync()
	}
	if inv.memory, err = mapped.Map(inv.file, mappedBytes); err != nil {
		return err
	}
	inv.keepResident()
	return inv.Sync()
}

// believe returns as much of a slot's entry as the folder's past bears out.
func believe(slot []byte, lastRun datadir.LastRun) (id metadata.PartitionID, entry Entry, believed bool) {
	id, entry, sound := decode(slot)
	entry.Discount(lastRun.Whole)
	return id, entry, sound && lastRun.Inventoried
}

// Read returns the entries that a start would believe, and changes nothing.
func Read(dir string) (map[metadata.PartitionID]Entry, error) {
	lastRun := datadir.LastRunOf(dir)
	if !lastRun.Inventoried {
		return nil, nil
	}
	file, err := os.Open(filepath.Join(dir, datadir.InventoryFile))
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	content, err := io.ReadAll(io.LimitReader(file, mappedBytes))
	entries := make(map[metadata.PartitionID]Entry)
	for ; len(content) >= slotBytes; content = content[slotBytes:] {
		if id, entry, believed := believe(content[:slotBytes], lastRun); believed {
			entries[id] = entry
		}
	}
	return entries, err
}

// keepResident spares a store the wait for a page that was evicted, as far as RLIMIT_MEMLOCK allows.
func (inv *Inventory) keepResident() { _ = unix.Mlock(inv.memory[:inv.size]) }

// Find returns a replica's slot, or nil.
func (inv *Inventory) Find(id metadata.PartitionID) *Slot {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.slots[id]
}

// Entries returns those of all replicas. No slot may be in use meanwhile.
func (inv *Inventory) Entries() map[metadata.PartitionID]Entry {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	entries := make(map[metadata.PartitionID]Entry, len(inv.slots))
	for id, slot := range inv.slots {
		entries[id] = slot.entry
	}
	return entries
}

// Put stores a replica's entry, in a new slot if it has none.
func (inv *Inventory) Put(id metadata.PartitionID, entry Entry) (*Slot, error) {
	inv.writing.Lock()
	defer inv.writing.Unlock()
	if slot := inv.slots[id]; slot != nil {
		return slot, slot.Store(entry)
	}
	if len(inv.free) == 0 {
		if err := inv.grow(); err != nil {
			return nil, err
		}
	}
	last := len(inv.free) - 1
	slot := &Slot{inventory: inv, id: id, position: inv.free[last], entry: entry}
	inv.mu.Lock()
	inv.free, inv.slots[id] = inv.free[:last], slot
	inv.mu.Unlock()
	return slot, slot.write()
}

func (inv *Inventory) grow() error {
	if inv.size+growthBytes > mappedBytes {
		return fmt.Errorf("%s has no place for another replica", inv.file.Name())
	}
	err := inv.reserve.DrawSparingly(func() error {
		_, err := inv.file.WriteAt(make([]byte, growthBytes), int64(inv.size))
		return err
	})
	if err != nil {
		return err
	}
	for position := inv.size + growthBytes - slotBytes; position >= inv.size; position -= slotBytes {
		inv.free = append(inv.free, position)
	}
	inv.size += growthBytes
	if inv.lagging != nil {
		inv.lagging.content = append(inv.lagging.content, make([]byte, growthBytes)...)
	} else {
		inv.keepResident()
	}
	return nil
}

// Listed returns the replicas that have an entry.
func (inv *Inventory) Listed() []metadata.PartitionID {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.Collect(maps.Keys(inv.slots))
}

// Remove durably forgets those of some replicas that it has. Their slots must no longer be in use.
func (inv *Inventory) Remove(gone []metadata.PartitionID) error {
	inv.writing.Lock()
	defer inv.writing.Unlock()
	if err := inv.catchUp(); err != nil {
		return err
	}
	before := len(inv.slots)
	for _, id := range gone {
		slot := inv.slots[id]
		if slot == nil {
			continue
		}
		if _, err := inv.file.WriteAt(make([]byte, slotBytes), int64(slot.position)); err != nil {
			return err
		}
		if inv.lagging != nil {
			clear(inv.lagging.content[slot.position:][:slotBytes])
		}
		inv.mu.Lock()
		delete(inv.slots, id)
		inv.mu.Unlock()
		inv.free = append(inv.free, slot.position)
	}
	if len(inv.slots) == before {
		return nil
	}
	return mapped.SyncData(inv.file)
}

// Sync puts all entries on disk.
func (inv *Inventory) Sync() error {
	inv.writing.Lock()
	err := inv.catchUp()
	inv.writing.Unlock()
	if err != nil {
		return err
	}
	return mapped.SyncData(inv.file)
}

// Close does not sync. No slot may be used afterwards.
func (inv *Inventory) Close() error {
	if inv.lagging != nil {
		return inv.closeLagging()
	}
	return errors.Join(mapped.Unmap(inv.memory), inv.file.Close())
}

// Entry returns what was stored last.
func (s *Slot) Entry() Entry { return s.entry }

// Prefetch hints at the place in the file that Store writes to.
func (s *Slot) Prefetch() {
	if s.inventory.lagging == nil {
		prefetch.Bytes(s.inventory.memory[s.position:][:slotBytes])
	}
}

// Store replaces the entry. It does not allocate, and leaves the page clean if nothing has changed.
func (s *Slot) Store(entry Entry) error {
	if entry == s.entry {
		return nil
	}
	s.entry = entry
	return s.write()
}

// StoreDurably is for an entry that gives up records, before they go. It is slow.
func (s *Slot) StoreDurably(entry Entry) error {
	if err := s.Store(entry); err != nil {
		return err
	}
	return s.inventory.Sync()
}

func (s *Slot) write() (err error) {
	if s.inventory.lagging != nil {
		return s.note()
	}
	defer mapped.Catch(mapped.Guard(), &err)
	encode(s.inventory.memory[s.position:s.position+slotBytes], s.id, &s.entry)
	return nil
}

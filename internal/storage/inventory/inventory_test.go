package inventory

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/datadir"
)

var whole = datadir.LastRun{Inventoried: true, Whole: true}

func entryUpTo(end int64) Entry {
	holding := replica.Acknowledged{End: metadata.LogEnd{Epoch: 3, Offset: end}, CompleteIn: 4, Certainty: metadata.Exactly}
	return Entry{Acknowledged: holding, Synced: end / 2, Start: 1, Bytes: 100 * end, Layout: 7}
}

func partition(index int) metadata.PartitionID {
	return metadata.PartitionID{Topic: metadata.TopicID{1}, Partition: int32(index)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run opens a folder's inventory for as long as a function takes.
func run(t *testing.T, dir string, lastRun datadir.LastRun, use func(*Inventory)) {
	t.Helper()
	inv, err := Open(dir, lastRun, nil, false)
	must(t, err)
	use(inv)
	must(t, inv.Close())
}

func put(t *testing.T, inv *Inventory, index int, entry Entry) *Slot {
	t.Helper()
	slot, err := inv.Put(partition(index), entry)
	must(t, err)
	return slot
}

func TestManyEntriesOutlastARestartAndFreeSlotsAreUsedAgain(t *testing.T) {
	const count = 50_000
	dir := t.TempDir()
	run(t, dir, whole, func(inv *Inventory) {
		for i := range count {
			put(t, inv, i, entryUpTo(int64(i)))
		}
		must(t, inv.Remove(slices.DeleteFunc(inv.Listed(), func(id metadata.PartitionID) bool { return id.Partition%2 == 0 })))
	})
	run(t, dir, whole, func(inv *Inventory) {
		for i := range count {
			slot, kept := inv.Find(partition(i)), i%2 == 0
			if (slot != nil) != kept || kept && slot.Entry() != entryUpTo(int64(i)) {
				t.Fatalf("partition %d has %+v", i, slot)
			}
		}
		size := inv.size
		for i := range count / 2 {
			put(t, inv, count+i, Nothing())
		}
		if inv.size != size {
			t.Errorf("the file has grown from %d to %d bytes", size, inv.size)
		}
	})
}

func TestWhatOneStartDoubtsTheNextDoesNotBelieve(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, whole, func(inv *Inventory) { put(t, inv, 0, entryUpTo(600)) })

	run(t, dir, datadir.LastRun{Inventoried: true}, func(*Inventory) {})
	run(t, dir, whole, func(inv *Inventory) {
		if got := inv.Find(partition(0)).Entry(); got.End.Offset != 300 || got.Certainty != metadata.AtLeast {
			t.Errorf("after a power cut, the entry is %+v", got)
		}
	})

	run(t, dir, datadir.LastRun{Whole: true}, func(*Inventory) {})
	run(t, dir, whole, func(inv *Inventory) {
		if slot := inv.Find(partition(0)); slot != nil {
			t.Errorf("after a run that kept no inventory, the entry is %+v", slot.Entry())
		}
	})
}

func TestStoreDoesNotAllocate(t *testing.T) {
	run(t, t.TempDir(), whole, func(inv *Inventory) {
		slot, end := put(t, inv, 0, Nothing()), int64(0)
		allocations := testing.AllocsPerRun(100, func() {
			end++
			must(t, slot.Store(entryUpTo(end)))
		})
		if allocations > 0 {
			t.Errorf("a store makes %v allocations", allocations)
		}
	})
}

func FuzzDecode(f *testing.F) {
	seed, entry := make([]byte, slotBytes), entryUpTo(600)
	encode(seed, partition(1), &entry)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, content []byte) {
		slot := make([]byte, slotBytes)
		copy(slot, content)
		id, entry, sound := decode(slot)
		again := bytes.Clone(slot)
		if encode(again, id, &entry); sound != bytes.Equal(again, slot) && entry.Certainty >= 0 && entry.Certainty <= metadata.Exactly {
			t.Errorf("%x counts as sound: %v; it is written back as %x", slot, sound, again)
		}
	})
}

func TestALaggingEntryReachesTheFileAndIsOnlyALowerBound(t *testing.T) {
	dir, killed, id := t.TempDir(), datadir.LastRun{Inventoried: true, Whole: true}, metadata.PartitionID{Partition: 7}
	inv, err := Open(dir, killed, nil, true)
	if err != nil {
		t.Fatal(err)
	}
	defer inv.Close() //nolint:errcheck // the test has read the file
	entry := Nothing()
	entry.End, entry.Certainty, entry.Lags = metadata.LogEnd{Epoch: 3, Offset: 10}, metadata.Exactly, true
	if _, err := inv.Put(id, entry); err != nil {
		t.Fatal(err)
	}
	var found Entry
	kafkatest.Eventually(t, "the entry is written", func() (believed bool) {
		content, _ := os.ReadFile(filepath.Join(dir, datadir.InventoryFile))
		_, found, believed = believe(content[:slotBytes], killed)
		return believed
	})
	if found.End != (metadata.LogEnd{Epoch: -1, Offset: 10}) || found.Certainty != metadata.AtLeast {
		t.Errorf("after a kill the entry is %+v", found)
	}
}

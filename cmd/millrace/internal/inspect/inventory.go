package inspect

import (
	"fmt"
	"path/filepath"
	"slices"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/inventory"
	"millrace/internal/storage/logformat"
)

func (f *Folder) readInventory() { f.inventory, f.inventoryErr = inventory.Read(f.Path) }

// findInInventories looks in the log's own data folder, and then in one that it may have been moved from.
func (l *Log) findInInventories(folders []*Folder) {
	if l.id == nil {
		return // The replica is reported as missing.
	}
	for _, folder := range slices.Concat([]*Folder{l.folder}, folders) {
		held, listed := folder.inventory[*l.id]
		if listed && (folder == l.folder || !exists(folder.Path, filepath.Base(l.Dir))) {
			l.listedIn, l.heldEnd = folder, held.End.Offset
			return
		}
	}
}

// replica is an entry of an inventory.
type replica struct {
	listedIn *Folder
	id       metadata.PartitionID
}

// compareWithInventory finds the losses that leave a sound log behind. end is where the log's batches end, with those of the journal.
func (v *verifier) compareWithInventory(l *Log, end int64) {
	if l.listedIn == nil {
		return
	}
	v.seen[replica{l.listedIn, *l.id}] = true
	if l.Swapping {
		return
	}
	held := l.listedIn.inventory[*l.id]
	if end < held.End.Offset {
		v.found(Finding{Damage, l.Dir, 0, fmt.Sprintf("it ends at offset %d, and held the records up to %d", end, held.End.Offset)})
	}
	if len(l.Segments) == 0 || held.Start == inventory.NotKnown {
		return
	}
	if start := max(held.Start, l.savedStart()); l.Segments[0].Base > start {
		v.found(Finding{Damage, l.Dir, 0, fmt.Sprintf("it begins at offset %d, and held the records from %d", l.Segments[0].Base, start)})
	}
}

// savedStart is 0 if the file is missing or damaged.
func (l *Log) savedStart() int64 {
	content, _ := readText(filepath.Join(l.Dir, logformat.StartFile))
	start, _ := logformat.ParseOffset(content)
	return start
}

func (v *verifier) reportMissing(folder *Folder) {
	path := filepath.Join(folder.Path, datadir.InventoryFile)
	if folder.inventoryErr != nil {
		v.found(Finding{Damage, path, 0, folder.inventoryErr.Error()})
	}
	var details []string
	for id, held := range folder.inventory {
		if held.End.Offset > 0 && !v.seen[replica{folder, id}] {
			details = append(details, fmt.Sprintf("no folder here has partition %d of the topic with id %s, which held the records up to offset %d",
				id.Partition, id.Topic, held.End.Offset))
		}
	}
	slices.Sort(details)
	for _, detail := range details {
		v.found(Finding{Damage, path, 0, detail})
	}
}

package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// Standing says what a batch in the journal is to its partition. It is empty for a batch in a segment.
type Standing string

// The standings.
const (
	JournalOnly Standing = "journal-only" // the segments lack it, and a start restores it
	AlsoInLog   Standing = "journal-copy" // the segments have it too, or have had it
	Void        Standing = "void"         // the partition's folder no longer has its key
	NoFolder    Standing = "no-folder"    // its topic was deleted, or its partition is in a data folder that was not named
)

// journalOwner is a partition that entries of the journal name.
type journalOwner struct {
	log *Log
	key logformat.JournalKey // under which the entries count
	// lacksFrom is the first offset that only the journal has, or the log's end.
	lacksFrom int64
	damage    []Finding
}

// walkJournalFile reads all the batches in one file of a journal, whatever their standing.
func (t *targets) walkJournalFile(f journalFile, visitor Visitor) error {
	owners := make(map[metadata.PartitionID]*journalOwner)
	for _, e := range f.entries {
		if _, known := owners[e.owner.PartitionID]; known {
			continue
		}
		owner, err := t.findOwner(e.owner.PartitionID)
		if err != nil {
			return err
		}
		owners[e.owner.PartitionID] = owner
	}
	return withEntries(f.entries, func(e journalEntry, batches []byte) error {
		owner := owners[e.owner.PartitionID]
		sound, err := walkEntry(e, batches, Visitor{Finding: visitor.Finding, Batch: func(b Entry) error {
			b.Partition, b.Standing = owner.judge(e.owner, b.BaseOffset())
			return visitor.Batch(b)
		}})
		if owner == nil || !sound || err != nil {
			return err
		}
		if hole := slices.IndexFunc(owner.damage, func(f Finding) bool { return f.File == e.file && f.Position == e.position }); hole >= 0 {
			return visitor.Finding(owner.damage[hole])
		}
		return nil
	})
}

// judge takes a nil receiver for a partition that has no folder.
func (o *journalOwner) judge(named journal.Owner, offset int64) (partition string, standing Standing) {
	if o == nil {
		return logformat.FolderName(named.Topic.String(), named.Partition), NoFolder
	}
	partition = filepath.Base(o.log.Dir)
	switch {
	case named.Key != o.key:
		return partition, Void
	case offset < o.lacksFrom:
		return partition, AlsoInLog
	}
	return partition, JournalOnly
}

// findOwner reads a partition from its last checkpoint on, to learn where its segments end. It returns nil if there is no such folder.
func (t *targets) findOwner(id metadata.PartitionID) (*journalOwner, error) {
	place, found := t.places()[id]
	if !found {
		return nil, nil
	}
	log, err := t.openLog(place.folder, place.name)
	if err != nil || len(log.journaled) == 0 {
		return &journalOwner{log: log}, err
	}
	owner := &journalOwner{log: log, key: log.journaled[0].owner.Key}
	walker := log.Walker(Visitor{
		Batch: func(Entry) error { return nil },
		Finding: func(f Finding) error {
			if f.Kind == Damage {
				owner.damage = append(owner.damage, f)
			}
			return nil
		},
	})
	for number := range log.Segments {
		belowCheckpoint := number+1 < len(log.Segments) && log.Segments[number+1].Base <= log.synced
		if belowCheckpoint || walker.leftSegments {
			continue
		}
		if err := walker.Walk(number); err != nil && !os.IsNotExist(err) { // A running broker may have deleted it.
			return nil, err
		}
	}
	owner.lacksFrom = walker.Next()
	return owner, walker.walkJournal()
}

// noteEntriesWithoutFolder returns nil if every partition that a data folder's journal names was found.
func (t *targets) noteEntriesWithoutFolder(folder *Folder) *Finding {
	missing := make(map[metadata.PartitionID]bool)
	var first journalEntry
	for _, f := range t.journals.byFolder[folder] {
		for _, e := range f.entries {
			if _, found := t.places()[e.owner.PartitionID]; found {
				continue
			}
			if len(missing) == 0 {
				first = e
			}
			missing[e.owner.PartitionID] = true
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return &Finding{Note, first.file, first.position, fmt.Sprintf("the journal has records of partitions that have no folder (%d), as after a topic's deletion; "+
		"if you have moved a partition to another disk, name both data folders", len(missing))}
}

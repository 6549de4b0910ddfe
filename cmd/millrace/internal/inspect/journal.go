package inspect

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// journalEntry is the place of the batches that took a log from one end offset to the next.
type journalEntry struct {
	owner           journal.Owner
	from, next      int64
	file            string
	position, bytes int
}

// journalFile is what one file of a journal holds.
type journalFile struct {
	path    string
	entries []journalEntry
	damage  *Finding // the first
}

// readJournalFile takes a missing file for an empty one, as a broker does.
func readJournalFile(path string) journalFile {
	f := scanJournalFile(path)
	// A running broker may write two rounds while the scan passes between them. Only damage stays where it is.
	for tries := 0; f.damage != nil && tries < 10; tries++ {
		earlier := *f.damage
		if f = scanJournalFile(path); f.damage != nil && *f.damage == earlier {
			break
		}
	}
	return f
}

func scanJournalFile(path string) journalFile {
	f := journalFile{path: path}
	err := withFile(path, func(content []byte) error {
		return journal.Scan(content, func(owner journal.Owner, e journal.Entry, position int) {
			f.entries = append(f.entries, journalEntry{owner, e.From, e.Next, path, position, len(e.Batches)})
		})
	})
	damage, isDamage := errors.AsType[*journal.DamageError](err)
	switch {
	case isDamage:
		f.damage = &Finding{Damage, path, damage.Position, "the journal is damaged here, so any partition of this broker may lack its last records"}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		f.damage = &Finding{Damage, path, 0, err.Error()}
	}
	return f
}

// journals are those of all the data folders that a command is given, since a partition's folder may have been moved to another disk.
type journals struct {
	byFolder map[*Folder][]journalFile
	byKey    map[logformat.JournalKey][]journalEntry // in the order of their offsets
}

// readJournals must come before the logs are listed. Then the segments of a running broker have all that the entries have.
func readJournals(folders []*Folder) journals {
	j := journals{map[*Folder][]journalFile{}, map[logformat.JournalKey][]journalEntry{}}
	for _, folder := range folders {
		if folder.IsKafka || !isDir(filepath.Join(folder.Path, journal.FolderName)) {
			continue
		}
		for _, path := range journal.FilePaths(folder.Path) {
			f := readJournalFile(path)
			j.byFolder[folder] = append(j.byFolder[folder], f)
			for _, e := range f.entries {
				j.byKey[e.owner.Key] = append(j.byKey[e.owner.Key], e)
			}
		}
	}
	for _, entries := range j.byKey {
		slices.SortStableFunc(entries, func(a, b journalEntry) int { return cmp.Compare(a.from, b.from) })
	}
	return j
}

// entriesOf returns those that a start would replay: the ones under the log's key or, of two keys, under the one that reaches further.
func (j journals) entriesOf(l *Log) (chosen []journalEntry) {
	for _, key := range l.JournalKeys {
		entries := j.byKey[key]
		if len(entries) == 0 || l.id != nil && entries[0].owner.PartitionID != *l.id {
			continue
		}
		if chosen == nil || entries[len(entries)-1].next > chosen[len(chosen)-1].next {
			chosen = entries
		}
	}
	return chosen
}

// journalReach returns the offset up to which the journal has all of a log's records, from a given one on.
func (l *Log) journalReach(from int64) int64 {
	for _, e := range l.journaled {
		if e.from <= from {
			from = max(from, e.next)
		}
	}
	return from
}

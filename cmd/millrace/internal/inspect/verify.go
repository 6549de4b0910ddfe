package inspect

import (
	"errors"
	"io/fs"
	"path/filepath"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
)

// Totals count what was read.
type Totals struct {
	Partitions int   `json:"partitions"`
	Segments   int   `json:"segments"`
	Batches    int64 `json:"batches"`
	Records    int64 `json:"records"`
	Bytes      int64 `json:"bytes"`
	// JournalOnly counts those of Records that no segment has.
	JournalOnly int64 `json:"journal_only"`
	Damaged     int   `json:"damaged"` // findings of Damage
}

// Verify checks data folders, partitions, segments or files of a journal. A file that cannot be read is damage.
func Verify(paths []string, report func(Finding)) (Totals, error) {
	targets, err := findTargets(paths)
	if err != nil {
		return Totals{}, err
	}
	v := &verifier{report: report, seen: make(map[replica]bool)}
	counter := Visitor{
		Batch:   func(e Entry) error { v.count(e); return nil },
		Finding: func(f Finding) error { v.found(f); return nil },
	}
	err = targets.visit(readers{
		log:         func(s selection) error { v.verify(s); return nil },
		journalFile: func(f journalFile) error { return targets.walkJournalFile(f, counter) },
		finding:     counter.Finding,
	})
	for _, target := range targets.list {
		if target.kind == aDataFolder && err == nil {
			v.reportMissing(target.folder)
		}
	}
	return v.totals, err
}

type verifier struct {
	report func(Finding)
	totals Totals
	reader batch.Reader
	seen   map[replica]bool
}

// count checks a batch's records as it counts them.
func (v *verifier) count(e Entry) {
	before := v.totals.Records
	v.totals.Batches++
	v.totals.Bytes += int64(e.StoredBytes)
	if err := eachRecord(&v.reader, e.Batch, func(batch.Record) { v.totals.Records++ }); err != nil {
		v.found(recordsFinding(e, err))
	}
	if e.Standing == JournalOnly {
		v.totals.JournalOnly += v.totals.Records - before
	}
}

func (v *verifier) found(f Finding) {
	if f.Kind == Damage {
		v.totals.Damaged++
	}
	v.report(f)
}

func (v *verifier) verify(s selection) {
	indexes := new(indexCheck)
	transactions := new(producers.Table)
	walker := s.Walker(Visitor{
		Batch: func(e Entry) error {
			v.count(e)
			if e.Standing == JournalOnly {
				return nil // It is indexed when it is restored.
			}
			indexes.batch(e)
			if e.Transactional() && e.Count() > 0 {
				if aborted, ok := transactions.Record(e.Batch, 0); ok {
					indexes.abort(aborted)
				}
				transactions.Commit(e.LastOffset() + 1)
				transactions.Expire(1, 0) // only the open ones matter
			}
			return nil
		},
		Finding: func(f Finding) error {
			v.found(f)
			if f.Kind == Damage {
				indexes.giveUp()
				transactions = new(producers.Table) // a marker may have been lost
			}
			return nil
		},
	})
	err := s.walk(walker, func(segment Segment, walk func() error) error {
		v.totals.Segments++
		indexes = &indexCheck{log: s.Log, base: segment.Base, report: v.found}
		if err := indexes.during(segment, walk); err != nil {
			v.found(Finding{Damage, segment.Path, 0, err.Error()})
		}
		return nil
	})
	if err != nil {
		v.found(Finding{Damage, s.Dir, 0, err.Error()})
	}
	if s.whole {
		v.totals.Partitions++
		v.verifySmallFiles(s.Log)
		v.compareWithInventory(s.Log, walker.Next())
	}
}

func (v *verifier) verifySmallFiles(l *Log) {
	check := func(path string, parse func(content []byte) error) {
		if err := withFile(path, parse); err != nil && !errors.Is(err, fs.ErrNotExist) {
			v.found(Finding{Damage, path, 0, err.Error()})
		}
	}
	if l.Swapping {
		v.found(Finding{Note, l.Dir, 0, "a compaction was cut short; its .swap files were not checked, and a start puts them in place"})
	}
	if len(l.Segments) == 0 && l.synced > 0 && !l.Swapping {
		v.found(Finding{Damage, l.Dir, 0, "the partition has had records, and has no segment"})
	}
	for _, path := range l.snapshots {
		if offset, _ := splitOffset(filepath.Base(path)); offset <= l.synced {
			check(path, func(content []byte) error {
				_, err := producers.Restore(content, 0, 0)
				return err
			})
		}
	}
	if !l.folder.isMillrace {
		return
	}
	for _, name := range []string{logformat.StartFile, logformat.CompactedFile} {
		check(filepath.Join(l.Dir, name), func(content []byte) error {
			if _, ok := logformat.ParseOffset(content); !ok {
				return errors.New("it does not hold an offset in version 0")
			}
			return nil
		})
	}
	if l.synced == 0 { // the others reach the disk with the first checkpoint
		return
	}
	check(filepath.Join(l.Dir, logformat.EpochsFile), func([]byte) error {
		content, err := readText(filepath.Join(l.Dir, logformat.EpochsFile))
		if err == nil {
			_, err = epochs.Parse(content)
		}
		return err
	})
	id, err := l.ReadTopicID()
	if err == nil {
		_, err = metadata.ParseTopicID(id)
	}
	if err != nil {
		v.found(Finding{Damage, filepath.Join(l.Dir, logformat.TopicIDFile), 0, err.Error()})
	}
}

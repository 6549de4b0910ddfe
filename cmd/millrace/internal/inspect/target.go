package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// selection is a log, or one of its segments.
type selection struct {
	*Log
	from, to int
	whole    bool
}

// walk gives each segment's walk to around, and then reads on in the journal if that continues the selection.
func (s selection) walk(walker *Walker, around func(segment Segment, walk func() error) error) error {
	for number := s.from; number < s.to && !walker.leftSegments; number++ {
		if err := around(s.Segments[number], func() error { return walker.Walk(number) }); err != nil {
			return err
		}
	}
	if s.to < len(s.Segments) && !walker.leftSegments {
		return nil
	}
	return walker.walkJournal()
}

type targetKind int

const (
	aDataFolder targetKind = iota
	aPartition
	aSegment // any file of a segment stands for that segment
	aJournal
	aJournalFile
	aLooseFile // of batches
)

// target is what a path names.
type target struct {
	kind   targetKind
	path   string
	folder *Folder // the data folder that it is or lies in; nil for a loose file
	name   string  // of the partition's folder
}

// targets are all that a command is given. Each is judged with what the data folders of all of them say.
type targets struct {
	list     []target
	folders  []*Folder
	journals journals
	placesOf map[metadata.PartitionID]place // nil until places is called
}

// place is where a partition's folder is.
type place struct {
	folder *Folder
	name   string
}

func findTargets(paths []string) (*targets, error) {
	t := new(targets)
	for _, path := range paths {
		found, err := t.identify(path)
		if err != nil {
			return nil, err
		}
		t.list = append(t.list, found)
	}
	for _, folder := range t.folders {
		folder.readInventory()
	}
	t.journals = readJournals(t.folders)
	return t, nil
}

func (t *targets) identify(path string) (target, error) {
	info, err := os.Stat(path)
	if err != nil {
		return target{}, err
	}
	if !info.IsDir() {
		return t.identifyFile(path)
	}
	parent, name := splitDir(path)
	log, err := (&Folder{Path: parent}).Log(name)
	switch {
	case err != nil:
		return target{}, err
	case len(log.Segments) > 0 || exists(path, logformat.TopicIDFile):
		return target{aPartition, path, t.folderAt(parent), name}, nil
	case name == journal.FolderName && slices.ContainsFunc(journal.FilePaths(parent), func(file string) bool { return exists(file, "") }):
		return target{kind: aJournal, path: path, folder: t.folderAt(parent)}, nil
	}
	folder := t.folderAt(path)
	names, err := folder.Partitions()
	if err == nil && len(names) == 0 && folder.isUnknown() {
		err = fmt.Errorf("%s holds neither segments nor partitions", path)
	}
	return target{kind: aDataFolder, path: path, folder: folder}, err
}

func (t *targets) identifyFile(path string) (target, error) {
	file := filepath.Base(path)
	parent, name := splitDir(filepath.Dir(path))
	switch _, suffix := splitOffset(file); {
	case suffix == logformat.LogSuffix || logformat.IsIndexSuffix(suffix):
		return target{aSegment, path, t.folderAt(parent), name}, nil
	case journal.IsFileName(file) && name == journal.FolderName:
		return target{kind: aJournalFile, path: path, folder: t.folderAt(parent)}, nil
	case journal.IsFileName(file):
		return target{kind: aJournalFile, path: path}, nil
	case logformat.IsSmallFile(file):
		return target{}, fmt.Errorf("%s holds no batches; name its partition's folder", path)
	case file == datadir.InventoryFile:
		return target{}, fmt.Errorf("%s holds no batches; name its data folder", path)
	}
	return target{kind: aLooseFile, path: path}, nil
}

// splitDir finds the name even of a folder that is given as "." or "..".
func splitDir(dir string) (parent, name string) {
	dir = filepath.Clean(dir)
	if filepath.Base(dir) == "." || filepath.Base(dir) == ".." {
		if absolute, err := filepath.Abs(dir); err == nil {
			dir = absolute
		}
	}
	return filepath.Dir(dir), filepath.Base(dir)
}

// folderAt opens each data folder once, however its path is spelt.
func (t *targets) folderAt(path string) *Folder {
	info, _ := os.Stat(path) // Nothing is the same file as nil.
	for _, folder := range t.folders {
		if other, _ := os.Stat(folder.Path); os.SameFile(info, other) {
			return folder
		}
	}
	t.folders = append(t.folders, OpenFolder(path))
	return t.folders[len(t.folders)-1]
}

// places returns those of the partitions in all the data folders.
func (t *targets) places() map[metadata.PartitionID]place {
	if t.placesOf != nil {
		return t.placesOf
	}
	t.placesOf = make(map[metadata.PartitionID]place)
	for _, folder := range t.folders {
		names, _ := folder.Partitions() // What cannot be listed is not found.
		for _, name := range names {
			if id := readID(filepath.Join(folder.Path, name)); id != nil {
				t.placesOf[*id] = place{folder, name}
			}
		}
	}
	return t.placesOf
}

// openLog returns a log with what the inventories and the journals say of it.
func (t *targets) openLog(folder *Folder, name string) (*Log, error) {
	l, err := folder.Log(name)
	if err != nil {
		return nil, err
	}
	l.id = readID(l.Dir)
	l.findInInventories(t.folders)
	l.journaled = t.journals.entriesOf(l)
	return l, nil
}

// readers are given the things that the targets consist of. Their first error ends the visit.
type readers struct {
	log         func(selection) error
	journalFile func(journalFile) error
	finding     func(Finding) error
}

func (t *targets) visit(r readers) error {
	for _, target := range t.list {
		if err := t.visitOne(target, r); err != nil {
			return err
		}
	}
	for _, f := range t.journalFindings() {
		if err := r.finding(f); err != nil {
			return err
		}
	}
	return nil
}

func (t *targets) visitOne(target target, r readers) (err error) {
	switch target.kind {
	case aDataFolder:
		var names []string
		names, err = target.folder.Partitions()
		for i := 0; i < len(names) && err == nil; i++ {
			err = t.visitPartition(target.folder, names[i], r)
		}
	case aPartition:
		err = t.visitPartition(target.folder, target.name, r)
	case aSegment:
		err = t.visitSegment(target, r)
	case aJournal, aJournalFile:
		files := t.journalFilesOf(target)
		for i := 0; i < len(files) && err == nil; i++ {
			err = r.journalFile(files[i])
		}
	case aLooseFile:
		err = r.log(selection{Log: &Log{Segments: []Segment{{target.path, -1}}, folder: &Folder{}}, to: 1})
	}
	return err
}

func (t *targets) visitPartition(folder *Folder, name string, r readers) error {
	log, err := t.openLog(folder, name)
	if err != nil {
		return err
	}
	return r.log(selection{log, 0, len(log.Segments), true})
}

func (t *targets) visitSegment(target target, r readers) error {
	log, err := t.openLog(target.folder, target.name)
	if err != nil {
		return err
	}
	base, _ := splitOffset(filepath.Base(target.path))
	number := slices.IndexFunc(log.Segments, func(s Segment) bool { return s.Base == base })
	if number < 0 {
		return fmt.Errorf("%s has no segment beside it", target.path)
	}
	return r.log(selection{Log: log, from: number, to: number + 1})
}

// journalFilesOf returns those that a target names or, for a log, those in which its entries may be.
func (t *targets) journalFilesOf(target target) []journalFile {
	files := t.journals.byFolder[target.folder]
	if target.kind != aJournalFile {
		return files
	}
	if i := slices.IndexFunc(files, func(f journalFile) bool { return filepath.Base(f.path) == filepath.Base(target.path) }); i >= 0 {
		return files[i : i+1]
	}
	return []journalFile{readJournalFile(target.path)}
}

// journalFindings has each one once. Damage concerns even a single segment, as nothing says whose entries it has taken.
func (t *targets) journalFindings() (findings []Finding) {
	add := func(f *Finding) {
		if f != nil && !slices.Contains(findings, *f) {
			findings = append(findings, *f)
		}
	}
	for _, target := range t.list {
		for _, f := range t.journalFilesOf(target) {
			add(f.damage)
		}
		if target.kind == aDataFolder {
			add(t.noteEntriesWithoutFolder(target.folder))
		}
	}
	return findings
}

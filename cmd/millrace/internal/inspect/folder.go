// Package inspect reads the logs of millrace and of Apache Kafka without changing them, and finds their damage.
//
// Files are mapped, so a length that damage has made huge costs no memory.
package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/inventory"
	"millrace/internal/storage/logformat"
)

// maxTextBytes bounds the text files that are read whole.
const maxTextBytes = 64 << 20

// Folder is a data folder. One that is neither millrace's nor Kafka's is held only to the rules that they share.
type Folder struct {
	Path       string
	IsKafka    bool
	isMillrace bool

	stoppedCleanly bool
	recoveryPoints map[string]int64 // Kafka's

	inventory    map[metadata.PartitionID]inventory.Entry // nil until readInventory
	inventoryErr error
}

// OpenFolder finds out whose a folder is.
func OpenFolder(path string) *Folder {
	f := &Folder{Path: path, IsKafka: exists(path, "meta.properties"), isMillrace: exists(path, "identity.json")}
	if f.IsKafka {
		f.stoppedCleanly = exists(path, ".kafka_cleanshutdown")
		f.recoveryPoints, _ = ReadCheckpoint(filepath.Join(path, logformat.KafkaRecoveryPointsFile)) // Kafka does without it too.
	} else {
		f.stoppedCleanly = datadir.StoppedCleanly(path)
	}
	return f
}

func (f *Folder) isUnknown() bool { return !f.IsKafka && !f.isMillrace }

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Partitions returns the names of the partitions' folders.
func (f *Folder) Partitions() (names []string, err error) {
	entries, err := os.ReadDir(f.Path)
	for _, entry := range entries {
		if _, _, ok := logformat.SplitFolderName(entry.Name()); ok && !entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// ReadCheckpoint reads one of Kafka's lists of an offset for each partition, by folder name. A missing or empty file is an empty list.
func ReadCheckpoint(path string) (map[string]int64, error) {
	content, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(content) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	offsets, err := logformat.ParseKafkaCheckpoint(content)
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole list of offsets in version 0", path)
	}
	return offsets, nil
}

// Segment is one file of batches.
type Segment struct {
	Path string
	Base int64 // -1 if its name does not tell
}

func (s Segment) sibling(suffix string) string {
	return strings.TrimSuffix(s.Path, logformat.LogSuffix) + suffix
}

// Log is a partition's folder.
type Log struct {
	Dir      string
	Segments []Segment // by base offset
	// Swapping says that a compaction was cut short while it replaced segments, so that some may be missing until a start.
	Swapping bool
	// JournalKeys say which of a journal's entries are the log's.
	JournalKeys []logformat.JournalKey

	folder    *Folder
	snapshots []string
	synced    int64 // all below this offset was on disk
	gapless   bool

	// These are known only of a log that is verified or dumped.
	id        *metadata.PartitionID // nil if the folder does not tell
	listedIn  *Folder               // whose inventory has the log, or nil
	heldEnd   int64                 // by that inventory
	journaled []journalEntry        // in the order of their offsets
}

// Log lists the files of the partition with that folder name.
func (f *Folder) Log(name string) (*Log, error) {
	l := &Log{Dir: filepath.Join(f.Path, name), folder: f}
	entries, err := os.ReadDir(l.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if key, isKey := logformat.ParseJournalKey(entry.Name()); isKey {
			l.JournalKeys = append(l.JournalKeys, key)
		}
		path := filepath.Join(l.Dir, entry.Name())
		switch offset, suffix := splitOffset(entry.Name()); {
		case suffix == logformat.LogSuffix:
			l.Segments = append(l.Segments, Segment{path, offset})
		case suffix == logformat.SnapshotSuffix:
			l.snapshots, l.synced = append(l.snapshots, path), offset
		case strings.HasSuffix(suffix, logformat.SwapSuffix):
			l.Swapping = true
		}
	}
	if f.IsKafka {
		l.synced = f.recoveryPoints[name]
	}
	l.gapless = f.isMillrace && !exists(l.Dir, logformat.CompactedFile)
	return l, nil
}

// splitOffset returns -1 and no suffix for a name that does not begin with an offset, or with one so high that sums could overflow.
func splitOffset(name string) (offset int64, suffix string) {
	offset, suffix, ok := logformat.SplitName(name)
	if !ok || offset > math.MaxInt64/2 {
		return -1, ""
	}
	return offset, suffix
}

// ReadTopicID returns the text of the id in a partition's folder.
func (l *Log) ReadTopicID() (string, error) {
	content, err := readText(filepath.Join(l.Dir, logformat.TopicIDFile))
	return logformat.TopicIDText(content), err
}

// readID returns nil for a folder whose name or topic id is not a partition's.
func readID(dir string) *metadata.PartitionID {
	text, _ := (&Log{Dir: dir}).ReadTopicID() // No text is no id.
	topic, err := metadata.ParseTopicID(text)
	_, index, isPartition := logformat.SplitFolderName(filepath.Base(dir))
	if err != nil || !isPartition {
		return nil
	}
	return &metadata.PartitionID{Topic: topic, Partition: index}
}

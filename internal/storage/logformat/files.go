// Package logformat knows the name of every file and folder of a partition, and the format of its small files.
// The broker, the inspector and the importer all go by it.
//
//	replication-offset-checkpoint           the high watermarks of a data folder's partitions
//	scrub-progress.json                     how far the folder's scrubbing has come
//	orders-0/                               partition 0 of the topic "orders"
//	    partition.metadata                  the topic's id
//	    00000000000000000000.log            a segment: record batches, from the offset in its name
//	    00000000000000000000.index          its offset index
//	    00000000000000000000.timeindex      its time index
//	    00000000000000000000.txnindex       the transactions that its markers abort
//	    00000000000000000042.snapshot       the producers as of a checkpoint
//	    leader-epoch-checkpoint             where each leader epoch begins
//	    log-start-offset                    the first offset that consumers may read
//	    journal-key-5f0c3a9e7b21d845        which of the journal's entries are this log's
//	    compacted-offset, cleaner-notes     how far compaction has come
//
// A structure with a package of its own is encoded there: batch, index, producers and epochs.
package logformat

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"millrace/internal/sys/durable"
)

// ScrubFile says how far the scrubbing of a data folder has come, and what it has found.
const ScrubFile = "scrub-progress.json"

// The files of a partition whose names do not begin with an offset.
const (
	TopicIDFile = "partition.metadata"
	EpochsFile  = "leader-epoch-checkpoint"
	// StartFile holds the log's start, which may lie inside the first segment.
	StartFile = "log-start-offset"
	// CompactedFile holds the offset below which the log is compacted. Without it, a gap in the offsets is damage.
	CompactedFile    = "compacted-offset"
	CleanerNotesFile = "cleaner-notes"
)

// What follows the offset in the names of the other files.
const (
	LogSuffix       = ".log"
	IndexSuffix     = ".index"
	TimeIndexSuffix = ".timeindex"
	TxnIndexSuffix  = ".txnindex"
	SnapshotSuffix  = ".snapshot"
	// DeletedSuffix marks a segment that has left the log, and waits out file.delete.delay.ms.
	DeletedSuffix = ".log.deleted"
	// CutOffSuffix marks the file that keeps what a salvage has cut off a segment.
	CutOffSuffix = ".log.damaged"
)

// What follows the offsets in the SpanName of bytes that a repair has taken out of a log. They stay until an operator removes them.
const (
	// UnreadableSuffix is for damaged batches of which no replica had a sound copy.
	UnreadableSuffix = ".unreadable"
	// OutvotedSuffix is for batches that passed their checks, where most replicas had others.
	OutvotedSuffix = ".outvoted"
)

// A compacted segment is written in a folder of its own inside the partition's, whose name begins with DraftPrefix.
// Renaming that folder to a SwapName decides that it replaces the segments of those offsets.
// A compaction's scratch file has such a name too, for a moment.
const (
	DraftPrefix = "compacting-"
	SwapSuffix  = ".swap"
)

const offsetDigits = 20

// Name returns the name of a file that is called after an offset.
func Name(offset int64, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix)
}

// Path is Name for a file in a folder.
func Path(dir string, offset int64, suffix string) string {
	return filepath.Join(dir, Name(offset, suffix))
}

// SplitName undoes Name. It reports false for a name that does not begin with an offset.
func SplitName(name string) (offset int64, suffix string, ok bool) {
	if len(name) < offsetDigits {
		return 0, "", false
	}
	number, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return int64(number), name[offsetDigits:], true
}

// ParseName returns the offset in a name that has the given suffix.
func ParseName(name, suffix string) (offset int64, ok bool) {
	offset, found, ok := SplitName(name)
	return offset, ok && found == suffix
}

// IsSmallFile reports whether a name is that of a partition's file which belongs to no segment.
func IsSmallFile(name string) bool {
	switch name {
	case TopicIDFile, EpochsFile, StartFile, CompactedFile, CleanerNotesFile:
		return true
	}
	_, isSnapshot := ParseName(name, SnapshotSuffix)
	_, isKey := ParseJournalKey(name)
	return isSnapshot || isKey
}

// IsIndexSuffix reports whether a suffix is that of one of a segment's three indexes.
func IsIndexSuffix(suffix string) bool {
	return suffix == IndexSuffix || suffix == TimeIndexSuffix || suffix == TxnIndexSuffix
}

// IsLeftOverSuffix reports whether a suffix is that of a file which was half written, or was waiting to be removed.
func IsLeftOverSuffix(suffix string) bool {
	return suffix == SnapshotSuffix+durable.TempSuffix || suffix == LogSuffix+durable.TempSuffix || suffix == DeletedSuffix
}

// SwapName returns the name of the folder whose segment replaces those from one offset up to another.
func SwapName(base, end int64) string { return SpanName(base, end, SwapSuffix) }

// ParseSwapName undoes SwapName.
func ParseSwapName(name string) (base, end int64, ok bool) { return ParseSpanName(name, SwapSuffix) }

// SpanName returns the name of a file that is called after the offsets from one up to another.
func SpanName(from, to int64, suffix string) string { return Name(from, "-") + Name(to, suffix) }

// ParseSpanName undoes SpanName.
func ParseSpanName(name, suffix string) (from, to int64, ok bool) {
	first, second, _ := strings.Cut(name, "-")
	from, hasFrom := ParseName(first, "")
	to, hasTo := ParseName(second, suffix)
	return from, to, hasFrom && hasTo
}

// SegmentOf returns the base offset of the segment that a file belongs to, even one that is half written or set aside.
func SegmentOf(name string) (base int64, ok bool) {
	digits, _, _ := strings.Cut(name, ".")
	base, ok = ParseName(digits, "")
	return base, ok && !strings.Contains(name, SnapshotSuffix)
}

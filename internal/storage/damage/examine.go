package damage

import (
	"errors"
	"io"

	"millrace/internal/kafka/batch"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
)

// Report is what is wrong with a segment and its indexes.
type Report struct {
	Stretches []Stretch
	// Index is the suffix of an index that is damaged, or "". Indexes are judged only by a segment that is sound.
	Index string
	// Unreadable is the suffix of a file that has a bad block, or "". Such a block reads as zeros, which may pass every check.
	Unreadable string
	// AbortsDiffer says that the .txnindex is damaged, whether or not the segment is.
	AbortsDiffer bool
	// Aborted is what the .txnindex should hold.
	Aborted []producers.Aborted
}

// Sound reports whether nothing is wrong.
func (r *Report) Sound() bool { return len(r.Stretches) == 0 && r.Index == "" && r.Unreadable == "" }

// Examination says how a segment is examined.
type Examination struct {
	// Transactions have seen the segments before, or some of the last of those.
	Transactions *Transactions
	// Checkpointed is the offset below which the markers have their entries on disk.
	Checkpointed int64
	// Visit, unless it is nil, is lent each sound batch. Its error ends the work.
	Visit func(b batch.Batch, position int) error
}

// Examine reads all of a segment, with a new reader.
func (r *Reader) Examine(how Examination) (report Report, err error) {
	indexes := indexCheck{offsets: r.offsets, largest: batch.NoTimestamp}
	if indexes.times, err = r.readTimes(); err != nil {
		return Report{}, err
	}
	content, err := r.readIndex(logformat.TxnIndexSuffix)
	if err != nil {
		return Report{}, err
	}
	aborts := newAbortCheck(how.Transactions, content)
	for {
		position := r.position
		b, stretch, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Report{}, err
		}
		if stretch != nil {
			report.Stretches = append(report.Stretches, *stretch)
			aborts.passUnknown(stretch.From, stretch.To)
			continue
		}
		indexes.pass(b, position)
		aborts.pass(b)
		if how.Visit != nil {
			if err := how.Visit(b, position); err != nil {
				return Report{}, err
			}
		}
	}
	report.Aborted, report.AbortsDiffer = aborts.right, aborts.damaged(min(how.Checkpointed, r.End), r.Sealed)
	report.Unreadable = r.unreadableIndex
	if len(r.log.badBlocks) > 0 {
		report.Unreadable = logformat.LogSuffix
	}
	switch {
	case len(report.Stretches) > 0:
	case report.AbortsDiffer:
		report.Index = logformat.TxnIndexSuffix
	default:
		report.Index = indexes.damaged(&r.Segment)
	}
	return report, nil
}

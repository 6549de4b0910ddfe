package coordinator

import (
	"encoding/binary"
	"fmt"
	"slices"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
)

const (
	// recordOverheadBytes is the most that a record takes beyond its key and value.
	recordOverheadBytes = 1 + 5*binary.MaxVarintLen32 + binary.MaxVarintLen64
	// A batch that has reached this size takes no further writes.
	fullBatchBytes = 256 << 10
)

// ErrTooLarge is the refusal of records that do not fit one batch.
var ErrTooLarge = errcode.Errorf(errcode.MessageTooLarge, "the change is too large to be stored")

// writer gathers the writes of all events that were queued together into one batch.
type writer struct {
	builder   batch.Builder
	gathering bool
	next      int64   // the offset of the next record
	latest    *commit // of the batch being gathered, or else of the last one before it
	// sealed wait for the log, in order. Only one is on its way at a time, so that none is stored after one that was refused.
	sealed []sealedBatch
}

// sealedBatch takes no further writes.
type sealedBatch struct {
	batch  batch.Batch
	commit *commit
}

// NextOffset returns the offset that the next record will have.
func (s *Shard) NextOffset() int64 { return s.next }

func sizeOf(records []Record) int {
	size := batch.HeaderBytes
	for _, r := range records {
		size += len(r.Key) + len(r.Value) + recordOverheadBytes
	}
	return size
}

// MaxBatchBytes returns the size of the largest batch that the log takes.
func (s *Shard) MaxBatchBytes() int { return s.lead.MaxBatchBytes }

// Fits reports whether Write would take the records.
func (s *Shard) Fits(records ...Record) bool { return sizeOf(records) <= s.lead.MaxBatchBytes }

// Write copies records into the log, all or none. Its only error is ErrTooLarge.
func (s *Shard) Write(records ...Record) error {
	size := sizeOf(records)
	switch {
	case size > s.lead.MaxBatchBytes:
		return ErrTooLarge
	case len(records) == 0:
		return nil
	case s.builder.Len()+size > min(fullBatchBytes, s.lead.MaxBatchBytes):
		s.endFullBatch()
	}
	if !s.gathering {
		s.gathering, s.latest = true, new(commit)
		s.begin(batch.Plain())
	}
	s.add(s.next, records)
	s.next += int64(len(records))
	return nil
}

// endFullBatch waits for the log where it may. A long event can write far more than the machine holds, as each
// of a group's records repeats its id, so its batches must not pile up. A brief event writes little.
func (s *Shard) endFullBatch() {
	if s.isBorrowed {
		s.seal()
	} else {
		s.flush()
	}
}

func (s *Shard) begin(header batch.Header) {
	header.BaseOffset = s.next
	s.builder.Begin(header)
}

func (s *Shard) add(offset int64, records []Record) {
	nowMs := s.NowMs()
	for i, r := range records {
		s.builder.Add(batch.Record{Offset: offset + int64(i), Timestamp: nowMs, Key: r.Key, Value: r.Value})
	}
}

// WriteTransactional writes records, all or none, that count once their transaction's marker commits
// them. Besides MESSAGE_TOO_LARGE it may refuse with INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE or
// COORDINATOR_LOAD_IN_PROGRESS. It waits for the log, so an event that calls it is not brief.
func (s *Shard) WriteTransactional(t Transaction, records ...Record) errcode.Code {
	if sizeOf(records) > s.lead.MaxBatchBytes {
		return errcode.MessageTooLarge
	}
	if len(records) == 0 {
		return errcode.None
	}
	s.flush()
	header := batch.Plain()
	header.Transactional, header.ProducerID, header.ProducerEpoch, header.BaseSequence = true, t.ProducerID, t.ProducerEpoch, 0
	s.begin(header)
	s.add(s.next, records)
	return s.storeAlone(s.builder.Finish(), t.Guard)
}

func (s *Shard) writeMarker(marker batch.Marker, epochPerTransaction bool) errcode.Code {
	s.flush()
	entry := Entry{Offset: s.next, TimestampMs: s.NowMs(), ProducerID: marker.ProducerID, Marker: &marker}
	code := s.storeAlone(marker.Batch(entry.TimestampMs), Guard{EpochPerTransaction: epochPerTransaction})
	if code == errcode.None {
		if err := s.machine.Replay(entry); err != nil {
			s.cancel(err)
		}
	}
	return code
}

// storeAlone stores a producer's batch, which the log may refuse without harm to the machine.
func (s *Shard) storeAlone(b batch.Batch, guard Guard) errcode.Code {
	c := new(commit)
	code := s.store(b, guard, c)
	if code == errcode.None {
		s.latest, s.next = c, s.next+int64(b.Count())
	}
	return code
}

// seal ends the batch that is being gathered, if there is one.
func (s *Shard) seal() {
	if s.gathering {
		s.gathering = false
		s.sealed = append(s.sealed, sealedBatch{slices.Clone(s.builder.Finish()), s.latest})
	}
	if s.builder.Len() > fullBatchBytes {
		s.builder = batch.Builder{}
	}
}

func (s *Shard) takeSealed() sealedBatch {
	first := s.sealed[0]
	s.sealed = slices.Delete(s.sealed, 0, 1)
	return first
}

// flush stores all that has been written, and waits for the log to take it.
func (s *Shard) flush() {
	s.seal()
	for len(s.sealed) > 0 {
		next := s.takeSealed()
		s.store(next.batch, Guard{}, next.commit)
	}
}

// submitSealed gives the log the next batch, and with it the shard.
func (s *Shard) submitSealed() {
	next := s.takeSealed()
	stored := func(refusal errcode.Code) {
		if refusal != errcode.None {
			s.cancel(logFailure(refusal))
		}
		s.serveBorrowed()
	}
	s.lead.Log.Submit(next.batch, stored, s.decide(next.commit))
}

// store ends the shard if the log fails it.
func (s *Shard) store(b batch.Batch, guard Guard, c *commit) errcode.Code {
	if s.ctx.Err() != nil { // a batch may be missing before this one
		return errcode.NotCoordinator
	}
	code := s.lead.Log.Store(b, guard, s.decide(c))
	switch code {
	case errcode.None, errcode.InvalidProducerEpoch, errcode.InvalidTxnState, errcode.TransactionCoordinatorFenced, errcode.PolicyViolation,
		errcode.CoordinatorLoadInProgress:
		return code
	default:
		s.cancel(logFailure(code))
		return errcode.NotCoordinator
	}
}

// decide returns the function by which the log reports on a commit.
func (s *Shard) decide(c *commit) func(errcode.Code) {
	return func(code errcode.Code) {
		if code == errcode.None {
			c.finish()
		} else {
			s.cancel(logFailure(code))
		}
	}
}

// logFailure is the code with which a log has refused a batch or given it up.
type logFailure errcode.Code

func (f logFailure) Error() string { return fmt.Sprintf("a write failed with %v", errcode.Code(f)) }

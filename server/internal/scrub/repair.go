package scrub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/state/epochs"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

const (
	// maxRounds is enough for the history, the batches and each index to be put right in turn, and for a last look.
	maxRounds = 8
	// settleTimeout bounds the wait for a segment to be sealed and synced.
	settleTimeout = 30 * time.Second
)

func (f *folder) repairInTurn(ctx context.Context) {
	for {
		s, err := f.queue.take(ctx)
		if err != nil {
			return
		}
		r := f.repair(ctx, s)
		f.queue.finish(s, r.reading, r.failed)
	}
}

// repair is one try at a segment. It goes in rounds, each of which examines all of it and puts one kind of damage right.
// So the last round shows that the others have worked.
type repair struct {
	*folder
	suspect
	ctx context.Context

	// These are the round's.
	file   *engine.File
	source damage.Source
	reader *damage.Reader

	historyIsRight bool          // as another replica has said
	reading        time.Duration // of the longest examination
	failed         bool          // it is to be tried again
}

func (f *folder) repair(ctx context.Context, s suspect) *repair {
	f.repairing.Lock()
	defer f.repairing.Unlock()
	defer f.save()
	r := &repair{folder: f, suspect: s, ctx: ctx}
	err := r.run()
	switch {
	case ctx.Err() != nil:
	case err == nil:
		f.noteWaiting(s, scrubbing.Gone, "its segment has been replaced or deleted")
	case errors.Is(err, engine.ErrOvertaken):
		r.failed = true
	default:
		r.failed = true
		if count := f.noteWaiting(s, scrubbing.Waiting, err.Error()); count == 0 {
			f.note(r.finding(logformat.LogSuffix, 0, 0, "the segment cannot be examined"), scrubbing.Waiting, err.Error())
		}
	}
	return r
}

func (r *repair) run() (err error) {
	for range maxRounds {
		current, _ := r.Catalog.Current().ByID(r.partition.ID().Topic).Replica(r.partition.ID().Partition, true)
		if current != r.partition || r.partition.OnFailedDisk() || r.ctx.Err() != nil {
			return r.ctx.Err()
		}
		if r.file, err = r.partition.FileFrom(r.base); r.file == nil || r.file.Base != r.base {
			return err
		}
		if sound, err := r.round(); sound || err != nil {
			return err
		}
	}
	return errors.New("the segment is damaged again after each repair")
}

func (r *repair) round() (sound bool, err error) {
	r.source = pastCache(r.file)
	if r.metByReader {
		r.source = damage.Cache
	}
	if r.reader, err = damage.Open(r.file.Segment, r.source, unpaced(r.ctx)); err != nil {
		return false, r.unlessOvertaken(err)
	}
	defer r.reader.Close()
	r.reader.DoubtsHistory = !r.historyIsRight
	report, err := r.examine(r.reader, nil)
	r.withAborts = r.withAborts || report.AbortsDiffer // or a rewrite could miss where an aborted transaction begins
	switch {
	case err != nil:
		return false, err
	case len(r.reader.WrongHistory) > 0:
		return false, r.judgeHistory(r.reader.WrongHistory)
	case len(report.Stretches) > 0:
		return false, r.replaceStretches(report.Stretches)
	case report.Index != "":
		return false, r.rebuild(report.Index, "an entry differs from the log")
	case report.Unreadable != "":
		return false, r.rebuild(report.Unreadable, errBadBlocks.Error())
	}
	r.badBlocks.forget(r.partition, r.base)
	return true, r.file.Sound()
}

// unlessOvertaken is for the outcome of a read, which means nothing if the file has been replaced meanwhile.
func (r *repair) unlessOvertaken(err error) error {
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	return cmp.Or(r.file.Current(), err)
}

func (r *repair) examine(reader *damage.Reader, visit func(batch.Batch, int) error) (report damage.Report, err error) {
	began := time.Now()
	how := damage.Examination{Transactions: new(damage.Transactions), Checkpointed: r.file.Checkpointed, Visit: visit}
	if r.withAborts {
		err = r.followEarlierTransactions(how.Transactions)
	}
	if err == nil {
		report, err = reader.Examine(how)
	}
	r.reading = max(r.reading, time.Since(began))
	return report, r.unlessOvertaken(err)
}

// followEarlierTransactions reads the log up to the segment, since a transaction that is aborted there may have begun anywhere.
func (r *repair) followEarlierTransactions(transactions *damage.Transactions) error {
	for offset := int64(0); ; {
		file, err := r.partition.FileFrom(offset)
		if file == nil || file.Base >= r.base {
			return err
		}
		reader, err := damage.Open(file.Segment, damage.Disk, unpaced(r.ctx))
		if err != nil {
			return err
		}
		report, err := reader.Examine(damage.Examination{Transactions: transactions})
		reader.Close()
		if err != nil {
			return err
		}
		if len(report.Stretches) > 0 {
			r.queue.add(suspect{partition: r.partition, base: file.Base})
			return errors.New("an earlier segment has to be repaired first")
		}
		if err := file.Current(); err != nil {
			return err
		}
		offset = file.End
	}
}

func (r *repair) finding(suffix string, from, to int64, problem string) scrubbing.Finding {
	return newFinding(r.partition, logformat.Name(r.base, suffix), from, to, problem)
}

func (r *repair) findingOf(s damage.Stretch) scrubbing.Finding {
	problem := s.Fault.String()
	if r.reader != nil && r.reader.HasBadBlock(s) {
		problem = errBadBlocks.Error()
	}
	return r.finding(logformat.LogSuffix, s.From, s.To, fmt.Sprintf("at byte %d, %s", s.Position, problem))
}

// judgeHistory asks the other replicas about batches that agree with each other against the history, as they may have been damaged alike.
func (r *repair) judgeHistory(spans []epochs.Span) error {
	var confirmed []epochs.Span
	for _, span := range spans {
		epoch, err := r.epochElsewhere(span)
		if err != nil {
			r.note(r.finding(logformat.LogSuffix, span.From, span.To, damage.WrongEpoch.String()), scrubbing.Waiting, err.Error())
			return err
		}
		if epoch == span.Epoch {
			confirmed = append(confirmed, span)
		}
	}
	if len(confirmed) == 0 {
		r.historyIsRight = true
		return nil
	}
	return r.correctHistory(confirmed)
}

// epochElsewhere returns which of the two epochs another replica has where a span begins. If none has either, the batches count.
func (r *repair) epochElsewhere(span epochs.Span) (_ int32, unanswered error) {
	for _, broker := range r.othersOf(r.partition).all {
		var p piece
		err := r.ask(r.ctx, broker, scrubbing.CopyTag, question{r.partition.ID(), span.From, span.From + 1}, &p)
		hasEither := p.LastEpoch == span.Epoch || p.LastEpoch == r.file.EpochAt(span.From)
		if err == nil && !p.Lacking && hasEither {
			return p.LastEpoch, nil
		}
		unanswered = cmp.Or(unanswered, err)
	}
	return span.Epoch, unanswered
}

func (r *repair) correctHistory(spans []epochs.Span) error {
	if err := r.file.CorrectEpochs(spans); err != nil {
		return err
	}
	finding := newFinding(r.partition, logformat.EpochsFile, 0, 0, "the leader epochs differ from those of the batches")
	r.note(finding, scrubbing.Repaired, "rebuilt from the log")
	return nil
}

// rebuild is for a segment whose batches are all sound.
func (r *repair) rebuild(suffix, problem string) error {
	finding := r.finding(suffix, 0, 0, problem)
	r.note(finding, scrubbing.Waiting, "")
	if err := r.rewrite(nil); err != nil {
		return err
	}
	r.note(finding, scrubbing.Repaired, "rebuilt from the log")
	return nil
}

// replaceStretches patches what it can at once, whatever becomes of the rest.
func (r *repair) replaceStretches(stretches []damage.Stretch) error {
	for _, s := range stretches {
		r.note(r.findingOf(s), scrubbing.Waiting, "")
	}
	var rest []*remedy
	var failure error
	for _, s := range stretches {
		remedy, err := r.findRemedy(s)
		switch {
		case errors.Is(err, errNotInPlace):
			return r.abandon(err)
		case err != nil:
			failure = cmp.Or(failure, err)
		case remedy.confirmed && s.Fault == damage.WrongEpoch:
			return r.correctHistoryBy(remedy)
		case r.fitsInPlace(remedy):
			if err := r.file.Patch(s.Position, remedy.batches); err != nil {
				return err
			}
			r.note(r.findingOf(s), scrubbing.Repaired, remedy.how)
		default:
			rest = append(rest, remedy)
		}
	}
	if failure != nil || len(rest) == 0 {
		return failure
	}
	return r.replace(rest)
}

// fitsInPlace reports false for a block that cannot be read, as writing a part of one has to read the rest.
func (r *repair) fitsInPlace(m *remedy) bool {
	isAsStored := !m.confirmed && !m.compacted && len(m.unreadable) == 0 && m.To > r.file.Start
	return isAsStored && len(m.batches) == m.Bytes && !r.reader.HasBadBlock(m.Stretch)
}

func (r *repair) correctHistoryBy(m *remedy) error {
	batches, _ := damage.Split(m.batches)
	var spans []epochs.Span
	for _, b := range batches {
		spans = append(spans, epochs.Span{Epoch: b.LeaderEpoch(), From: b.BaseOffset(), To: b.LastOffset() + 1})
	}
	r.note(r.findingOf(m.Stretch), scrubbing.Gone, "another replica has the same batch, so the history was wrong")
	return r.correctHistory(spans)
}

func (r *repair) abandon(cause error) error {
	if err := r.file.Abandon(fmt.Errorf("%s: %w", r.file.Path(logformat.LogSuffix), cause)); err != nil {
		return err
	}
	r.noteWaiting(r.suspect, scrubbing.Gone, "the whole replica is copied again")
	return engine.ErrOvertaken
}

// replace rewrites the segment with remedies. Bytes that may be the last of their kind are kept first.
func (r *repair) replace(remedies []*remedy) error {
	if err := r.restoreMarkers(remedies); err != nil {
		return err
	}
	kept := make([]string, len(remedies))
	for i, m := range remedies {
		var err error
		switch {
		case len(m.unreadable) > 0:
			kept[i], err = r.keep(m.Stretch, logformat.UnreadableSuffix)
		case m.Fault == damage.Outvoted:
			kept[i], err = r.keep(m.Stretch, logformat.OutvotedSuffix)
		}
		if err == nil && m.compacted {
			err = r.file.AdmitCompacted(m.From)
		}
		if err != nil {
			return err
		}
	}
	if err := r.rewrite(remedies); err != nil {
		return err
	}
	for i, m := range remedies {
		finding := r.findingOf(m.Stretch)
		finding.Kept = kept[i]
		if len(m.unreadable) == 0 {
			r.note(finding, scrubbing.Repaired, m.how)
		}
		for _, lost := range m.unreadable {
			finding.From, finding.To = lost.from, lost.to
			r.note(finding, scrubbing.Unreadable, "no replica has a sound copy")
		}
	}
	return nil
}

// keep durably copies a stretch to a file of its own, and returns the path of that.
// If the stretch has a bad block, which may yet be read by other means, the whole old segment lives on under that name.
func (r *repair) keep(s damage.Stretch, suffix string) (string, error) {
	path := filepath.Join(r.file.Dir, logformat.SpanName(s.From, s.To, suffix))
	// An earlier try may have made this a second name of the segment.
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	if r.reader.HasBadBlock(s) {
		return path, errors.Join(os.Link(r.file.Path(logformat.LogSuffix), path), durable.Sync(r.file.Dir))
	}
	file, err := os.Create(path)
	if err != nil {
		return "", err
	}
	return path, errors.Join(r.reader.CopyTo(file, s), file.Sync(), file.Close(), durable.Sync(r.file.Dir))
}

// rewrite replaces the segment with a copy that has new indexes, and the remedies in the place of their stretches.
func (r *repair) rewrite(remedies []*remedy) error {
	settling, cancel := context.WithTimeout(r.ctx, settleTimeout)
	defer cancel()
	if err := r.file.Settle(settling); err != nil {
		return err
	}
	reader, err := damage.Open(r.file.Segment, r.source, unpaced(r.ctx))
	if err != nil {
		return r.unlessOvertaken(err)
	}
	defer reader.Close()
	return r.file.Rewrite(func(add func([]byte) error) (rewritten engine.Rewritten, err error) {
		due, replacedTo := remedies, 0
		addRemediesUpTo := func(position int) (err error) {
			for ; len(due) > 0 && due[0].Position <= position && err == nil; due = due[1:] {
				replacedTo, err = due[0].Position+due[0].Bytes, add(due[0].batches)
				if due[0].purged {
					rewritten.PurgedBelow = due[0].To
				}
			}
			return err
		}
		report, err := r.examine(reader, func(b batch.Batch, position int) error {
			if err := addRemediesUpTo(position); err != nil || position < replacedTo {
				return err
			}
			return add(b)
		})
		if err != nil {
			return rewritten, err
		}
		for _, s := range report.Stretches {
			if !slices.ContainsFunc(remedies, func(m *remedy) bool { return m.Stretch == s }) {
				return rewritten, engine.ErrOvertaken
			}
		}
		rewritten.Aborted = report.Aborted
		err = addRemediesUpTo(r.file.Bytes)
		return rewritten, err
	})
}

// outvoted is a stretch that passes every check, and the majority of replicas that agree on other batches for it.
type outvoted struct {
	damage.Stretch
	majority []int32
}

// overrule replaces stretches with the majority's batches. If that fails, the next pass finds them again.
func (f *folder) overrule(ctx context.Context, p *engine.Partition, file *engine.File, stretches []outvoted) {
	f.repairing.Lock()
	defer f.repairing.Unlock()
	defer f.save()
	r := &repair{folder: f, suspect: suspect{partition: p, base: file.Base}, ctx: ctx, file: file, source: pastCache(file)}
	if err := r.overrule(stretches); err != nil && ctx.Err() == nil {
		for _, s := range stretches {
			f.note(r.findingOf(s.Stretch), scrubbing.Differs, "cannot take the majority's batches: "+err.Error())
		}
	}
}

func (r *repair) overrule(stretches []outvoted) (err error) {
	if r.reader, err = damage.Open(r.file.Segment, r.source, unpaced(r.ctx)); err != nil {
		return err
	}
	defer r.reader.Close()
	var remedies []*remedy
	for _, s := range stretches {
		c := copying{repair: r, remedy: remedy{Stretch: s.Stretch}, brokers: s.majority}
		if err := c.run(); err != nil {
			return err
		}
		if len(c.unreadable) > 0 {
			return errors.New("they are gone")
		}
		remedies = append(remedies, &c.remedy)
	}
	return r.replace(remedies)
}

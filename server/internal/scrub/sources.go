package scrub

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/damage"
	"millrace/segment"
)

// errNotInPlace says that a replica in sync has the records, but that they cannot simply be put in the place of ours.
var errNotInPlace = errors.New("the damage cannot be repaired in its place")

// remedy is what goes in the place of a stretch.
type remedy struct {
	damage.Stretch
	batches []byte
	how     string
	// confirmed says that the batches are the ones that are there, so that the index or the history is wrong.
	confirmed bool
	// compacted says that they come from a replica that has compacted differently, and purged that this has left out tombstones.
	compacted, purged bool
	unreadable        []offsets
}

type offsets struct{ from, to int64 }

// findRemedy tries the sources in the order of their certainty. It gives records up only if every replica has said that it lacks them.
func (r *repair) findRemedy(stretch damage.Stretch) (*remedy, error) {
	if stretch.From == stretch.To || stretch.To <= r.file.Start {
		return &remedy{Stretch: stretch, batches: r.file.AppendStandIns(nil, stretch.From, stretch.To), how: "left out, as it holds no record that can be read"}, nil
	}
	var damaged []byte
	if stretch.Bytes <= damage.MaxMendedBytes {
		var err error
		if damaged, err = r.reader.Read(stretch); err != nil {
			return nil, err
		}
	}
	exact := func(batches []byte, how string) *remedy {
		return &remedy{Stretch: stretch, batches: batches, how: how, confirmed: bytes.Equal(batches, damaged)}
	}
	if own := r.otherCopy(stretch); len(own) > 0 && !bytes.Equal(own, damaged) && r.file.Fits(stretch, own) {
		return exact(own, "the disk and the page cache differed, and one was sound"), nil
	}
	others := r.othersOf(r.partition)
	c := copying{repair: r, remedy: remedy{Stretch: stretch}, damaged: damaged, brokers: others.all, inSync: others.inSync}
	copyErr := c.run()
	if copyErr == nil && len(c.unreadable) == 0 {
		return &c.remedy, nil
	}
	mended, err := r.reader.Mend(stretch, damaged)
	if err != nil {
		return nil, err
	}
	if len(mended) > 0 {
		return exact(mended, "put right by its checksum and its neighbours"), nil
	}
	for _, theirs := range c.damagedCopies {
		if spliced := r.file.Splice(stretch, damaged, theirs); spliced != nil {
			return exact(spliced, "joined with a copy that is damaged elsewhere"), nil
		}
	}
	refusesAppends := r.file.Settled && !r.file.Sealed
	if cannotAsk := r.Catalog.Current().Image.Level() < metadata.Level2; cannotAsk && refusesAppends && len(others.inSync) > 0 {
		copyErr = fmt.Errorf("%w before the upgrade is finished", errNotInPlace)
	}
	if r.reader.HasBadBlock(stretch) && r.badBlocks.mayPass(r.partition, r.base) {
		copyErr = cmp.Or(copyErr, errBadBlocks)
	}
	return &c.remedy, copyErr
}

// restoreMarkers makes the transaction markers again that were among the records which remedies give up.
func (r *repair) restoreMarkers(remedies []*remedy) error {
	var lossy []*remedy
	var starts []int64
	for _, m := range remedies {
		if len(m.unreadable) > 0 {
			lossy, starts = append(lossy, m), append(starts, m.From)
		}
	}
	if len(lossy) == 0 {
		return nil
	}
	outcomes, err := r.file.Outcomes()
	if segment.IsDamage(err) {
		return nil // A .txnindex is rebuilt only after its segment, and without it no marker's kind is known.
	} else if err != nil {
		return err
	}
	reader, err := damage.Open(r.file.Segment, r.source, unpaced(r.ctx))
	if err != nil {
		return r.unlessOvertaken(err)
	}
	defer reader.Close()
	unended, err := reader.UnendedAt(starts)
	if err := r.unlessOvertaken(err); err != nil {
		return err
	}
	for i, m := range lossy {
		m.batches = r.file.WithMarkers(m.batches, unended[i], outcomes)
	}
	return nil
}

// otherCopy returns the disk's bytes for damage in the page cache, and the other way round. It returns nil if it cannot.
func (r *repair) otherCopy(stretch damage.Stretch) []byte {
	source := damage.Cache
	if r.source != damage.Disk {
		source = damage.Disk
	}
	if stretch.Bytes > damage.MaxMendedBytes {
		return nil
	}
	reader, err := damage.Open(r.file.Segment, source, unpaced(r.ctx))
	if err != nil {
		return nil
	}
	defer reader.Close()
	content, _ := reader.Read(stretch)
	return content
}

// copying puts a remedy together from other replicas. Each may have only a part, and lack or have damaged the rest.
type copying struct {
	*repair
	remedy
	damaged         []byte // ours
	brokers, inSync []int32

	givers        []string
	damagedCopies [][]byte
}

func (c *copying) run() error {
	for from := c.From; from < c.To; {
		next, err := c.takePiece(from)
		if err != nil {
			return err
		}
		from = next
	}
	c.how = "copied from " + strings.Join(c.givers, " and ")
	return nil
}

// takePiece adds what any replica has from an offset on, or else stand-ins as far as all lack it. It returns where that ends.
func (c *copying) takePiece(from int64) (int64, error) {
	lackingTo := c.To
	var unanswered, unusable error
	for _, broker := range c.brokers {
		var p piece
		err := c.ask(c.ctx, broker, scrubbing.CopyTag, question{c.partition.ID(), from, c.To}, &p)
		if err == nil && (p.To <= from || p.To > c.To) {
			err = fmt.Errorf("broker %d answers for other offsets", broker)
		}
		switch {
		case err != nil:
			unanswered = cmp.Or(unanswered, err)
			continue
		case p.Mendable:
			unanswered = cmp.Or(unanswered, fmt.Errorf("broker %d has to repair its own copy first", broker))
			continue
		case p.Lacking:
			lackingTo, c.damagedCopies = min(lackingTo, p.To), append(c.damagedCopies, p.Damaged)
			continue
		}
		err = c.take(from, &p)
		if err == nil {
			if giver := fmt.Sprint("broker ", broker); !slices.Contains(c.givers, giver) {
				c.givers = append(c.givers, giver)
			}
			return p.To, nil
		}
		if errors.Is(err, errNotInPlace) && slices.Contains(c.inSync, broker) {
			unusable = err
		} else {
			unanswered = cmp.Or(unanswered, fmt.Errorf("broker %d has no copy that fits: %s", broker, err.Error()))
		}
	}
	if err := cmp.Or(unanswered, unusable); err != nil {
		return 0, err
	}
	c.batches, c.unreadable = c.file.AppendStandIns(c.batches, from, lackingTo), append(c.unreadable, offsets{from, lackingTo})
	return lackingTo, nil
}

// take checks a piece, and adds its batches.
func (c *copying) take(from int64, p *piece) error {
	batches, intact := damage.Split(p.Batches)
	if !intact {
		return errors.New("its batches have come damaged")
	}
	if from == c.From && p.To == c.To {
		if own := c.asStored(batches); own != nil {
			c.batches, c.confirmed = own, bytes.Equal(own, c.damaged)
			return nil
		}
	}
	if len(c.batches)+len(p.Batches) > damage.MaxMendedBytes {
		return fmt.Errorf("%w, as it is too large", errNotInPlace)
	}
	content, eitherCompacted := p.Batches, p.Gaps || c.file.Gaps
	reachesEnd := len(batches) > 0 && batches[len(batches)-1].LastOffset()+1 == p.To
	if p.Gaps && !reachesEnd {
		content = c.file.AppendPlaceholder(content, p.To-1)
	}
	segment := c.file.Segment
	segment.Gaps = p.Gaps
	sameHistory := p.LastEpoch == c.file.EpochAt(p.To-1)
	if !sameHistory || !segment.Fits(damage.Stretch{From: from, To: p.To}, content) {
		return errors.New("its offsets or leader epochs differ")
	}
	if eitherCompacted {
		if err := c.admitCompacted(from, p, batches); err != nil {
			return err
		}
	}
	c.batches = append(c.batches, content...)
	return nil
}

// asStored returns the stretch as it was, if it is made of some of another replica's batches. That may have more, if it has compacted less.
func (c *copying) asStored(theirs []batch.Batch) []byte {
	var resembling, all []byte
	for _, b := range theirs {
		all = append(all, b...)
		if rest := batch.Batch(c.damaged[len(resembling):]); len(rest) >= len(b) && b.Resembles(rest[:len(b)]) {
			resembling = append(resembling, b...)
		}
	}
	for _, candidate := range [][]byte{resembling, all} {
		isOurs := bytes.Equal(candidate, c.damaged) && c.Fault == damage.WrongEpoch
		if len(candidate) > 0 && len(candidate) == c.Bytes && (isOurs || c.file.Fits(c.Stretch, candidate)) {
			return candidate
		}
	}
	return nil
}

// admitCompacted refuses a piece that could bring back a record which a tombstone has deleted or a marker has aborted.
// Records that a later one overrides do no harm, and compaction removes them again.
func (c *copying) admitCompacted(from int64, p *piece, batches []batch.Batch) error {
	var all digest
	transactional := false
	for _, b := range batches {
		all.add(b)
		transactional = transactional || b.Transactional() && !b.Control() && b.Count() > 0
	}
	// A tombstone that the other has purged must have hidden nothing that is still here. The same goes for a marker.
	mayLackTombstones := p.PurgedBelow > from && !all.covers(damage.Stretch{From: from, To: p.To})
	weNeedThem := mayLackTombstones && (c.file.Cleaned < p.To || c.mayHaveMarker())
	mayHaveDeleted := c.file.PurgedBelow > from && p.Cleaned < c.file.PurgedBelow
	mayHaveAborted := transactional && c.file.Gaps && p.Cleaned < p.To
	if weNeedThem || mayHaveDeleted || mayHaveAborted {
		return fmt.Errorf("%w, as the replicas have compacted too differently", errNotInPlace)
	}
	c.compacted, c.purged = true, c.purged || mayLackTombstones
	return nil
}

// mayHaveMarker reports false for one batch whose header has neither of a marker's two flags.
func (c *copying) mayHaveMarker() bool {
	b := batch.Batch(c.damaged)
	return !b.Plausible(len(b)) || b.Size() != len(b) || b.Transactional() || b.Control()
}

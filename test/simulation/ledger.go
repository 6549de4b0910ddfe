package simulation

import (
	"fmt"
	"slices"

	"millrace/engine"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
)

// rule is a promise that the cluster makes.
type rule string

const (
	ruleDurability rule = "committed records stay"
	ruleOnDisk     rule = "durable records are on disk"
	ruleAgreement  rule = "replicas agree below the watermark"
	ruleReads      rule = "readers never go back"
	ruleWritten    rule = "nobody hears of records that are not written"
	ruleAccusation rule = "no sound replica is accused"
	ruleResumption rule = "only sound replicas are resumed"
	ruleProgress   rule = "the cluster recovers"
)

// violation ends a run, as a panic.
type violation struct {
	rule   rule
	atMs   int64
	detail string
}

func (v *violation) Error() string {
	return fmt.Sprintf("broken rule %q at %d ms: %s", v.rule, v.atMs, v.detail)
}

// fail ends the run.
func (w *world) fail(broken rule, format string, args ...any) {
	panic(&violation{broken, w.nowMs, fmt.Sprintf(format, args...)})
}

// breach ends the run, unless the partition has forfeited the promise. None forfeits that no sound replica is accused.
func (l *ledger) breach(broken rule, format string, args ...any) {
	if !l.forfeited || broken == ruleAccusation {
		l.world.fail(broken, format, args...)
	}
}

// ledger is the truth about one partition, which no broker sees.
type ledger struct {
	world *world
	index int32
	// committed holds every record that has been below any replica's watermark.
	committed records
	lastID    uint64

	damage    [maxBrokers + 1]damage // by broker id
	forfeited bool                   // it allows unclean elections, or has been taken beyond the bound
	hasGaps   bool                   // a salvaged leader has gaps where its followers may have records

	purged map[uint64][]int32 // by purge and then by record, the last of its tombstones that the purge has removed

	latest   []int64 // the last answer to ListOffsets, by leader epoch
	consumer consumer

	contents map[uint64]*content    // by record id; a plain record has none
	open     map[int64]*transaction // by producer id, at the end of committed
	stable   int64                  // the place of the read_committed consumer
}

// consumer keeps to the newest leader epoch that it has met, as Kafka's clients do.
type consumer struct {
	*ledger
	leaderEpoch int32
	seen        records
}

func newLedger(w *world, index int32) *ledger {
	l := &ledger{
		world: w, index: index, forfeited: w.unclean,
		purged: map[uint64][]int32{}, contents: map[uint64]*content{}, open: map[int64]*transaction{},
	}
	l.consumer = consumer{ledger: l, leaderEpoch: epochs.None}
	return l
}

func (l *ledger) newID() uint64 {
	l.lastID++
	return l.lastID
}

func (l *ledger) checkWatermark(p *partition, watermark int64) {
	if l.world.trace != nil {
		l.world.tracef("%v has watermark %d of %d", p, watermark, p.log.End())
	}
	known := l.committed.End()
	if watermark > p.log.End() || !p.log.agrees(&l.committed, min(watermark, known)) {
		l.breach(ruleAgreement, "%v has other records below its watermark %d than were committed", p, watermark)
		return
	}
	if watermark > known {
		for _, r := range p.log.list[known:watermark] {
			l.committed.append(r)
			l.audit(r)
		}
		l.checkElectable()
	}
}

// checkAcknowledged expects a record under acks=1 to be where a kill of the leader leaves it.
func (l *ledger) checkAcknowledged(p *partition, w *write, acksAll bool) {
	if f := p.host.disk.folders[l.index]; f != nil && w.offset >= f.Written() {
		l.world.fail(ruleWritten, "%v acknowledged offset %d, and is written up to %d", p, w.offset, f.Written())
	}
	if !acksAll {
		return
	}
	l.world.tally[acknowledgement]++
	if w.offset >= l.committed.End() || l.committed.list[w.offset].id != w.id {
		l.breach(ruleDurability, "%v acknowledged record %d at offset %d, where it is not committed", p, w.id, w.offset)
	}
}

// checkElectable finds a loss as soon as it is possible: whoever leads or may be elected must hold all that is committed,
// and on its disk if it is durable. A broker is excused from when it loses data until the controller can know of that.
func (l *ledger) checkElectable() {
	state, copies := l.state(), 0
	for _, b := range l.world.brokers {
		electable := slices.Contains(state.ISR, b.id) || slices.Contains(state.ELR, b.id) || slices.Contains(state.Cached, b.id)
		countedOn := electable || l.alwaysDurable() && state.CountsOn(b.id)
		if countedOn && !l.damage[b.id].mayLack {
			l.checkHeldBy(b)
		}
		if electable || l.isDamaged(b) {
			copies++
		}
	}
	if copies < l.world.copies() {
		l.breach(ruleDurability, "partition %d has only %d replicas that are electable or damaged: %+v", l.index, copies, *state)
	}
}

func (l *ledger) checkHeldBy(b *broker) {
	h := b.disk.inventory[l.index]
	mustBeOnDisk := l.alwaysDurable() || h != nil && h.mayPassForDurable()
	if mustBeOnDisk && !b.disk.wouldKeep(l.index, &l.committed) {
		l.breach(ruleOnDisk, "a power cut of broker %d would take some of the %d committed records of partition %d, which is %+v",
			b.id, l.committed.End(), l.index, *l.state())
	}
	awaitsReplay := mustBeOnDisk && b.process == nil
	if !awaitsReplay && !l.heldBy(b) {
		l.breach(ruleDurability, "broker %d lacks some of the %d committed records of partition %d, which is %+v",
			b.id, l.committed.End(), l.index, *l.state())
	}
}

func (l *ledger) heldBy(b *broker) bool {
	f, end := b.disk.folders[l.index], l.committed.End()
	return end == 0 || f != nil && f.Written() >= end && f.agrees(&l.committed, end)
}

// listOffsets asks for the latest offset. A deposed leader may be behind its successors, but none behind its predecessors.
func (l *ledger) listOffsets(p *partition) (int64, errcode.Code) {
	found, code := p.handle.End(epochs.None, false)
	if code == errcode.OffsetNotAvailable {
		l.world.note(offsetWithheld, "%v", p)
	}
	if code != errcode.None {
		return found.Offset, code
	}
	offset, epoch := found.Offset, found.LeaderEpoch
	for int(epoch) >= len(l.latest) {
		l.latest = append(l.latest, 0)
	}
	shown := slices.Max(l.latest[:epoch+1])
	if offset < shown {
		l.breach(ruleReads, "%v gives %d as the latest offset, after %d", p, offset, shown)
	}
	l.latest[epoch] = offset
	return offset, code
}

// consume reads on from a leader or a follower. The caller takes a turn.
func (l *ledger) consume(p *partition) {
	c := &l.consumer
	c.leaderEpoch = max(c.leaderEpoch, p.replica().State().LeaderEpoch)
	p.newFetch(c.seen.End(), c.leaderEpoch, c.seen.history.Latest(), c).start()
}

// answered allows that a follower is just behind. A leader must know the reader's place.
func (c *consumer) answered(p *partition, part *engine.FetchPart) {
	if part.Code != errcode.None && part.Code != errcode.OffsetOutOfRange {
		return
	}
	mustKnowPlace := p.replica().Leads() || part.Offset < p.replica().HighWatermark()
	if mustKnowPlace && (part.Divergence.Exists() || part.Code != errcode.None || !p.log.agrees(&c.seen, part.Offset)) {
		c.breach(ruleReads, "%v lacks some of the %d records that a consumer has read", p, part.Offset)
		return
	}
	for sent := part.Records.Bytes(); len(sent) > 0; sent = sent[sentRecordBytes:] {
		next := firstSent(sent)
		if !c.committed.has(next.offset, next.record) {
			c.breach(ruleReads, "%v shows %+v, which is not committed", p, next)
		}
		if next.offset == c.seen.End() {
			c.seen.append(next.record)
			c.world.tally[recordConsumed]++
		}
	}
}

package simulation

import (
	"fmt"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/epochs"
	"millrace/internal/state/replica"
)

// rule is a promise that the cluster makes.
type rule string

const (
	ruleDurability rule = "committed records stay"
	ruleOnDisk     rule = "durable records are on disk"
	ruleAgreement  rule = "replicas agree below the watermark"
	ruleReads      rule = "readers never go back"
	ruleAccusation rule = "no sound leader is accused"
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

// breach ends the run, unless the partition has forfeited the promise. None forfeits that no sound leader is accused.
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
	committed memoryLog
	lastID    uint64

	damage    [maxBrokers + 1]damage // by broker id
	forfeited bool                   // it allows unclean elections, or has been taken beyond the bound

	purged map[uint64]map[int64]int64 // by purge and then by record, the last of its tombstones that the purge has removed

	latest   map[int32]int64 // the last answer to ListOffsets, by leader epoch
	consumer consumer

	contents map[uint64]*content    // by record id; a plain record has none
	open     map[int64]*transaction // by producer id, at the end of committed
	stable   int64                  // the place of the read_committed consumer
}

// consumer keeps to the newest leader epoch that it has met, as Kafka's clients do.
type consumer struct {
	leaderEpoch int32
	seen        memoryLog
}

func newLedger(w *world, index int32) *ledger {
	return &ledger{
		world: w, index: index, forfeited: w.unclean, latest: map[int32]int64{}, consumer: consumer{leaderEpoch: epochs.None},
		purged: map[uint64]map[int64]int64{}, contents: map[uint64]*content{}, open: map[int64]*transaction{},
	}
}

func (l *ledger) checkWatermark(p *partition) {
	watermark, known := p.replica.HighWatermark(), l.committed.End()
	if watermark > p.log.End() || !p.log.agrees(&l.committed, min(watermark, known)) {
		l.breach(ruleAgreement, "%v has other records below its watermark %d than were committed", p, watermark)
		return
	}
	if watermark > known {
		for _, r := range p.log.records[known:watermark] {
			l.committed.append(r)
			l.audit(r)
		}
		l.checkElectable()
	}
}

func (l *ledger) checkAcknowledged(p *partition, w *write) {
	if w.offset >= l.committed.End() || l.committed.records[w.offset] != w.record {
		l.breach(ruleDurability, "%v acknowledged %+v at offset %d, where it is not committed", p, w.record, w.offset)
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
		if electable || l.damage[b.id].counts {
			copies++
		}
	}
	if copies < l.world.copies() {
		l.breach(ruleDurability, "partition %d has only %d replicas that are electable or damaged: %+v", l.index, copies, *state)
	}
}

func (l *ledger) checkHeldBy(b *broker) {
	h := b.disk.inventory[l.index]
	mustBeOnDisk := l.alwaysDurable() || h != nil && h.allSynced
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
	log := b.disk.logs[l.index]
	return l.committed.End() == 0 || log != nil && log.agrees(&l.committed, l.committed.End())
}

// listOffsets asks for the latest offset. A deposed leader may be behind its successors, but none behind its predecessors.
func (l *ledger) listOffsets(p *partition) (int64, errcode.Code) {
	if code := p.replica.AdmitRead(epochs.None, true); code != errcode.None {
		return epochs.None, code
	}
	offset, code := p.replica.Latest()
	if code != errcode.None {
		l.world.note(offsetWithheld, "%v", p)
		return offset, code
	}
	epoch, shown := p.replica.State().LeaderEpoch, int64(0)
	for earlier, answer := range l.latest {
		if earlier <= epoch {
			shown = max(shown, answer)
		}
	}
	if offset < shown {
		l.breach(ruleReads, "%v gives %d as the latest offset, after %d", p, offset, shown)
	}
	l.latest[epoch] = offset
	return offset, code
}

// consume reads on from a leader or a follower. A follower may just be behind; a leader must know the reader's place.
func (l *ledger) consume(p *partition) {
	c := &l.consumer
	c.leaderEpoch = max(c.leaderEpoch, p.replica.State().LeaderEpoch)
	if p.replica.AdmitRead(c.leaderEpoch, false) != errcode.None {
		return
	}
	position, watermark := c.seen.End(), p.replica.HighWatermark()
	if p.replica.Leads() || position < watermark {
		divergence, code := replica.Locate(p.log, position, c.seen.history.Latest())
		if divergence.Exists() || code != errcode.None || !p.log.agrees(&c.seen, position) {
			l.breach(ruleReads, "%v lacks some of the %d records that a consumer has read", p, position)
			return
		}
	}
	for offset := position; offset < watermark; offset++ {
		c.seen.append(p.log.records[offset])
		l.world.tally[recordConsumed]++
	}
}

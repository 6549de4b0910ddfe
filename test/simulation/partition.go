package simulation

import (
	"fmt"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// partition drives one replica as the engine does.
type partition struct {
	world   *world
	host    *process
	index   int32
	ledger  *ledger
	log     *memoryLog
	replica *replica.Replica
	failed  bool // its log is offline until the next start
	lost    bool // it has failed for lack of records, and only until the partition has a leader

	waiting []*write
	parked  []*fetch
	asking  *fetch // as follower: the one whose answer brings on the next
	resting bool   // as follower: it has all there is, and asks again when its sync ends
	syncs   syncs

	writers writers
	shard   *shard // of its latest leadership, if it is the state partition
	commits []commit
}

// commit waits for the records below an offset. Like a coordinator's write, it outlasts a small ISR.
type commit struct {
	end  int64
	then func(errcode.Code)
}

// write is a producer's record at the leader that took it.
type write struct {
	record
	offset       int64
	acknowledged bool
}

func openPartition(host *process, index int32) *partition {
	log := host.disk.logs[index]
	if log == nil {
		log = &memoryLog{}
		host.disk.logs[index] = log
	}
	if host.disk.inventory[index] == nil {
		host.disk.inventory[index] = &holding{}
	}
	w := host.world
	p := &partition{
		world: w, host: host, index: index, ledger: w.ledgers[index], log: log, syncs: syncs{caching: true},
		replica: replica.New(host.id, w.maxLagMs, min(log.savedWatermark, log.End())),
	}
	p.forgetWriters()
	p.restorePurge()
	return p
}

func (p *partition) String() string {
	return fmt.Sprintf("partition %d on broker %d", p.index, p.host.id)
}

func (p *partition) usable() bool { return !p.failed && p.host.partitions[p.index] == p }

// fail takes the log offline.
func (p *partition) fail() {
	p.failed = true
	p.host.castDoubt()
	p.host.after(0, p.settle)
}

func (p *partition) saveWatermark() { p.log.savedWatermark = p.replica.HighWatermark() }

func (p *partition) takeRole(state metadata.Partition, quorum int) {
	transition := p.replica.Update(state, quorum, p.host.image, p.log.End(), p.world.nowMs)
	switch {
	case p.failed:
	case transition == replica.BecameLeader:
		p.log.history.Begin(state.LeaderEpoch, p.log.End())
		p.confinePurge()
		if p.index == statePartition && p.world.applicationCount > 0 {
			p.loadShard()
		}
	case transition == replica.BecameFollower:
		p.log.history.DropFrom(p.log.End())
		p.ask()
	}
	p.settle()
}

func (p *partition) tick() {
	if !p.failed {
		p.replica.Tick(p.log.End(), p.world.nowMs)
	}
	p.settle()
}

// produce returns nil if the record is refused.
func (p *partition) produce(acksAll bool) *write {
	if p.replica.AdmitWrite(acksAll) != errcode.None {
		return nil
	}
	p.ledger.lastID++
	w := &write{record: record{p.ledger.lastID, p.replica.State().LeaderEpoch}, offset: p.log.End()}
	p.world.tracef("%v appends %+v at %d", p, w.record, w.offset)
	p.log.append(w.record)
	p.secure(w.offset)
	if acksAll {
		p.waiting = append(p.waiting, w)
	}
	p.settle()
	return w
}

// store appends a record with content, and returns the offset after it.
func (p *partition) store(c *content) int64 {
	p.ledger.lastID++
	p.ledger.contents[p.ledger.lastID] = c
	p.log.append(record{p.ledger.lastID, p.replica.State().LeaderEpoch})
	p.secure(p.log.End() - 1)
	p.settle()
	return p.log.End()
}

// whenCommitted calls then in an event of its own.
func (p *partition) whenCommitted(end int64, then func(errcode.Code)) {
	if c := (commit{end, then}); !p.answerCommit(c) {
		p.commits = append(p.commits, c)
	}
}

func (p *partition) answerCommit(c commit) bool {
	code, decided := p.replica.WriteOutcome(c.end)
	if !decided || code == errcode.NotEnoughReplicasAfterAppend {
		return false
	}
	p.host.after(0, func() { c.then(code) })
	return true
}

// settle does what is due after anything that may have changed a leader's state.
func (p *partition) settle() {
	if p.failed {
		p.replica.Resign()
	} else {
		if p.replica.Advance(p.answersFor(), p.world.nowMs) {
			p.watermarkMoved()
		}
		p.noteAcknowledged()
		p.waiting = slices.DeleteFunc(p.waiting, p.answerWrite)
		p.commits = slices.DeleteFunc(p.commits, p.answerCommit)
		p.parked = slices.DeleteFunc(p.parked, p.answerFetch)
	}
	change, due := p.replica.Proposal(p.world.nowMs)
	if due {
		change.Topic, change.Partition = topicID, p.index
		p.world.tracef("%v proposes %+v", p, change.ISR)
		q, command := &p.world.quorum, metadata.AlterPartitions{Broker: p.host.id, BrokerEpoch: p.host.epoch, Changes: []metadata.ISRChange{change}}
		q.receive(isrChanges, p.host.id, func() { q.propose(command) })
		p.world.provoke()
	}
}

func (p *partition) watermarkMoved() {
	p.world.tracef("%v has watermark %d of %d", p, p.replica.HighWatermark(), p.log.End())
	p.ledger.checkWatermark(p)
}

func (p *partition) answerWrite(w *write) bool {
	code, decided := p.replica.WriteOutcome(w.offset + 1)
	if decided && code == errcode.None {
		w.acknowledged = true
		p.world.note(acknowledgement, "%v, offset %d", p, w.offset)
		p.ledger.checkAcknowledged(p, w)
	}
	return decided
}

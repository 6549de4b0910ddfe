package simulation

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
)

// statePartition stands for __transaction_state. The partitions after it take the transactions' records.
const statePartition = 0

// shard runs a txn.Machine for one leader epoch of the state partition, as package coordinator does.
type shard struct {
	*partition
	epoch   int32
	machine *txn.Machine
	broken  bool // it has missed a write or a timer, and has to be loaded again
}

// tendShard loads the state partition's machine, if this broker leads that and has none that works.
func (p *process) tendShard() {
	part := p.partitions[statePartition]
	switch {
	case part == nil || !part.isEssential() || !part.usable() || !part.replica().Leads() || part.shard.current():
	case part.log.rot != nil:
		_ = part.meetRot() // The next heartbeat tries again.
	default:
		part.loadShard()
	}
}

func (p *partition) loadShard() {
	w := p.world
	s := &shard{partition: p, epoch: p.replica().State().LeaderEpoch}
	s.machine = txn.New(s, txn.Options{Mark: s.mark, Budget: txn.NewBudget(math.MaxInt32, slog.New(slog.DiscardHandler)), Transactions: config.Transactions{
		MaxTimeout: time.Hour, IDExpiration: time.Hour, ExpirationInterval: time.Hour,
		MarkerWait: time.Duration(w.markerWaitMs) * time.Millisecond,
	}})
	records := slices.Clone(w.transactions.history)
	for _, r := range p.log.list {
		if c := p.ledger.contents[r.id]; c != nil {
			records = append(records, c.status)
		}
	}
	for _, r := range records {
		if err := s.machine.Replay(coordinator.Entry{Record: r}); err != nil {
			panic(err)
		}
	}
	if slices.ContainsFunc(s.machine.List(), preparing) {
		w.note(decisionInherited, "%v", p)
	}
	p.shard = s
	s.machine.Loaded()
}

func preparing(s txn.Status) bool {
	return s.State == kmsg.TransactionStatePrepareCommit || s.State == kmsg.TransactionStatePrepareAbort
}

// current takes nil for a shard that was never loaded. Once it has reported false, it always does.
func (s *shard) current() bool {
	if s == nil {
		return false
	}
	leads := s.usable() && s.replica().Leads() && s.replica().State().LeaderEpoch == s.epoch
	s.broken = s.broken || !leads
	return !s.broken
}

func (*shard) Context() context.Context { return context.Background() }
func (s *shard) Epoch() int32           { return s.epoch }
func (s *shard) NowMs() int64           { return s.world.nowMs }
func (s *shard) Writable() bool         { return s.replica().AdmitWrite(true) == errcode.None }
func (s *shard) Post(run func())        { s.Later(0, run) }

func (s *shard) PostBrief(_ func() bool, run func()) { s.Post(run) }

func (s *shard) Later(delay time.Duration, run func()) (stop func()) {
	stopped := false
	s.host.after(max(delay.Milliseconds(), 0), func() {
		if !stopped && s.current() {
			run()
		}
	})
	return func() { stopped = true }
}

func (s *shard) Write(records ...coordinator.Record) error {
	for _, r := range records {
		value := kmsg.NewTxnMetadataValue()
		if err := value.ReadFrom(r.Value); err != nil {
			return err
		}
		s.world.tracef("%v stores %v for producer %d, epoch %d", s.partition, value.State, value.ProducerID, value.ProducerEpoch)
		s.store(s.ledger.enter(&content{status: r, producerID: value.ProducerID}, plainBatch()), nil)
		if value.State == kmsg.TransactionStatePrepareCommit {
			s.world.provokeRarely()
		}
	}
	return nil
}

func (s *shard) WhenCommitted(run func()) { s.store(nil, run) }

// store appends a batch, unless that is empty. then, unless it is nil, follows when all so far is committed.
func (s *shard) store(b batch.Batch, then func()) {
	if !s.current() {
		return
	}
	log := engine.LeaderLog{Partition: s.handle, LeaderEpoch: s.epoch}
	refusal := log.Store(b, producers.BatchInfo{}, func(code errcode.Code) {
		s.broken = s.broken || code != errcode.None
		if then != nil {
			s.Post(then)
		}
	})
	s.broken = s.broken || refusal != errcode.None
	s.host.turn()
}

// coordinate serves a request with the machine, whose reply waits for all that it has written.
func coordinate(handle func(m *txn.Machine, spareID int64, answer reply)) func(*partition, reply) {
	return func(p *partition, answer reply) {
		s := p.shard
		if !s.current() {
			answer(coded(errcode.NotCoordinator))
			return
		}
		committed := func(result txn.Result) { s.WhenCommitted(func() { answer(result) }) }
		handle(s.machine, txn.NoID, func(result txn.Result) {
			if result.NeedsID {
				s.Post(func() { handle(s.machine, p.world.transactions.newProducerID(), committed) })
			} else {
				committed(result)
			}
		})
	}
}

// mark is txn.Options.Mark, with the server's retries.
func (s *shard) mark(_ context.Context, marking txn.Marking, done func()) {
	remaining := len(marking.Partitions)
	if remaining == 0 {
		done()
	}
	decision := s.log.End() - 1
	for !s.ledger.concerns(s.log.list[decision], marking.ProducerID) {
		decision--
	}
	serve := func(p *partition, answer reply) {
		switch {
		case !p.usable():
			answer(coded(errcode.NotLeaderOrFollower))
		case !p.wouldMistake(marking, decision):
			p.writeMarker(marking, answer)
		}
	}
	var try func(index int32)
	try = func(index int32) {
		s.host.request(index, serve, func(result txn.Result) {
			if result.Code != errcode.None && result.Code != errcode.InvalidProducerEpoch {
				s.Later(retryBackoffMs*time.Millisecond, func() { try(index) })
				return
			}
			remaining--
			if remaining == 0 {
				done()
			}
		})
	}
	for _, p := range marking.Partitions {
		try(p.Index)
	}
}

package engine

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// subscriber reads partitions from their beginning, by a standing fetch.
type subscriber struct {
	t       *testing.T
	request *Fetch
	parts   []*FetchPart

	clockAheadMs int64
}

func newSubscriber(t *testing.T, partitions []*Partition) *subscriber {
	s := &subscriber{t: t, request: NewStandingFetch()}
	s.request.MinBytes, s.request.MaxBytes = 1, 1<<20
	for i, p := range partitions {
		part := &FetchPart{Partition: p, Rank: uint64(i), Entry: i, MaxBytes: 1 << 20, CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, NearbyReplica: -1}
		s.parts = append(s.parts, part)
		s.request.Include(part)
	}
	return s
}

// start makes a request on a thread. It yields the numbers of the parts that were looked at, and moves past their records.
func (s *subscriber) start(origin *Handler, maxWaitMs int64) <-chan []int {
	done := make(chan []int, 1)
	s.request.MaxWaitMs = maxWaitMs
	s.request.Done = func() {
		var looked []int
		for _, part := range s.request.Answered() {
			looked = append(looked, part.Entry.(int))
			if part.Records.Length > 0 {
				part.Offset = part.Records.NextOffset
				part.Records.Release()
				s.request.Include(part)
			}
		}
		done <- looked
	}
	origin.Post(func() {
		t := origin.onThread()
		t.clock.SteadyMs += s.clockAheadMs
		t.Fetch(s.request)
		t.clock.SteadyMs -= s.clockAheadMs
	})
	return done
}

func (s *subscriber) recordsRead() (count int64) {
	for _, part := range s.parts {
		count += part.Offset
	}
	return count
}

func TestAStandingFetchLooksOnlyAtPartitionsThatChanged(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	partitions := e.lead(specs("t", 40, nil))
	s := newSubscriber(t, partitions)
	require := func(when string, done <-chan []int, want ...int) {
		t.Helper()
		if got := receive(t, done); !slices.Equal(got, want) {
			t.Fatalf("%s it looked at %v, and not at %v", when, got, want)
		}
	}
	if first := receive(t, s.start(e.handlers[0], 0)); len(first) != len(partitions) {
		t.Fatalf("the first request looked at %v", first)
	}
	require("with nothing new", s.start(e.handlers[1], 1))

	appendBatch(t, partitions[7], kafkatest.Values("between requests"))
	require("after an append", s.start(e.handlers[0], 0), 7)
	require("after its records", s.start(e.handlers[0], 0), 7)

	waiting := s.start(e.handlers[1], forEver)
	appendBatch(t, partitions[22], kafkatest.Values("during a request"))
	require("while it waited", waiting, 22)

	s.request.Exclude(s.parts[22])
	appendBatch(t, partitions[22], kafkatest.Values("unwanted"))
	require("after an exclusion", s.start(e.handlers[0], 1))

	for _, part := range slices.Delete(s.parts, 22, 23) {
		s.request.Exclude(part)
	}
	inspect(partitions[0], func() bool { partitions[0].handler.onThread().EndFetch(s.request); return true })
	for i, p := range partitions {
		if inspect(p, func() bool { return p.owned.consumers.first != nil }) {
			t.Errorf("partition %d is still watched", i)
		}
	}
}

// A lost wake-up leaves a request waiting for ever.
func TestAStandingFetchMissesNoRecordWhicheverThreadAsks(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	partitions := e.lead(specs("t", 6, nil))
	s, random := newSubscriber(t, partitions), rand.New(rand.NewPCG(1, 0))
	const writers, appends = 2, 1500
	var acknowledged atomic.Int64
	var writing sync.WaitGroup
	defer writing.Wait()
	for writer := range uint64(writers) {
		writing.Go(func() {
			random := rand.New(rand.NewPCG(2, writer))
			for range appends {
				appendBatch(t, partitions[random.IntN(len(partitions))], kafkatest.Values("v"))
				acknowledged.Add(1)
			}
		})
	}
	for s.recordsRead() < writers*appends {
		due, maxWaitMs := acknowledged.Load(), []int64{0, 1, forEver}[random.IntN(3)]
		s.request.MinBytes = 1
		if maxWaitMs == 1 {
			s.request.MinBytes = 1 + random.IntN(500)
		}
		receive(t, s.start(e.handlers[random.IntN(len(e.handlers))], maxWaitMs))
		if s.recordsRead() < due {
			t.Fatalf("%d records were acknowledged before the request, and %d have been read", due, s.recordsRead())
		}
	}
}

func TestAnIdleFollowerLagsOnlyFromItsLastRequest(t *testing.T) {
	var proposals atomic.Int32
	e := startEngine(t, t.TempDir(), time.Hour, func(o *Options) { o.Propose = func(metadata.ISRChange) { proposals.Add(1) } })
	p := e.Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	s := newSubscriber(t, []*Partition{p})
	s.request.Follower, s.parts[0].CurrentLeaderEpoch = &metadata.Member{ID: peer, Epoch: 1}, 0
	receive(t, s.start(p.handler, 0))

	// The follower may lag for an hour. Its last request comes after two.
	s.clockAheadMs = 2 * forEver
	if looked := receive(t, s.start(p.handler, 0)); len(looked) > 0 {
		t.Fatal("an idle partition was looked at")
	}
	startWrite(t, p, forEver)
	proposalsAfter := func(delayMs int64) int32 {
		return inspect(p, func() int32 {
			p.owned.thread.clock.SteadyMs += delayMs
			p.owned.asLeader().checkISR()
			p.owned.thread.clock.SteadyMs -= delayMs
			return proposals.Load()
		})
	}
	if proposalsAfter(2*forEver+forEver/2) > 0 {
		t.Fatal("the first record after a long pause took the follower out of the ISR")
	}
	if proposalsAfter(4*forEver) == 0 {
		t.Error("a follower that has stopped stays in the ISR")
	}
}

// A leader may have to ignore a follower's report, and then find the same report sound while the request waits.
func TestAFollowerIsLeftAloneOnlyOnceItsReportIsTaken(t *testing.T) {
	p := startEngine(t, t.TempDir(), time.Hour).Open(specs("t", 1, nil))[0]
	assign(p, self, 0, self, peer)
	written := startWrite(t, p, forEver)
	fetchAsPeer(t, p, replica.Position{Offset: 1})
	receive(t, written)

	// Its log is empty and begins above the leader's, so nothing shows that the two agree.
	s := newSubscriber(t, []*Partition{p})
	s.request.Follower = &metadata.Member{ID: peer, Epoch: 1}
	s.parts[0].CurrentLeaderEpoch, s.parts[0].Offset, s.parts[0].FollowerStart = 0, 1, 1
	waiting := s.start(p.handler, forEver)
	kafkatest.Eventually(t, "the request waits", func() bool { return inspect(p, func() bool { return p.owned.followers.first != nil }) })
	if _, code := p.DeleteBefore(1); code != errcode.None {
		t.Fatalf("the deletion got code %d", code)
	}
	kafkatest.Eventually(t, "the request has seen the new start", func() bool {
		return inspect(p, func() bool { return s.parts[0].LogStartOffset == 1 })
	})
	p.handler.Post(s.request.Hurry)
	receive(t, waiting)

	receive(t, s.start(p.handler, 0))
	if lowest := inspect(p, func() int64 { return p.owned.replica.LowWatermark(1) }); lowest != 1 {
		t.Errorf("the follower begins at 1, and the deletion waits for one that begins at %d", lowest)
	}
	if looked := receive(t, s.start(p.handler, 0)); len(looked) > 0 {
		t.Error("the follower is not left alone in the end")
	}
}

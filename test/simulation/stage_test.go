package simulation

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"millrace/internal/state/metadata"
)

const (
	forever    = 100 * patienceMs
	stageLagMs = 4000
)

// stage is a world with one partition and no random faults, for a script to direct.
// The simulation's checks run throughout.
type stage struct {
	*world
	*ledger
}

// play runs a script with min.insync.replicas=2 and one record committed. The partition caches its writes, and nothing
// is synced unless a broker stops cleanly. Afterwards the cluster must recover.
func play(t *testing.T, replicas []int32, script func(s stage)) {
	t.Helper()
	playIn(t, caching, replicas, script)
}

func stageSettings() settings {
	return settings{
		brokerCount: 4, partitionCount: 1, minISR: 2, sessionMs: 2000, maxLagMs: stageLagMs, latencyMs: 1, commitMs: 1,
		syncMs: forever, checkpointMs: forever, flushMessages: never, flushMs: never, journalSyncMs: 1, journalRecords: 1000,
		fetchRecords: 1000, writeMs: 1, diskTimeoutMs: forever, writeTimeoutMs: forever, followerReads: true,
	}
}

func playIn(t *testing.T, m mode, replicas []int32, script func(s stage)) {
	t.Helper()
	given := stageSettings()
	given.modes[0] = m
	playWith(t, given, replicas, script)
}

func playWith(t *testing.T, given settings, replicas []int32, script func(s stage)) {
	t.Helper()
	var trace bytes.Buffer
	given.minReplicas = len(replicas)
	w := newWorld(given, rand.New(rand.NewPCG(1, 0)), &trace)
	err := attempt(func() {
		w.createTopic(replicas)
		s := stage{w, w.ledgers[0]}
		s.awaitLeader(replicas[0])
		s.commit()
		s.await("the replicas are equal", s.converged)
		script(s)
		w.recoverFully()
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, &trace)
	}
}

func (s stage) expect(holds bool, what string) {
	if !holds {
		s.fail("the scenario's expectation", "%s; the partition is %+v", what, *s.state())
	}
}

func (s stage) replicaOn(id int32) *partition { return s.broker(id).serving(0) }

func (s stage) awaitLeader(id int32) {
	s.await("there is a new leader", func() bool { return s.leader() != nil && s.state().Leader == id })
}

func (s stage) awaitISR(ids ...int32) {
	s.await("the ISR has changed", func() bool { return slices.Equal(slices.Sorted(slices.Values(s.state().ISR)), ids) })
}

func (s stage) awaitUnfenced(id int32) {
	s.await("the broker is unfenced", func() bool { return s.quorum.image.Eligible(id, s.broker(id).process.epoch) })
}

// write sends the leader a record with acks=all.
func (s stage) write() *write {
	w := s.leader().produce(true)
	s.leader().host.turn()
	s.expect(w.offset >= 0, "the leader takes a write")
	return w
}

func (s stage) commit() *write {
	w := s.write()
	s.await("the write is acknowledged", func() bool { return w.acknowledged })
	return w
}

// commitBehindFollowersBacks has a record acknowledged while no follower learns the watermark that covers it.
func (s stage) commitBehindFollowersBacks() *write {
	state := s.state()
	s.await("the followers wait for records", func() bool { return s.leader().host.engine.WaitingFetches() == len(state.ISR)-1 })
	w := s.write()
	for _, id := range state.ISR {
		s.block(fetchResponses, state.Leader, id, forever) // the record itself is already under way
	}
	s.await("the write is acknowledged", func() bool { return w.acknowledged })
	for _, id := range state.ISR {
		s.expect(id == state.Leader || s.replicaOn(id).replica().HighWatermark() == w.offset, "the followers' watermarks are stale")
	}
	return w
}

// handTo makes a member of the ISR the preferred leader, and has it elected.
func (s stage) handTo(id int32) {
	others := slices.DeleteFunc(slices.Clone(s.state().Replicas), func(other int32) bool { return other == id })
	s.reassign(0, append([]int32{id}, others...))
	s.await("the replicas are reordered", func() bool { return s.state().Replicas[0] == id })
	s.electPreferred()
	s.awaitLeader(id)
}

// dropFromISR stops a follower's fetches to the leader until it has been left out for lagging.
func (s stage) dropFromISR(id int32) {
	s.block(fetchRequests, id, s.state().Leader, forever)
	s.commit()
	s.commit()
	s.expect(!slices.Contains(s.state().ISR, id), "the lagging follower is out of the ISR")
}

func (s stage) holds(id int32, w *write) bool {
	f := s.broker(id).disk.folders[0]
	return f != nil && w.offset < f.End() && f.list[w.offset].id == w.id
}

func (s stage) leaderless() bool { return s.state().Leader == metadata.NoLeader }

func nothingUnsynced(int64) int64 { return 0 }

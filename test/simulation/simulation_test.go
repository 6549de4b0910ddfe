package simulation

import (
	"bytes"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	seedCount = flag.Uint64("sim.seeds", 200, "how many seeds to run")
	firstSeed = flag.Uint64("sim.from", 1, "the first of those seeds")
	duration  = flag.Duration("sim.duration", 0, "run seeds from a random start for this long instead")
	replay    = flag.Uint64("sim.replay", 0, "run only this seed, and print its trace")
	onlyRule  = flag.String("sim.rule", "", "run only the seeds with transactions, and pass those that break another rule than this")
)

// TestMain spares the garbage collector, which would otherwise run all the time on so small a heap.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

func TestSeeds(t *testing.T) {
	if *replay != 0 {
		if _, err := Run(*replay, os.Stdout); err != nil {
			t.Fatal(err)
		}
		return
	}
	first, last, deadline := *firstSeed, *firstSeed+*seedCount-1, time.Now().Add(*duration)
	if *duration > 0 {
		first, last = 1+rand.Uint64N(1<<48), math.MaxUint64
	}
	var taken, passed atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for !t.Failed() && (*duration == 0 || time.Now().Before(deadline)) {
				seed := first + taken.Add(1) - 1
				if seed > last {
					return
				}
				if *onlyRule != "" && seed%transactionalEvery != 0 {
					continue
				}
				if _, err := Run(seed, nil); err != nil && strings.Contains(err.Error(), *onlyRule) {
					t.Errorf("seed %d: %v\nreplay it with: go test ./test/simulation -run TestSeeds -sim.replay %[1]d", seed, err)
					return
				}
				passed.Add(1)
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds passed, starting from %d", passed.Load(), first)
}

func TestASeedReplaysIdentically(t *testing.T) {
	var previous []byte
	for seed := range uint64(5) {
		var first, second bytes.Buffer
		traced, _ := Run(seed, &first)
		_, _ = Run(seed, &second)
		untraced, _ := Run(seed, nil)
		switch {
		case !bytes.Equal(first.Bytes(), second.Bytes()):
			t.Errorf("two runs of seed %d have different traces", seed)
		case !maps.Equal(traced, untraced):
			t.Errorf("tracing changes seed %d: %v, but %v without", seed, traced, untraced)
		case bytes.Equal(first.Bytes(), previous):
			t.Errorf("seed %d has the trace of the seed before", seed)
		}
		previous = first.Bytes()
	}
}

func TestFaultsAndElectionsOccur(t *testing.T) {
	const seeds, atLeast = 100, 3
	runsWith := Tally{}
	for seed := range uint64(seeds) {
		tally, _ := Run(seed, nil)
		for what := range tally {
			runsWith[what]++
		}
	}
	expected := []Occurrence{
		lostMessage, repeatedMessage, delayedMessage, unsyncedDropped, electionFromISR, electionFromELR, electionOfLastResort,
		isrShrank, isrGrew, replicaRemoved, truncation, offsetWithheld, acknowledgement, recordConsumed,
		transactionCommitted, abortedSkipped, decisionInherited, producerFenced, producerStalled, producerCrashed, epochsExhausted,
		lateWrite, batchRepeated, markerRefused, verificationOvertaken,
		tombstonePurged, purgePutOff, purgeAdopted, copiedAnew, lossFound, levelRaisedInStorm,
		recordJournaled, recordReplayed, journalFull, journalFreed, journalSyncFailed, tailRewritten, promisesForfeited, ledAfterOutage,
		unwrittenDropped, roomAwaited, coldRead, diskRefused, declaredHung, replicaSuspended, replicaResumed,
		rotMet, rotRepaired, rotAbandoned, replicaRefilled,
	}
	for _, f := range faults() {
		expected = append(expected, f.name)
	}
	for _, what := range expected {
		if t.Logf("%3d runs with: %s", runsWith[what], what); runsWith[what] < atLeast {
			t.Errorf("%q occurs in only %d of %d runs", what, runsWith[what], seeds)
		}
	}
}

package bench

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
	"millrace/server"
)

// embeddedSession is on a millrace in this process.
func embeddedSession(t *testing.T) *session {
	t.Helper()
	dir := t.TempDir()
	broker, err := server.Start(server.Config{
		Settings: map[string]string{
			"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": dir, "admin.listener": "", "log.retention.check.interval.ms": "20",
			rebalanceDelay: "200",
		},
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	cluster, err := load.Connect(t.Context(), broker.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cluster.Close()
		if err := broker.Close(); err != nil {
			t.Error(err)
		}
	})
	return &session{
		plan:    Plan{Duration: 20 * time.Millisecond, MaxBytes: 16 << 20, Progress: io.Discard},
		target:  Target{Addr: broker.Addr(), PIDs: []int{os.Getpid()}, DataDir: dir},
		cluster: cluster,
		basis:   2000,
	}
}

// twoRounds returns the figures of a stage.
func twoRounds(t *testing.T, s *session, stage stage) ([]report.Figure, error) {
	var total load.Sample
	err := stage(t.Context(), s, func(run round) error {
		for range 2 {
			sample, err := run(s.plan.Duration)
			if err != nil {
				return err
			}
			total.Add(sample)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.workload.figures(total), nil
}

func wantGoalsMeasured(t *testing.T, w Workload, figures []report.Figure, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for _, figure := range figures {
		mayBeZero := figure.Measure == idleCPU || strings.HasPrefix(figure.Measure, worstPart) && strings.HasSuffix(figure.Measure, "%")
		if valid := figure.Value > 0 || figure.Value == 0 && mayBeZero; !valid || math.IsInf(figure.Value, 0) {
			t.Errorf("%s is %v", figure.Measure, figure.Value)
		}
	}
	for _, goal := range w.goals {
		if !slices.ContainsFunc(figures, func(f report.Figure) bool { return f.Measure == goal.measure }) {
			t.Errorf("the goal for %q has no figure", goal.measure)
		}
	}
}

func TestStagesMeasureWhatTheirGoalsNameAndLeaveNoTopic(t *testing.T) {
	s := embeddedSession(t)
	for _, w := range []Workload{
		smallRequests("small", javaDepth), keyed(15), compressed(wire.LZ4), compressed(wire.Zstd), tailing(3), flushed(),
		leaderAcked(), keyedSynced(15), halfPeak(), tenfoldData(), endToEndWhileScrubbing(1000), soak(8 << 20),
	} {
		t.Run(w.Name, func(t *testing.T) {
			s.workload = w
			figures, err := twoRounds(t, s, w.stage)
			wantGoalsMeasured(t, w, figures, err)
			if holdsTopic(s.target.DataDir, "millrace-perf-") {
				t.Error("a topic is left")
			}
		})
	}
}

func TestTrialsMeasureWhatTheirGoalsName(t *testing.T) {
	binary, err := BuildMillrace(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, w := range []Workload{memory(), manyPartitions(2, 5)} {
		plan := Plan{Workloads: []Workload{w}, Runs: 1, Duration: 20 * time.Millisecond, MaxBytes: 4 << 20, Progress: t.Output()}
		results, err := takeTurns(t.Context(), plan, t.TempDir(), &Millrace{Binary: binary, Backend: "auto"})
		if err != nil {
			t.Fatal(err)
		}
		wantGoalsMeasured(t, w, figuresOf(results, 0).Figures, nil)
	}
}

func TestALateGeneratorHasAFootnote(t *testing.T) {
	for lag, want := range map[int64]bool{40: false, 60: true} {
		sample := load.Sample{Latency: hdrhistogram.New(1, 1000, 3), SendLag: hdrhistogram.New(1, 1000, 3)}
		if err := errors.Join(sample.Latency.RecordValue(100), sample.SendLag.RecordValue(lag)); err != nil {
			t.Fatal(err)
		}
		if got := latencyFigures(sample)[1]; slices.Contains(got.Caveats, generatorLate) != want {
			t.Errorf("late by %d of 100: got %+v", lag, got)
		}
	}
}

func TestFloorsMeasureWhatTheGoalsName(t *testing.T) {
	for _, w := range []Workload{bulkProduce(16), bulkProduce(512), bulkFetch(), smallSerial(), tailing(3)} {
		s := &session{plan: Plan{Duration: 20 * time.Millisecond, MaxBytes: 16 << 20}, target: Target{DataDir: t.TempDir()}, workload: w}
		figures, err := twoRounds(t, s, w.floor)
		if err != nil || !slices.ContainsFunc(figures, func(f report.Figure) bool { return f.Measure == w.goals[0].measure && f.Value > 0 }) {
			t.Errorf("%s: got %v, %v", w.Name, figures, err)
		}
	}
}

func TestABacklogIsColdOrRefused(t *testing.T) {
	s := embeddedSession(t)
	s.workload = halfPeakWithBacklog()
	figures, err := twoRounds(t, s, s.workload.stage)
	if errors.Is(err, errNotCold) && (os.Getuid() != 0 || host.Filesystem(s.target.DataDir) != "ext4") {
		return // which is right where the pages cannot be taken
	}
	wantGoalsMeasured(t, s.workload, figures, err)
}

func TestEvictRefusesPagesThatStay(t *testing.T) {
	const size = 1 << 20
	s := &session{target: Target{DataDir: t.TempDir()}}
	file, err := os.Create(filepath.Join(s.target.DataDir, "backlog-0.log"))
	if err != nil {
		t.Fatal(err)
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(err, file.Truncate(size), file.Close()); err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(mapping) //nolint:errcheck // holds no data
	clear(mapping)
	if err := s.evict("backlog", size); !errors.Is(err, errNotCold) {
		t.Errorf("got %v", err)
	}
}

func TestDriftAndGrowthCompareTheRightParts(t *testing.T) {
	var whole load.Sample
	for i := range int64(6) {
		part := load.Sample{Batches: 1, BrokerCPU: time.Duration(1 + 2*(i%2)), Memory: 10 + i, Latency: hdrhistogram.New(1, 1000, 3)}
		part.Stalls.Blocked = float64(i) / 10
		if err := part.Latency.RecordValue(100 * (i + 1)); err != nil {
			t.Fatal(err)
		}
		whole.Add(part)
		whole.Parts = append(whole.Parts, part)
	}
	got := map[string]float64{}
	for _, figure := range append(soakFigures(whole), tenfoldFigures(whole)...) {
		got[figure.Measure] = figure.Value
	}
	for measure, want := range map[string]float64{
		p99Drift: 3, memoryDrift: 15.0 / 11, costGrowth: 3, worstPart + "busiest thread blocked, %": 50,
	} {
		if math.Abs(got[measure]-want) > 1e-9 {
			t.Errorf("%s is %v, want %v", measure, got[measure], want)
		}
	}
}

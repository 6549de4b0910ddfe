package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"millrace/internal/storage/journal"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	// usualJournalBytes sizes the load for a build that has no journal.
	usualJournalBytes = 256 << 20

	slowestRecovery = "slowest, exec until all serve their last batch, s"
	fullestJournal  = "batches in the journal at the fullest kill, MiB"
	journalNotFull  = "At every kill, the batches in the journal came to under half of `log.journal.bytes`."
)

// journalFills are the bytes written before each kill, in journals. Checkpoints free a journal while it fills, at
// moments that a client cannot see, so the kills are spread over its first lap and the next.
var journalFills = []float64{0.45, 0.7, 0.9, 1.4, 2}

func recovery(partitions int) Workload {
	return Workload{
		Name:  "recovery",
		title: fmt.Sprintf("Recovery after kill -9 under keyed load over %s partitions", report.Number(float64(partitions))),
		trials: func(ctx context.Context, s *session) ([]report.Figure, error) {
			return recoveryTrial(ctx, s, partitions)
		},
		method: method{
			own: &ownBroker{perRun: true}, millraceOnly: true, runs: 1, diskBytes: 8 << 30,
			durableGoals: []goal{{measure: slowestRecovery, below: 2}},
		},
	}
}

func recoveryTrial(ctx context.Context, s *session, partitions int) ([]report.Figure, error) {
	journalBytes, err := s.journalLimit(ctx)
	if err != nil {
		return nil, err
	}
	caching, err := s.cluster.BrokerSetting(ctx, WriteCaching)
	if err != nil {
		return nil, err
	}
	producers := keyedProducers(partitions)
	topic, err := s.primedTopic(ctx, partitions, producers)
	if err != nil {
		return nil, err
	}
	var seconds []float64
	var fullest int64
	for _, fill := range journalFills {
		sample, err := producers.Run(ctx, topic, load.Window{Duration: longestFill, MaxBytes: int64(fill * float64(journalBytes))})
		if err != nil {
			return nil, err
		}
		held, err := s.killAndReadJournal()
		if err != nil {
			return nil, err
		}
		start, err := s.restart(ctx)
		if err != nil {
			return nil, err
		}
		if err := topic.AwaitLastBatches(ctx, producers.Batch); err != nil {
			return nil, err
		}
		took := time.Since(start).Seconds()
		seconds, fullest = append(seconds, took), max(fullest, held)
		s.plan.progress(s.label, "killed after %.0f MiB with %.0f MiB in the journal, and served after %s s",
			mebibytes(sample.Bytes), mebibytes(held), report.Number(took))
	}
	slowest := figure(slowestRecovery, report.Lower, slices.Max(seconds))
	if caching == "false" && fullest < journalBytes/2 {
		slowest.Caveats = []string{journalNotFull}
	}
	return s.shown(slowest,
		figure("quickest, s", report.Neutral, slices.Min(seconds)),
		figure(fullestJournal, report.Neutral, mebibytes(fullest))), nil
}

func (s *session) journalLimit(ctx context.Context) (int64, error) {
	value, err := s.cluster.BrokerSetting(ctx, "log.journal.bytes")
	if err != nil || value == "" {
		return usualJournalBytes, err
	}
	return strconv.ParseInt(value, 10, 64)
}

// killAndReadJournal returns the bytes of the batches that the broker has left in its journal.
func (s *session) killAndReadJournal() (held int64, err error) {
	if err := s.target.process.Kill(); err != nil {
		return 0, err
	}
	dataDir := filepath.Join(s.target.DataDir, "data")
	contents, err := journal.Read(dataDir)
	if err != nil {
		return 0, err
	}
	for _, entries := range contents.Entries {
		for _, entry := range entries {
			held += int64(len(entry.Batches))
		}
	}
	if err := errors.Join(errors.Join(contents.Damage...), contents.Close()); err != nil {
		return 0, err
	}
	// The broker writes past the page cache, so this reading must not spare the recovery its own.
	return held, evictFolder(filepath.Join(dataDir, journal.FolderName))
}

// evictFolder accepts a folder that does not exist.
func evictFolder(dir string) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		_, evictErr := host.Evict(filepath.Join(dir, file.Name()), 0)
		err = errors.Join(err, evictErr)
	}
	return err
}

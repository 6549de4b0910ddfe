package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	// scrubRate is the default of log.scrub.bytes.per.second.
	scrubRate = 8 << 20
	// scrubbedSegmentBytes leaves nearly all of the data in sealed segments, which are read from the disk and not the cache.
	scrubbedSegmentBytes = 4 << 20
)

// endToEndWhileScrubbing gives half of each round to either case, so that both see the same broker at nearly the same time.
func endToEndWhileScrubbing(rate int) Workload {
	return Workload{
		Name:    "latency-scrubbing",
		title:   fmt.Sprintf("End to end at %d records/s, without and with scrubbing", rate),
		figures: scrubbingFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) (err error) {
			stored, err := s.cluster.CreateTopicWith(ctx, 1, load.Setting{Name: "segment.bytes", Value: strconv.Itoa(scrubbedSegmentBytes)})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, s.dropTopic(ctx, stored)) }()
			const spareSeconds = 1.5 // for making and deleting a round's topic
			if _, _, err := s.fill(ctx, stored, int64((s.plan.Duration.Seconds()/2+spareSeconds)*scrubRate)); err != nil {
				return err
			}
			return endToEnd(rate).stage(ctx, s, func(run round) error { return use(s.withoutAndWithScrubbing(ctx, run)) })
		},
	}
}

func (s *session) withoutAndWithScrubbing(ctx context.Context, run round) round {
	return func(duration time.Duration) (both load.Sample, err error) {
		half := min(duration, s.plan.Duration) / 2
		quiet, err := run(half)
		if err != nil {
			return load.Sample{}, err
		}
		var scrubbed load.Sample
		began := time.Now()
		var took time.Duration
		readBytes, err := s.cluster.WhileScrubbing(ctx, func() (err error) {
			scrubbed, err = run(half)
			took = time.Since(began)
			return err
		})
		if err != nil {
			return load.Sample{}, err
		}
		scrubbed.BesideBytes = int64(float64(readBytes) * scrubbed.Elapsed.Seconds() / took.Seconds())
		both.Add(quiet)
		both.Add(scrubbed)
		both.Parts = []load.Sample{quiet, scrubbed}
		return both, nil
	}
}

func scrubbingFigures(s load.Sample) []report.Figure {
	quiet, scrubbed := s.Halves()
	return []report.Figure{
		figure(p99, report.Lower, p99Of(quiet)),
		figure("the same while scrubbing", report.Lower, p99Of(scrubbed)),
		figure("growth of p99, times", report.Neutral, p99Of(scrubbed)/p99Of(quiet)),
		figure("scrubbed, MiB/s", report.Neutral, float64(scrubbed.BesideBytes)/scrubbed.Elapsed.Seconds()/(1<<20)),
	}
}

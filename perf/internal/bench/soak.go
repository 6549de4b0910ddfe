package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	soakTime        = 10 * time.Minute
	soakPart        = 10 * time.Second
	soakMemoryLimit = 2 << 30
	retentionLag    = 8 << 30 // bytes beyond the limit: several checks' worth of writes on a fast disk
	probeRate       = 500

	p99Drift    = "p99, last third over first"
	memoryDrift = "memory, last third over first"
	worstPart   = "worst 10 s: "
)

// soak keeps so many bytes in each partition. At 1 GiB they come to twice the memory limit.
func soak(retained int64) Workload {
	return Workload{
		Name:    "soak",
		title:   "Sustained writes with retention deleting, beyond the page cache",
		figures: soakFigures,
		stage: func(ctx context.Context, s *session, use func(round) error) error {
			return stageSoak(ctx, s, retained, use)
		},
		method: method{
			own:       &ownBroker{settings: map[string]string{"log.retention.check.interval.ms": "1000"}, memoryLimit: soakMemoryLimit, perRun: true},
			diskBytes: retained*bulkConnections + retentionLag,
			runs:      1,
			duration:  soakTime,
			goals:     []goal{{measure: byteRate, ratio: 1}, {measure: p99Drift, below: 1.25}, {measure: memoryDrift, below: 1.1}},
		},
	}
}

// soaker floods one topic, and times a trickle of records through another.
type soaker struct {
	*session
	flood    load.Flood
	probed   *load.Topic
	retained int64 // in all partitions
}

func stageSoak(ctx context.Context, s *session, retained int64, use func(round) error) (err error) {
	flooded, err := s.cluster.CreateTopicWith(ctx, bulkConnections,
		load.Setting{Name: "retention.bytes", Value: strconv.FormatInt(retained, 10)},
		load.Setting{Name: "segment.bytes", Value: strconv.FormatInt(retained/8, 10)},
		load.Setting{Name: "file.delete.delay.ms", Value: "500"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.dropTopic(ctx, flooded)) }()
	return s.withTopic(ctx, 1, func(probed *load.Topic) error {
		soaker := soaker{s, load.Flood{Producers: bulkProducers(16), Topic: flooded}, probed, retained * bulkConnections}
		if err := soaker.fillUp(ctx); err != nil {
			return err
		}
		return use(func(duration time.Duration) (load.Sample, error) { return soaker.run(ctx, duration) })
	})
}

// fillUp writes until retention deletes.
func (s soaker) fillUp(ctx context.Context) error {
	for {
		if _, err := s.flood.Run(ctx, s.flood.Topic, load.Window{Duration: time.Second, MaxBytes: s.retained / 4}); err != nil {
			return err
		}
		deleted, err := s.checkRetention(ctx)
		if err != nil || deleted {
			return err
		}
	}
}

// checkRetention fails before a broker that does not delete can fill the disk.
func (s soaker) checkRetention(ctx context.Context) (hasDeleted bool, err error) {
	kept, deleted, err := s.flood.Topic.Retained(ctx, s.flood.Batch)
	if err == nil && kept > s.retained+retentionLag {
		err = fmt.Errorf("retention does not keep up: the topic holds %d MiB, and should keep %d", kept>>20, s.retained>>20)
	}
	return deleted > 0, err
}

func (s soaker) run(ctx context.Context, duration time.Duration) (whole load.Sample, err error) {
	probe := load.Paced{Batch: wire.SingleRecord(smallValueSize), Rate: probeRate, Beside: s.flood}
	parts := max(1, duration/soakPart)
	for range parts {
		var part load.Sample
		finishWatch := host.WatchStalls(s.target.PIDs)
		part.Memory, err = s.peakMemory(func() error {
			sample, err := probe.Run(ctx, s.probed, s.window(duration/parts))
			part.Add(sample)
			return err
		})
		part.Stalls = finishWatch()
		if err == nil {
			_, err = s.checkRetention(ctx)
		}
		if err != nil {
			return load.Sample{}, err
		}
		part.Batches, part.Bytes = part.BesideBytes/int64(len(s.flood.Batch.Bytes)), part.BesideBytes
		whole.Add(part)
		whole.Parts = append(whole.Parts, part)
		if parts > 1 {
			s.plan.progress(s.label, "%v of %v: %.0f MiB/s; p99 %.0f µs; %.0f MiB of memory; %s",
				whole.Elapsed.Round(time.Second), duration, byteThroughput(part).Value, p99Of(part), mebibytes(part.Memory), describeStalls(part))
		}
	}
	return whole, nil
}

// soakFigures has no generator's share, as the loop spins to keep the probe's time.
func soakFigures(s load.Sample) []report.Figure {
	var early, late load.Sample
	for i := range (len(s.Parts) + 2) / 3 {
		early.Add(s.Parts[i])
		late.Add(s.Parts[len(s.Parts)-1-i])
	}
	return slices.Concat(
		[]report.Figure{byteThroughput(s)},
		brokerFigures(s, figure(byteCost, report.Lower, s.BrokerCPU.Seconds()/(float64(s.Bytes)/(1<<30)))),
		[]report.Figure{
			figure(p99, report.Lower, p99Of(s)),
			figure(p99Drift, report.Neutral, p99Of(late)/p99Of(early)),
			figure("process memory, MiB", report.Lower, mebibytes(s.Memory)),
			figure(memoryDrift, report.Neutral, float64(late.Memory)/float64(early.Memory)),
		},
		worstPartFigures(s.Parts))
}

// worstPartFigures say what went on in the part with the highest p99, so that a result names the cause of a bad spell.
func worstPartFigures(parts []load.Sample) []report.Figure {
	worst := slices.MaxFunc(parts, func(a, b load.Sample) int { return cmp.Compare(p99Of(a), p99Of(b)) })
	figures := []report.Figure{figure(worstPart+p99, report.Neutral, p99Of(worst))}
	for _, cause := range stallsOf(worst) {
		explaining := figure(worstPart+cause.name+", %", report.Neutral, 100*cause.share)
		if cause.place != "" {
			explaining.Caveats = []string{"That thread was most often blocked in the kernel's `" + cause.place + "`."}
		}
		figures = append(figures, explaining)
	}
	return figures
}

// stall is one thing that can hold up a broker, with its share of a part's time.
type stall struct {
	name  string
	share float64
	place string // in the kernel, if that is known
}

func stallsOf(part load.Sample) []stall {
	return []stall{
		{name: "stolen by the host", share: part.StolenCPU.Seconds() / part.Elapsed.Seconds()},
		{name: "disk busy", share: part.DiskBusy.Seconds() / part.Elapsed.Seconds()},
		{name: "CPU pressure", share: part.Stalls.CPU},
		{name: "I/O pressure", share: part.Stalls.IO},
		{name: "memory pressure", share: part.Stalls.Memory},
		{name: "busiest thread blocked", share: part.Stalls.Blocked, place: part.Stalls.BlockedIn},
	}
}

func describeStalls(part load.Sample) string {
	var all []string
	for _, cause := range stallsOf(part) {
		text := fmt.Sprintf("%s %.0f%%", cause.name, 100*cause.share)
		if cause.place != "" {
			text += ", most often in " + cause.place
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

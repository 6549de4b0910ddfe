package bench

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// allowance is what a workload takes of a run that has a deadline, with Kafka and both modes at three runs of 3 s.
type allowance struct {
	fixed  time.Duration // all but Kafka's warm-up
	warmup time.Duration // what a Kafka needs that has run the workloads before; 0 if Kafka takes no part
}

// What a Kafka that has just started needs on top of a workload's allowance.
const (
	coldBrokerWarmup  = 60 * time.Second
	coldClusterWarmup = 180 * time.Second
)

// publishedRows is the run behind BENCHMARKS.md, in its order. The everyday loads come first, so that a run which is
// cut off has them. All the rows on one kind of broker are together, so that only one Kafka and one Kafka cluster have
// to be warmed. small leads the rows on one broker because its many requests get Kafka's code compiled soonest.
var publishedRows = []struct {
	name                        string
	fixedSeconds, warmupSeconds int
	mostRuns                    int
}{
	{name: "services-replicated", fixedSeconds: 130, warmupSeconds: 60},
	{name: "services-replicated-java", fixedSeconds: 135, warmupSeconds: 45},
	{name: "small", fixedSeconds: 80, warmupSeconds: 30},
	{name: "services", fixedSeconds: 95, warmupSeconds: 75},
	{name: "pipeline", fixedSeconds: 100, warmupSeconds: 60},
	{name: "services-java", fixedSeconds: 135, warmupSeconds: 40},
	{name: "pipeline-java", fixedSeconds: 135, warmupSeconds: 40},
	{name: "transactions-paced", fixedSeconds: 75, warmupSeconds: 60},
	{name: "tailing", fixedSeconds: 90, warmupSeconds: 40},
	{name: "small-serial", fixedSeconds: 80, warmupSeconds: 15},
	{name: "keyed", fixedSeconds: 105, warmupSeconds: 40},
	{name: "produce-16k", fixedSeconds: 130, warmupSeconds: 25},
	{name: "fetch", fixedSeconds: 95, warmupSeconds: 15},
	{name: "idle-partitions", fixedSeconds: 150},
	{name: "topic-churn", fixedSeconds: 130},
	{name: "tenfold-partitions", fixedSeconds: 75},
	{name: "memory", fixedSeconds: 55, mostRuns: 1}, // it hardly varies, and each run starts a Kafka
}

// Published returns the workloads of the run behind BENCHMARKS.md, for a Plan with a Deadline.
func Published() (published []Workload, err error) {
	all := workloads(0)
	for _, row := range publishedRows {
		at := slices.IndexFunc(all, func(w Workload) bool { return w.Name == row.name })
		if at < 0 {
			return nil, fmt.Errorf("there is no workload %q to publish", row.name)
		}
		w := all[at]
		w.allowance = allowance{fixed: time.Duration(row.fixedSeconds) * time.Second, warmup: time.Duration(row.warmupSeconds) * time.Second}
		w.prewarmed = false // the allowance has that in it
		w.runs = cmp.Or(row.mostRuns, w.runs)
		if w.comparesItself() {
			own := *cmp.Or(w.own, &ownBroker{})
			own.perRun = true
			w.own, w.millraceOnly = &own, true
		}
		published = append(published, w)
	}
	return published, nil
}

// comparesItself reports that no goal needs Kafka.
func (w Workload) comparesItself() bool {
	return !slices.ContainsFunc(slices.Concat(w.goals, w.durableGoals), func(g goal) bool { return g.ratio > 0 })
}

// warmupLimit shares out the time that the remaining workloads leave before the deadline, by what Kafka needs for
// each. What one does not use goes to the later ones. When time is short, the last workloads are lost before
// Kafka is measured cold.
func (s *schedule) warmupLimit(w Workload, now time.Time) time.Duration {
	if s.plan.Deadline.IsZero() || w.allowance.warmup == 0 {
		return s.plan.Warmup
	}
	warmKind := s.upKind
	if len(s.up) == 0 {
		warmKind = unshared
	}
	own := w.warmupNeeded(warmKind)
	spare, needed := s.plan.Deadline.Sub(now), time.Duration(0)
	for _, remaining := range slices.Concat([]Workload{w}, s.pending) {
		spare -= remaining.allowance.fixed
		needed += remaining.warmupNeeded(warmKind)
		warmKind = remaining.brokerKind()
	}
	share := time.Duration(float64(own) * spare.Seconds() / needed.Seconds())
	return min(s.plan.Warmup, max(share, own/2))
}

// warmupNeeded takes the kind of the brokers that have run the workload before.
func (w Workload) warmupNeeded(before brokerKind) time.Duration {
	isWarm := before == w.brokerKind() && before != unshared
	switch {
	case isWarm, w.allowance.warmup == 0:
		return w.allowance.warmup
	case w.Needs == OneBroker:
		return w.allowance.warmup + coldBrokerWarmup
	default:
		return w.allowance.warmup + coldClusterWarmup
	}
}

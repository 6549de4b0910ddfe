// Package bench holds the benchmark's method: the workloads, the warm-up, and the turns that brokers take.
package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
	"millrace/perf/internal/wire"
)

const (
	smallValueSize   = 100
	smallConnections = 50
	smallPartitions  = 10
	bulkConnections  = 4 // each with a partition of its own
	javaDepth        = 5 // the Java producer's max.in.flight.requests.per.connection
)

// round loads the broker for at most the given time.
type round func(time.Duration) (load.Sample, error)

// Workload is one kind of load. Those that share a name are selected together.
type Workload struct {
	Name    string
	title   string
	Needs   Needs
	TLS     bool // it needs one broker, started for it
	figures figureSet
	// stage prepares the broker, hands use the means to run rounds, and cleans up.
	stage func(ctx context.Context, s *session, use func(round) error) error
	// trials takes the place of stage and figures where there are no rounds.
	trials func(context.Context, *session) ([]report.Figure, error)
	// prewarmed says that the workload before it has run the same code, so that a shorter warm-up must do.
	prewarmed bool
	method
}

// Needs is what a workload asks of its target.
type Needs int

// The needs, from the least.
const (
	OneBroker  Needs = iota
	AnyCluster       // of three brokers or more
	OwnCluster       // whose processes it may stop and kill
)

func workloads(rate int) []Workload {
	return []Workload{
		smallRequests("small", javaDepth),
		smallRequests("small-serial", 1),
		bulkProduce(16),
		bulkProduce(512),
		bulkFetch(),
		endToEnd(rate),
		transactions("transactions", "Transactions", OneBroker),
		replicatedSmall(),
		replicatedBulk(),
		transactions("replicated-transactions", "Three replicas, transactions", AnyCluster),
		failover(), // the cluster's last, as it leaves a node dead
		overTLS(bulkProduce(16)),
		overTLS(bulkProduce(512)),
		overTLS(bulkFetch()),
	}
}

// Names lists the workloads in their usual order.
func Names() []string {
	var names []string
	for _, workload := range workloads(0) {
		names = append(names, workload.Name)
	}
	return slices.Compact(names)
}

// Select returns the named workloads, or for no names all that need no more than usual. The latency workload sends
// rate records a second.
func Select(names []string, usual Needs, rate int) ([]Workload, error) {
	for _, name := range names {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("there is no workload %q; choose among %s", name, strings.Join(Names(), ", "))
		}
	}
	return slices.DeleteFunc(workloads(rate), func(w Workload) bool {
		if len(names) == 0 {
			return w.Needs > usual || w.TLS && usual < OwnCluster
		}
		return !slices.Contains(names, w.Name)
	}), nil
}

func smallRequests(name string, depth int) Workload {
	return Workload{
		Name:    name,
		title:   fmt.Sprintf("Small requests, %d connections, %d in flight on each", smallConnections, depth),
		figures: requestFigures,
		stage: onFreshTopics(smallPartitions, func() generator {
			return load.Producers{Batch: wire.SingleRecord(smallValueSize), Connections: smallConnections, Depth: depth}
		}),
	}
}

func bulkProducers(kibibytes int) load.Producers {
	return load.Producers{Batch: wire.FullBatch(kibibytes), Connections: bulkConnections, Depth: javaDepth}
}

func bulkProduce(kibibytes int) Workload {
	return Workload{
		Name:    fmt.Sprintf("produce-%dk", kibibytes),
		title:   fmt.Sprintf("Bulk produce, %d KiB batches", kibibytes),
		figures: byteFigures,
		stage:   onFreshTopics(bulkConnections, func() generator { return bulkProducers(kibibytes) }),
	}
}

func endToEnd(rate int) Workload {
	return Workload{
		Name:    "latency",
		title:   fmt.Sprintf("End to end at %d records/s", rate),
		figures: latencyFigures,
		stage: onFreshTopics(1, func() generator {
			return load.Paced{Batch: wire.SingleRecord(smallValueSize), Rate: rate}
		}),
	}
}

type generator interface {
	Run(context.Context, *load.Topic, load.Window) (load.Sample, error)
}

// onFreshTopics gives each round a topic of its own, which bounds both the disk in use and the dirty pages.
func onFreshTopics(partitions int, newGenerator func() generator) func(context.Context, *session, func(round) error) error {
	return func(ctx context.Context, s *session, use func(round) error) error {
		generator := newGenerator()
		return use(func(duration time.Duration) (sample load.Sample, err error) {
			err = s.withTopic(ctx, partitions, func(topic *load.Topic) error {
				sample, err = generator.Run(ctx, topic, s.window(duration))
				return err
			})
			return sample, err
		})
	}
}

func bulkFetch() Workload {
	return Workload{Name: "fetch", title: "Bulk fetch from the page cache", figures: byteFigures, stage: stageFetch}
}

// stageFetch fills one topic for all rounds. By the first, its pages are clean and have all been read.
func stageFetch(ctx context.Context, s *session, use func(round) error) error {
	const longestFill = time.Minute // for a slow network; otherwise the byte limit ends it
	return s.withTopic(ctx, bulkConnections, func(topic *load.Topic) error {
		producers := bulkProducers(16)
		if _, err := producers.Run(ctx, topic, s.window(longestFill)); err != nil {
			return err
		}
		if err := s.writeBack(); err != nil {
			return err
		}
		fetchers := load.Fetchers{Batch: producers.Batch}
		if err := fetchers.Verify(ctx, topic); err != nil {
			return err
		}
		return use(func(duration time.Duration) (load.Sample, error) {
			return fetchers.Run(ctx, topic, s.window(duration))
		})
	})
}

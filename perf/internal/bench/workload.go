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
	local   bool // it needs the broker's files or process, so Run leaves it out unless it is named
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
		quickToo(smallRequests("small", javaDepth)),
		smallSerial(),
		leaderAcked(),
		loneWrite(),
		quickToo(keyed(1000)),
		keyedSynced(100),
		quickToo(bulkProduce(16)),
		bulkProduce(512),
		compressed(wire.LZ4),
		compressed(wire.Zstd),
		quickToo(bulkFetch()),
		quickToo(tailing(100)),
		services(franzGo),
		services(javaClient),
		pipeline(franzGo),
		pipeline(javaClient),
		flushed(),
		endToEnd(rate),
		onlyIfNamed(endToEndWhileScrubbing(rate)),
		halfPeak(),
		halfPeakWithBacklog(),
		tenfoldPartitions(),
		tenfoldConnections(),
		tenfoldData(),
		topicChurn("topic-churn", OneBroker, 1000),
		onlyIfNamed(transactions("transactions", "Transactions", OneBroker)),
		onlyIfNamed(pacedTransactions()),
		javaProducer(),
		javaConsumer(),
		memory(),
		manyPartitions(10, 1000),
		recovery(1000),
		onlyIfNamed(diskBytes(1000)),
		soak(1 << 30),
		replicatedSmall(),
		replicatedBulk(),
		replicatedServices(franzGo),
		replicatedServices(javaClient),
		idlePartitions(2000),
		onlyIfNamed(transactions("replicated-transactions", "Three replicas, transactions", AnyCluster)),
		onlyIfNamed(topicChurn("replicated-topic-churn", AnyCluster, 1000)),
		onlyIfNamed(failover()),
		onlyIfNamed(overTLS(bulkProduce(16))),
		onlyIfNamed(overTLS(bulkProduce(512))),
		onlyIfNamed(overTLS(bulkFetch())),
	}
}

func quickToo(w Workload) Workload {
	w.rank = alsoQuick
	return w
}

func onlyIfNamed(w Workload) Workload {
	w.rank = onRequest
	return w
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
			needsLocalBroker := w.TLS || w.local
			lacksLocalBroker := needsLocalBroker && usual < OwnCluster
			return w.Needs > usual || lacksLocalBroker
		}
		return !slices.Contains(names, w.Name)
	}), nil
}

type stage = func(ctx context.Context, s *session, use func(round) error) error

type generator interface {
	Run(context.Context, *load.Topic, load.Window) (load.Sample, error)
}

// onFreshTopics gives each round a topic of its own, which bounds both the disk in use and the dirty pages.
func onFreshTopics(partitions int, newGenerator func() generator) stage {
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

package bench

import (
	"crypto/tls"
	"fmt"
	"io"
	"slices"
	"time"

	"millrace/internal/launch/brokerproc"
	"millrace/internal/launch/kafkadist"
	"millrace/perf/internal/admin"
	"millrace/perf/internal/report"
)

// Plan is what every broker is put through.
type Plan struct {
	Workloads  []Workload
	Runs       int
	Duration   time.Duration // measured, for each workload in each run
	Warmup     time.Duration // the most wall time to spend before that
	MaxBytes   int64         // in a topic
	Progress   io.Writer
	Quick      bool // a workload with sizes or times of its own should shrink them
	BrokerCPUs []int
	Kafka      *kafkadist.Dist // for the workloads that need its tools
	ProfileDir string          // if set, brokers with an admin listener are profiled in one more run
	// Deadline, if set, is when the workloads of Published should be done. They then keep their order, and
	// their warm-ups share the time that is left.
	Deadline time.Time

	// Finished gets each workload's result as soon as there is one.
	Finished func(report.Result) error
}

func (p Plan) progress(label, format string, args ...any) {
	_, _ = fmt.Fprintf(p.Progress, "%s: %s\n", label, fmt.Sprintf(format, args...))
}

// Needs returns the most that any of the workloads asks for.
func (p Plan) Needs() Needs {
	most := OneBroker
	for _, workload := range p.Workloads {
		most = max(most, workload.Needs)
	}
	return most
}

// part numbers the workloads that share a name, from 0.
func (p Plan) part(w Workload) int {
	namesakes := slices.DeleteFunc(slices.Clone(p.Workloads), func(other Workload) bool { return other.Name != w.Name })
	return max(0, slices.IndexFunc(namesakes, func(other Workload) bool { return other.title == w.title }))
}

// NeedsKafkaTools reports whether any of the workloads does.
func (p Plan) NeedsKafkaTools() bool {
	return slices.ContainsFunc(p.Workloads, func(w Workload) bool { return w.javaTools })
}

// DiskBytes returns the most that the contenders' files come to at a time.
func (p Plan) DiskBytes(contenders int) int64 {
	most := 2 * p.MaxBytes * int64(contenders) // a broker may preallocate
	for _, w := range p.Workloads {
		if w.own != nil && w.own.perRun {
			most = max(most, w.diskBytes)
		} else {
			most = max(most, w.diskBytes*int64(contenders))
		}
	}
	return most
}

// Usual keeps the workloads that run without being named, on brokers that the benchmark starts or on those of others.
func Usual(workloads []Workload, quick, startsBrokers bool) []Workload {
	return slices.DeleteFunc(workloads, func(w Workload) bool {
		isTooSlow := quick && w.rank != alsoQuick
		needsStartedBrokers := w.own != nil || w.javaTools || w.kafkaSyncs
		cannotRun := needsStartedBrokers && !startsBrokers
		return w.rank == onRequest || isTooSlow || cannotRun
	})
}

// CheckForRunningBrokers refuses a workload that must start its brokers itself.
func (p Plan) CheckForRunningBrokers() error {
	for _, w := range p.Workloads {
		switch {
		case w.TLS:
			return fmt.Errorf("only compare runs the TLS workloads such as %s, on a broker with a certificate of its making", w.Name)
		case w.Needs == OwnCluster:
			return fmt.Errorf("the %s workload kills brokers, so only compare runs it, on a cluster of its own", w.Name)
		case w.own != nil, w.kafkaSyncs:
			return fmt.Errorf("the %s workload needs a broker that is started for it, so only compare runs it", w.Name)
		}
	}
	return nil
}

// Target is a running broker or cluster.
type Target struct {
	Name    string
	Addr    string
	PIDs    []int            // empty if not on this machine
	DataDir string           // empty if not known
	Metrics []admin.Endpoint // one for each node; they tell its CPU time where there are no PIDs
	Admin   []admin.Endpoint // one for each node, for profiles

	isKafka bool                // false too for a broker that the benchmark did not start
	process *brokerproc.Process // nil unless it is one broker that the benchmark started
	tls     *tls.Config         // nil for plaintext
	nodes   nodeControl         // nil unless it is a cluster that the benchmark started
}

package bench

import (
	"context"
	"errors"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
)

// method is how a workload departs from the usual, which is its zero value: the brokers are shared with other
// workloads and stay up, each is warmed until it is flat, and then they take turns at the plan's runs.
//
// A workload's stage is open on all brokers at once, so it must put no load on its broker between rounds. Its trials
// are called once for each run. The runner adds the whole machine's CPU time and the disk's share to a round's figures.
type method struct {
	own       *ownBroker    // nil shares the brokers
	runs      int           // if set, the most runs, whatever the plan says
	duration  time.Duration // if set, the measured time of a run; a quick plan keeps its own
	cold      bool          // no warm-up
	rank      rank
	goals     []goal // of millrace with write.caching=true
	basis     *basis // fills session.basis
	javaTools bool   // fills session.kafka
	diskBytes int64  // what one broker may come to hold, if the limit of a topic does not bound that

	// floor is a stage without a broker: the kernel's own work for the same load. It takes its turns as one more
	// column, through the workload's figures. Its session has a plan, with BrokerCPUs, and an empty folder as target.DataDir,
	// but no cluster.
	floor func(ctx context.Context, s *session, use func(round) error) error
	// disk is one more such column, with figures of its own, wherever a contender is durable.
	disk *yardstick

	durableGoals []goal       // of millrace by default
	derive       func(lineup) // adds figures that come from several columns
	millraceOnly bool         // Kafka's column stays empty; only with a new broker for each run
	allowance    allowance    // only of a published workload
	kafkaSyncs   bool         // Kafka's topic has flush.messages=1
}

// yardstick is what the disk does with no broker.
type yardstick struct {
	measure func(context.Context, load.Disk, load.Window) (load.Sample, error)
	figures figureSet
}

// ownBroker asks for brokers, or clusters, that serve one workload alone. Only compare can give them.
type ownBroker struct {
	settings    map[string]string // for every contender
	memoryLimit int64             // bytes for the process and its page cache together, by a cgroup; Kafka's heap is 1 GiB
	perRun      bool              // a new one for each run, with no other broker up
}

// rank says when a workload runs without being named.
type rank int

const (
	byDefault rank = iota // unless the plan is quick
	alsoQuick
	onRequest // never
)

// goal is the ratio to Kafka that millrace should reach on a measure; 5 is five times better, whichever way that is.
type goal struct {
	measure string // as in the figure
	ratio   float64
	below   float64 // in place of a ratio: millrace's own median must be under this
	toDisk  bool    // the ratio is to the disk's column
	// orNearFloor lets the goal be met as well by coming within nearFloor of the kernel floor.
	orNearFloor bool
}

const nearFloor = 1.2

// basis names a figure of the baseline, which is the first contender. Every contender's session gets the same value,
// the median. The workload, known by its title, is measured for the purpose unless it has run already.
type basis struct {
	workload Workload
	measure  string
}

// restart kills a single broker of the workload's own with SIGKILL and starts it on the same ports and data. It returns
// the moment of the exec, once the broker answers Metadata; its partitions may take longer. Topics stay valid, but a
// load.Window from before does not.
func (s *session) restart(ctx context.Context) (time.Time, error) {
	if s.target.process == nil {
		return time.Time{}, errors.New("only a broker that compare started can be restarted")
	}
	process, err := s.target.process.Restart(ctx)
	if err != nil {
		return time.Time{}, err
	}
	s.target.process, s.target.PIDs = process, []int{process.PID}
	return process.Started, s.cluster.Reconnect()
}

// memory returns the bytes that the brokers' processes hold apart from the page cache, or 0 if they are not known.
// Any goroutine may call it, but not during a restart.
func (s *session) memory() (total int64, err error) {
	for _, pid := range s.target.PIDs {
		bytes, err := host.ProcessMemory(pid)
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

// window is what a generator needs for a round. It has the plan's byte limit, which the caller may change.
func (s *session) window(duration time.Duration) load.Window {
	window := load.Window{Duration: duration, MaxBytes: s.plan.MaxBytes, BrokerPIDs: s.target.PIDs, Watch: s.watch}
	if s.workload.Needs > OneBroker {
		window.MaxBytes /= load.Replicas // the copies may share a disk
	}
	return window
}

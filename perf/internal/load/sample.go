package load

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"millrace/perf/internal/host"
)

// Sample is what happened in one or more measured windows.
type Sample struct {
	Batches      int64
	Bytes        int64 // of whole record batches, without the protocol around them
	Elapsed      time.Duration
	BrokerCPU    time.Duration // of all the brokers' processes; zero if they are not known
	CompilerCPU  time.Duration // the part of it that a JVM spent compiling
	GeneratorCPU time.Duration
	BrokerCores  int           // how many the brokers may use
	MachineCPU   time.Duration // of everything on this machine; like the next two, it comes from Window.Watch
	StolenCPU    time.Duration // what a virtual machine's host withheld
	DiskBusy     time.Duration

	BrokerSwitches int64 // context switches of all their threads, which an Application counts

	// A paced load has these, in nanoseconds from the intended send. Lone has a Latency until the acknowledgement.
	Latency *hdrhistogram.Histogram // until the consumer has the record
	SendLag *hdrhistogram.Histogram // until the generator got round to it

	Deliveries, Replies int64 // batches that its consumers got, and the replies that brought them
	BesideBytes         int64 // what its companion moved

	ToolTime time.Duration // the part of Elapsed that one of Kafka's tools counts in its rate

	Memory int64       // the most that the brokers' processes held, where a workload watches that
	Parts  []Sample    // where a workload compares the parts of its rounds
	Stalls host.Stalls // of one part, where a workload watches them; Add leaves them out

	// Transactions have these, and a Latency from their first Produce to the reply to EndTxn.
	EndLatency *hdrhistogram.Histogram // of EndTxn alone
	Retries    int64                   // after CONCURRENT_TRANSACTIONS
}

// Add merges another window of the same load.
func (s *Sample) Add(other Sample) {
	s.Batches += other.Batches
	s.Bytes += other.Bytes
	s.Elapsed += other.Elapsed
	s.BrokerCPU += other.BrokerCPU
	s.CompilerCPU += other.CompilerCPU
	s.GeneratorCPU += other.GeneratorCPU
	s.MachineCPU += other.MachineCPU
	s.StolenCPU += other.StolenCPU
	s.DiskBusy += other.DiskBusy
	s.BrokerSwitches += other.BrokerSwitches
	s.BrokerCores = other.BrokerCores
	s.Deliveries += other.Deliveries
	s.Replies += other.Replies
	s.BesideBytes += other.BesideBytes
	s.ToolTime += other.ToolTime
	s.Memory = max(s.Memory, other.Memory)
	s.Parts = append(s.Parts, other.Parts...)
	s.Retries += other.Retries
	s.Latency, s.SendLag, s.EndLatency = merge(s.Latency, other.Latency), merge(s.SendLag, other.SendLag), merge(s.EndLatency, other.EndLatency)
}

// Halves sums up the Parts of rounds that each have two.
func (s *Sample) Halves() (first, second Sample) {
	for i := 0; i+1 < len(s.Parts); i += 2 {
		first.Add(s.Parts[i])
		second.Add(s.Parts[i+1])
	}
	return first, second
}

func merge(into, other *hdrhistogram.Histogram) *hdrhistogram.Histogram {
	if other == nil {
		return into
	}
	if into == nil {
		return hdrhistogram.Import(other.Export()) // a copy, as later merges change it
	}
	into.Merge(other)
	return into
}

// Window bounds a measurement. Whichever limit comes first ends the sending; replies still due are waited for.
type Window struct {
	Duration   time.Duration
	MaxBytes   int64 // of batches produced
	BrokerPIDs []int // whose CPU time to count
	// BytesPerSecond, if set, holds plaintext Producers and Scatterers to that rate of batches.
	BytesPerSecond int64
	// Watch, unless nil, is called as the measurement begins, and what it returns as it ends, with the sample to add to.
	Watch func() (func(*Sample) error, error)

	generatorPID int // host.Self, unless the clients have a process of their own
}

// Idle measures a broker that is left alone.
func (w Window) Idle(ctx context.Context) (Sample, error) {
	return w.measure(func(time.Time) error { return sleep(ctx, w.Duration) })
}

// measure times work, which is given the moment that it starts.
func (w Window) measure(work func(start time.Time) error) (sample Sample, err error) {
	runtime.GC() // so that no collection falls into the window of a load that does not allocate
	if w.Watch != nil {
		finish, watchErr := w.Watch()
		if watchErr != nil {
			return Sample{}, watchErr
		}
		defer func() { err = cmp.Or(err, finish(&sample)) }()
	}
	compiledBefore := w.compilerTime()
	before, err := w.cpuTimes()
	if err != nil {
		return Sample{}, err
	}
	start := time.Now()
	if err := work(start); err != nil {
		return Sample{}, err
	}
	elapsed := time.Since(start)
	after, err := w.cpuTimes()
	return Sample{
		Elapsed:      elapsed,
		BrokerCPU:    after.broker - before.broker,
		CompilerCPU:  max(0, w.compilerTime()-compiledBefore),
		GeneratorCPU: after.generator - before.generator,
		BrokerCores:  host.CountCPUs(w.BrokerPIDs),
	}, err
}

func (w Window) compilerTime() (total time.Duration) {
	for _, pid := range w.BrokerPIDs {
		total += host.CompilerTime(pid)
	}
	return total
}

type cpuTimes struct{ broker, generator time.Duration }

func (w Window) cpuTimes() (times cpuTimes, err error) {
	for _, pid := range w.BrokerPIDs {
		used, err := host.CPUTime(pid)
		if err != nil {
			return times, err
		}
		times.broker += used
	}
	times.generator, err = host.CPUTime(w.generatorPID)
	return times, err
}

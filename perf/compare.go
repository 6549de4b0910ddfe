package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	"millrace/internal/brokerproc"
	"millrace/internal/kafkadist"
	"millrace/perf/internal/bench"
	"millrace/perf/internal/host"
	"millrace/perf/internal/report"
)

// CompareOptions describes the brokers for [Compare]. All but the embedded Options may be left empty.
type CompareOptions struct {
	Options
	// KafkaHome is an unpacked Kafka. Without it, Kafka's jars come through mvn.
	KafkaHome string
	// KafkaVersion is the version to download; empty means the newest 4.x.
	KafkaVersion string
	// Millrace is the broker's binary. Without it, the checkout around the working directory is built.
	Millrace string
	// Backends lists millrace's network back ends to give a column each; empty means "auto".
	Backends []string
	// Settings are broker settings for both.
	Settings map[string]string
	// BrokerCPUs confines each broker from its exec on, and is shared by the nodes of a cluster;
	// empty means the last CPU.
	BrokerCPUs []int
	// Dir is where the brokers' data goes, in a folder that is removed afterwards; empty means os.TempDir.
	Dir string
}

// Compare runs Apache Kafka and millrace in turn under the same load, and writes a Markdown report.
func Compare(ctx context.Context, out io.Writer, options CompareOptions) (err error) {
	plan, err := options.plan(bench.OwnCluster)
	if err != nil {
		return err
	}
	if err := options.complete(plan); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(options.Dir, "millrace-compare-")
	if err != nil {
		return fmt.Errorf("make a folder for the brokers' data: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if plan.MaxBytes, err = fitToDisk(plan.MaxBytes, dir); err != nil {
		return err
	}

	if options.Millrace == "" {
		_, _ = fmt.Fprintln(plan.Progress, "building millrace")
		if options.Millrace, err = bench.BuildMillrace(ctx, dir); err != nil {
			return err
		}
	}
	kafka, err := kafkadist.Obtain(ctx, kafkadist.Options{Home: options.KafkaHome, Version: options.KafkaVersion, Progress: plan.Progress})
	if err != nil {
		return err
	}
	setup := bench.Setup{Settings: options.Settings, CPUs: options.BrokerCPUs}
	contenders := []bench.Contender{bench.Kafka{Setup: setup, Dist: kafka}}
	for _, backend := range options.Backends {
		contenders = append(contenders, &bench.Millrace{Setup: setup, Binary: options.Millrace, Backend: backend})
	}

	result := report.Report{Facts: options.facts(plan, kafka, dir)}
	err = host.Pinned(options.GeneratorCPUs, func() (err error) {
		result.Columns, err = plan.TakeTurns(ctx, dir, contenders)
		return err
	})
	if err != nil {
		return err
	}
	return result.Write(out)
}

// complete fills in the defaults, and refuses now what would otherwise fail minutes later.
func (o *CompareOptions) complete(plan bench.Plan) error {
	cpus, err := host.AllowedCPUs()
	if err != nil {
		return err
	}
	// The two ends of the list are the least likely to be threads of one core.
	if len(o.GeneratorCPUs) == 0 {
		o.GeneratorCPUs = []int{firstOutside(cpus, o.BrokerCPUs)}
	}
	if len(o.BrokerCPUs) == 0 {
		slices.Reverse(cpus)
		o.BrokerCPUs = []int{firstOutside(cpus, o.GeneratorCPUs)}
	}
	if len(o.Backends) == 0 {
		o.Backends = []string{"auto"}
	}
	for _, backend := range o.Backends {
		if !slices.Contains([]string{"auto", "io_uring", "epoll"}, backend) {
			return fmt.Errorf("there is no back end %q; choose among auto, io_uring, epoll", backend)
		}
	}
	if o.Millrace != "" {
		if _, err := exec.LookPath(o.Millrace); err != nil {
			return fmt.Errorf("%w; name a millrace binary, or none to have it built", err)
		}
	}
	checkSettings := brokerproc.CheckSettings
	if plan.Needs() > bench.OneBroker {
		checkSettings = brokerproc.CheckClusterSettings
	}
	return errors.Join(host.CheckCPUs(o.BrokerCPUs), checkSettings(o.Settings))
}

// firstOutside settles for a taken CPU if there is no other.
func firstOutside(cpus, taken []int) int {
	return cpus[max(0, slices.IndexFunc(cpus, func(cpu int) bool { return !slices.Contains(taken, cpu) }))]
}

// fitToDisk lowers a topic's limit to what the kernel leaves dirty, so that the disk's speed decides no row.
func fitToDisk(maxBytes int64, dir string) (int64, error) {
	if allowance, err := host.DirtyAllowance(); err == nil {
		maxBytes = min(maxBytes, max(allowance*3/4, 1<<20))
	}
	free, err := host.FreeBytes(dir)
	if needed := 2 * maxBytes; err == nil && free < needed { // a broker may preallocate
		err = fmt.Errorf("%s has %d MiB free, and %d are needed; choose another folder or a lower limit for a topic",
			dir, free>>20, needed>>20)
	}
	return maxBytes, err
}

func (o *CompareOptions) facts(plan bench.Plan, kafka *kafkadist.Dist, dir string) []string {
	placement := fmt.Sprintf("Broker on CPUs %v, generator on CPUs %v, over loopback.", o.BrokerCPUs, o.GeneratorCPUs)
	if slices.ContainsFunc(o.BrokerCPUs, func(cpu int) bool { return slices.Contains(o.GeneratorCPUs, cpu) }) {
		placement += " They compete for a CPU, which spoils the rates and latencies."
	}
	facts := []string{
		describePlan(plan),
		placement,
		fmt.Sprintf("%s; %s; data on %s.", host.Hardware(), host.Kernel(), host.Filesystem(dir)),
		fmt.Sprintf("Apache Kafka %s on Java %s; %s.", kafka.Version, kafka.JavaVersion, bench.DescribeMillrace(o.Millrace)),
	}
	if plan.Needs() > bench.OneBroker {
		facts = append(facts, "A cluster is three nodes, each a broker and a controller, that share the broker's CPUs and disk; "+
			"its CPU time is that of all three. Its topics have three replicas and `min.insync.replicas=2`.")
	}
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
		settings = append(settings, "`"+key+"="+o.Settings[key]+"`")
	}
	if len(settings) > 0 {
		facts = append(facts, "Set on both: "+strings.Join(settings, ", ")+".")
	}
	return facts
}

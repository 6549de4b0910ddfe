package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"millrace/internal/launch/brokerproc"
	"millrace/internal/launch/kafkadist"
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
	// WithoutKafka leaves Kafka out, so that the first millrace is the baseline.
	WithoutKafka bool
	// Millrace lists the broker's binaries. Without any, the checkout around the working directory is built.
	// There is a column for each binary, on each of the Backends, with each count of Handlers and of Folders, in each of the Modes.
	Millrace []string
	// Backends lists millrace's network back ends; empty means "auto".
	Backends []string
	// Handlers lists counts of millrace's handler threads; empty means one on each of the BrokerCPUs.
	Handlers []int
	// Folders lists counts of millrace's data folders, which all lie in Dir; empty means one.
	Folders []int
	// Modes lists "durable", which is millrace's default, and "caching", which sets log.write.caching=true; empty means both.
	// A binary that lacks the setting always caches, and gets only that column.
	Modes []string
	// Settings are broker settings for all.
	Settings map[string]string
	// BrokerCPUs confines each broker from its exec on, and is shared by the nodes of a cluster;
	// empty means the last CPU.
	BrokerCPUs []int
	// Dir is where the brokers' data goes, in a folder that is removed afterwards; empty means os.TempDir.
	Dir string

	commit string // of the checkout that is built, if it is known to be clean
}

// Compare runs Apache Kafka and millrace in turn under the same load, and writes a Markdown report. After an error the
// report holds the workloads that were finished.
func Compare(ctx context.Context, out io.Writer, options CompareOptions) error {
	plan, err := options.plan(bench.OwnCluster)
	if err != nil {
		return err
	}
	return options.withContenders(ctx, plan, func(ctx context.Context, plan bench.Plan, setup report.Setup, run func(bench.Plan) error) error {
		return options.record(ctx, out, plan, setup, run)
	})
}

// contest is given the completed plan, its description, and the function that puts the contenders through a plan.
type contest func(ctx context.Context, plan bench.Plan, setup report.Setup, run func(bench.Plan) error) error

// withContenders builds and obtains the brokers for use, and removes their files afterwards.
func (o *CompareOptions) withContenders(ctx context.Context, plan bench.Plan, use contest) (err error) {
	if err := o.complete(plan); err != nil {
		return err
	}
	plan.BrokerCPUs = o.BrokerCPUs
	dir, err := os.MkdirTemp(o.Dir, "millrace-compare-")
	if err != nil {
		return fmt.Errorf("make a folder for the brokers' data: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := fitToDisk(&plan, o.mostContenders(), dir); err != nil {
		return err
	}
	if err := o.prepareOutputs(); err != nil {
		return err
	}

	if len(o.Millrace) == 0 {
		_, _ = fmt.Fprintln(plan.Progress, "building millrace")
		binary, err := bench.BuildMillrace(ctx, dir)
		if err != nil {
			return err
		}
		o.Millrace = []string{binary}
	}
	millraces, err := o.millraces(ctx, dir)
	if err != nil {
		return err
	}
	if !o.WithoutKafka || plan.NeedsKafkaTools() {
		plan.Kafka, err = kafkadist.Obtain(ctx, kafkadist.Options{Home: o.KafkaHome, Version: o.KafkaVersion, Progress: plan.Progress})
		if err != nil {
			return err
		}
	}
	contenders := o.contenders(plan.Kafka, millraces)
	ctx, stop := guardDisk(ctx, dir, diskReserve)
	defer stop()
	return use(ctx, plan, o.describe(plan, dir, millraces), func(plan bench.Plan) error {
		return plan.TakeTurns(ctx, dir, contenders)
	})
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
	o.BrokerCPUs = slices.Compact(slices.Sorted(slices.Values(o.BrokerCPUs)))
	if len(o.Backends) == 0 {
		o.Backends = []string{"auto"}
	}
	if len(o.Modes) == 0 {
		o.Modes = []string{string(bench.Durable), string(bench.Caching)}
	}
	if o.WithoutKafka && o.KafkaHome+o.KafkaVersion != "" && !plan.NeedsKafkaTools() {
		return errors.New("a Kafka is named, but also left out")
	}
	checkSettings := brokerproc.CheckSettings
	if plan.Needs() > bench.OneBroker {
		checkSettings = brokerproc.CheckClusterSettings
	}
	return errors.Join(o.checkMillraces(), host.CheckCPUs(o.BrokerCPUs), checkSettings(o.Settings))
}

func (o *CompareOptions) checkMillraces() error {
	for _, backend := range o.Backends {
		if !slices.Contains([]string{"auto", "io_uring", "epoll"}, backend) {
			return fmt.Errorf("there is no back end %q; choose among auto, io_uring, epoll", backend)
		}
	}
	for _, mode := range o.Modes {
		if !slices.Contains([]bench.Mode{bench.Durable, bench.Caching}, bench.Mode(mode)) {
			return fmt.Errorf("there is no mode %q; choose among durable, caching", mode)
		}
	}
	if _, isSet := o.Settings[bench.WriteCaching]; isSet {
		return fmt.Errorf("%s is set for each column; choose among the modes instead", bench.WriteCaching)
	}
	for _, count := range o.Handlers {
		if count < 1 || count > len(o.BrokerCPUs) {
			return fmt.Errorf("cannot run %d handlers on the broker's CPUs %v; each needs one of its own", count, o.BrokerCPUs)
		}
	}
	for _, count := range o.Folders {
		if count < 1 {
			return fmt.Errorf("cannot run a broker on %d folders", count)
		}
	}
	for _, binary := range o.Millrace {
		if _, err := exec.LookPath(binary); err != nil {
			return fmt.Errorf("%w; name a millrace binary, or none to have it built", err)
		}
	}
	return nil
}

// firstOutside settles for a taken CPU if there is no other.
func firstOutside(cpus, taken []int) int {
	return cpus[max(0, slices.IndexFunc(cpus, func(cpu int) bool { return !slices.Contains(taken, cpu) }))]
}

// mostContenders counts every mode for every binary.
func (o *CompareOptions) mostContenders() int {
	count := max(1, len(o.Millrace)) * len(o.Backends) * max(1, len(o.Handlers)) * max(1, len(o.Folders)) * len(o.Modes)
	if !o.WithoutKafka {
		count++
	}
	return count
}

func (o *CompareOptions) setup() bench.Setup {
	return bench.Setup{Settings: o.Settings, CPUs: o.BrokerCPUs}
}

func (o *CompareOptions) contenders(kafka *kafkadist.Dist, millraces []*bench.Millrace) (contenders []bench.Contender) {
	if !o.WithoutKafka {
		contenders = append(contenders, bench.Kafka{Setup: o.setup(), Dist: kafka})
	}
	for _, millrace := range millraces {
		contenders = append(contenders, millrace)
	}
	return contenders
}

func (o *CompareOptions) millraces(ctx context.Context, dir string) (millraces []*bench.Millrace, err error) {
	for _, binary := range o.Millrace {
		modes, err := o.modesOf(ctx, dir, binary)
		if err != nil {
			return nil, err
		}
		for _, variant := range o.variants() {
			for _, mode := range modes {
				millrace := variant
				millrace.Binary, millrace.Label, millrace.Mode = binary, o.label(binary), mode
				millraces = append(millraces, &millrace)
			}
		}
	}
	return millraces, nil
}

// variants returns the ways in which each binary is to run, whatever its mode.
func (o *CompareOptions) variants() (variants []bench.Millrace) {
	orDefault := func(counts []int) []int {
		if len(counts) == 0 {
			return []int{0}
		}
		return counts
	}
	for _, backend := range o.Backends {
		for _, handlers := range orDefault(o.Handlers) {
			for _, folders := range orDefault(o.Folders) {
				variants = append(variants, bench.Millrace{Setup: o.setup(), Backend: backend, Handlers: handlers, Folders: folders})
			}
		}
	}
	return variants
}

func (o *CompareOptions) modesOf(ctx context.Context, dir, binary string) (modes []bench.Mode, err error) {
	hasModes, err := bench.HasModes(ctx, dir, binary)
	if err != nil {
		return nil, err
	}
	if !hasModes {
		if !slices.Contains(o.Modes, string(bench.Caching)) {
			return nil, fmt.Errorf("%s has no durable mode; add the mode caching, or leave it out", binary)
		}
		return []bench.Mode{bench.AlwaysCaching}, nil
	}
	for _, mode := range o.Modes {
		modes = append(modes, bench.Mode(mode))
	}
	return modes, nil
}

// label is empty where there is no other binary to tell it from.
func (o *CompareOptions) label(binary string) string {
	if len(o.Millrace) == 1 {
		return ""
	}
	if slices.ContainsFunc(o.Millrace, func(other string) bool { return other != binary && filepath.Base(other) == filepath.Base(binary) }) {
		return binary
	}
	return filepath.Base(binary)
}

func (o *CompareOptions) describe(plan bench.Plan, dir string, millraces []*bench.Millrace) report.Setup {
	var versions []string
	if plan.Kafka != nil {
		versions = append(versions, fmt.Sprintf("Apache Kafka %s on Java %s", plan.Kafka.Version, plan.Kafka.JavaVersion))
	}
	for _, binary := range o.Millrace {
		version := bench.DescribeMillrace(binary, report.ShortCommit(o.commit))
		if label := o.label(binary); label != "" {
			version = label + " is " + version
		}
		if slices.ContainsFunc(millraces, func(m *bench.Millrace) bool { return m.Binary == binary && m.Mode == bench.AlwaysCaching }) {
			version += ", which has no durable mode"
		}
		versions = append(versions, version)
	}
	placement := fmt.Sprintf("Broker on %s, generator on %s, over loopback.", describeCPUs(o.BrokerCPUs), describeCPUs(o.GeneratorCPUs))
	if slices.ContainsFunc(o.BrokerCPUs, func(cpu int) bool { return slices.Contains(o.GeneratorCPUs, cpu) }) {
		placement += " They compete for a CPU, which spoils the rates and latencies."
	}
	columns := len(o.contenders(plan.Kafka, millraces))
	method := append(describePlan(plan, columns), placement)
	if columns > 1 && !host.CanDemote() {
		method = append(method, "Without CAP_SYS_NICE the resting brokers kept their priority, so their timers may show in the tail of a latency.")
	}
	if plan.Needs() > bench.OneBroker {
		method = append(method, "A cluster is three nodes, each a broker and a controller, that share the broker's CPUs and disk; "+
			"its CPU time is that of all three. Its topics have three replicas and `min.insync.replicas=2`.")
	}
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
		settings = append(settings, "`"+key+"="+o.Settings[key]+"`")
	}
	if len(settings) > 0 {
		method = append(method, "Set on all: "+strings.Join(settings, ", ")+".")
	}
	return report.Setup{
		Hardware: fmt.Sprintf("%s; %s; data on %s.", host.Hardware(), host.Kernel(), host.Filesystem(dir)),
		Versions: strings.Join(versions, "; ") + ".",
		Method:   method,
	}
}

func describeCPUs(cpus []int) string {
	if len(cpus) == 1 {
		return fmt.Sprint("CPU ", cpus[0])
	}
	return "CPUs " + strings.ReplaceAll(strings.Trim(fmt.Sprint(cpus), "[]"), " ", ",")
}

// Command millrace-perf loads a Kafka-protocol broker, or compares millrace with Apache Kafka.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"millrace/perf"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A second Ctrl-C cuts the clean-up short. The delay is for timeout(1), which sends each signal twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	err := newRootCommand().ExecuteContext(ctx)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "millrace-perf: stopped early:", err)
		os.Exit(130)
	default:
		fmt.Fprintln(os.Stderr, "millrace-perf:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "millrace-perf",
		Short:             "Measure brokers that speak the Kafka protocol",
		Long:              "Measure brokers that speak the Kafka protocol. Progress goes to stderr, a Markdown report to stdout.",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(newRunCommand(), newCompareCommand())
	return root
}

func newRunCommand() *cobra.Command {
	var options perf.RunOptions
	cmd := &cobra.Command{
		Use:   "run --bootstrap HOST:PORT",
		Short: "Load a running broker or cluster",
		Long: "Load a running broker or cluster, on topics named millrace-perf-* that are deleted after each round.\n" +
			"Apache Kafka keeps a deleted topic's files for log.segment.delete.delay.ms, a minute by default,\n" +
			"so it needs the disk for a minute of writes. The replicated workload needs three brokers or more.",
		Args: cobra.NoArgs,
	}
	loadOptions := addLoadFlags(cmd, "those that need one broker", "any")
	cmd.Flags().StringVar(&options.Bootstrap, "bootstrap", "", "`host:port` of a plaintext listener")
	cmd.Flags().IntSliceVar(&options.BrokerPIDs, "broker-pid", nil, "also report the summed CPU time of these local processes, like 41,42,43")
	cobra.CheckErr(cmd.MarkFlagRequired("bootstrap"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Options = loadOptions()
		return perf.Run(cmd.Context(), cmd.OutOrStdout(), options)
	}
	return cmd
}

func newCompareCommand() *cobra.Command {
	var options perf.CompareOptions
	var settings []string
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Run Apache Kafka and millrace in turn under the same load",
		Args:  cobra.NoArgs,
	}
	loadOptions := addLoadFlags(cmd, "all", "the first")
	flags := cmd.Flags()
	flags.StringVar(&options.KafkaHome, "kafka-home", "", "`folder` of an unpacked Kafka (default: download it with mvn)")
	flags.StringVar(&options.KafkaVersion, "kafka-version", "", "Kafka `version` to download (default: the newest 4.x)")
	flags.StringVar(&options.Millrace, "millrace", "", "millrace `binary` (default: build this checkout)")
	flags.StringSliceVar(&options.Backends, "backends", []string{"auto"}, "millrace's network back ends, a column each: auto, io_uring, epoll")
	flags.StringArrayVar(&settings, "set", nil, "broker setting for both, as `key=value`; repeatable")
	flags.IntSliceVar(&options.BrokerCPUs, "broker-cpus", nil, "CPUs for the broker, or for all the nodes of a cluster, like 2,3 (default: the last)")
	flags.StringVar(&options.Dir, "dir", "", "`folder` on the disk to test (default: the temporary folder)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.Options = loadOptions()
		if options.Settings, err = parseSettings(settings); err != nil {
			return err
		}
		return perf.Compare(cmd.Context(), cmd.OutOrStdout(), options)
	}
	return cmd
}

// addLoadFlags returns a function that gives the options once the flags are parsed.
func addLoadFlags(cmd *cobra.Command, defaultWorkloads, defaultCPU string) func() perf.Options {
	options := perf.DefaultOptions()
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&options.Workloads, "workloads", nil,
		"workloads to run, among "+strings.Join(perf.Workloads(), ", ")+" (default: "+defaultWorkloads+")")
	flags.IntVar(&options.Runs, "runs", options.Runs, "runs to take the median of")
	flags.DurationVar(&options.Duration, "duration", options.Duration, "measured time of each workload in each run")
	flags.DurationVar(&options.Warmup, "warmup", options.Warmup, "longest warm-up of each workload; it ends once the figures are flat")
	flags.IntVar(&options.Rate, "rate", options.Rate, "records per second in the latency workload")
	maxMebibytes := flags.Int32("max-mib", int32(options.MaxBytes>>20), "most MiB to write to a topic before going on with a new one")
	flags.IntSliceVar(&options.GeneratorCPUs, "generator-cpus", nil, "CPUs for the generator, like 0,1 (default: "+defaultCPU+")")
	return func() perf.Options {
		options.MaxBytes = int64(*maxMebibytes) << 20
		options.Progress = cmd.ErrOrStderr()
		return options
	}
}

func parseSettings(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !found || key == "" {
			return nil, fmt.Errorf("--set %q is not key=value", pair)
		}
		settings[key] = value
	}
	return settings, nil
}

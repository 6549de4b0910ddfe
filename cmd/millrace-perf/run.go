package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"millrace/perf"
)

func newRunCommand() *cobra.Command {
	var single perf.Broker
	var descriptions []string
	cmd := &cobra.Command{
		Use:   "run {--bootstrap HOST:PORT | --broker DESCRIPTION...}",
		Short: "Load running brokers or clusters, on any host",
		Long: `Load running brokers or clusters, on topics named millrace-perf-* that are deleted after each round.
Apache Kafka keeps a deleted topic's files for log.segment.delete.delay.ms, a minute by default,
so it needs the disk for a minute of writes. The replicated workloads need three brokers or more.

Each --broker is a column, described by key=value pairs with commas between them:
  bootstrap   host:port of a plaintext listener
  name        of the column
  admin       URL of millrace's admin listener, for CPU time and profiles
  metrics     URL of a Prometheus page that has process_cpu_seconds_total
  pid         id of a process on this machine, for CPU time
  token-file  file with a bearer token for those URLs
For a cluster, repeat admin, metrics or pid for every node.`,
		Args: cobra.NoArgs,
	}
	loadOptions := addLoadFlags(cmd, "the usual ones that need one broker", "any")
	cmd.Flags().StringVar(&single.Bootstrap, "bootstrap", "", "`host:port` of a plaintext listener")
	cmd.Flags().IntSliceVar(&single.PIDs, "broker-pid", nil, "also report the summed CPU time of these local processes, like 41,42,43")
	cmd.Flags().StringArrayVar(&descriptions, "broker", nil, "`description` of a broker; repeat it to compare, with the baseline first")
	cmd.MarkFlagsOneRequired("bootstrap", "broker")
	cmd.MarkFlagsMutuallyExclusive("bootstrap", "broker")
	cmd.MarkFlagsMutuallyExclusive("broker-pid", "broker")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options := perf.RunOptions{Options: loadOptions()}
		if len(descriptions) == 0 {
			options.Brokers = []perf.Broker{single}
		}
		for _, description := range descriptions {
			broker, err := parseBroker(description)
			if err != nil {
				return fmt.Errorf("--broker: %w", err)
			}
			options.Brokers = append(options.Brokers, broker)
		}
		return perf.Run(cmd.Context(), cmd.OutOrStdout(), options)
	}
	return cmd
}

func parseBroker(description string) (broker perf.Broker, err error) {
	for pair := range strings.SplitSeq(description, ",") {
		key, value, _ := strings.Cut(pair, "=")
		if value == "" {
			return broker, fmt.Errorf("%q is not key=value", pair)
		}
		switch strings.TrimSpace(key) {
		case "bootstrap":
			broker.Bootstrap = value
		case "name":
			broker.Name = value
		case "admin":
			broker.AdminURLs = append(broker.AdminURLs, value)
		case "metrics":
			broker.MetricsURLs = append(broker.MetricsURLs, value)
		case "pid":
			pid, err := strconv.Atoi(value)
			if err != nil {
				return broker, fmt.Errorf("%q is not a process id", value)
			}
			broker.PIDs = append(broker.PIDs, pid)
		case "token-file":
			token, err := os.ReadFile(value)
			if err != nil {
				return broker, err
			}
			broker.Token = strings.TrimSpace(string(token))
		default:
			return broker, fmt.Errorf("there is no key %q; choose among bootstrap, name, admin, metrics, pid, token-file", key)
		}
	}
	return broker, nil
}

package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"millrace/perf"
)

func newCompareCommand() *cobra.Command {
	var options perf.CompareOptions
	var settings []string
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Run Apache Kafka and millrace in turn under the same load",
		Args:  cobra.NoArgs,
	}
	loadOptions := addLoadFlags(cmd, "the usual ones", "the first")
	addSiteFlags(cmd, &options)
	flags := cmd.Flags()
	flags.BoolVar(&options.WithoutKafka, "without-kafka", false, "leave Kafka out; the first millrace is the baseline")
	flags.StringArrayVar(&options.Millrace, "millrace", nil, "millrace `binary`; repeat it for a column each (default: build this checkout)")
	flags.StringSliceVar(&options.Backends, "backends", []string{"auto"}, "millrace's network back ends, a column each: auto, io_uring, epoll")
	flags.IntSliceVar(&options.Folders, "folders", nil, "counts of millrace's data folders, a column each, like 1,2 (default: one)")
	flags.IntSliceVar(&options.Handlers, "handlers", nil, "counts of millrace's handlers, a column each, like 1,2 (default: one on each broker CPU)")
	flags.StringSliceVar(&options.Modes, "modes", []string{"durable", "caching"},
		"millrace's modes, a column each: durable (its default settings), caching (log.write.caching=true)")
	flags.StringArrayVar(&settings, "set", nil, "setting for every broker, as `key=value`; repeatable")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.Options = loadOptions()
		options.Settings, err = parseSettings(settings)
		if err != nil {
			return err
		}
		return perf.Compare(cmd.Context(), cmd.OutOrStdout(), options)
	}
	return cmd
}

// addSiteFlags adds those that say where Kafka is and where the brokers run.
func addSiteFlags(cmd *cobra.Command, options *perf.CompareOptions) {
	flags := cmd.Flags()
	flags.StringVar(&options.KafkaHome, "kafka-home", "", "`folder` of an unpacked Kafka (default: download it with mvn)")
	flags.StringVar(&options.KafkaVersion, "kafka-version", "", "Kafka `version` to download (default: the newest 4.x)")
	flags.IntSliceVar(&options.BrokerCPUs, "broker-cpus", nil, "CPUs for the broker, or for all the nodes of a cluster, like 2,3 (default: the last)")
	flags.StringVar(&options.Dir, "dir", "", "`folder` on the disk to test (default: the temporary folder)")
}

func parseSettings(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !found || key == "" {
			return nil, fmt.Errorf("--set %q is not key=value", pair)
		}
		settings[key] = value
	}
	return settings, nil
}

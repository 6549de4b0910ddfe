package main

import (
	"os"

	"github.com/spf13/cobra"

	"millrace/perf"
)

func newPublishCommand() *cobra.Command {
	options := perf.DefaultPublishOptions()
	cmd := &cobra.Command{
		Use:   "publish",
		Short: "Measure this commit beside Apache Kafka, and rewrite the pages that give its figures",
		Long: `Measure the commit that is checked out beside Apache Kafka, and rewrite BENCHMARKS.md, its details page and the README's figures.

Each row is saved as it is finished. As long as the broker's source is unchanged, publishing again resumes the run:
it measures only the rows that are missing, or those that --workloads names.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&options.Workloads, "workloads", nil, "rows to measure, even if the run has them (default: those that it lacks)")
	flags.DurationVar(&options.Within, "within", options.Within, "most time to take; Kafka's warm-ups get what the rest leaves")
	flags.IntSliceVar(&options.GeneratorCPUs, "generator-cpus", nil, "CPUs for the generator, like 0,1 (default: the first)")
	addSiteFlags(cmd, &options.CompareOptions)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Progress, options.Command = cmd.ErrOrStderr(), commandLine(cmd.Root().Name(), os.Args[1:])
		return perf.Publish(cmd.Context(), cmd.OutOrStdout(), options)
	}
	return cmd
}

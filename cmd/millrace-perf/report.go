package main

import (
	"errors"

	"github.com/spf13/cobra"

	"millrace/perf"
)

func newReportCommand() *cobra.Command {
	var options perf.ReportOptions
	var document string
	cmd := &cobra.Command{
		Use:   "report {RESULTS.json... | --update DOCUMENT.md}",
		Short: "Merge saved results, and make tables and charts of them",
		Long: `Merge saved results and print them as Markdown. Of two results for a workload, that of the later file counts.

--update rewrites what stands between lines like these, where a VIEW is goals, figures, setup, goals-chart or figures-chart,
or for the results of publish also overview, overview-chart, summary, growth or run:
  <!-- millrace-perf VIEW RESULTS.json [WORKLOAD...] -->
  <!-- /millrace-perf -->`,
	}
	cmd.Flags().StringVar(&options.JSON, "json", "", "`file` to write the merged results to")
	cmd.Flags().StringVar(&options.ChartDir, "charts", "", "`folder` to write goals.svg and figures.svg to")
	cmd.Flags().StringVar(&document, "update", "", "Markdown `file` whose tables and charts to regenerate")
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if document == "" {
			options.Files = files
			return perf.Report(cmd.OutOrStdout(), options)
		}
		if len(files) > 0 || options.JSON+options.ChartDir != "" {
			return errors.New("--update goes alone, as the document's markers name the results")
		}
		return perf.UpdateDocument(document)
	}
	return cmd
}

func newPGOCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "pgo --output FILE CPU-PROFILE...",
		Short: "Merge CPU profiles for Go's profile-guided optimisation",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, sources []string) error {
			return perf.MergeProfiles(cmd.OutOrStdout(), output, sources)
		},
	}
	cmd.Flags().StringVar(&output, "output", "", "`file` to write; go build uses cmd/millrace/default.pgo")
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
	return cmd
}

// Command millrace-perf loads a Kafka-protocol broker, or compares millrace with Apache Kafka.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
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
	root.AddCommand(newRunCommand(), newCompareCommand(), newPublishCommand(), newReportCommand(), newPGOCommand())
	return root
}

package main

import (
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"millrace/perf"
)

// addLoadFlags returns a function that gives the options once the flags are parsed.
func addLoadFlags(cmd *cobra.Command, defaultWorkloads, defaultCPU string) func() perf.Options {
	options := perf.DefaultOptions()
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&options.Workloads, "workloads", nil,
		"workloads to run, among "+strings.Join(perf.Workloads(), ", ")+" (default: "+defaultWorkloads+")")
	flags.BoolVar(&options.Quick, "quick", false, "take a first look in a few minutes: fewer and smaller workloads, shorter runs")
	flags.IntVar(&options.Runs, "runs", options.Runs, "runs to take the median of")
	flags.DurationVar(&options.Duration, "duration", options.Duration, "measured time of each workload in each run")
	flags.DurationVar(&options.Warmup, "warmup", options.Warmup, "longest warm-up of each workload; it ends once the figures are flat")
	flags.IntVar(&options.Rate, "rate", options.Rate, "records per second in the latency workload")
	maxMebibytes := flags.Int32("max-mib", int32(options.MaxBytes>>20), "most MiB to write to a topic before going on with a new one")
	flags.IntSliceVar(&options.GeneratorCPUs, "generator-cpus", nil, "CPUs for the generator, like 0,1 (default: "+defaultCPU+")")
	flags.StringVar(&options.JSON, "json", "", "`file` that gets each workload's result as it is finished; its other results are kept")
	profile := flags.Bool("profile", false, "profile millrace in one more run, save the profiles and print the top costs")
	profileDir := flags.String("profile-dir", "profiles", "`folder` for the profiles; it implies --profile")
	return func() perf.Options {
		if *profile || flags.Changed("profile-dir") {
			options.ProfileDir = *profileDir
		}
		options.MaxBytes = int64(*maxMebibytes) << 20
		if quick := perf.QuickOptions(); options.Quick {
			unlessGiven(cmd, "runs", &options.Runs, quick.Runs)
			unlessGiven(cmd, "duration", &options.Duration, quick.Duration)
			unlessGiven(cmd, "warmup", &options.Warmup, quick.Warmup)
			unlessGiven(cmd, "max-mib", &options.MaxBytes, quick.MaxBytes)
		}
		options.Progress, options.Command = cmd.ErrOrStderr(), commandLine(cmd.Root().Name(), os.Args[1:])
		return options
	}
}

func unlessGiven[T any](cmd *cobra.Command, flag string, option *T, value T) {
	if !cmd.Flags().Changed(flag) {
		*option = value
	}
}

var plainWord = regexp.MustCompile(`^[\w=,./:@+-]+$`)

// commandLine quotes for a shell.
func commandLine(name string, args []string) string {
	for _, arg := range args {
		if !plainWord.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		name += " " + arg
	}
	return name
}

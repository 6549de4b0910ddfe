package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"millrace/cmd/millrace/internal/doctor"
	"millrace/cmd/millrace/internal/kafkaimport"
	"millrace/internal/config"
	"millrace/internal/sys/memory"
)

// OfflineCommands returns the commands that work on this host and its files, and need no cluster.
func OfflineCommands() []*cobra.Command {
	commands := []*cobra.Command{doctorCommand(), logCommand(), importCommand(), recoverCommand()}
	for _, command := range commands {
		command.PersistentFlags().Bool("json", false, "print JSON")
	}
	return commands
}

// offline makes a command's RunE from work whose errors may quote files and their names.
func offline(work func(command *cobra.Command, c console, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := work(command, newConsole(command), args); err != nil {
			return errors.New(printable(err.Error()))
		}
		return nil
	}
}

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [server.properties]",
		Short: "Check this host, and say what to change",
		Long: `Check the settings, io_uring, the CPUs, the limits and the data folders' filesystems.

Settings come from the file and from the environment, as for serve. Run it as the node's user and
under the node's limits. It fails if it finds a problem, but not for a warning.`,
		Args: takes(0, 1),
		RunE: offline(func(_ *cobra.Command, c console, args []string) error {
			sources := config.Sources{Environment: os.Environ(), MemoryBytes: memory.Available()}
			if len(args) == 1 {
				sources.File = args[0]
			}
			findings := doctor.Examine(sources)
			var rows table
			for _, f := range findings {
				rows.add(f.Status, f.Check, f.Detail)
				if f.Remedy != "" {
					rows.add(" ", " ", "-> "+f.Remedy)
				}
			}
			err := c.show(findings, rows)
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Problem }) {
				return errors.New("a node cannot run well here until the problems are mended")
			}
			return err
		}),
	}
}

func importCommand() *cobra.Command {
	var options kafkaimport.Options
	command := &cobra.Command{
		Use:   "import --from FOLDER --to FOLDER",
		Short: "Copy a stopped Kafka broker's topics and offsets into a new data folder",
		Long: `Copy a stopped Kafka broker's topics, their settings and the groups' committed offsets into a new data
folder, for a cluster of one node. Every record keeps its offset. Nothing is written to the source.`,
		Args: takes(0, 0),
		RunE: offline(func(command *cobra.Command, c console, _ []string) error {
			if len(options.Sources) == 0 || options.Target == "" {
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			if options.NodeID < -1 {
				return fmt.Errorf("--node-id %d is not valid; write a number from 0 to %d", options.NodeID, math.MaxInt32)
			}
			if _, ok := terminalOf(c.messages); ok {
				options.Copying = func(partition string) { _, _ = fmt.Fprintln(c.messages, "copying", printable(partition)) }
			}
			ctx, restoreSignals := untilInterrupt(command.Context())
			defer restoreSignals()
			report, err := kafkaimport.Run(ctx, options)
			if err != nil {
				return err
			}
			topics := table{{"TOPIC", "PARTITIONS", "RECORDS", "BYTES"}}
			for _, t := range report.Topics {
				topics.add(t.Name, t.Partitions, t.Records, t.Bytes)
			}
			var closing table
			for _, note := range report.Notes {
				closing.add("Note: " + note)
			}
			closing.add(fmt.Sprintf("Imported %s, and %s of %s. Serve them with node.id=%d and log.dirs=%s",
				counted(len(report.Topics), "topic"), counted(report.Offsets, "committed offset"), counted(report.Groups, "group"), report.NodeID, options.Target))
			return c.show(report, topics, closing)
		}),
	}
	flags := command.Flags()
	flags.StringSliceVar(&options.Sources, "from", nil, "the broker's log.dirs, and its metadata.log.dir if it has one, as `folders` with commas between")
	flags.StringVar(&options.Target, "to", "", "the new data `folder`, which must be empty or missing")
	flags.StringVar(&options.KafkaConfig, "kafka-config", "", "Kafka's server.properties `file`, for its defaults of retention and compaction")
	flags.StringSliceVar(&options.Topics, "topic", nil, "import only these `topics`")
	flags.BoolVar(&options.Partial, "partial", false, "go on without what this broker does not hold")
	flags.Int32Var(&options.NodeID, "node-id", -1, "the node.id of the new folder; -1 keeps Kafka's")
	return command
}

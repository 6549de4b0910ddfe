package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"millrace/cmd/millrace/internal/rebuild"
	"millrace/internal/config"
	"millrace/internal/sys/memory"
	"millrace/internal/transport/certs"
)

func recoverCommand() *cobra.Command {
	var from rebuild.Origin
	var overrides []string
	var dryRun bool
	command := destructive(&cobra.Command{
		Use:   "recover [server.properties]",
		Short: "Rebuild the metadata quorum on this controller, after most controllers were lost",
		Long: `Rebuild the metadata quorum from this controller's own log, or from a file of millrace cluster backup.

Run it on one controller, while that is stopped, as the node's user. It shows what it will do and what
may be lost, and asks. The node becomes the only voter, and the old quorum is shut out for good.
Settings come from the file, the environment and --override, as for serve. See docs/recovery.md.`,
		Args: takes(0, 1),
		RunE: offline(func(command *cobra.Command, c console, args []string) error {
			if command.Flags().Changed("from") && from.Path == "" { // as from a script's variable that is not set
				return errors.New("--from is empty; name a backup, or leave it out to use this node's log")
			}
			settings, err := nodeSettings(args, overrides)
			if err != nil {
				return err
			}
			plan, err := rebuild.Prepare(command.Context(), settings, from)
			if err != nil {
				return err
			}
			defer plan.Close() //nolint:errcheck // it only releases locks
			return c.carryOut(plan, dryRun)
		}),
	})
	flags := command.Flags()
	flags.StringVar(&from.Path, "from", "", "a backup, or a copy of a controller's folder, to use in place of this node's log (`path`)")
	flags.Int32SliceVar(&from.Brokers, "from-brokers", nil, "if no copy of the metadata is left, take the topics from the disks of these `brokers`, and lose all else")
	command.MarkFlagsMutuallyExclusive("from", "from-brokers")
	flags.StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")
	flags.BoolVar(&dryRun, "dry-run", false, "show the plan, and change no metadata")
	return command
}

func nodeSettings(args, overrides []string) (*config.Broker, error) {
	sources := config.Sources{Environment: os.Environ(), MemoryBytes: memory.Available()}
	if len(args) == 1 {
		sources.File = args[0]
	}
	var err error
	if sources.Overrides, err = ParseOverrides(overrides); err != nil {
		return nil, err
	}
	settings, _, err := config.Load(sources, certs.Check)
	return settings, err
}

// ParseOverrides returns the settings that were given with --override.
func ParseOverrides(overrides []string) (map[string]string, error) {
	settings := make(map[string]string)
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		if !ok {
			return nil, fmt.Errorf("--override %q has no value: write it as key=value", override)
		}
		settings[key] = value
	}
	return settings, nil
}

// rebuilding is what millrace recover prints as JSON.
type rebuilding struct {
	Cluster string    `json:"cluster_id"`
	Folder  string    `json:"folder"`
	Source  string    `json:"source,omitempty"`
	Saved   time.Time `json:"saved,omitzero"`
	Index   uint64    `json:"index"`
	contents
	Brokers  []int32  `json:"brokers"`
	Kept     string   `json:"kept,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Done     bool     `json:"done"`
}

func (c console) carryOut(plan *rebuild.Plan, dryRun bool) error {
	source := plan.Source
	result := rebuilding{
		Cluster: source.Cluster, Folder: plan.Folder, Source: source.Path, Saved: source.Saved.UTC(), Index: source.Image.Index(),
		contents: contentsOf(source.Image), Brokers: source.Image.KnownBrokers(), Kept: plan.Kept, Warnings: plan.Warnings,
	}
	if dryRun {
		return c.show(result, planTables(plan, result)...)
	}
	// The plan shows with --yes too, so that a script's log says what was given up.
	if err := writeTables(c.messages, append(planTables(plan, result), table{})...); err != nil {
		return err
	}
	if err := c.confirm(fmt.Sprintf("replace the metadata quorum with one on node %d", plan.Node)); err != nil {
		return err
	}
	if err := plan.Apply(); err != nil {
		return err
	}
	result.Done = true
	return c.show(result, sentence("Rebuilt the quorum. Start this node, then all the others, and run millrace cluster recovery."))
}

func describeSource(source rebuild.Source, r rebuilding) table {
	if source.Path == "" {
		return table{{"Source", "the brokers' disks alone"}}
	}
	kind := "the log in"
	if source.IsBackup {
		kind = "the backup"
	}
	return table{
		{"Source", fmt.Sprintf("%s %s, up to entry %d", kind, r.Source, r.Index)},
		{"Saved", fmt.Sprintf("%s, %v ago", r.Saved.Format(time.RFC3339), time.Since(r.Saved).Round(time.Second))},
		{"Holds", r.contents},
	}
}

func planTables(plan *rebuild.Plan, r rebuilding) []table {
	facts := table{{"Cluster", r.Cluster}, {"Folder", r.Folder}}
	facts = append(facts, describeSource(plan.Source, r)...)
	facts.add("Brokers", r.Brokers)
	steps := table{
		{"What will happen:"},
		{fmt.Sprintf("  Node %d becomes the only voter. Every other node has to restart, and leaves the old quorum for good.", plan.Node)},
		{"  No partition has a leader until every broker has started, or has been given up. Then its fullest replica leads."},
		{"  Later topics and partitions are taken from the brokers' disks. No partition is deleted."},
		{"  Retention and compaction pause until millrace cluster recovery --finish."},
	}
	if plan.Kept != "" {
		steps.add(fmt.Sprintf("  The files in %s are kept as %s.", plan.Folder, plan.Kept))
	}
	losses := table{
		{"What may be lost:"},
		{"  Later changes of settings, users, ACLs and quotas. A user or an ACL that was deleted since is back."},
		{"  The settings of topics that were created since."},
		{"  Records that only lost brokers had."},
	}
	tables := []table{facts, steps, losses}
	for _, warning := range plan.Warnings {
		tables = append(tables, sentence("Warning: %s", warning))
	}
	return tables
}

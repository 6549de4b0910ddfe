package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"millrace/internal/config"
	"millrace/internal/doctor"
	"millrace/internal/memory"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "doctor [server.properties]",
		Short: "Check this host, and say what to change",
		Long: `Check the settings, io_uring, the CPUs, the limits and the data folders' filesystems.

Settings come from the file and from MILLRACE_* variables, as for serve. Run it as the node's user and
under the node's limits. It fails if it finds a problem, but not for a warning.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			sources := config.Sources{Environment: os.Environ(), MemoryBytes: memory.Available()}
			if len(args) == 1 {
				sources.File = args[0]
			}
			findings := doctor.Examine(sources)
			if asJSON {
				err = json.NewEncoder(command.OutOrStdout()).Encode(findings)
			} else {
				var text strings.Builder
				for _, f := range findings {
					fmt.Fprintf(&text, "%-8s %-16s %s\n", f.Status, f.Check, f.Detail)
					if f.Remedy != "" {
						fmt.Fprintf(&text, "%-25s -> %s\n", "", f.Remedy)
					}
				}
				_, err = fmt.Fprint(command.OutOrStdout(), text.String())
			}
			if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Problem }) {
				return errors.New("the node is not fit to run here until the problems are mended")
			}
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"millrace/server"
)

func serveCommand() *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "serve [server.properties]",
		Short: "Run a broker, a controller or both",
		Long: `Run a node until SIGTERM or Ctrl-C.

Settings have Kafka's names. They come from the file, then from MILLRACE_* environment variables
(MILLRACE_LOG_DIRS sets log.dirs), then from --override. With none, the broker listens on
127.0.0.1:9092 and keeps its data in ./millrace-data.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			config := server.Config{Environment: os.Environ(), Settings: map[string]string{}, Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))}
			if len(args) == 1 {
				config.File = args[0]
			}
			for _, override := range overrides {
				key, value, ok := strings.Cut(override, "=")
				if !ok {
					return fmt.Errorf("--override %q has no value: write it as key=value", override)
				}
				config.Settings[key] = value
			}
			stopping, restoreSignals := signal.NotifyContext(command.Context(), syscall.SIGTERM, os.Interrupt)
			defer restoreSignals()
			context.AfterFunc(stopping, restoreSignals) // a second signal ends the process at once
			if err := runNode(stopping, config, func() {}); err != nil {
				return err
			}
			config.Logger.Info("stopped")
			return nil
		},
	}
	command.Flags().StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")
	return command
}

// runNode runs a node until ctx ends, which is no error, or the node cannot go on.
func runNode(ctx context.Context, config server.Config, ready func()) error {
	node, err := server.StartContext(ctx, config)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil {
		return err
	}
	ready()
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	return node.Close()
}

package main

import (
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
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM or Ctrl-C.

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
			broker, err := server.Start(config)
			if err != nil {
				return err
			}
			<-stopping.Done()
			restoreSignals() // a second signal ends the process at once
			if err := broker.Close(); err != nil {
				return err
			}
			config.Logger.Info("stopped")
			return nil
		},
	}
	command.Flags().StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")
	return command
}

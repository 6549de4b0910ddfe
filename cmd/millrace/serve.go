package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"millrace/cmd/millrace/internal/cli"
	"millrace/internal/sys/memory"
	"millrace/server"
)

func serveCommand() *cobra.Command {
	var overrides []string
	var logging logFlags
	command := &cobra.Command{
		Use:   "serve [server.properties]",
		Short: "Run a broker, a controller or both",
		Long: `Run a node until SIGTERM or Ctrl-C. SIGHUP leaves it running.

Settings have Kafka's names. They come from the file, then from the environment (KAFKA_LOG_DIRS,
KAFKA_CFG_LOG_DIRS and MILLRACE_LOG_DIRS each set log.dirs), then from --override; the later beats
the earlier. With none, the broker listens on 127.0.0.1:9092 and keeps its data in ./millrace-data.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			logger, err := logging.logger()
			if err != nil {
				return err
			}
			settings, err := cli.ParseOverrides(overrides)
			if err != nil {
				return err
			}
			config := server.Config{Environment: os.Environ(), Settings: settings, Logger: logger}
			if len(args) == 1 {
				config.File = args[0]
			}
			stopping, restoreSignals := untilSignal(command.Context())
			defer restoreSignals()
			surviveHangUps(func() { logger.Info(hangUpNotice) })
			if err := memory.LockProgram(); err != nil {
				logger.Info("cannot lock the program in memory; raise the limit on locked memory to avoid rare pauses under heavy writes", "error", err.Error())
			}
			ready := func() {
				notifySystemd(logger, daemon.SdNotifyReady)
				context.AfterFunc(stopping, func() { notifySystemd(logger, daemon.SdNotifyStopping) })
			}
			if err := runNode(stopping, config, ready); err != nil {
				return err
			}
			logger.Info("stopped")
			return nil
		},
	}
	command.Flags().StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")
	logging.addTo(command)
	return command
}

// notifySystemd does nothing unless systemd has started the process and listens.
func notifySystemd(logger *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		logger.Warn("cannot notify systemd", "state", state, "error", err.Error())
	}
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

package main

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
)

// logFlags say how a node logs to stderr.
type logFlags struct{ level, format string }

func (f *logFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.level, "log-level", "info", "the least `level` to log: info, warn or error")
	command.Flags().StringVar(&f.format, "log-format", "text", "the `format` of log lines: text or json")
}

func (f *logFlags) logger() (*slog.Logger, error) {
	level, known := map[string]slog.Level{"info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}[f.level]
	if !known {
		return nil, fmt.Errorf("--log-level %q is not valid; write info, warn or error", f.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch f.format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q is not valid; write text or json", f.format)
}

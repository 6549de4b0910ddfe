package controller

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// newRaftLogger sends Raft's log to logger. Its routine messages become debug ones.
func newRaftLogger(logger *slog.Logger) hclog.Logger {
	bridge := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	bridge.RegisterSink(slogSink{logger})
	return bridge
}

type slogSink struct{ logger *slog.Logger }

func (s slogSink) Accept(_ string, raftLevel hclog.Level, message string, args ...any) {
	level := slog.LevelDebug
	switch raftLevel {
	case hclog.Warn:
		level = slog.LevelWarn
	case hclog.Error:
		level = slog.LevelError
	}
	ctx := context.Background()
	if !s.logger.Enabled(ctx, level) {
		return
	}
	// As text, because Raft passes values, itself among them, that a handler should not look into.
	texts := make([]any, len(args))
	for i, arg := range args {
		if format, ok := arg.(hclog.Format); ok && len(format) > 0 {
			texts[i] = fmt.Sprintf(fmt.Sprint(format[0]), format[1:]...)
		} else {
			texts[i] = fmt.Sprint(arg)
		}
	}
	s.logger.Log(ctx, level, "raft: "+message, texts...)
}

package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"millrace/internal/controller/quorum"
)

const (
	firstWaitNotice = time.Second
	nextWaitNotice  = 15 * time.Second
)

// lifetime is how the parts of a Controller stop together. Any of them may end it, and Close waits for their goroutines.
type lifetime struct {
	// alive ends at Close, or with the reason for which this node cannot go on.
	alive      context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
	logger     *slog.Logger
}

func newLifetime(logger *slog.Logger) *lifetime {
	l := &lifetime{logger: logger}
	l.alive, l.end = context.WithCancelCause(context.Background())
	return l
}

var errClosed = errors.New("the controller has stopped")

// Done is closed at Close, or when this node cannot go on.
func (l *lifetime) Done() <-chan struct{} { return l.alive.Done() }

// Err says, in one line with the remedy, why this node cannot go on. It is nil until then, and after a plain Close.
func (l *lifetime) Err() error {
	if err := context.Cause(l.alive); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// waitFor runs a step of the start. It logs the obstacle if that takes long, and ends it if the node fails.
func (l *lifetime) waitFor(ctx context.Context, obstacle func() string, step func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		for notice := firstWaitNotice; ; notice = nextWaitNotice {
			select {
			case <-time.After(notice):
				l.logger.Info("waiting for the metadata quorum", "reason", obstacle())
			case <-l.alive.Done():
				cancel(context.Cause(l.alive))
				return
			case <-ctx.Done():
				return
			}
		}
	})
	err := step(ctx)
	switch {
	case l.Err() != nil:
		return l.Err()
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("stopped waiting for the metadata quorum: %w", ctx.Err())
	}
	return err
}

// endWith ends the lifetime when a context ends, and for the same cause.
func (l *lifetime) endWith(ctx context.Context) {
	context.AfterFunc(ctx, func() { l.end(context.Cause(ctx)) })
}

func (l *lifetime) endIfForeign(err error) {
	if _, foreign := errors.AsType[*quorum.ForeignClusterError](err); foreign {
		l.end(err)
	}
}

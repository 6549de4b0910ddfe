package spool

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// gatedLog takes no line until its gate is closed.
type gatedLog struct {
	gate chan struct{}
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *gatedLog) Write(line []byte) (int, error) {
	<-l.gate
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *gatedLog) lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Split(strings.TrimSpace(l.text.String()), "\n")
}

func TestALogThatHangsCostsOneWaitAndBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tooMany = 7
		log := &gatedLog{gate: make(chan struct{})}
		logger, flush := New(slog.New(slog.NewTextHandler(log, nil)))
		began := time.Now()
		for i := range 1 + maxWaiting + tooMany {
			logger.With("number", i).Info("line")
		}
		if waited := time.Since(began); waited != patience {
			t.Errorf("logging took %v", waited)
		}

		close(log.gate)
		flush()
		logger.Info("afterwards") // It is written before the call returns.
		lines := log.lines()
		if len(lines) != 1+maxWaiting+2 {
			t.Fatalf("the log has %d lines", len(lines))
		}
		for i, want := range map[int]string{
			0: "number=0", maxWaiting: fmt.Sprint("number=", maxWaiting), maxWaiting + 1: fmt.Sprint("lines=", tooMany), maxWaiting + 2: "afterwards",
		} {
			if !strings.HasSuffix(lines[i], want) {
				t.Errorf("line %d is %q, without %q", i, lines[i], want)
			}
		}
	})
}

package perf

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// display shows progress with the time so far. On a terminal each step takes the place of the one before.
type display struct {
	out      io.Writer
	terminal bool
	start    time.Time
	mu       sync.Mutex
}

const (
	eraseLine = "\r\x1b[K"
	wrapOff   = "\x1b[?7l"
	wrapOn    = "\x1b[?7h"
)

func newDisplay(out io.Writer) *display {
	d := &display{out: out, start: time.Now()}
	if file, isFile := out.(*os.File); isFile && os.Getenv("TERM") != "dumb" {
		_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
		d.terminal = err == nil
	}
	if out == nil {
		d.out = io.Discard
	}
	return d
}

// Write shows a step. Progress that cannot be shown is no reason to stop.
func (d *display) Write(step []byte) (int, error) {
	seconds := int(time.Since(d.start).Seconds())
	line := fmt.Sprintf("%d:%02d %s", seconds/60, seconds%60, strings.TrimSpace(string(step)))
	if d.terminal {
		line, _, _ = strings.Cut(line, "\n")
		d.print(wrapOff + line + wrapOn)
	} else {
		d.print(line + "\n")
	}
	return len(step), nil
}

// keep shows lines that stay.
func (d *display) keep(lines ...string) { d.print(strings.Join(lines, "\n") + "\n") }

func (d *display) print(text string) {
	if d.terminal {
		text = eraseLine + text
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_, _ = io.WriteString(d.out, text)
}

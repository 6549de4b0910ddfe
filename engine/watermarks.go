package engine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"millrace/internal/durable"
)

const (
	// watermarksFile has Kafka's format: a version, a count, then a topic, a partition and an offset a line.
	watermarksFile = "replication-offset-checkpoint"
	unsaved        = -1
)

// watermarks lets a replica serve its committed records after a restart, before it has heard from
// the others. The file may be stale or missing without harm: no log is ever cut by it.
type watermarks struct {
	mu       sync.Mutex
	restored map[string]int64 // by folder name; for the first Open only
	saved    []byte
	failing  bool
	stop     chan struct{}
}

func formatWatermarks(lines []string) []byte {
	slices.Sort(lines)
	return fmt.Appendf(nil, "0\n%d\n%s", len(lines), strings.Join(lines, ""))
}

func parseWatermarks(content []byte) (map[string]int64, error) {
	fields := strings.Fields(string(content))
	if len(fields)%3 != 2 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/3) {
		return nil, errors.New("it is not a whole list of offsets in version 0")
	}
	offsets := make(map[string]int64)
	for entry := range slices.Chunk(fields[2:], 3) {
		offset, err := strconv.ParseUint(entry[2], 10, 63)
		if err != nil {
			return nil, err
		}
		offsets[entry[0]+"-"+entry[1]] = int64(offset)
	}
	return offsets, nil
}

func (e *Engine) restoreWatermarks() {
	w := &e.watermarks
	w.saved, w.stop = formatWatermarks(nil), make(chan struct{})
	content, err := os.ReadFile(filepath.Join(e.options.Dir, watermarksFile))
	if err == nil {
		w.saved = content
		w.restored, err = parseWatermarks(content)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		e.options.Logger.Warn("ignoring "+watermarksFile, "reason", err.Error())
	}
}

func (e *Engine) saveWatermarksAtTimes() {
	ticker := time.NewTicker(e.options.WatermarkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			e.saveWatermarks()
		case <-e.watermarks.stop:
			return
		}
	}
}

// saveWatermarks also runs when partitions come and go, so that none inherits a namesake's entry.
func (e *Engine) saveWatermarks() {
	w := &e.watermarks
	w.mu.Lock()
	defer w.mu.Unlock()
	var lines []string
	for _, p := range e.allPartitions() {
		if offset := p.watermarkToSave.Load(); offset > 0 {
			lines = append(lines, fmt.Sprintf("%s %d %d\n", p.spec.Topic, p.spec.Index, offset))
		}
	}
	content := formatWatermarks(lines)
	if w.restored != nil || bytes.Equal(content, w.saved) {
		return
	}
	err := durable.WriteFile(filepath.Join(e.options.Dir, watermarksFile), content)
	if err == nil {
		w.saved = content
	} else if !w.failing {
		e.options.Logger.Warn("cannot save the high watermarks", "error", err.Error())
	}
	w.failing = err != nil
}

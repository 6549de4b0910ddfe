package test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestAnIdleBrokerWritesNothing(t *testing.T) {
	t.Parallel()
	// Every timer that a setting has runs many times in the window, and the fixed ones of a second at least once.
	const window = 1200 * time.Millisecond
	broker := harness.Standalone(t, "offsets.topic.num.partitions=1", "log.flush.offset.checkpoint.interval.ms=100",
		"replica.high.watermark.checkpoint.interval.ms=50", "log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50").Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topics := []kafkatest.Topic{conn.CreateTopic("durable", 1, "retention.ms=-1"), conn.CreateTopic("cached", 1, "retention.ms=-1", "write.caching=true", "flush.ms=50")}
	conn.AwaitCoordinator("g")
	for offset := range int64(5) {
		for _, topic := range topics {
			conn.Append(topic, 0, kafkatest.Values("a"))
		}
		conn.Do(kafkatest.OffsetCommitRequest(8, "g", topics[0], 0, offset))
	}
	if len(journaledOffsets(t, broker.Launch.DataDir())) == 0 {
		t.Fatal("the journal was not used")
	}

	for deadline := time.Now().Add(kafkatest.Patience); ; {
		before := writesOf(t, broker)
		conn.ReadAll(topics[0], 0) // Reading is no reason to write.
		time.Sleep(window)
		written := slices.DeleteFunc(writesOf(t, broker), func(line string) bool { return slices.Contains(before, line) })
		if len(written) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the broker keeps writing: %q", written)
		}
	}
}

var bytesDirtied = regexp.MustCompile(`(?m)^write_bytes: \d+`)

// writesOf returns lines of which one changes with any write. It syncs each file, since the kernel counts only a store into a clean page.
func writesOf(t *testing.T, broker *harness.Broker) []string {
	t.Helper()
	counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", broker.PID())) // Not every kernel counts.
	lines := []string{string(bytesDirtied.Find(counters))}
	err := filepath.WalkDir(broker.Launch.DataDir(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // only read
		info, err := file.Stat()
		if err != nil {
			return err
		}
		digest := sha256.New()
		if !entry.IsDir() {
			_, err = io.Copy(digest, io.LimitReader(file, 1<<20)) // Beyond that are only zeros.
		}
		lines = append(lines, fmt.Sprintf("%s %d %d %.4x", path, info.Size(), info.ModTime().UnixNano(), digest.Sum(nil)))
		return errors.Join(err, file.Sync())
	})
	if errors.Is(err, fs.ErrNotExist) {
		return append(lines, fmt.Sprint(time.Now(), err)) // A file has just been replaced.
	}
	must(t, err)
	return lines
}

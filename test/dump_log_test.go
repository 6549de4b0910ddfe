//go:build interop

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestKafkasDumpToolAcceptsOurFiles(t *testing.T) {
	const batches = 60
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		broker, topic := brokerWithSegments(t, backend, batches)
		t.Run("sealed, while it runs", func(t *testing.T) {
			logs := broker.Files(topic.Name, 0, ".log")
			sealed := logs[:len(logs)-1]
			kafkatest.Eventually(t, "the sealed segments are trimmed", func() bool { return allTrimmed(t, sealed) })
			var files []string
			for _, log := range sealed {
				base := strings.TrimSuffix(log, ".log")
				files = append(files, log, base+".index", base+".timeindex")
			}
			dump(t, files).requireSound(t, baseOffsetOf(t, logs[len(sealed)]))
		})
		broker.Stop()
		t.Run("all, after a clean stop", func(t *testing.T) {
			var files []string
			for _, suffix := range []string{".log", ".index", ".timeindex", ".snapshot"} {
				files = append(files, broker.Files(topic.Name, 0, suffix)...)
			}
			output := dump(t, files)
			output.requireSound(t, 3*batches)
			lastBatch := fmt.Sprintf("firstSequence: %d lastSequence: %d lastOffset: %[2]d offsetDelta: 2", 3*batches-3, 3*batches-1)
			if !strings.Contains(string(output), lastBatch) {
				t.Errorf("no producer snapshot has %q:\n%s", lastBatch, output.linesMatching(regexp.MustCompile("^producerId")))
			}
		})
	})
}

// The tool exits with 0 after most faults, so this shows that reading its output finds them.
func TestKafkasDumpToolObjectsToDamagedCopies(t *testing.T) {
	broker, topic := brokerWithSegments(t, harness.Auto, 60)
	broker.Stop()
	for _, damage := range []struct {
		name, suffix string
		apply        func([]byte) []byte
		complaint    string
	}{
		{"a flipped byte in a record", ".log", flipByte(1000), "isvalid: false"},
		{"a torn tail", ".log", func(data []byte) []byte { return data[:len(data)-10] }, "invalid bytes"},
		{"a zero tail", ".log", func(data []byte) []byte { return append(data, make([]byte, 4096)...) }, "CorruptRecordException"},
		{"a wrong offset in the index", ".index", flipByte(3), "Mismatches in"},
		{"a wrong time in the time index", ".timeindex", flipByte(7), "timestamp mismatch"},
		{"a flipped byte in a snapshot", ".snapshot", flipByte(20), "Snapshot is corrupt"},
	} {
		t.Run(damage.name, func(t *testing.T) {
			original, copied := broker.Files(topic.Name, 0, damage.suffix)[0], t.TempDir()
			must(t, os.CopyFS(copied, os.DirFS(filepath.Dir(original))))
			data, err := os.ReadFile(original)
			must(t, err)
			damaged := filepath.Join(copied, filepath.Base(original))
			must(t, os.WriteFile(damaged, damage.apply(data), 0o644))
			requireMentions(t, dump(t, []string{damaged}).complaints(), damage.complaint)
		})
	}
}

func flipByte(at int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[at] ^= 1
		return data
	}
}

func brokerWithSegments(t *testing.T, backend harness.Backend, batches int) (*harness.Broker, kafkatest.Topic) {
	t.Helper()
	broker := harness.Standalone(t, backend.Setting()).Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.CreateTopic("events", 1, smallSegments)
	fillSegments(conn, topic, batches)
	return broker, topic
}

// allTrimmed reports whether the logs and their indexes end in data. Trimming follows a roll in the background.
func allTrimmed(t *testing.T, logs []string) bool {
	t.Helper()
	for _, log := range logs {
		for _, suffix := range []string{".log", ".index", ".timeindex"} {
			data, err := os.ReadFile(strings.TrimSuffix(log, ".log") + suffix)
			must(t, err)
			if strings.HasSuffix(string(data), strings.Repeat("\x00", 8)) {
				return false
			}
		}
	}
	return true
}

func baseOffsetOf(t *testing.T, path string) int {
	t.Helper()
	offset, err := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), ".log"))
	must(t, err)
	return offset
}

// dumpOutput is the stdout and stderr of Kafka's DumpLogSegments.
type dumpOutput string

func dump(t *testing.T, files []string, flags ...string) dumpOutput {
	t.Helper()
	output, err := harness.Kafka(t).Command(t.Context(), "org.apache.kafka.tools.DumpLogSegments",
		append(flags, "--deep-iteration", "--files", strings.Join(files, ","))...).CombinedOutput()
	if !strings.Contains(string(output), "Dumping "+files[0]) {
		t.Fatalf("DumpLogSegments did not run: %v\n%s", err, output)
	}
	return dumpOutput(output)
}

var (
	recordLine     = regexp.MustCompile(`^\| offset: \d+ `)
	indexLine      = regexp.MustCompile(`^offset: \d+ position: \d+$`)
	timeIndexLine  = regexp.MustCompile(`^timestamp: \d+ offset: \d+$`)
	otherSoundLine = regexp.MustCompile(strings.Join([]string{
		`^Dumping /`,
		`^Log starting offset: \d+$`,
		`^baseOffset: \d+ .* isvalid: true$`,
		`^producerId: \d+ producerEpoch: `,
		// The tool expects offset 0 first in every file, so it reports this gap for each later segment.
		`^Non-consecutive offsets in /`,
		`^  -1 is followed by \d+$`,
		// Newer JVMs warn of Kafka's native codecs and its use of Unsafe.
		`^WARNING: .*(estricted method|System::load|native-access|Unsafe|to the maintainers of class)`,
	}, "|"))
)

func (o dumpOutput) linesMatching(pattern *regexp.Regexp) []string {
	return slices.DeleteFunc(strings.Split(string(o), "\n"), func(line string) bool { return !pattern.MatchString(line) })
}

// complaints returns every line that is not known to be good, so that a new kind of objection counts too.
func (o dumpOutput) complaints() string {
	return strings.Join(slices.DeleteFunc(strings.Split(string(o), "\n"), func(line string) bool {
		return line == "" || slices.ContainsFunc([]*regexp.Regexp{recordLine, indexLine, timeIndexLine, otherSoundLine},
			func(sound *regexp.Regexp) bool { return sound.MatchString(line) })
	}), "\n")
}

func (o dumpOutput) requireSound(t *testing.T, records int) {
	t.Helper()
	if complaints := o.complaints(); complaints != "" {
		t.Errorf("DumpLogSegments objects:\n%s", complaints)
	}
	if got := len(o.linesMatching(recordLine)); got != records || records == 0 {
		t.Errorf("DumpLogSegments saw %d records, want %d", got, records)
	}
	// Each batch of three records is far above the index interval, so nearly every one has its entries.
	for _, entry := range []*regexp.Regexp{indexLine, timeIndexLine} {
		if got := len(o.linesMatching(entry)); got < records/3/2 {
			t.Errorf("DumpLogSegments saw only %d lines like %s for %d batches", got, entry, records/3)
		}
	}
}

package config

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"millrace/internal/kafka/errcode"
)

func TestTopicDefaults(t *testing.T) {
	b, _ := mustLoad(t, Sources{})
	want := Topic{
		SegmentBytes: 1 << 30, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096, MaxMessageBytes: 1048588,
		SegmentMs: 7 * 24 * hourMs, FlushMessages: math.MaxInt64, FlushMs: math.MaxInt64,
		TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: hourMs,
		Deletes: true, RetentionMs: 7 * 24 * hourMs, RetentionBytes: math.MaxInt64, FileDeleteDelayMs: minuteMs,
		DeleteRetentionMs: 24 * hourMs, MaxCompactionLagMs: math.MaxInt64, MinCleanableDirtyRatio: 0.5,
		Compression: "producer", GzipLevel: -1, LZ4Level: 9, ZstdLevel: 3,
	}
	if got, err := b.Topic(nil); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOverridesBeatBrokerSettings(t *testing.T) {
	b, _ := loadText(t, "log.roll.hours=2\nlog.flush.scheduler.interval.ms=3\nmessage.max.bytes=4\nlog.segment.bytes=5000000")
	got, err := b.Topic(map[string]string{
		"segment.bytes": "2000000", "segment.index.bytes": "80", "index.interval.bytes": "0", "flush.messages": " 1",
		"message.timestamp.type": "LogAppendTime", "message.timestamp.before.max.ms": "6", "message.timestamp.after.max.ms": "7",
		"min.insync.replicas": "2", "retention.ms": "-1", "cleanup.policy": "compact", "compression.type": "zstd",
		"retention.bytes": "8", "file.delete.delay.ms": "9", "delete.retention.ms": "10", "min.compaction.lag.ms": "11",
		"max.compaction.lag.ms": "12", "min.cleanable.dirty.ratio": ".25", "segment.jitter.ms": "13",
		"compression.gzip.level": "4", "compression.lz4.level": "14", "compression.zstd.level": "-15",
	})
	want := Topic{
		SegmentBytes: 2000000, SegmentIndexBytes: 80, MaxMessageBytes: 4, SegmentMs: 2 * hourMs, FlushMessages: 1, FlushMs: 3,
		TimestampBeforeMaxMs: 6, TimestampAfterMaxMs: 7, LogAppendTime: true,
		Compacts: true, RetentionMs: math.MaxInt64, RetentionBytes: 8, FileDeleteDelayMs: 9, DeleteRetentionMs: 10,
		MinCompactionLagMs: 11, MaxCompactionLagMs: 12, MinCleanableDirtyRatio: 0.25, SegmentJitterMs: 13,
		Compression: "zstd", GzipLevel: 4, LZ4Level: 14, ZstdLevel: -15,
	}
	if got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusedOverrides(t *testing.T) {
	b, _ := mustLoad(t, Sources{})
	for _, c := range []struct{ name, text, want string }{
		{"segment.bytes", "1024", "from 1048576"},
		{"flush.ms", "soon", `flush.ms: "soon"`},
		{"flush.ms", strings.Repeat("0", 40000), "longer than"},
		{"retention.ms", "-2", "from -1"},
		{"cleanup.policy", "compact,shred", "compact and delete"},
		{"compression.type", "brotli", "lz4 or zstd"},
		{"remote.storage.enable", "true", "no tiered storage"},
		{"segment.byte", "1", "did you mean segment.bytes?"},
		{"message.max.bytes", "1", "called max.message.bytes"},
		{"", "1", "not a topic setting"},
	} {
		_, err := b.Topic(map[string]string{c.name: c.text})
		if errcode.Of(err) != errcode.InvalidConfig || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want InvalidConfig with %q", c.name, err, c.want)
		}
	}
}

func TestDescribeTopic(t *testing.T) {
	b, _ := loadText(t, "log.roll.hours=1\nlog.retention.ms=5")
	b = b.With(map[string]string{"log.retention.ms": "6"}, map[string]string{"log.retention.ms": "7"})
	overrides := map[string]string{"flush.messages": "1", "cleanup.policy": "delete"}
	entries := b.DescribeTopic(overrides)
	for name, want := range map[string]string{
		"flush.messages": "1 from [{flush.messages 1 1} {log.flush.interval.messages " + unlimited + " 5}]",
		"segment.ms":     "3600000 from [{log.roll.hours 1 4} {log.roll.ms 604800000 5}]",
		"segment.bytes":  "1073741824 from [{log.segment.bytes 1073741824 5}]",
		"retention.ms":   "7 from [{log.retention.ms 7 2} {log.retention.ms 6 3} {log.retention.ms 5 4} {log.retention.ms 604800000 5}]",
		"preallocate":    "true from []",
	} {
		if entry := entryNamed(t, entries, name); fmt.Sprint(entry.Value, " from ", entry.Origins) != want {
			t.Errorf("%s is %+v, want %s", name, entry, want)
		}
	}

	// Tools copy a topic by sending its description back as overrides.
	described := map[string]string{}
	for _, entry := range entries {
		described[entry.Name] = entry.Value
	}
	original, _ := b.Topic(overrides)
	if copied, err := b.Topic(described); copied != original || err != nil {
		t.Errorf("the description gives %+v, %v; want %+v", copied, err, original)
	}
}

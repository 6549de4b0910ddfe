package test

import (
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// smallSegments is the least that segment.bytes allows.
const smallSegments = "segment.bytes=1048576"

// requireServes checks that a new broker takes a record and gives it back.
func requireServes(t *testing.T, broker *harness.Broker) {
	t.Helper()
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.CreateTopic("probe", 1)
	conn.Append(topic, 0, kafkatest.Values("hello"))
	if values := valuesOf(t, conn, topic, 0); len(values) != 1 || values[0] != "hello" {
		t.Fatalf("read back %q, want hello", values)
	}
}

// valuesOf returns the values in a partition by offset, and requires that the offsets have no gap.
func valuesOf(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic, partition int32) []string {
	t.Helper()
	var values []string
	for _, batch := range conn.ReadAll(topic, partition) {
		records, err := kafkatest.RecordsOf(batch)
		if err != nil {
			t.Fatalf("%s-%d: %v", topic.Name, partition, err)
		}
		for _, record := range records {
			if offset := batch.FirstOffset + int64(record.OffsetDelta); offset != int64(len(values)) {
				t.Fatalf("%s-%d: record %d has offset %d", topic.Name, partition, len(values), offset)
			}
			values = append(values, string(record.Value))
		}
	}
	return values
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

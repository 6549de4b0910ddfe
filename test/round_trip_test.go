package test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// Every message of a round trip carries this header.
const headerKey, headerValue = "origin", "round-trip"

const roundTripPartitions = 3

// A message holds no tab or newline, so command-line clients can take it as a line.
type message struct{ key, value string }

// A delivery is a message as a consumer got it.
type delivery struct {
	message
	partition int32
	offset    int64
	headers   string // key=value, joined by commas
}

// A trip is the task of a client: produce the messages to the topic, and then read as many from the start
// of its partitions, assigned by hand. All settings but the codec stay at the client's defaults.
type trip struct {
	addr, topic string
	codec       kafkatest.Codec
	messages    []message
}

type client func(ctx context.Context, t *testing.T, task trip) []delivery

// testRoundTrips sends a client on a trip with its default codec and with each other one, on each back end.
func testRoundTrips(t *testing.T, run client, defaultCodec kafkatest.Codec) {
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		broker := harness.Standalone(t, backend.Setting()).Start(t)
		for _, codec := range []kafkatest.Codec{clientsDefault, kafkatest.Gzip, kafkatest.Snappy, kafkatest.LZ4, kafkatest.Zstd} {
			name, stored := "default", defaultCodec
			if codec != clientsDefault {
				name, stored = codec.String(), codec
			}
			t.Run(name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				conn := kafkatest.Dial(t, broker.Addr)
				topic := conn.CreateTopic(name, roundTripPartitions)
				task := trip{addr: broker.Addr, topic: topic.Name, codec: codec, messages: compressibleMessages()}
				checkDeliveries(t, task.messages, run(ctx, t, task))
				checkStoredCodec(t, conn, topic, stored)
			})
		}
	})
}

// clientsDefault leaves a client's codec unset.
const clientsDefault = kafkatest.None

// compressibleMessages shrink even one by one, since some clients send a batch plain if it does not.
func compressibleMessages() []message {
	messages := make([]message, 100*roundTripPartitions)
	for i := range messages {
		messages[i] = message{fmt.Sprint("key-", i), strings.Repeat(fmt.Sprint("value-", i, "."), 40+i%50)}
	}
	return messages
}

// checkDeliveries requires each message once and intact, and each partition gapless and in the order of sending.
func checkDeliveries(t *testing.T, sent []message, deliveries []delivery) {
	t.Helper()
	undelivered := map[message]int{}
	for i, m := range sent {
		undelivered[m] = i
	}
	var nextOffset [roundTripPartitions]int64
	var lastIndex [roundTripPartitions]int
	for _, d := range deliveries {
		index, ok := undelivered[d.message]
		if !ok || d.headers != headerKey+"="+headerValue {
			t.Fatalf("a record came back twice or changed: %+v", d)
		}
		if d.offset != nextOffset[d.partition] || index < lastIndex[d.partition] {
			t.Fatalf("partition %d: message %d came at offset %d, after message %d and where offset %d was due",
				d.partition, index, d.offset, lastIndex[d.partition], nextOffset[d.partition])
		}
		delete(undelivered, d.message)
		nextOffset[d.partition], lastIndex[d.partition] = d.offset+1, index
	}
	if len(undelivered) > 0 {
		t.Fatalf("%d of %d messages did not come back", len(undelivered), len(sent))
	}
}

// checkStoredCodec catches a client that quietly gives up compression because of what the broker advertises.
func checkStoredCodec(t *testing.T, conn *kafkatest.Conn, topic kafkatest.Topic, want kafkatest.Codec) {
	t.Helper()
	for partition := range int32(roundTripPartitions) {
		for _, batch := range conn.ReadAll(topic, partition) {
			if got := kafkatest.CodecOf(batch); got != want {
				t.Fatalf("partition %d, offset %d: stored with codec %v, want %v", partition, batch.FirstOffset, got, want)
			}
		}
	}
}

func joinHeaders[H any](headers []H, split func(H) (key string, value []byte)) string {
	var pairs []string
	for _, header := range headers {
		key, value := split(header)
		pairs = append(pairs, key+"="+string(value))
	}
	return strings.Join(pairs, ",")
}

package server_test

import (
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// These benchmarks drive a whole broker through a socket with a client that does not allocate, and
// fail if the process allocates per request. What remains is per megabyte: growing a file is a job.

const (
	warmUpRequests        = 500
	maxAllocationsPerCall = 0.05
	// The broker's chores allocate by the clock, which counts where each call waits for a slow disk.
	maxAllocationsPerSecond = 100
)

type rawClient struct {
	b      *testing.B
	socket net.Conn
	reply  []byte
}

func (c *rawClient) send(frame []byte) {
	if _, err := c.socket.Write(frame); err != nil {
		c.b.Fatal(err)
	}
}

// receive returns the next frame without its length and correlation id, valid until the next call.
func (c *rawClient) receive() []byte {
	_, err := io.ReadFull(c.socket, c.reply[:4])
	frame := c.reply[:binary.BigEndian.Uint32(c.reply)]
	if err == nil {
		_, err = io.ReadFull(c.socket, frame)
	}
	if err != nil {
		c.b.Fatal(err)
	}
	return frame[4:]
}

func encode(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)
}

// measure runs the calls that prepare returns, each against a new broker with a topic "t".
func measure(b *testing.B, name string, prepare func(conn *kafkatest.Conn, topic kafkatest.Topic, connect func() *rawClient) (call func())) {
	variants := map[string][]string{"durable": nil}
	for _, backend := range backends {
		variants["caching-"+backend] = []string{"network.backend=" + backend, "log.write.caching=true"}
	}
	for variant, settings := range variants {
		b.Run(name+"/"+variant, func(b *testing.B) {
			broker := start(b, settings...)
			conn := kafkatest.Dial(b, broker.Addr())
			call := prepare(conn, conn.CreateTopic("t", 2), func() *rawClient {
				socket := dial(b, broker)
				_ = socket.SetDeadline(time.Time{})
				return &rawClient{b, socket, make([]byte, 1<<20)}
			})
			for range warmUpRequests {
				call()
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
			runtime.ReadMemStats(&after)
			perCall := float64(after.Mallocs-before.Mallocs) / float64(b.N)
			allowed := maxAllocationsPerCall + maxAllocationsPerSecond*b.Elapsed().Seconds()/float64(b.N)
			if b.ReportMetric(perCall, "exact-allocs/op"); perCall > allowed {
				b.Errorf("%.3f allocations a request", perCall)
			}
		})
	}
}

// Where fields lie in the frames below, which all have the one topic "t".
const (
	produceOffsetAt = 17 // Produce v7 response
	sessionEpochAt  = 35 // Fetch v11 request
	fetchOffsetAt   = 58
)

func producer(client *rawClient, topic kafkatest.Topic, batch kafkatest.Batch) (produce func()) {
	frame, due := encode(kafkatest.ProduceRequest(7, topic, 0, batch.Bytes())), uint64(0)
	return func() {
		client.send(frame)
		if offset := binary.BigEndian.Uint64(client.receive()[produceOffsetAt:]); offset != due {
			client.b.Fatalf("the batch got offset %d, where %d was due", offset, due)
		}
		due++
	}
}

func BenchmarkProduce(b *testing.B) {
	batches := map[string]kafkatest.Batch{"16KiB": kafkatest.Sized(16 << 10)}
	for _, codec := range kafkatest.Codecs {
		batches["100B-"+codec.String()] = kafkatest.Values(string(make([]byte, 100))).Compressed(codec)
	}
	for name, batch := range batches {
		measure(b, name, func(_ *kafkatest.Conn, topic kafkatest.Topic, connect func() *rawClient) func() {
			return producer(connect(), topic, batch)
		})
	}
}

func BenchmarkFetch(b *testing.B) {
	for name, size := range map[string]int{"copied-1KiB": 1 << 10, "sendfile-128KiB": 128 << 10} {
		measure(b, name, func(conn *kafkatest.Conn, topic kafkatest.Topic, connect func() *rawClient) func() {
			request := kafkatest.FetchRequest(16, topic, 0, 0)
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, kafkatest.FetchPartition(1, 0))
			conn.Append(topic, 0, kafkatest.Sized(size))
			conn.Append(topic, 1, kafkatest.Sized(size))
			client, frame := connect(), encode(request)
			return func() {
				if client.send(frame); len(client.receive()) < 2*size {
					client.b.Fatal("the response lacks records")
				}
			}
		})
	}
	// A call is an incremental fetch that parks, and the Produce request that wakes it.
	measure(b, "long-poll-in-a-session", func(conn *kafkatest.Conn, topic kafkatest.Topic, connect func() *rawClient) func() {
		request := kafkatest.FetchRequest(11, topic, 0, 0)
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kafkatest.FetchPartition(1, 0))
		request.SessionEpoch = 0
		request.SessionID = conn.Do(request).(*kmsg.FetchResponse).SessionID
		request.MinBytes, request.MaxWaitMillis = 1, 3_600_000
		const size = 200
		client, frame, produce, offset := connect(), encode(request), producer(connect(), topic, kafkatest.Sized(size)), uint32(0)
		return func() {
			binary.BigEndian.PutUint32(frame[sessionEpochAt:], offset+1)
			binary.BigEndian.PutUint64(frame[fetchOffsetAt:], uint64(offset))
			client.send(frame)
			produce()
			if got := len(client.receive()); got < size || got >= 2*size {
				client.b.Fatalf("the response has %d bytes", got)
			}
			offset++
		}
	})
}

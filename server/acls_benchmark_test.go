package server_test

import (
	"bufio"
	"fmt"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/server"
)

// BenchmarkACLCost reports the time that small requests take under 10,000 ACLs, as a multiple of that
// without an authorizer. Two brokers take turns, so that both meet the same machine, and the figure is
// the median over the turns. Requests are sent in bursts, so that system calls do not hide the checks.
func BenchmarkACLCost(b *testing.B) {
	const burst = 64
	for name, request := range map[string]func(kafkatest.Topic) kmsg.Request{
		"produce": func(t kafkatest.Topic) kmsg.Request {
			return kafkatest.ProduceRequest(9, t, 0, kafkatest.Sized(170).Bytes())
		},
		"fetch": func(t kafkatest.Topic) kmsg.Request { return kafkatest.FetchRequest(12, t, 0, 0) },
	} {
		b.Run(name, func(b *testing.B) {
			prepare := func(broker *server.Broker) (turn func() float64) {
				conn := kafkatest.Dial(b, broker.Addr())
				topic := conn.CreateTopic("t-5000", 1)
				conn.Append(topic, 0, kafkatest.Sized(170))
				if response := conn.Do(request(topic)); anyDenial.MatchString(render(response)) {
					b.Fatalf("got %s", render(response))
				}
				client, frames := &rawClient{b, dial(b, broker), make([]byte, 1<<10)}, slices.Repeat(encode(request(topic)), burst)
				_ = client.socket.SetDeadline(time.Time{})
				client.socket = readAhead{client.socket, bufio.NewReaderSize(client.socket, 64<<10)}
				return func() float64 {
					began := time.Now()
					client.send(frames)
					for range burst {
						client.receive()
					}
					return float64(time.Since(began))
				}
			}
			open, guarded := prepare(start(b)), prepare(startWithManyACLs(b))
			ratios := make([]float64, 0, 1<<20)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				without, with := open(), guarded()+guarded()
				ratios = append(ratios, with/(without+open()))
			}
			runtime.ReadMemStats(&after)
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "with/without")
			b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(4*burst*b.N), "allocs/request")
		})
	}
}

func startWithManyACLs(b *testing.B) *server.Broker {
	broker, entries := startGuarded(b), make([]kafkatest.ACL, 10_000)
	for i := range entries {
		entries[i] = kafkatest.Allow(administrator, kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, fmt.Sprintf("t-%d*", i))
	}
	kafkatest.Dial(b, broker.Addr()).Grant(entries...)
	return broker
}

// readAhead takes many responses from a socket in one call.
type readAhead struct {
	net.Conn
	buffered *bufio.Reader
}

func (r readAhead) Read(into []byte) (int, error) { return r.buffered.Read(into) }

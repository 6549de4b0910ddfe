package test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

const memoryCap = 512 << 20

// capMemory puts a process into a new cgroup below the test's own, if the test may make one.
func capMemory(t *testing.T, pid int) bool {
	own, _ := os.ReadFile("/proc/self/cgroup")
	for _, version := range []struct{ line, root, limit string }{
		{`(?m)^\d+:memory:(.*)$`, "/sys/fs/cgroup/memory", "memory.limit_in_bytes"}, {`(?m)^0::(.*)$`, "/sys/fs/cgroup", "memory.max"},
	} {
		found := regexp.MustCompile(version.line).FindSubmatch(own)
		if found == nil {
			continue
		}
		parent := filepath.Join(version.root, string(found[1]))
		group := filepath.Join(parent, fmt.Sprint("millrace-test-", pid))
		write := func(dir, name string, value int) bool {
			file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
			if err == nil {
				_, err = fmt.Fprint(file, value)
				_ = file.Close()
			}
			return err == nil
		}
		if os.Mkdir(group, 0o755) == nil {
			t.Cleanup(func() {
				write(parent, "cgroup.procs", pid)
				_ = os.Remove(group)
			})
			return write(group, version.limit, memoryCap) && write(group, "cgroup.procs", pid)
		}
	}
	return false
}

func peakResidentBytes(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if found == nil {
		t.Fatalf("the broker is gone: %v", err)
	}
	kibibytes, _ := strconv.Atoi(string(found[1]))
	return kibibytes << 10
}

// An assault is what some connections send. None of them ever reads.
type assault struct {
	perThousand int
	bytes       []byte
}

func assaults(conn *kafkatest.Conn) []assault {
	// Each partition's records are just small enough to be copied into a response.
	backlog := conn.CreateTopic("backlog", 8)
	fetch := kafkatest.FetchRequest(12, backlog, 0, 0)
	for index := range int32(8) {
		if conn.Append(backlog, index, kafkatest.Sized(30_000)); index > 0 {
			fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, kafkatest.FetchPartition(index, 0))
		}
	}
	conn.CreateTopic("wide", 500)
	parked := kafkatest.FetchRequest(4, backlog, 0, 1)
	parked.MinBytes, parked.MaxWaitMillis = 1, 3_600_000
	for index := range int32(60_000) {
		parked.Topics[0].Partitions = append(parked.Topics[0].Partitions, kafkatest.FetchPartition(8+index, 0))
	}
	bomb := kafkatest.Values("v").Compressed(kafkatest.Zstd)
	bomb.EditCompressed = func([]byte) []byte { return bytes.Repeat(kafkatest.Zstd.Compress(make([]byte, 64<<20)), 64) }
	framed := func(length int, content ...byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(length)), content...)
	}
	// CreateTopics 2, with as many topics as the frame has bytes left.
	const padding = 1 << 20
	hugeCount := append(framed(14+padding, 0, 19, 0, 2, 0, 0, 0, 0, 0xff, 0xff), framed(padding, make([]byte, padding)...)...)
	return []assault{
		{250, conn.Frame(&kmsg.ApiVersionsRequest{})},
		{100, framed(5000, make([]byte, 4000)...)},
		{150, framed(1<<20, make([]byte, 10_000)...)},
		{100, framed(15<<20, make([]byte, 60_000)...)},
		{330, bytes.Repeat(conn.Frame(fetch), 8)},
		{50, bytes.Repeat(conn.Frame(kafkatest.MetadataRequest(0)), 60)},
		{5, conn.Frame(parked)},
		{5, conn.Frame(kafkatest.ProduceRequest(9, backlog, 0, bomb.Bytes()))},
		{10, hugeCount},
	}
}

func TestAWellBehavedClientIsServedThroughASiege(t *testing.T) {
	if harness.Race() {
		t.Skip("the race detector multiplies the memory")
	}
	thousands, duration := 2, 5*time.Second
	if *harness.Long {
		thousands, duration = 10, 20*time.Second
	}
	for _, backend := range harness.Backends(t) {
		t.Run(string(backend), func(t *testing.T) {
			broker := harness.Standalone(t, backend.Setting(), fmt.Sprint("memory.limit.bytes=", memoryCap), "socket.listen.backlog.size=4096").Start(t)
			capped := capMemory(t, broker.PID())
			client := kafkatest.Dial(t, broker.Addr)
			topic, plan := client.CreateTopic("t", 1), assaults(kafkatest.Dial(t, broker.Addr))
			var offset int64
			roundTrip := func(conn *kafkatest.Conn) {
				for _, size := range []int{100, 200_000} {
					conn.Do(kafkatest.MetadataRequest(9, topic.Name))
					appended := conn.Append(topic, 0, kafkatest.Sized(size))
					read := conn.Do(kafkatest.FetchRequest(12, topic, 0, offset)).(*kmsg.FetchResponse).Topics[0].Partitions[0]
					if appended != offset || len(read.RecordBatches) != size {
						t.Fatalf("a batch went to offset %d, and %d bytes came from %d", appended, len(read.RecordBatches), offset)
					}
					offset++
				}
			}
			roundTrip(client)
			besieged := besiege(t, broker.Addr, plan, thousands)
			var slowest time.Duration
			for end := time.Now().Add(time.Hour); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
				started := time.Now()
				roundTrip(client)
				if slowest = max(slowest, time.Since(started)); len(besieged) > 0 {
					end = (<-besieged).Add(duration)
				}
			}
			roundTrip(kafkatest.Dial(t, broker.Addr))
			peak := peakResidentBytes(t, broker.PID())
			t.Logf("in a cgroup: %v; peak %d MiB; %d records, the slowest six requests in %v", capped, peak>>20, offset, slowest)
			if peak > memoryCap {
				t.Errorf("the broker took %d MiB", peak>>20)
			}
		})
	}
}

// besiege opens the connections, which stay until the test ends, and then reports the time.
func besiege(t *testing.T, addr string, plan []assault, thousands int) <-chan time.Time {
	opened := make(chan time.Time, 1)
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	senders.Go(func() {
		defer func() { opened <- time.Now() }()
		for range thousands {
			for _, a := range plan {
				for range a.perThousand {
					conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
					if err != nil {
						t.Errorf("cannot connect: %v", err)
						return
					}
					_ = conn.(*net.TCPConn).SetReadBuffer(4096) // or the kernel would read for it
					context.AfterFunc(t.Context(), func() { _ = conn.Close() })
					senders.Go(func() { _, _ = conn.Write(a.bytes) }) // the broker may well hang up
				}
			}
		}
	})
	return opened
}

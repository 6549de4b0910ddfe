package server_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"millrace/internal/kafkatest"
)

func tryDial(t *testing.T, addr string) (*kafkatest.Conn, bool) {
	conn := kafkatest.Dial(t, addr)
	conn.Send(&kmsg.ApiVersionsRequest{})
	_, err := conn.TryReceive()
	return conn, err == nil
}

func TestConnectionsAreLimited(t *testing.T) {
	for _, settings := range [][]string{
		{"max.connections=2"}, {"max.connections.per.ip=2"}, {"listener.name.plaintext.max.connections=2"},
		{"max.connections.per.ip=0", "max.connections.per.ip.overrides=127.0.0.1:2"},
	} {
		addr := start(t, settings...).Addr()
		first, _ := tryDial(t, addr)
		_, second := tryDial(t, addr)
		kafkatest.Dial(t, addr).RequireClosed()
		if first.Close(); !second {
			t.Errorf("%v: the second connection was refused", settings)
		}
		kafkatest.Eventually(t, "room for another", func() bool {
			_, served := tryDial(t, addr)
			return served
		})
	}
}

func TestTooManyEntriesCloseTheConnection(t *testing.T) {
	conn := kafkatest.Dial(t, start(t).Addr())
	conn.Do(kafkatest.MetadataRequest(1, make([]string, 100_000)...))
	conn.Send(kafkatest.MetadataRequest(1, make([]string, 100_001)...))
	conn.RequireClosed()
}

func TestTheLargestWaitingRequestIsThrownOutWhenMemoryIsShort(t *testing.T) {
	addr := start(t, "memory.limit.bytes=67108864", fmt.Sprint("engine.cpus=", firstCPU(t))).Addr()
	modest := kafkatest.Dial(t, addr)
	topic := modest.CreateTopic("t", 1)
	poll := func(unknown int32) *kmsg.FetchRequest {
		request := longPoll(topic, 0)
		for index := range unknown {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, kafkatest.FetchPartition(1+index, 0))
		}
		return request
	}
	greedy := kafkatest.Dial(t, addr)
	greedy.Send(poll(7000))
	modest.Send(poll(2000))
	greedy.RequireClosed()
	kafkatest.Dial(t, addr).Append(topic, 0, kafkatest.Values("v"))
	if got := fetched(modest.Receive()); len(got.RecordBatches) == 0 {
		t.Errorf("the modest request got code %d", got.ErrorCode)
	}
}

func firstCPU(t *testing.T) (cpu int) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

package load

import (
	"encoding/binary"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

// The broker's side is played inline, as a mock's own allocations would be counted.
func TestARequestAndItsReplyAllocateNothing(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer socket(pair[0]).close()
	defer socket(pair[1]).close()
	p := newProducer(socket(pair[0]), "t", only(new(partition)), small, 1)

	response := kmsg.ProduceResponse{Version: 7, Topics: []kmsg.ProduceResponseTopic{{
		Topic: "t", Partitions: make([]kmsg.ProduceResponseTopicPartition, 1),
	}}}
	reply := response.AppendTo(make([]byte, 8))
	binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
	offsetField := reply[len(reply)-3*8-4:]
	request := make([]byte, 1024)

	const runs = 100
	allocations := testing.AllocsPerRun(runs, func() {
		p.queue(1)
		_ = p.flush()
		_, _ = unix.Read(pair[1], request)
		copy(reply[4:8], request[8:12])
		binary.BigEndian.PutUint64(offsetField, uint64(p.acknowledged))
		_, _ = unix.Write(pair[1], reply)
		_, _ = p.receive()
	})
	if allocations != 0 || p.acknowledged < runs {
		t.Errorf("%v allocations in each of %d requests", allocations, p.acknowledged)
	}
}

package test

import (
	"encoding/binary"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// Apache Kafka never answers this request, so the differential test cannot hold it.
func TestNullRecordsAreRefused(t *testing.T) {
	conn := kafkatest.Dial(t, harness.Standalone(t).Start(t).Addr)
	topic := conn.CreateTopic("events", 1)
	for version := int16(3); version <= 13; version++ {
		result := conn.Do(kafkatest.ProduceRequest(version, topic, 0, nil)).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		if result.ErrorCode != kerr.InvalidRecord.Code {
			t.Errorf("v%d: error %d, want INVALID_RECORD", version, result.ErrorCode)
		}
	}
	if end := conn.Offset(topic, 0, kafkatest.Latest); end != 0 {
		t.Errorf("the log ends at %d, want it empty", end)
	}
}

func TestABadFrameClosesItsConnectionAlone(t *testing.T) {
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		broker := harness.Standalone(t, backend.Setting(), "socket.request.max.bytes=10000").Start(t)
		bystander := kafkatest.Dial(t, broker.Addr)
		topic := bystander.CreateTopic("events", 1)
		// The bystander is in the middle of a frame while the others are thrown out.
		frame := bystander.Frame(kafkatest.ProduceRequest(9, topic, 0, kafkatest.Sized(9000).Bytes()))
		bystander.SendRaw(frame[:5000])
		for _, bad := range [][]byte{binary.BigEndian.AppendUint32(nil, 10001), {0, 0, 0, 2, 0, 3}} {
			offender := kafkatest.Dial(t, broker.Addr)
			offender.SendRaw(bad)
			offender.RequireClosed()
		}
		bystander.SendRaw(frame[5000:])
		if result := bystander.Receive().(*kmsg.ProduceResponse).Topics[0].Partitions[0]; result.ErrorCode != 0 {
			t.Errorf("the bystander got error %d", result.ErrorCode)
		}
	})
}

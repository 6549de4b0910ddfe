package test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/test/internal/harness"
)

// A small record goes through the journal, and a large one has its segment synced. The sizes are in bytes.
const smallRecord, largeRecord = 6 << 10, 512 << 10

// loopBroker has its data folder on a disk that can lose power.
type loopBroker struct {
	*harness.Broker
	t    *testing.T
	disk *loopdisk.Disk
	data string
	conn *kafkatest.Conn
}

func startOnLoopDisk(t *testing.T, disk *loopdisk.Disk, settings ...string) *loopBroker {
	b := &loopBroker{t: t, disk: disk, data: filepath.Join(disk.Path, "data")}
	launch := harness.Standalone(t, "log.dirs="+b.data, "offsets.topic.num.partitions=3").With(settings...)
	b.Broker = launch.Start(t)
	b.conn = kafkatest.Dial(t, b.Addr)
	return b
}

func (b *loopBroker) start() {
	b.t.Helper()
	b.Restart()
	b.conn = kafkatest.Dial(b.t, b.Addr)
}

// cutPower leaves the broker down, and its disk as after a reboot.
func (b *loopBroker) cutPower() {
	b.t.Helper()
	b.dropDisk()
	must(b.t, loopdisk.FakeReboot(b.data))
}

// dropDisk is cutPower for the disk alone, on a machine that keeps running.
func (b *loopBroker) dropDisk() {
	b.t.Helper()
	b.Kill()
	must(b.t, b.disk.CutPower())
	must(b.t, b.disk.PowerOn())
}

// A trackedLog is a topic of one partition, with all that the broker has acknowledged or shown of it.
type trackedLog struct {
	broker   *loopBroker
	topic    kafkatest.Topic
	promised map[int64]string // by offset
	end      int64            // of those
	sent     int
}

func (b *loopBroker) newTrackedLog(name string, settings ...string) *trackedLog {
	b.t.Helper()
	return &trackedLog{broker: b, topic: b.conn.CreateTopic(name, 1, settings...), promised: map[int64]string{}}
}

func (l *trackedLog) folder() string { return filepath.Join(l.broker.data, l.topic.Name+"-0") }

func (l *trackedLog) segmentPath() string { return kafkatest.SegmentPath(l.folder(), 0) }

func (l *trackedLog) write(records, bytesEach int) {
	l.broker.t.Helper()
	for range records {
		must(l.broker.t, l.tryWrite(bytesEach))
	}
}

func (l *trackedLog) tryWrite(bytes int) error {
	l.sent++
	value := fmt.Sprintf("%-*s", bytes, fmt.Sprint(l.topic.Name, " record ", l.sent))
	reply := l.broker.conn.Do(kafkatest.ProduceRequest(12, l.topic, 0, kafkatest.Values(value).Bytes()))
	result := reply.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
		return err
	}
	if result.BaseOffset < l.end {
		l.broker.t.Fatalf("offset %d of %s is given out again", result.BaseOffset, l.topic.Name)
	}
	l.promised[result.BaseOffset], l.end = value, result.BaseOffset+1
	return nil
}

func (l *trackedLog) deleteBefore(offset int64) {
	l.broker.t.Helper()
	deletion := &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: l.topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}}
	must(l.broker.t, kerr.ErrorForCode(l.broker.conn.Do(deletion).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].ErrorCode))
}

// verify requires every promised record at its offset. A record whose write failed may be there too, and is promised from then on.
func (l *trackedLog) verify() {
	t := l.broker.t
	t.Helper()
	served := map[int64]string{}
	for _, batch := range l.broker.conn.ReadAll(l.topic, 0) {
		records, err := kafkatest.RecordsOf(batch)
		must(t, err)
		served[batch.FirstOffset], l.end = string(records[0].Value), max(l.end, batch.FirstOffset+1)
	}
	for offset, value := range l.promised {
		if served[offset] != value {
			t.Fatalf("offset %d has %.20q in place of %.20q; %d of %d records are served", offset, served[offset], value, len(served), len(l.promised))
		}
	}
	l.promised = served
}

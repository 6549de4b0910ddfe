package test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/test/internal/harness"
)

// fillableBroker is a loopBroker whose disk another program fills.
type fillableBroker struct {
	*loopBroker
	space *harness.Disk
}

func onEachFillableDisk(t *testing.T, test func(t *testing.T, b fillableBroker)) {
	for _, filesystem := range loopdisk.Filesystems {
		t.Run(string(filesystem), func(t *testing.T) {
			t.Parallel()
			// On a smaller disk, the journal would have the partitions sync before it held more than the ballast.
			disk := loopdisk.ForTest(t, loopdisk.New, filesystem, 1<<30)
			b := fillableBroker{startOnLoopDisk(t, disk, "log.flush.offset.checkpoint.interval.ms=3600000"), harness.Fillable(t, disk)}
			kafkatest.Eventually(t, "the ballast is made", func() bool { return harness.Ballast(b.data) > 0 })
			test(t, b)
		})
	}
}

func (b fillableBroker) startFull() {
	b.t.Helper()
	b.space.Fill() // what the end of the last run has freed
	b.start()
	b.space.Fill() // and what recovery has
}

// writeToJournalOnly writes small records and cuts the power. It then takes them and their room from the segment, as the cut
// does unless the kernel has happened to write them.
func (l *trackedLog) writeToJournalOnly(records int) {
	t := l.broker.t
	t.Helper()
	l.write(1, smallRecord) // A partition syncs its first records itself.
	content, err := os.ReadFile(l.segmentPath())
	must(t, err)
	_, zeros, _ := kafkatest.SplitBatches(content) // They pass for a bad batch.
	l.write(records, smallRecord)
	l.broker.cutPower()
	must(t, os.Truncate(l.segmentPath(), int64(len(content)-len(zeros))))
}

func (l *trackedLog) awaitRefusal() {
	l.broker.t.Helper()
	kafkatest.Eventually(l.broker.t, "the disk counts as full", func() bool { return strings.Contains(l.broker.Log(), "disk is full") })
	if err := l.tryWrite(smallRecord); !errors.Is(err, kerr.KafkaStorageError) {
		l.broker.t.Fatalf("a write to a full disk got %v", err)
	}
}

func (l *trackedLog) awaitWrite() {
	l.broker.t.Helper()
	kafkatest.Eventually(l.broker.t, l.topic.Name+" takes records again", func() bool { return l.tryWrite(smallRecord) == nil })
}

func (b fillableBroker) deleteTopic(topic kafkatest.Topic) {
	b.t.Helper()
	deletion := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic.Name}, TimeoutMillis: 30_000}
	must(b.t, kerr.ErrorForCode(b.conn.Do(deletion).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
}

func (b fillableBroker) commit(topic kafkatest.Topic, offset int64) {
	b.t.Helper()
	b.conn.AwaitCoordinator("readers")
	reply := b.conn.Do(kafkatest.OffsetCommitRequest(8, "readers", topic, 0, offset)).(*kmsg.OffsetCommitResponse)
	must(b.t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
}

func (b fillableBroker) wantCommitted(topic kafkatest.Topic, offset int64) {
	b.t.Helper()
	b.conn.AwaitCoordinator("readers")
	if got := b.conn.Committed("readers", topic, 0)[0]; got != offset {
		b.t.Fatalf("the committed offset is %d, want %d", got, offset)
	}
}

func TestAFullDiskRecoversRecordsThatOnlyTheJournalHas(t *testing.T) {
	t.Parallel()
	onEachFillableDisk(t, func(t *testing.T, b fillableBroker) {
		bulk, kept, trimmed := b.newTrackedLog("bulk"), b.newTrackedLog("kept"), b.newTrackedLog("trimmed")
		bulk.write(60, largeRecord)
		trimmed.write(10, smallRecord)
		b.commit(kept.topic, 0)
		kept.writeToJournalOnly(100)

		// The commits that each run takes on the full disk must outlive it too.
		for run, end := range []func(){b.Kill, b.cutPower, b.Stop} {
			b.startFull()
			kept.awaitRefusal()
			kept.verify()
			trimmed.verify()
			b.wantCommitted(kept.topic, int64(run))
			b.commit(kept.topic, int64(run+1))
			end()
		}
		b.startFull()
		bulk.verify()
		trimmed.deleteBefore(7)
		b.deleteTopic(bulk.topic)
		kept.awaitWrite()
		kept.write(10, smallRecord)

		b.cutPower()
		b.start()
		kept.verify()
		if start := b.conn.Offset(trimmed.topic, 0, kafkatest.Earliest); start != 7 {
			t.Errorf("the trimmed log starts at %d", start)
		}
	})
}

func TestADiskThatFillsUnderTheJournalLosesNothing(t *testing.T) {
	t.Parallel()
	onEachFillableDisk(t, func(t *testing.T, b fillableBroker) {
		log := b.newTrackedLog("t")
		for _, end := range []func(){b.Kill, b.cutPower} {
			log.write(100, smallRecord)
			b.space.Fill()
			// The broker takes up to a second to notice, and meanwhile uses the room that its files have.
			kafkatest.Eventually(t, "a write is refused", func() bool { return log.tryWrite(smallRecord) != nil })
			log.verify()
			end()
			b.startFull()
			log.awaitRefusal()
			log.verify()
			b.space.Free()
			log.awaitWrite()
		}
		log.verify()
	})
}

// The journal may hold more than the ballast, and a power cut can take the room that the segments had set aside for it.
func TestRecordsThatFindNoRoomWaitInTheJournal(t *testing.T) {
	t.Parallel()
	onEachFillableDisk(t, func(t *testing.T, b fillableBroker) {
		bulk, log := b.newTrackedLog("bulk"), b.newTrackedLog("t")
		bulk.write(60, largeRecord)
		log.writeToJournalOnly(int(harness.Ballast(b.data)/smallRecord) + 100)

		for _, end := range []func(){b.Kill, b.cutPower, b.Stop} {
			b.startFull()
			bulk.verify()
			end()
		}
		b.startFull()
		if err := log.tryWrite(smallRecord); !errors.Is(err, kerr.KafkaStorageError) || !strings.Contains(b.Log(), "cannot restore records") {
			t.Fatalf("a write got %v; want a refusal, and a warning that says why", err)
		}
		b.deleteTopic(bulk.topic)
		log.awaitWrite()
		log.verify()
	})
}

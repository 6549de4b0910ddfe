package cluster

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

var scrubbingFast = append([]string{
	"log.scrub.bytes.per.second=1000000000", "log.scrub.interval.ms=-1", "log.cleaner.backoff.ms=50",
	"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
}, patient...)

func TestBitRot(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, scrubbingFast...)
	c.run("on a leader that runs", rotOnALeaderThatRuns)
	c.run("just after a read", rotJustAfterARead)
	c.run("on every replica", rotOnEveryReplica)
	c.run("in the same batch everywhere", rotInTheSameBatchEverywhere)
	c.run("of a whole block", rotOfAWholeBlock)
	c.run("of a batch that stays valid", rotOfABatchThatStaysValid)
	c.run("of headers on a sole replica", rotOfHeadersOnASoleReplica)
	c.run("before an old client", rotBeforeAnOldClient)
	c.run("before compaction", rotBeforeCompaction)
	c.run("among gaps", rotAmongGaps)
	c.run("where replicas have compacted differently", rotWhereReplicasDiffer)
	c.run("where a copy has deleted records", rotWhereACopyHasDeletedRecords)
	c.run("of indexes and small files", rotOfIndexesAndSmallFiles)
	c.run("without a sound copy", rotWithoutASoundCopy)
	c.run("of the only copy of transaction markers", rotOfMarkers)
}

func TestBitRotAcrossRestarts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, scrubbingFast...)
	c.run("while every broker is stopped", rotWhileStopped)
	c.run("while the sound copy is down", rotWhileTheSoundCopyIsDown)
	c.run("in an epoch that recovery reads", rotInAnEpochThatRecoveryReads)
	c.run("in the aborts that a start reads", rotInTheAbortsThatAStartReads)
	c.run("before a truncation", rotBeforeATruncation)
	c.run("in the file of epochs", rotInTheFileOfEpochs)
	c.run("before a follower catches up", rotBeforeAFollowerCatchesUp)
	c.run("in the topics of coordinators", rotInTheCoordinatorsTopics)
}

// places are batches of a rotting topic: the first, one in the middle and the last of a sealed segment, and the active segment's two.
var places = []int{0, 10, 20, 28, 29}

// newRottingForEach makes a topic for each field. The long run has a topic for each field and place, and the short one flips all places in one.
func (c *cluster) newRottingForEach(replicas ...int32) (topics []rotting, flip func(*node)) {
	type plan struct {
		field  field
		places []int
	}
	var plans []plan
	for _, f := range fields {
		plans = append(plans, plan{f, places})
		for i := 0; i < len(places) && *harness.Long; i++ {
			plans = append(plans, plan{f, places[i : i+1]})
		}
	}
	for range plans {
		topics = append(topics, c.newRotting(replicas...))
	}
	return topics, func(n *node) {
		for i, p := range plans {
			batches := n.batches(topics[i].Topic)
			for _, place := range p.places {
				batches[place].flip(c.t, p.field)
			}
		}
	}
}

func rotOnALeaderThatRuns(t *testing.T, c *cluster) {
	topics, flip := c.newRottingForEach(1, 2, 3)
	endTailing()
	flip(c.node(1))
	readers := collect(topics, func(r rotting) *reader { return c.startReader(r.Topic, kgo.ReadUncommitted()) })
	for i, r := range topics {
		requireEqual(t, "records", readers[i].valuesUpTo(int64(len(r.values))), r.placed())
		c.awaitAlike(r.Topic, c.node(2).mustStored(r.Topic), 1)
		c.await(r.Topic, ledBy(1), allInSync)
	}
	c.awaitFindings(topics[0].Name, "1 repaired 0-2", "1 repaired 20-22", "1 repaired 40-42", "1 repaired 56-60")
}

// Nobody reads here. Neighbouring batches are damaged so that no one replica has all that another needs.
func rotOnEveryReplica(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2, 3)
	sound := c.node(1).mustStored(r.Topic)
	for id, damaged := range map[int32][]int{1: {8, 9, 29}, 2: {9, 10, 0}, 3: {8, 10, 28}} {
		batches := c.node(id).batches(r.Topic)
		for _, i := range damaged {
			batches[i].flip(t, payload)
		}
	}
	folders, _ := c.scrub("--start", "--wait")
	c.awaitAlike(r.Topic, sound, 1, 2, 3)
	c.requireAllRead(r)
	for _, f := range folders {
		if f.Running || f.Ended.IsZero() || f.ComparedBytes == 0 {
			t.Errorf("after a pass, a folder shows %+v", f)
		}
	}
}

func rotInTheSameBatchEverywhere(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2)
	sound := c.node(1).mustStored(r.Topic)
	c.node(1).batches(r.Topic)[3].flip(t, payload)
	c.node(2).batches(r.Topic)[3].flip(t, field{at: 900, mask: 0x11})
	endTailing()
	c.requireAllRead(r)
	c.awaitAlike(r.Topic, sound, 1, 2)

	// The leader must not give the batch up while the follower can still put its own right.
	lost := c.node(1).batches(r.Topic)[9]
	overwrite(t, lost.path, lost.position, make([]byte, lost.size))
	c.node(2).batches(r.Topic)[9].flip(t, offsetField)
	c.scrub("--start", "--wait", "1")
	c.awaitAlike(r.Topic, sound, 1, 2)
}

func rotOfAWholeBlock(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2, 3)
	batches := c.node(1).batches(r.Topic)
	overwrite(t, batches[7].path, 4096, make([]byte, 4096))
	overwrite(t, batches[14].path, 0, kafkatest.Noise(4096))
	endTailing()
	c.requireAllRead(r)
	c.awaitAlike(r.Topic, c.node(2).mustStored(r.Topic), 1)
}

// forge changes the first record of a batch, and makes its checksum hold again.
func (b storedBatch) forge(t *testing.T) {
	content, err := os.ReadFile(b.path)
	must(t, err)
	forged := content[b.position:][:b.size]
	forged[bytes.IndexByte(forged[kafkatest.BatchHeaderBytes:], '|')+kafkatest.BatchHeaderBytes-1] = 'x'
	binary.BigEndian.PutUint32(forged[17:], crc32.Checksum(forged[21:], crc32.MakeTable(crc32.Castagnoli)))
	overwrite(t, b.path, b.position, forged)
}

func rotOfABatchThatStaysValid(t *testing.T, c *cluster) {
	three, two := c.newRotting(1, 2, 3), c.newRotting(1, 2)
	c.node(1).batches(three.Topic)[8].forge(t)
	c.node(1).batches(two.Topic)[8].forge(t)
	_, status := c.scrub("--start", "--wait")
	requireEqual(t, "status", status, 1)
	outvoted := c.awaitFindings(three.Name, "1 repaired 14-28")[0]
	if _, err := os.Stat(outvoted.Kept); err != nil {
		t.Errorf("the outvoted batches are not kept: %v", err)
	}
	c.requireAllRead(three)
	c.awaitFindings(two.Name, "1 differs 14-28", "2 differs 14-28")
	c.node(1).deleteTopic(two.Name)
	c.awaitEachWitness(func(n *node) error {
		return differs("code", n.describe(two.Name).ErrorCode, kerr.UnknownTopicOrPartition.Code)
	})
	_, status = c.scrub("--start", "--wait")
	requireEqual(t, "status once the topic is gone", status, 0)
}

func rotOfHeadersOnASoleReplica(t *testing.T, c *cluster) {
	r := c.newRotting(2)
	sound, batches := c.node(2).mustStored(r.Topic), c.node(2).batches(r.Topic)
	for i, f := range fields[1:8] { // all that no checksum covers
		batches[4*i+1].flip(t, f)
	}
	batches[29].flip(t, offsetField)
	endTailing()
	c.requireAllRead(r)
	c.awaitAlike(r.Topic, sound, 2)
}

// Conversion gives the records new checksums, which would hide that a batch has moved.
func rotBeforeAnOldClient(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2)
	batches := c.node(1).batches(r.Topic)
	batches[2].flip(t, offsetField)
	batches[9].flip(t, payload)
	endTailing()
	var read []string
	await(t, func() error {
		for len(read) < len(r.values) {
			result := fetched(c.node(1).conn().Do(waiting(kafkatest.FetchRequest(3, r.Topic, 0, int64(len(read))), time.Second)))
			requireCode(t, "an old Fetch", result.ErrorCode, nil)
			messages, err := kafkatest.ReadMessages(result.RecordBatches)
			must(t, err)
			if len(messages) == 0 {
				return fmt.Errorf("nothing at offset %d", len(read))
			}
			for _, m := range messages {
				read = append(read, fmt.Sprintf("%d=%s", m.Offset, title(m.Value)))
			}
		}
		return nil
	})
	requireEqual(t, "messages", read, r.placed())
}

// newKeyed writes 22 batches of two records. Compaction leaves the first record of every third, and the last two whole.
func (c *cluster) newKeyed(replicas ...int32) (topic kafkatest.Topic, survivors []string) {
	topic = c.createTopic(replicas, append([]string{"min.cleanable.dirty.ratio=0.01"}, smallSegments...)...)
	for i := range 22 {
		b := timed(kafkatest.Values(withPadding(fmt.Sprint(2*i)), withPadding(fmt.Sprint(2*i+1))), i)
		b.Records[0].Key, b.Records[1].Key = []byte("overridden"), []byte("overridden")
		if i%3 == 1 || i >= 20 {
			b.Records[0].Key = fmt.Append(nil, i)
			survivors = append(survivors, fmt.Sprintf("%d=%[1]d", 2*i))
		}
		if i >= 20 {
			survivors = append(survivors, fmt.Sprintf("%d=%[1]d", 2*i+1))
		}
		c.node(replicas[0]).append(topic, b)
	}
	for _, id := range replicas {
		await(c.t, func() error { return differs("batches", len(c.node(id).batches(topic)), 22) })
	}
	return topic, survivors
}

func (c *cluster) compact(topic kafkatest.Topic) {
	c.t.Helper()
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic.Name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Value: new("compact")}},
	}}
	requireCode(c.t, "turn compaction on", c.node(1).conn().Do(request).(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode, nil)
}

func (n *node) awaitSurvivors(topic kafkatest.Topic, survivors []string) {
	n.cluster.t.Helper()
	await(n.cluster.t, func() error {
		stored, err := n.stored(topic, 0)
		if err != nil {
			return err
		}
		placed := collect(stored, func(e entry) string { return fmt.Sprintf("%d=%s", e.offset, e.value) })
		epochs := slices.Compact(collect(stored, func(e entry) int32 { return e.epoch }))
		_, unfinished := os.Stat(filepath.Join(n.partitionDir(topic, 0), "cleaner-notes"))
		return firstOf(differs(fmt.Sprint("files of ", n), placed, survivors), differs("epochs", epochs, []int32{0}), unfinished)
	})
}

func firstOf(errs ...error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

// Compaction rebuilds each of the damaged batches, as it loses its second record. The follower has compacted by the time that it is asked.
func rotBeforeCompaction(t *testing.T, c *cluster) {
	topic, survivors := c.newKeyed(1, 2)
	batches := c.node(1).batches(topic)
	for i, f := range []field{payload, offsetField, {at: 15, mask: 1}, {at: 11, mask: 8}, {at: 18, mask: 1}} {
		batches[3*i+1].flip(t, f)
	}
	c.compact(topic)
	c.node(1).awaitSurvivors(topic, survivors)
	requireEqual(t, "records", c.consumeUpTo(topic, kgo.ReadUncommitted(), 44), survivors)
}

// Two less or more leaves a batch in its gap, where no neighbour contradicts it.
func rotAmongGaps(t *testing.T, c *cluster) {
	for _, replicas := range [][]int32{{1, 2, 3}, {1}} {
		topic, survivors := c.newKeyed(replicas...)
		c.compact(topic)
		for _, id := range replicas {
			c.node(id).awaitSurvivors(topic, survivors)
		}
		batches := slices.DeleteFunc(c.node(1).batches(topic), func(b storedBatch) bool { return b.records == 0 })
		batches[1].flip(t, offsetField)
		batches[3].flip(t, field{at: 7, mask: 1})
		batches[5].flip(t, field{at: 7, mask: 0x40})
		if len(replicas) > 1 {
			batches[0].flip(t, payload)
		}
		endTailing()
		requireEqual(t, "records", c.consumeUpTo(topic, kgo.ReadUncommitted(), 44), survivors)
		c.node(1).awaitSurvivors(topic, survivors)
	}
}

func (n *node) restartWith(settings ...string) {
	n.stop()
	n.settings = settings
	n.cluster.start(n)
}

// The follower's copy of the batch has a record whose tombstone the leader has purged, so the leader must not take it by itself.
func rotWhereACopyHasDeletedRecords(t *testing.T, c *cluster) {
	c.node(3).restartWith("log.cleaner.enable=false")
	defer c.node(3).restartWith()
	topic := c.createTopic([]int32{1, 3}, append([]string{"delete.retention.ms=1"}, smallSegments...)...)
	for i, records := range [][]kafkatest.Record{
		{{Key: []byte("kept"), Value: []byte(withPadding("kept"))}, {Key: []byte("deleted"), Value: []byte("deleted")}},
		{{Key: []byte("deleted")}},
		{{Key: []byte("last"), Value: []byte("last")}},
	} {
		c.node(1).append(topic, timed(kafkatest.Batch{Records: records}, 7*i))
	}
	c.compact(topic)
	c.node(1).awaitSurvivors(topic, []string{"0=kept", "3=last"})
	c.node(1).batches(topic)[0].flip(t, payload)
	c.scrub("--start", "--wait", "1")
	c.awaitFindings(topic.Name, "1 gone 0-2")
	c.await(topic, ledBy(3), allInSync)
	c.node(1).awaitSurvivors(topic, []string{"0=kept", "3=last"})
}

// Node 3 does not compact here, so its batches have records that the leader has removed.
func rotWhereReplicasDiffer(t *testing.T, c *cluster) {
	c.node(3).restartWith("log.cleaner.enable=false")
	defer c.node(3).restartWith()
	topic, survivors := c.newKeyed(1, 3)
	c.compact(topic)
	c.node(1).awaitSurvivors(topic, survivors)
	batches := slices.DeleteFunc(c.node(1).batches(topic), func(b storedBatch) bool { return b.records == 0 })
	batches[2].flip(t, payload)
	c.scrub("--start", "--wait", "1")
	c.awaitFindings(topic.Name, "1 repaired 10-20")
	c.node(1).awaitSurvivors(topic, survivors)
	requireEqual(t, "records", c.consumeUpTo(topic, kgo.ReadUncommitted(), 44), survivors)
}

func rotOfIndexesAndSmallFiles(t *testing.T, c *cluster) {
	topic, n := c.createTopic([]int32{2}, smallSegments...), c.node(2)
	producer := c.newClient(kgo.TransactionalID("indexes"), kgo.DefaultProduceTopic(topic.Name), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var committed []string
	for i := range 16 {
		must(t, producer.BeginTransaction())
		record := &kgo.Record{Value: []byte(withPadding(fmt.Sprint(i)) + string(kafkatest.Noise(4000))), Timestamp: time.Now().Add(time.Duration(i/4*2) * time.Minute)}
		must(t, producer.ProduceSync(t.Context(), record).FirstErr())
		must(t, producer.EndTransaction(t.Context(), i%2 == 1))
		if i%2 == 1 {
			committed = append(committed, fmt.Sprintf("%d=%d", 2*i, i))
		}
	}
	n.stop() // which leaves all of it on disk
	c.start(n)
	c.await(topic, ledBy(2))
	dir := n.partitionDir(topic, 0)
	snapshots, err := filepath.Glob(filepath.Join(dir, "*.snapshot"))
	must(t, err)
	flips := map[string]int{
		"00000000000000000000.index": 7, "00000000000000000008.txnindex": 17, "00000000000000000016.timeindex": 7,
		filepath.Base(slices.Max(snapshots)): 20, "leader-epoch-checkpoint": 4, "partition.metadata": 25,
	}
	for name, position := range flips {
		flipBit(t, filepath.Join(dir, name), position, 0x01)
	}
	var repaired []string
	for _, f := range c.findings(topic.Name, "--start", "--wait", "2") {
		requireEqual(t, "the outcome for "+f.File, f.Outcome, "repaired")
		repaired = append(repaired, f.File)
		delete(flips, f.File)
	}
	requireEqual(t, fmt.Sprint("damage besides ", repaired), flips, map[string]int{})
	requireEqual(t, "committed records", c.consumeUpTo(topic, kgo.ReadCommitted(), 32), committed)
	requireEqual(t, "findings after another pass", len(c.findings(topic.Name, "--start", "--wait", "2")), len(repaired))
	n.stop()
	if out, messages, status := harness.Tool(t, "log", "verify", n.dataDir()); status != 0 {
		t.Errorf("log verify: %s%s", out, messages)
	}
	c.start(n)
}

func rotWithoutASoundCopy(t *testing.T, c *cluster) {
	for _, replicas := range [][]int32{{1}, {1, 2, 3}} {
		r := c.newRotting(replicas...)
		var want []string
		for _, id := range replicas {
			batches := c.node(id).batches(r.Topic)
			batches[9].flip(t, payload)
			batches[28].flip(t, payload)
			want = append(want, fmt.Sprint(id, " unreadable 18-20"), fmt.Sprint(id, " unreadable 56-58"))
		}
		endTailing()
		c.requireAllRead(r, 18, 19, 56, 57)
		for _, f := range c.awaitFindings(r.Name, want...) {
			kept, err := os.ReadFile(f.Kept)
			must(t, err)
			if !bytes.Contains(kept, fmt.Append(nil, f.From, "|")) {
				t.Errorf("%s lacks the record at offset %d", f.Kept, f.From)
			}
		}
		c.node(1).write(r.Topic, acksAll, "later")
	}
	_, messages, status := harness.Tool(t, "cluster", "scrub", "-b", c.node(1).addr())
	if status != 1 || !strings.Contains(messages, "broker 1 has 8 offsets that no replica could read") {
		t.Errorf("cluster scrub ended with status %d and %q", status, messages)
	}
	if log := c.node(1).process.Log(); !strings.Contains(log, "offsets=18-19") {
		t.Errorf("the log does not name the offsets:\n%s", log)
	}
}

func (c *cluster) brokers() []*node { return c.nodes[:3] }

// Each replica's active segment is damaged, so none could be copied whole from another.
func rotWhileStopped(t *testing.T, c *cluster) {
	topics, flip := c.newRottingForEach(1, 2, 3)
	everywhere, sole := c.newRotting(1, 2, 3), c.newRotting(2)
	topics = append(topics, everywhere)
	sound := collect(topics, func(r rotting) []entry { return c.node(2).mustStored(r.Topic) })
	c.stopTogether(c.brokers()...)
	flip(c.node(1))
	c.node(1).batches(everywhere.Topic)[29].flip(t, payload)
	c.node(2).batches(everywhere.Topic)[28].flip(t, field{at: 16, mask: 1})
	c.node(3).batches(everywhere.Topic)[29].flip(t, offsetField)
	c.node(2).batches(sole.Topic)[28].flip(t, payload)
	c.start(c.brokers()...)
	for _, r := range topics {
		c.await(r.Topic, allInSync)
		c.node(1).elect(r.Topic, 0)
		c.await(r.Topic, ledBy(1))
		c.requireAllRead(r)
	}
	c.requireAllRead(sole, 56, 57)
	c.scrub("--start", "--wait")
	for i, r := range topics {
		c.awaitAlike(r.Topic, sound[i], 1, 2, 3)
		c.node(1).write(r.Topic, acksAll, "later")
	}
}

func rotWhileTheSoundCopyIsDown(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2, 3)
	c.node(3).stop()
	c.node(1).batches(r.Topic)[9].flip(t, payload)
	c.node(2).batches(r.Topic)[9].flip(t, payload)
	endTailing()
	reader := c.startReader(r.Topic, kgo.ReadUncommitted())
	await(t, func() error {
		found := c.findings(r.Name, "1")
		return differs("findings", collect(found, func(f finding) string { return f.Outcome + ": " + f.Detail }), []string{"waiting: broker 3 does not answer"})
	})
	requireEqual(t, "records before the damage", reader.valuesUpTo(18), r.placed()[:18])
	c.start(c.node(3))
	requireEqual(t, "records", reader.valuesUpTo(60), r.placed())
}

// The file still parses, and puts the start of the second epoch two batches late.
func rotInTheFileOfEpochs(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2)
	c.node(1).stop()
	c.await(r.Topic, ledBy(2))
	c.start(c.node(1))
	for i := range 4 {
		r.values = append(r.values, fmt.Sprint("later", i))
		c.await(r.Topic, allInSync)
		c.node(2).write(r.Topic, acksAll, r.values[len(r.values)-1])
	}
	c.node(1).awaitStored(r.Topic, r.values...)
	c.node(1).stop()
	path := filepath.Join(c.node(1).partitionDir(r.Topic, 0), "leader-epoch-checkpoint")
	content, err := os.ReadFile(path)
	must(t, err)
	flipBit(t, path, bytes.LastIndex(content, []byte(" 60\n"))+2, 0x02)
	c.start(c.node(1))
	c.await(r.Topic, allInSync)
	c.node(1).elect(r.Topic, 0)
	c.await(r.Topic, ledBy(1))
	c.requireAllRead(r)
	requireEqual(t, "the damaged file", c.awaitFindings(r.Name, "1 repaired 0-0")[0].File, filepath.Base(path))
	c.awaitAlike(r.Topic, c.node(2).mustStored(r.Topic), 1)
}

func rotBeforeAFollowerCatchesUp(t *testing.T, c *cluster) {
	r := c.newRotting(1, 2, 3)
	c.node(3).stop()
	must(t, os.RemoveAll(c.node(3).partitionDir(r.Topic, 0)))
	batches := c.node(1).batches(r.Topic)
	for i, f := range fields {
		batches[3*i].flip(t, f)
	}
	c.start(c.node(3))
	c.awaitAlike(r.Topic, c.node(2).mustStored(r.Topic), 3, 1)
	c.await(r.Topic, allInSync)
}

func rotInTheCoordinatorsTopics(t *testing.T, c *cluster) {
	topic := c.createTopic([]int32{1, 2, 3})
	offsets, transactions := kafkatest.Topic{Name: "__consumer_offsets"}, kafkatest.Topic{Name: "__transaction_state"}
	client := c.newClient()
	ask := func(request kmsg.Request) kmsg.Response {
		response, err := client.Request(t.Context(), request)
		must(t, err)
		return response
	}
	epochOf := func(name string) (epoch int16) {
		await(t, func() error {
			granted := ask(kafkatest.Transactor{Name: name, ID: -1, Epoch: -1}.Init(4)).(*kmsg.InitProducerIDResponse)
			epoch = granted.ProducerEpoch
			return kerr.ErrorForCode(granted.ErrorCode)
		})
		return epoch
	}
	const count = 100 // so that a start reads only some of them
	for i := range count {
		await(t, func() error {
			committed := ask(kafkatest.OffsetCommitRequest(8, fmt.Sprint("g", i), topic, 0, int64(i))).(*kmsg.OffsetCommitResponse)
			return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
		})
		epochOf(fmt.Sprint("x", i))
	}
	for _, internal := range []kafkatest.Topic{offsets, transactions} {
		coordinator := c.node(c.await(internal, allInSync).Replicas[0])
		coordinator.stop()
		batches := coordinator.batches(internal)
		for i, f := range []field{{at: 70, mask: 0x81}, offsetField, {at: 15, mask: 4}, {at: 11, mask: 8}} {
			batches[2*i+2].flip(t, f)
		}
		c.start(coordinator)
		c.await(internal, allInSync)
		coordinator.elect(internal, 0)
		c.await(internal, ledBy(coordinator.id))
		await(t, func() error {
			outcomes := collect(c.findings(internal.Name), func(f finding) string { return f.Outcome })
			return differs("outcomes in "+internal.Name, outcomes, slices.Repeat([]string{"repaired"}, 4))
		})
	}
	for i := range 10 {
		await(t, func() error {
			group := ask(kafkatest.OffsetFetchRequest(8, fmt.Sprint("g", i), topic, 0)).(*kmsg.OffsetFetchResponse).Groups[0]
			if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
				return err
			}
			return differs("committed offset", group.Topics[0].Partitions[0].Offset, int64(i))
		})
		if epoch := epochOf(fmt.Sprint("x", i)); epoch == 0 {
			t.Errorf("the coordinator has forgotten the transactional id x%d", i)
		}
	}
}

func TestScrubbingKeepsItsRateAndItsPlace(t *testing.T) {
	t.Parallel()
	const bytesPerSecond = 256 << 10
	c := startCluster(t, []roles{combined}, fmt.Sprint("log.scrub.bytes.per.second=", bytesPerSecond))
	n := c.node(1)
	for range 4 {
		c.newRotting(1)
	}
	began := time.Now()
	var before scrubbedFolder
	c.scrub("--start")
	await(t, func() error {
		folders, _ := c.scrub()
		before = folders[0]
		return differs("it has begun", before.DoneBytes > 0, true)
	})
	const ahead = 128 << 10 // a read counts when it begins to wait
	if allowed := time.Since(began).Seconds()*bytesPerSecond + ahead; float64(before.ReadBytes) > allowed {
		t.Errorf("it has read %d bytes in %v", before.ReadBytes, time.Since(began))
	}
	n.stop()
	n.settings = []string{"log.scrub.bytes.per.second=1000000000"}
	c.start(n)
	await(t, func() error {
		folders, _ := c.scrub()
		after := folders[0]
		return firstOf(differs("the same pass", after.Began.Equal(before.Began), true), differs("it has ended", after.Ended.IsZero(), false))
	})
}

// Node 1 has two data folders, and so writes on other threads.
func TestBitRotUnderLoad(t *testing.T) {
	t.Parallel()
	c := newCluster(t, threeCombined, slices.Concat(trialSettings, []string{"log.scrub.interval.ms=1000", "log.scrub.bytes.per.second=50000000"})...)
	c.node(1).settings = []string{"log.dirs=" + c.node(1).dataDir() + "," + t.TempDir()}
	c.start(c.nodes...)
	topic := c.spreadTopic("ledger", 1, 3, "segment.bytes=1048576")
	load := c.startLoad(topic)
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	random := rand.New(rand.NewPCG(chosen, 0))
	const victims = 30
	batches := make(map[*node][]storedBatch)
	for _, n := range c.nodes {
		await(t, func() error {
			batches[n] = n.batches(topic)
			return differs("enough batches", len(batches[n]) > victims, true)
		})
	}
	load.awaitProgress()
	time.Sleep(time.Second) // The load's consumer has read those by now, or has its reads checked.
	for _, i := range random.Perm(victims) {
		spared := c.nodes[random.IntN(len(c.nodes))]
		for _, n := range c.except(spared) {
			b := batches[n][i]
			at := random.IntN([]int{kafkatest.BatchHeaderBytes, b.size}[random.IntN(2)])
			b.flip(t, field{at: at, mask: 1 << random.IntN(8)})
		}
		if i%10 == 0 {
			load.awaitProgress()
		}
	}
	load.finish()
	await(t, func() error {
		_, status := c.scrub("--start", "--wait")
		return differs("the status of cluster scrub", status, 0)
	})
	c.await(topic, allInSync)
	c.stopTogether(c.nodes...)
	load.requireSound(c.nodes...)
}

//go:build interop

package differential

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const (
	shortWait = 150 * time.Millisecond
	// endlessWait outlasts the connection's patience, so a fetch that should not wait fails if it does.
	endlessWait = 2 * kafkatest.Patience
)

type fetchEdit = func(*kmsg.FetchRequest)

func waitFor(minBytes int32, maxWait time.Duration) fetchEdit {
	return func(r *kmsg.FetchRequest) { r.MinBytes, r.MaxWaitMillis = minBytes, int32(maxWait.Milliseconds()) }
}

func maxBytes(limit int32) fetchEdit { return func(r *kmsg.FetchRequest) { r.MaxBytes = limit } }

func isolation(level int8) fetchEdit { return func(r *kmsg.FetchRequest) { r.IsolationLevel = level } }

// since applies an edit from a version on. kmsg sends a tagged field at any flexible version, known there or not.
func since(version int16, edit fetchEdit) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		if r.Version >= version {
			edit(r)
		}
	}
}

func replica(id int32) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		r.ReplicaID = id
		with(r, since(15, func(r *kmsg.FetchRequest) { r.ReplicaState.ID = id }))
	}
}

// partitions replaces those of the request's first topic, all at offset 0.
func partitions(numbers ...int32) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		r.Topics[0].Partitions = nil
		for _, number := range numbers {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, kafkatest.FetchPartition(number, 0))
		}
	}
}

func eachPartition(edit func(*kmsg.FetchRequestTopicPartition)) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		for _, topic := range r.Topics {
			for i := range topic.Partitions {
				edit(&topic.Partitions[i])
			}
		}
	}
}

func from(offset int64) fetchEdit {
	return eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.FetchOffset = offset })
}

func partitionMaxBytes(limit int32) fetchEdit {
	return eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.PartitionMaxBytes = limit })
}

func leaderEpoch(epoch int32) fetchEdit {
	return eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.CurrentLeaderEpoch = epoch })
}

func lastFetchedEpoch(epoch int32) fetchEdit {
	return eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.LastFetchedEpoch = epoch })
}

func alsoFetch(topic kafkatest.Topic, partition int32, offset int64) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		r.Topics = append(r.Topics, kafkatest.FetchRequest(r.Version, topic, partition, offset).Topics...)
	}
}

func noTopics(r *kmsg.FetchRequest) { r.Topics = nil }

// The partitions of a stocked topic.
const (
	mixed   = 0 // offsets 0-2 in a batch of 97 bytes, 3 in one of 200, 4 in one of 300
	even    = 1 // three batches of 200 bytes
	empty   = 2
	zstd    = 3 // an uncompressed batch, then one in zstd
	unknown = 4
)

func (p *probe) stockedTopic() kafkatest.Topic {
	topic := p.topic(4)
	p.fill(topic, mixed, threeRecords(), kafkatest.Sized(200), kafkatest.Sized(300))
	p.fill(topic, even, kafkatest.Sized(200), kafkatest.Sized(200), kafkatest.Sized(200))
	p.fill(topic, zstd, threeRecords(), threeRecords().Compressed(kafkatest.Zstd))
	return topic
}

// A fetchCase edits a request for the mixed partition of a stocked topic, from offset 0.
type fetchCase struct {
	name  string
	edits []fetchEdit
}

func fetch(name string, edits ...fetchEdit) fetchCase { return fetchCase{name, edits} }

// promptFetches are sent at every version, in groups that share a topic. None of them may wait.
var promptFetches = []struct {
	group string
	cases []fetchCase
}{
	{"offsets", []fetchCase{
		fetch("start"),
		fetch("inside a batch", from(1)),
		fetch("last of a batch", from(2)),
		fetch("last batch", from(4)),
		fetch("end", from(5)),
		fetch("past the end", from(6)),
		fetch("negative", from(-1)),
		fetch("top of int64", from(math.MaxInt64)),
		fetch("empty log", partitions(empty)),
		fetch("past the end of an empty log", partitions(empty), from(1)),
	}},
	{"partition lists", []fetchCase{
		fetch("several", partitions(even, empty, mixed)),
		fetch("unknown", partitions(unknown)),
		fetch("negative", partitions(-1)),
		fetch("unknown last", partitions(mixed, unknown)),
		fetch("no partitions", partitions()),
		fetch("no topics", noTopics),
	}},
	{"unknown partition first", []fetchCase{fetch("fetch", partitions(unknown, mixed))}},
	{"a partition twice", []fetchCase{
		fetch("fetch", partitions(mixed, even, mixed), func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[2].FetchOffset = 4 }),
	}},
	{"empty name and zero id", []fetchCase{
		fetch("fetch", func(r *kmsg.FetchRequest) { r.Topics[0].Topic, r.Topics[0].TopicID = "", [16]byte{} }),
	}},
	{"partition limits", []fetchCase{
		fetch("zero", partitionMaxBytes(0)),
		fetch("below the first batch", partitionMaxBytes(10)),
		fetch("one short of two batches", partitions(even), partitionMaxBytes(399)),
		fetch("two batches", partitions(even), partitionMaxBytes(400)),
		fetch("only the first partition exceeds it", partitions(mixed, even), partitionMaxBytes(10)),
		fetch("an empty partition is not the first", partitions(empty, even, mixed), partitionMaxBytes(10)),
		fetch("each partition has its own", partitions(even, mixed), partitionMaxBytes(300)),
	}},
	{"request limits", []fetchCase{
		fetch("zero", partitions(even, mixed), maxBytes(0)),
		fetch("below the first batch", partitions(even, mixed), maxBytes(10)),
		fetch("the first partition exactly", partitions(even, mixed), maxBytes(600)),
		fetch("one short of the second's first batch", partitions(even, mixed), maxBytes(696)),
		fetch("the second's first batch", partitions(even, mixed), maxBytes(697)),
		fetch("a later partition fits where one did not", partitions(mixed, even, zstd), maxBytes(597+100), partitionMaxBytes(597)),
	}},
	{"room left by a batch that does not fit", []fetchCase{fetch("fetch", partitions(even, mixed), maxBytes(500))}},
	{"negative limits", []fetchCase{
		fetch("partition", partitions(even, mixed), partitionMaxBytes(-1)),
		fetch("request", partitions(even, mixed), maxBytes(-1)),
	}},
	{"no reason to wait", []fetchCase{
		fetch("min bytes met exactly", partitions(even), waitFor(600, endlessWait)),
		fetch("min bytes met by two partitions", partitions(even, mixed), waitFor(1000, endlessWait)),
		fetch("min bytes zero", partitions(empty), waitFor(0, endlessWait)),
		fetch("min bytes negative", partitions(empty), waitFor(-1, endlessWait)),
		fetch("min bytes above max bytes", partitions(even), maxBytes(400), waitFor(1<<20, endlessWait)),
		fetch("min bytes met only by a cut batch", partitions(even), maxBytes(500), waitFor(500, endlessWait)),
		fetch("max wait negative", partitions(empty), waitFor(1, -time.Second)),
		fetch("no topics", noTopics, waitFor(1, endlessWait)),
		fetch("only an unknown partition", partitions(unknown), waitFor(1, endlessWait)),
		fetch("one offset out of range", partitions(mixed, empty), from(5), waitFor(1, endlessWait)),
		fetch("leader epoch unknown", from(5), leaderEpoch(1), since(9, waitFor(1, endlessWait))),
	}},
	{"isolation levels", []fetchCase{
		fetch("read committed", isolation(1), partitions(mixed, empty, unknown)),
		fetch("read committed at the end", isolation(1), from(5)),
		fetch("read committed past the end", isolation(1), from(6)),
	}},
	{"unknown isolation level", []fetchCase{fetch("2", isolation(2)), fetch("-1", isolation(-1))}},
	{"leader epochs", []fetchCase{
		fetch("current", leaderEpoch(0)),
		fetch("newer", leaderEpoch(1)),
		fetch("older", leaderEpoch(-2)),
		fetch("newer before a bad offset", leaderEpoch(1), from(9)),
	}},
	{"last fetched epochs", []fetchCase{
		fetch("current", lastFetchedEpoch(0), from(3)),
		fetch("current at the end", lastFetchedEpoch(0), from(5)),
		fetch("current past the end", lastFetchedEpoch(0), from(9)),
		fetch("current before the start", lastFetchedEpoch(0), from(-1)),
		fetch("current on an empty log", lastFetchedEpoch(0), partitions(empty)),
		fetch("current past an empty log", lastFetchedEpoch(0), partitions(empty), from(3)),
		fetch("newer", lastFetchedEpoch(1), from(3)),
		fetch("negative", lastFetchedEpoch(-2), from(3)),
	}},
	{"replica ids", []fetchCase{
		fetch("debugging", replica(-2)),
		fetch("unassigned negative", replica(-9)),
		fetch("not a replica", replica(7)),
		fetch("not a replica, with an epoch", replica(7), leaderEpoch(0)),
		fetch("not a replica, of an unknown partition", replica(7), partitions(unknown)),
		fetch("the leader itself", replica(1)),
	}},
	{"fields that a consumer may ignore", []fetchCase{
		fetch("rack", func(r *kmsg.FetchRequest) { r.Rack = "some-rack" }),
		fetch("cluster id", func(r *kmsg.FetchRequest) { r.ClusterID = new("another-cluster") }),
		fetch("log start", eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.LogStartOffset = 3 })),
		fetch("directory", since(17, eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.ReplicaDirectoryID[0] = 1 }))),
		fetch("high watermark", since(18, eachPartition(func(e *kmsg.FetchRequestTopicPartition) { e.HighWatermark = 2 }))),
	}},
	{"zstd", []fetchCase{fetch("after a plain batch", partitions(zstd)), fetch("first", partitions(zstd), from(3))}},
}

// waitingFetches sit out their max wait.
var waitingFetches = []fetchCase{
	fetch("at the end", from(5), waitFor(1, shortWait)),
	fetch("one byte short of min bytes", partitions(even), waitFor(601, shortWait)),
	fetch("min bytes above the partition limit", partitions(even), partitionMaxBytes(200), waitFor(400, shortWait)),
	fetch("beside an unknown partition", partitions(empty, unknown), waitFor(1, shortWait)),
}

func fetchScenarios() []scenario {
	scenarios := []scenario{
		{"several topics", fetchSeveralTopics},
		{"woken once min bytes have arrived", fetchWokenByProduce},
		{"across segments", fetchAcrossSegments},
	}
	for _, row := range promptFetches {
		scenarios = append(scenarios, scenario{row.group, func(p *probe) {
			topic := p.stockedTopic()
			for _, c := range row.cases {
				for label, version := range versions(4, 18) {
					p.ask(c.name+" "+label, with(kafkatest.FetchRequest(version, topic, mixed, 0), c.edits...))
				}
			}
		}})
	}
	for _, c := range waitingFetches {
		scenarios = append(scenarios, scenario{"waits " + c.name, func(p *probe) {
			req := with(kafkatest.FetchRequest(17, p.stockedTopic(), mixed, 0), c.edits...)
			sent := time.Now()
			p.ask("fetch", req)
			// Timers count whole milliseconds, so one may fire a little early by our clock.
			p.note("waited", time.Since(sent) > shortWait*9/10)
		}})
	}
	return scenarios
}

func fetchSeveralTopics(p *probe) {
	a, b := p.stockedTopic(), p.stockedTopic()
	for label, version := range versions(4, 18) {
		p.ask("unknown "+label, kafkatest.FetchRequest(version, p.missingTopic(), 0, 0))
		p.ask("known and unknown "+label,
			with(kafkatest.FetchRequest(version, b, even, 1), alsoFetch(a, mixed, 3), alsoFetch(p.missingTopic(), 0, 0)))
		p.ask("interleaved "+label, with(kafkatest.FetchRequest(version, a, even, 2), alsoFetch(b, even, 2), alsoFetch(a, mixed, 4)))
	}
}

func fetchWokenByProduce(p *probe) {
	topic := p.topic(2)
	p.connection().Send(with(kafkatest.FetchRequest(17, topic, 0, 0), partitions(0, 1), waitFor(600, endlessWait)))
	p.fill(topic, 1, kafkatest.Sized(200))
	p.fill(topic, 0, kafkatest.Sized(200))
	p.fill(topic, 1, kafkatest.Sized(200))
	p.listen("fetch")
}

func fetchAcrossSegments(p *probe) {
	const batches = 7 // three to a segment
	topic := p.topic(1, "segment.bytes=1048576")
	for i := range batches {
		p.fill(topic, 0, kafkatest.Sized(300_000+i))
	}
	for offset := range int64(batches + 1) {
		p.ask(fmt.Sprint("from ", offset), kafkatest.FetchRequest(17, topic, 0, offset))
	}
	p.ask("min bytes beyond a sealed segment", with(kafkatest.FetchRequest(17, topic, 0, 2), waitFor(1<<20, endlessWait)))
}

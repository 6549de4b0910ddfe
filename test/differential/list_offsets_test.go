//go:build interop

package differential

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const largestTimestamp = -3

// after returns a batch whose records lie the given milliseconds after kafkatest.Timestamp.
func after(deltas ...int64) kafkatest.Batch {
	batch := kafkatest.Timed(deltas...)
	for i := range batch.Records {
		batch.Records[i].Timestamp += kafkatest.Timestamp
	}
	return batch
}

// unevenTimes has times out of order within and between batches, and its largest time three times.
var unevenTimes = []kafkatest.Batch{after(10, 30, 20), after(5), after(40, 60, 60, 50), after(60, 15)}

type listOffsetsEdit = func(*kmsg.ListOffsetsRequest)

func knownEpoch(epoch int32) listOffsetsEdit {
	return func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch }
}

// listPartitions asks for the same time in each of the given partitions.
func listPartitions(numbers ...int32) listOffsetsEdit {
	return func(r *kmsg.ListOffsetsRequest) {
		entry := r.Topics[0].Partitions[0]
		r.Topics[0].Partitions = nil
		for _, entry.Partition = range numbers {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, entry)
		}
	}
}

// oddLookups edit a request for partition 0, which holds unevenTimes; partition 1 is empty.
var oddLookups = []struct {
	name string
	edit listOffsetsEdit
}{
	{"several partitions", listPartitions(1, 2, 0, -1)},
	{"a partition twice", listPartitions(0, 1, 0)},
	{"an unknown partition twice", listPartitions(2, 2)},
	{"no partitions", listPartitions()},
	{"no topics", func(r *kmsg.ListOffsetsRequest) { r.Topics = nil }},
	{"a topic twice", func(r *kmsg.ListOffsetsRequest) { r.Topics = append(r.Topics, r.Topics[0]) }},
	{"unknown topic", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Topic += "-missing" }},
	{"empty topic name", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Topic = "" }},
	{"read committed", func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }},
	{"unknown isolation level", func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 2 }},
	{"current leader epoch", knownEpoch(0)},
	{"newer leader epoch", knownEpoch(1)},
	{"older leader epoch", knownEpoch(-2)},
	{"debugging replica", func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = -2 }},
	{"another replica", func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = 7 }},
	{"timeout zero", func(r *kmsg.ListOffsetsRequest) { r.TimeoutMillis = 0 }},
}

func listOffsetsScenarios() []scenario {
	scenarios := []scenario{
		{"special times", func(p *probe) { p.lookUpSpecials(unevenTimes...) }},
		{"special times of an empty log", func(p *probe) { p.lookUpSpecials() }},
		{"special times of a log without timestamps", func(p *probe) { p.lookUpSpecials(kafkatest.Timed(-1, -1)) }},
		{"times under every codec", lookUpUnderEveryCodec},
		{"times across segments", lookUpAcrossSegments},
		{"times on a LogAppendTime topic", func(p *probe) {
			topic := p.topic(1, logAppendTime...)
			p.fill(topic, 0, after(10, 30, 20))
			p.lookUp("", topic, 0, largestTimestamp, 0, kafkatest.Timestamp+25, farFuture)
		}},
		{"times behind a false max timestamp", func(p *probe) {
			topic := p.topic(1)
			p.fill(topic, 0, header(func(h *kmsg.RecordBatch) { h.MaxTimestamp = -1 }))
			p.lookUp("", topic, 0, largestTimestamp, kafkatest.Timestamp+15)
		}},
	}
	for _, row := range oddLookups {
		scenarios = append(scenarios, scenario{row.name, func(p *probe) {
			topic := p.topic(2)
			p.fill(topic, 0, unevenTimes...)
			for label, version := range versions(1, 11) {
				p.ask("latest "+label, with(kafkatest.ListOffsetsRequest(version, topic, 0, kafkatest.Latest), row.edit))
				p.ask("by time "+label, with(kafkatest.ListOffsetsRequest(version, topic, 0, kafkatest.Timestamp+25), row.edit))
			}
		}})
	}
	return scenarios
}

func (p *probe) lookUp(label string, topic kafkatest.Topic, partition int32, timestamps ...int64) {
	for _, timestamp := range timestamps {
		p.ask(fmt.Sprint(label, "time ", timestamp), kafkatest.ListOffsetsRequest(11, topic, partition, timestamp))
	}
}

func (p *probe) lookUpSpecials(batches ...kafkatest.Batch) {
	topic := p.topic(1)
	p.fill(topic, 0, batches...)
	for label, version := range versions(1, 11) {
		for _, timestamp := range []int64{math.MinInt64, -7, -6, -5, -4, -3, -2, -1, 0, math.MaxInt64} {
			p.ask(fmt.Sprint(label, " time ", timestamp), kafkatest.ListOffsetsRequest(version, topic, 0, timestamp))
		}
	}
}

func lookUpUnderEveryCodec(p *probe) {
	topic := p.topic(int32(len(kafkatest.Codecs)))
	times := []int64{largestTimestamp}
	for _, delta := range []int64{0, 10, 11, 20, 30, 31, 41, 50, 60, 61} {
		times = append(times, kafkatest.Timestamp+delta)
	}
	for partition, codec := range kafkatest.Codecs {
		for _, batch := range unevenTimes {
			p.fill(topic, int32(partition), batch.Compressed(codec))
		}
		p.lookUp(codec.String()+" ", topic, int32(partition), times...)
	}
}

// lookUpAcrossSegments has times that drift upward with setbacks, and fall in the last segment.
func lookUpAcrossSegments(p *probe) {
	topic := p.topic(1, "segment.bytes=1048576")
	times := []int64{largestTimestamp}
	for i := range int64(70) {
		base := min(i, 110-i)*10 - i%4*25
		batch := after(base, base+7, base+3)
		batch.Records[0].Value = kafkatest.Noise(50_000)
		p.fill(topic, 0, batch)
		times = append(times, kafkatest.Timestamp+i*9-40)
	}
	p.lookUp("", topic, 0, times...)
}

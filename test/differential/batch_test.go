//go:build interop

package differential

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

const hour = int64(time.Hour / time.Millisecond)

// Times that are the same for every broker. The margins around limits far exceed the length of a run.
var (
	testsBegan = time.Now().UnixMilli()
	farFuture  = testsBegan + 1000*hour
)

func threeRecords() kafkatest.Batch {
	return kafkatest.Timed(kafkatest.Timestamp, kafkatest.Timestamp+20, kafkatest.Timestamp+10)
}

func header(edit func(*kmsg.RecordBatch)) kafkatest.Batch {
	b := threeRecords()
	b.EditHeader = edit
	return b
}

func attributes(bits int16) kafkatest.Batch {
	return header(func(h *kmsg.RecordBatch) { h.Attributes |= bits })
}

func counts(records, lastOffsetDelta int32) kafkatest.Batch {
	return header(func(h *kmsg.RecordBatch) { h.NumRecords, h.LastOffsetDelta = records, lastOffsetDelta })
}

func secondRecord(edit func(*kmsg.Record)) kafkatest.Batch {
	b := threeRecords()
	b.EditRecord = func(i int, record *kmsg.Record) {
		if i == 1 {
			edit(record)
		}
	}
	return b
}

func offsetDeltas(deltas ...int32) kafkatest.Batch {
	b := threeRecords()
	b.EditRecord = func(i int, record *kmsg.Record) { record.OffsetDelta = deltas[i] }
	return b
}

func plain(edit func([]byte) []byte) kafkatest.Batch {
	b := threeRecords()
	b.EditPlain = edit
	return b
}

// rawRecord is a batch of one record whose fields after the offset delta are the given varints.
func rawRecord(varints ...int64) kafkatest.Batch {
	body := []byte{0, 0, 0} // attributes, timestamp delta, offset delta
	for _, value := range varints {
		body = binary.AppendVarint(body, value)
	}
	b := kafkatest.Values("replaced")
	b.EditPlain = func([]byte) []byte { return append(binary.AppendVarint(nil, int64(len(body))), body...) }
	return b
}

func records(list ...kafkatest.Record) kafkatest.Batch { return kafkatest.Batch{Records: list} }

// flipByte inverts one byte; a negative position counts from the end.
func flipByte(at int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[(at+len(data))%len(data)] ^= 0xff
		return data
	}
}

func dropLast(n int) func([]byte) []byte {
	return func(data []byte) []byte { return data[:len(data)-n] }
}

func keepFirst(n int) func([]byte) []byte { return func(data []byte) []byte { return data[:n] } }

func trailer(extra ...byte) func([]byte) []byte {
	return func(data []byte) []byte { return append(data, extra...) }
}

// oddBatches are tried under every codec.
var oddBatches = []struct {
	name  string
	batch kafkatest.Batch
}{
	{"ordinary", threeRecords()},
	{"many records over several blocks", kafkatest.Values(slices.Repeat([]string{strings.Repeat("text ", 40)}, 1500)...)},
	{"an incompressible value", records(kafkatest.Record{Value: kafkatest.Noise(200_000)})},
	{"null and empty keys and values", records(kafkatest.Record{}, kafkatest.Record{Key: []byte{}, Value: []byte{}})},
	{"headers", records(kafkatest.Record{Headers: []kmsg.Header{{Key: "k", Value: []byte("v")}, {Key: "k"}, {Value: []byte{}}}})},
	{"header key not UTF-8", records(kafkatest.Record{Headers: []kmsg.Header{{Key: "\xc3\x28"}}})},

	{"base offset 5", header(func(h *kmsg.RecordBatch) { h.FirstOffset = 5 })},
	{"base offset negative", header(func(h *kmsg.RecordBatch) { h.FirstOffset = -1 })},
	{"leader epoch 9", header(func(h *kmsg.RecordBatch) { h.PartitionLeaderEpoch = 9 })},
	{"control bit", attributes(kafkatest.ControlBit)},
	{"control and transactional bits", attributes(kafkatest.ControlBit|kafkatest.TransactionalBit).From(inventedProducer, 0, 0)},
	{"transactional bit without a producer", attributes(kafkatest.TransactionalBit)},
	{"LogAppendTime bit", attributes(kafkatest.LogAppendTimeBit)},
	{"delete horizon bit", attributes(kafkatest.DeleteHorizonBit)},
	{"unused attribute bits", attributes(0x7f80)},
	{"producer with sequence -1", threeRecords().From(inventedProducer, 0, -1)},
	{"producer with epoch -1", threeRecords().From(inventedProducer, -1, 0)},
	{"producer id -2", threeRecords().From(-2, 0, 0)},
	{"sequence without a producer", threeRecords().From(-1, 0, 7)},

	{"no records", kafkatest.Batch{}},
	{"count 0", counts(0, 2)},
	{"count negative", counts(-1, -2)},
	{"count above the last offset delta", counts(3, 1)},
	{"count below the last offset delta", counts(3, 3)},
	{"fewer records than counted", counts(4, 3)},
	{"more records than counted", counts(2, 1)},
	{"two billion records counted", counts(math.MaxInt32, math.MaxInt32-1)},
	{"offset deltas with a gap", offsetDeltas(0, 1, 5)},
	{"offset deltas out of order", offsetDeltas(1, 0, 2)},
	{"offset deltas all zero", offsetDeltas(0, 0, 0)},
	{"offset delta negative", offsetDeltas(0, -1, 2)},

	{"record attributes set", secondRecord(func(r *kmsg.Record) { r.Attributes = 0x7f })},
	{"record length too short", secondRecord(func(r *kmsg.Record) { r.Length = 4 })},
	{"record length too long", secondRecord(func(r *kmsg.Record) { r.Length = 13 })},
	{"record length beyond the batch", secondRecord(func(r *kmsg.Record) { r.Length = 1 << 20 })},
	{"record length negative", secondRecord(func(r *kmsg.Record) { r.Length = -1 })},
	{"last record cut", plain(dropLast(1))},
	{"a zero after the last record", plain(trailer(0))},
	{"endless varint", plain(func([]byte) []byte { return slices.Repeat([]byte{0xff}, 20) })},
	{"key length -2", rawRecord(-2, -1, 0)},
	{"key longer than its record", rawRecord(50, -1, 0)},
	{"value length -2", rawRecord(-1, -2, 0)},
	{"value longer than its record", rawRecord(-1, 50, 0)},
	{"header count negative", rawRecord(-1, -1, -1)},
	{"header count beyond the record", rawRecord(-1, -1, 1<<30)},
	{"header key null", rawRecord(-1, -1, 1, -1, -1)},
	{"header value longer than its record", rawRecord(-1, -1, 1, 0, 50)},
	{"record without a header count", rawRecord(-1, -1)},
	{"record with a spare byte", rawRecord(-1, -1, 0, 0)},

	{"max timestamp -1", header(func(h *kmsg.RecordBatch) { h.MaxTimestamp = -1 })},
	{"max timestamp too low", header(func(h *kmsg.RecordBatch) { h.MaxTimestamp -= 5 })},
	{"max timestamp in the far future", header(func(h *kmsg.RecordBatch) { h.MaxTimestamp = farFuture })},
	{"no timestamps", kafkatest.Timed(-1, -1)},
	{"timestamps before 1970", kafkatest.Timed(-5, -1000)},
	{"timestamp at the top of int64", kafkatest.Timed(math.MaxInt64)},
	{"timestamp at the bottom of int64", kafkatest.Timed(math.MinInt64)},
	{"timestamp half an hour ahead", kafkatest.Timed(testsBegan + hour/2)},
	{"two timestamps two hours ahead", kafkatest.Timed(testsBegan+2*hour, kafkatest.Timestamp, testsBegan+2*hour)},
}

// oddStreams alter the compressed bytes, under every codec that compresses.
var oddStreams = []struct {
	name string
	edit func([]byte) []byte
}{
	{"stream empty", keepFirst(0)},
	{"stream cut in its header", keepFirst(3)},
	{"stream cut in half", func(data []byte) []byte { return data[:len(data)/2] }},
	{"stream without its last byte", dropLast(1)},
	{"stream with its first byte flipped", flipByte(0)},
	{"stream with its last byte flipped", flipByte(-1)},
	{"stream with bytes after it", trailer(1, 2, 3, 4, 5, 6, 7, 8)},
	{"stream twice", func(data []byte) []byte { return slices.Repeat(data, 2) }},
	{"stream of noise", func([]byte) []byte { return append([]byte{20}, kafkatest.Noise(60)...) }},
}

// oddRecordSets are wrong around the batch, so the codec plays no part.
var oddRecordSets = []struct {
	name    string
	records []byte
}{
	{"CRC field flipped", flipByte(17)(threeRecords().Bytes())},
	{"record byte flipped", badCRC},
	{"magic 0", header(func(h *kmsg.RecordBatch) { h.Magic = 0 }).Bytes()},
	{"magic 1", badMagic},
	{"magic 3", header(func(h *kmsg.RecordBatch) { h.Magic = 3 }).Bytes()},
	{"magic negative", header(func(h *kmsg.RecordBatch) { h.Magic = -1 }).Bytes()},
	{"codec 5", attributes(5).Bytes()},
	{"codec 7", attributes(7).Bytes()},
	{"length negative", header(func(h *kmsg.RecordBatch) { h.Length = -1 }).Bytes()},
	{"length 5", header(func(h *kmsg.RecordBatch) { h.Length = 5 }).Bytes()},
	{"length within the header", keepFirst(12 + 30)(header(func(h *kmsg.RecordBatch) { h.Length = 30 }).Bytes())},
	{"length one short", header(func(h *kmsg.RecordBatch) { h.Length = int32(48 + len(h.Records)) }).Bytes()},
	{"length at the top of int32", header(func(h *kmsg.RecordBatch) { h.Length = math.MaxInt32 }).Bytes()},
	{"cut before the length", oneRecord[:5]},
	{"cut before the magic", oneRecord[:14]},
	{"cut in the header", oneRecord[:40]},
	{"cut in the records", dropLast(1)(oneRecord)},
	{"two batches", slices.Concat(oneRecord, oneRecord)},
	{"a batch and a cut one", slices.Concat(oneRecord, oneRecord[:40])},
	{"a batch and three stray bytes", slices.Concat(oneRecord, []byte{1, 2, 3})},
	{"a batch and zeros", slices.Concat(oneRecord, make([]byte, 64))},
	{"base offset before bad CRC", flipByte(-1)(header(func(h *kmsg.RecordBatch) { h.FirstOffset = 5 }).Bytes())},
	{"bad CRC before a bad count", flipByte(-1)(counts(0, 2).Bytes())},
}

// limitedBatches meet a topic's settings.
var limitedBatches = []struct {
	name     string
	settings []string
	records  []byte
}{
	{"at the default size limit", nil, kafkatest.Sized(1048588).Bytes()},
	{"above the default size limit", nil, kafkatest.Sized(1048589).Bytes()},
	{"at max.message.bytes", []string{"max.message.bytes=500"}, kafkatest.Sized(500).Bytes()},
	{"above max.message.bytes", []string{"max.message.bytes=500"}, kafkatest.Sized(501).Bytes()},
	{"size before bad CRC", []string{"max.message.bytes=500"}, flipByte(-1)(kafkatest.Sized(501).Bytes())},
	{"within max.message.bytes only when compressed", []string{"max.message.bytes=5000"},
		kafkatest.Values(strings.Repeat("a", 2<<20)).Compressed(kafkatest.Gzip).Bytes()},
	{"at segment.bytes", []string{"segment.bytes=1048576"}, kafkatest.Sized(1 << 20).Bytes()},
	{"above segment.bytes", []string{"segment.bytes=1048576"}, kafkatest.Sized(1<<20 + 1).Bytes()},
}

var (
	logAppendTime = []string{"message.timestamp.type=LogAppendTime"}
	dayEitherWay  = []string{"message.timestamp.before.max.ms=86400000", "message.timestamp.after.max.ms=86400000"}
)

// timedBatches meet a topic's timestamp settings, under every codec.
var timedBatches = []struct {
	name     string
	settings []string
	batch    kafkatest.Batch
}{
	{"within both time limits", dayEitherWay, kafkatest.Timed(testsBegan-23*hour, testsBegan+23*hour)},
	{"too old", dayEitherWay, kafkatest.Timed(testsBegan-hour, testsBegan-25*hour)},
	{"too new", dayEitherWay, kafkatest.Timed(testsBegan+25*hour, testsBegan-hour)},
	{"no timestamp under time limits", dayEitherWay, kafkatest.Timed(-1)},
	{"LogAppendTime topic", logAppendTime, threeRecords()},
	{"LogAppendTime topic and a time far ahead", logAppendTime, kafkatest.Timed(farFuture)},
	{"LogAppendTime topic and the bit set", logAppendTime, attributes(kafkatest.LogAppendTimeBit)},
}

func batchScenarios() []scenario {
	var scenarios []scenario
	for _, row := range oddBatches {
		scenarios = append(scenarios, underCodecs(row.name, kafkatest.Codecs, row.batch))
	}
	for _, row := range timedBatches {
		scenarios = append(scenarios, underCodecs(row.name, kafkatest.Codecs, row.batch, row.settings...))
	}
	for _, row := range oddStreams {
		batch := threeRecords()
		batch.EditCompressed = row.edit
		scenarios = append(scenarios, underCodecs(row.name, kafkatest.Codecs[1:], batch))
	}
	for _, row := range oddRecordSets {
		scenarios = append(scenarios, asSent(row.name, row.records))
	}
	for _, row := range limitedBatches {
		scenarios = append(scenarios, asSent(row.name, row.records, row.settings...))
	}
	return scenarios
}

// underCodecs gives each codec a partition, so that a difference under one does not shift the others' offsets.
func underCodecs(name string, codecs []kafkatest.Codec, batch kafkatest.Batch, settings ...string) scenario {
	return scenario{name, func(p *probe) {
		topic := p.topic(int32(len(codecs)), settings...)
		for partition, codec := range codecs {
			p.produceAndFetch(codec.String(), topic, int32(partition), batch.Compressed(codec).Bytes())
		}
	}}
}

func asSent(name string, records []byte, settings ...string) scenario {
	return scenario{name, func(p *probe) { p.produceAndFetch("batch", p.topic(1, settings...), 0, records) }}
}

func (p *probe) produceAndFetch(label string, topic kafkatest.Topic, partition int32, records []byte) {
	p.ask(label, kafkatest.ProduceRequest(12, topic, partition, records))
	p.ask(label+" stored", kafkatest.FetchRequest(12, topic, partition, 0))
}

package load

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	greetingInterval = 50 * time.Microsecond
	numberSize       = 8    // a value starts with its record's number
	fillerShifts     = 4093 // and goes on with the filler, from one of so many places
)

// script is one round of an Application: what to send when, and what became of it. All its times count from the
// start of the round.
type script struct {
	first int64 // the number of the first record
	sends []send

	sentAt     []time.Duration // for each send
	deliveries [][]delivery    // for each group, for each send
}

type send struct {
	Due                 time.Duration
	Producer, Partition int32
}

type delivery struct {
	At     time.Duration // zero until the record has come
	Offset int64
}

func (r *RunningApplication) newScript(sends []send) *script {
	s := &script{first: r.sent, sends: sends, sentAt: make([]time.Duration, len(sends))}
	for range r.Groups {
		s.deliveries = append(s.deliveries, make([]delivery, len(sends)))
	}
	r.sent += int64(len(sends))
	return s
}

// everyPair has each producer send one record to each partition.
func everyPair(producers, partitions int) []send {
	sends := make([]send, producers*partitions)
	for i := range sends {
		sends[i] = send{Due: time.Duration(i) * greetingInterval, Producer: int32(i / partitions), Partition: int32(i % partitions)}
	}
	return sends
}

// atRandom spreads the sends as producers do that know nothing of each other: as a Poisson process.
func atRandom(random *rand.Rand, count int, span time.Duration, producers, partitions int) []send {
	sends := make([]send, count)
	for i := range sends {
		sends[i] = send{
			Due:       time.Duration(random.Int64N(int64(span))),
			Producer:  random.Int32N(int32(producers)),
			Partition: random.Int32N(int32(partitions)),
		}
	}
	slices.SortFunc(sends, func(a, b send) int { return cmp.Compare(a.Due, b.Due) })
	return sends
}

// timeLimit is when all must have arrived.
func (s *script) timeLimit() time.Duration { return s.sends[len(s.sends)-1].Due + 2*patience }

// deliver enters a record that a group has got.
func (s *script) deliver(group int, number int64, partition int32, got delivery) error {
	i := number - s.first
	switch {
	case i >= int64(len(s.sends)):
		return fmt.Errorf("record %d was never sent", number)
	case i < 0 || s.deliveries[group][i].At != 0:
		return fmt.Errorf("record %d came twice", number)
	case s.sends[i].Partition != partition:
		return fmt.Errorf("record %d was sent to partition %d", number, s.sends[i].Partition)
	}
	s.deliveries[group][i] = got
	return nil
}

// checkOrder wants each producer's records to have rising offsets in each partition.
func (s *script) checkOrder() error {
	type stream struct{ producer, partition int32 }
	for _, deliveries := range s.deliveries {
		next := map[stream]int64{}
		for i, send := range s.sends {
			from, offset := stream{send.Producer, send.Partition}, deliveries[i].Offset
			if offset < next[from] {
				return fmt.Errorf("partition %d: the record at offset %d has overtaken an earlier one of its producer", send.Partition, offset)
			}
			next[from] = offset + 1
		}
	}
	return nil
}

// latencies returns how long after it was due each record was delivered, and was handed to its producer.
func (s *script) latencies() (endToEnd, sendLag *hdrhistogram.Histogram, err error) {
	endToEnd, sendLag = NewHistogram(), NewHistogram()
	for i, send := range s.sends {
		err = cmp.Or(err, sendLag.RecordValue(int64(s.sentAt[i]-send.Due)))
		for _, deliveries := range s.deliveries {
			err = cmp.Or(err, endToEnd.RecordValue(int64(deliveries[i].At-send.Due)))
		}
	}
	return endToEnd, sendLag, err
}

// recordFormat makes the bytes of a record from its number, so that a consumer can compare them all.
type recordFormat struct {
	keys      [][]byte // one that hashes to each partition
	filler    []byte
	valueSize int
}

func newRecordFormat(partitions, valueSize int) recordFormat {
	f := recordFormat{keys: make([][]byte, partitions), filler: make([]byte, fillerShifts+valueSize), valueSize: valueSize}
	_, _ = rand.NewChaCha8([32]byte{}).Read(f.filler) // it cannot fail
	// This hashes as the default partitioners of franz-go and of the Java client do.
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic("")
	for candidate, missing := 0, partitions; missing > 0; candidate++ {
		key := fmt.Appendf(nil, "key-%012d", candidate)
		partition := partitioner.Partition(&kgo.Record{Key: key}, partitions)
		if f.keys[partition] == nil {
			f.keys[partition] = key
			missing--
		}
	}
	return f
}

func (f recordFormat) fillerOf(number uint64) []byte {
	return f.filler[number%fillerShifts:][:f.valueSize-numberSize]
}

func (f recordFormat) value(number int64) []byte {
	value := binary.BigEndian.AppendUint64(make([]byte, 0, f.valueSize), uint64(number))
	return append(value, f.fillerOf(uint64(number))...)
}

var errDamaged = errors.New("the record is not as it was sent")

// numberOf checks a record's bytes.
func (f recordFormat) numberOf(record *kgo.Record) (int64, error) {
	if len(record.Value) != f.valueSize || !bytes.Equal(record.Key, f.keys[record.Partition]) {
		return 0, errDamaged
	}
	number := binary.BigEndian.Uint64(record.Value)
	if !bytes.Equal(record.Value[numberSize:], f.fillerOf(number)) {
		return 0, errDamaged
	}
	return int64(number), nil
}

package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator"
)

// The records have Kafka's format. Kafka does not store the previous epoch, and so fences a producer
// that repeats a request across a failover. We keep it in a tagged field, which Kafka's tools pass over.
const (
	valueVersion     = 1
	previousEpochTag = 1000
	// BumpingVersion is the transaction.version that has an epoch for each transaction.
	BumpingVersion = 2
)

// The tagged fields of Kafka's own.
const (
	previousIDTag         = 0
	nextIDTag             = 1
	transactionVersionTag = 2
)

// usualValueBytes is room for a status with a few partitions.
const usualValueBytes = 160

func encodeKey(id string) []byte {
	const versionAndLengthBytes = 4
	return (&kmsg.TxnMetadataKey{TransactionalID: id}).AppendTo(make([]byte, 0, versionAndLengthBytes+len(id)))
}

// encode writes what kmsg.TxnMetadataValue would, without the lists and the map that it needs. A transaction does this three times.
func encode(s *Status) coordinator.Record {
	value := kbin.AppendInt16(make([]byte, 0, usualValueBytes), valueVersion)
	value = kbin.AppendInt64(value, s.Producer.ID)
	value = kbin.AppendInt16(value, s.Epoch)
	value = kbin.AppendInt32(value, s.TimeoutMs)
	value = kbin.AppendInt8(value, int8(s.State))
	value = appendPartitions(value, s.Partitions)
	value = kbin.AppendInt64(value, s.UpdatedMs)
	value = kbin.AppendInt64(value, s.StartedMs)
	return coordinator.Record{Key: encodeKey(s.ID), Value: appendTags(value, s)}
}

func appendPartitions(value []byte, partitions []Partition) []byte {
	topics := 0
	for rest := partitions; len(rest) > 0; rest = rest[len(firstTopic(rest)):] {
		topics++
	}
	value = kbin.AppendCompactNullableArrayLen(value, topics, topics == 0)
	for range topics {
		run := firstTopic(partitions)
		partitions = partitions[len(run):]
		value = kbin.AppendCompactString(value, run[0].Topic)
		value = kbin.AppendCompactArrayLen(value, len(run))
		for _, p := range run {
			value = kbin.AppendInt32(value, p.Index)
		}
		value = append(value, 0) // the topic has no tagged fields
	}
	return value
}

// firstTopic returns the run of partitions that have the same topic as the first.
func firstTopic(partitions []Partition) []Partition {
	end := 1
	for end < len(partitions) && partitions[end].Topic == partitions[0].Topic {
		end++
	}
	return partitions[:end]
}

func appendTags(value []byte, s *Status) []byte {
	countAt := len(value)
	value = append(value, 0)
	begin := func(tag uint32, fieldBytes byte) []byte {
		value[countAt]++
		return append(kbin.AppendUvarint(value, tag), fieldBytes)
	}
	if s.previous.ID != NoID {
		value = kbin.AppendInt64(begin(previousIDTag, 8), s.previous.ID)
	}
	if s.nextID != NoID {
		value = kbin.AppendInt64(begin(nextIDTag, 8), s.nextID)
	}
	if s.epochPerTransaction {
		value = kbin.AppendInt16(begin(transactionVersionTag, 2), BumpingVersion)
	}
	if s.previous != Nobody {
		value = kbin.AppendInt16(begin(previousEpochTag, 2), s.previous.Epoch)
	}
	return value
}

// ByTopic yields each run of partitions that have the same topic.
func ByTopic(partitions []Partition) func(yield func(string, []int32) bool) {
	return func(yield func(string, []int32) bool) {
		var indexes []int32
		for i, p := range partitions {
			indexes = append(indexes, p.Index)
			topicGoesOn := i+1 < len(partitions) && partitions[i+1].Topic == p.Topic
			if topicGoesOn {
				continue
			}
			if !yield(p.Topic, indexes) {
				return
			}
			indexes = nil
		}
	}
}

func decode(record coordinator.Record) (s Status, deleted bool, err error) {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(record.Key); err != nil || key.Version != 0 {
		return s, false, errors.New("its key is not a transactional id in version 0")
	}
	s.ID = key.TransactionalID
	if record.Value == nil {
		return s, true, nil
	}
	value := kmsg.NewTxnMetadataValue()
	err = value.ReadFrom(record.Value)
	hasKnownState := value.State >= empty && value.State <= completeAbort
	hasProducer := value.ProducerID >= 0 && value.ProducerEpoch >= 0
	switch {
	case value.Version > valueVersion:
		return s, false, fmt.Errorf("it has version %d, which a newer release has written", value.Version)
	case err != nil || !hasKnownState || !hasProducer:
		return s, false, errors.New("its value is not the status of a transaction")
	}
	s.Producer, s.previous, s.nextID = Producer{value.ProducerID, value.ProducerEpoch}, Nobody, value.NextProducerID
	s.State, s.TimeoutMs, s.StartedMs, s.UpdatedMs = value.State, value.TimeoutMillis, value.StartTimestamp, value.LastUpdateTimestamp
	s.epochPerTransaction = value.ClientTransactionVersion >= BumpingVersion
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == previousEpochTag && len(field) == 2 && value.PreviousProducerID != NoID {
			s.previous = Producer{value.PreviousProducerID, int16(binary.BigEndian.Uint16(field))}
		}
	})
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			s.Partitions = append(s.Partitions, Partition{topic.Topic, index})
		}
	}
	slices.SortFunc(s.Partitions, Partition.Compare)
	return s, false, nil
}

package txn

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRecordsAreThoseThatKmsgWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		s := Status{
			ID: strings.Repeat("i", 1+random.IntN(300)), Producer: Producer{random.Int64(), 7}, State: State(random.IntN(6)),
			TimeoutMs: random.Int32(), StartedMs: random.Int64(), UpdatedMs: random.Int64(),
			previous: Nobody, nextID: random.Int64N(3) - 1, epochPerTransaction: random.IntN(2) == 0,
		}
		want := kmsg.NewTxnMetadataValue()
		want.Version, want.ProducerID, want.ProducerEpoch, want.NextProducerID = 1, s.Producer.ID, s.Epoch, s.nextID
		want.State, want.TimeoutMillis, want.StartTimestamp, want.LastUpdateTimestamp = s.State, s.TimeoutMs, s.StartedMs, s.UpdatedMs
		if s.epochPerTransaction {
			want.ClientTransactionVersion = 2
		}
		if random.IntN(2) == 0 {
			s.previous = Producer{random.Int64(), 6}
			want.PreviousProducerID = s.previous.ID
			want.UnknownTags.Set(1000, binary.BigEndian.AppendUint16(nil, 6))
		}
		for number := range random.IntN(4) {
			topic := kmsg.TxnMetadataValueTopic{Topic: strings.Repeat("t", 1+80*number)}
			for index := range 1 + random.Int32N(200) {
				topic.Partitions, s.Partitions = append(topic.Partitions, index), append(s.Partitions, Partition{topic.Topic, index})
			}
			want.Topics = append(want.Topics, topic)
		}
		got, wantKey := encode(&s), (&kmsg.TxnMetadataKey{TransactionalID: s.ID}).AppendTo(nil)
		if !bytes.Equal(got.Key, wantKey) || !bytes.Equal(got.Value, want.AppendTo(nil)) {
			t.Fatalf("%+v is stored as\n%x, want\n%x", s, got.Value, want.AppendTo(nil))
		}
	}
}

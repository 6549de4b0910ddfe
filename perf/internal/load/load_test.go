package load

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/mockbroker"
	"millrace/perf/internal/wire"
)

var (
	small = wire.SingleRecord(100)
	bulk  = wire.FullBatch(48) // does not divide a reply, so the last batch comes cut short
)

func connect(t *testing.T, broker *mockbroker.Broker) *Cluster {
	t.Helper()
	cluster, err := Connect(t.Context(), broker.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster
}

func newTopic(t *testing.T, partitions int, tamper mockbroker.Tamper) (*mockbroker.Broker, *Topic) {
	t.Helper()
	broker := mockbroker.Start(t, 1, tamper)
	topic, err := connect(t, broker).CreateTopic(t.Context(), partitions)
	if err != nil {
		t.Fatal(err)
	}
	return broker, topic
}

// batches is a window that ends by count, so that no test depends on speed.
func batches(count int, batch wire.Batch) Window {
	return Window{Duration: time.Hour, MaxBytes: int64(count * len(batch.Bytes))}
}

// on tampers with one reply to one API.
func on(key kmsg.Key, number int, tamper mockbroker.Tamper) mockbroker.Tamper {
	return func(reply *mockbroker.Reply) {
		if reply.Body.Key() == key.Int16() && reply.Number == number {
			tamper(reply)
		}
	}
}

func produced(reply *mockbroker.Reply) *kmsg.ProduceResponseTopicPartition {
	return &reply.Body.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func fetched(reply *mockbroker.Reply) *kmsg.FetchResponseTopicPartition {
	return &reply.Body.(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

func dribble(reply *mockbroker.Reply) { reply.Dribble = true }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestProducersCountWhatTheBrokerTook(t *testing.T) {
	for name, c := range map[string]struct {
		load   Producers
		count  int
		tamper mockbroker.Tamper
	}{
		"shared partitions": {Producers{small, 7, 5}, 1000, nil},
		"split replies":     {Producers{small, 2, 5}, 100, dribble},
		"partial writes":    {Producers{wire.FullBatch(512), 1, 32}, 40, nil},
	} {
		t.Run(name, func(t *testing.T) {
			broker, topic := newTopic(t, 3, c.tamper)
			window := batches(c.count, c.load.Batch)
			sample, err := c.load.Run(t.Context(), topic, window)
			took := broker.Replies(kmsg.Produce)
			if err != nil || took != c.count || sample.Batches != int64(took) || sample.Bytes != window.MaxBytes {
				t.Errorf("the broker took %d of %d batches; got %+v, %v", took, c.count, sample, err)
			}
		})
	}
}

func TestProducersStopInTimeAndDrain(t *testing.T) {
	broker, topic := newTopic(t, 1, nil)
	window := Window{Duration: 20 * time.Millisecond, MaxBytes: 1 << 50}
	sample, err := Producers{small, 2, 5}.Run(t.Context(), topic, window)
	if err != nil || sample.Elapsed < window.Duration || sample.Batches != int64(broker.Replies(kmsg.Produce)) {
		t.Errorf("the broker took %d batches; got %+v, %v", broker.Replies(kmsg.Produce), sample, err)
	}
}

func TestProducersCatchWrongReplies(t *testing.T) {
	const count = 20
	for want, tamper := range map[string]mockbroker.Tamper{
		"correlation id 10 where 9":  on(kmsg.Produce, 10, func(r *mockbroker.Reply) { r.CorrelationID++ }),
		"correlation id 11 where 10": on(kmsg.Produce, 11, func(r *mockbroker.Reply) { r.Hang = true }),
		"KAFKA_STORAGE_ERROR":        on(kmsg.Produce, 10, func(r *mockbroker.Reply) { produced(r).ErrorCode = kerr.KafkaStorageError.Code }),
		"another partition":          on(kmsg.Produce, 10, func(r *mockbroker.Reply) { produced(r).Partition++ }),
		"out of order":               on(kmsg.Produce, 10, func(r *mockbroker.Reply) { produced(r).BaseOffset-- }),
		"gaps or repeats":            on(kmsg.Produce, count, func(r *mockbroker.Reply) { produced(r).BaseOffset++ }),
		"Produce reply of 16 bytes":  on(kmsg.Produce, count, func(r *mockbroker.Reply) { r.Body.(*kmsg.ProduceResponse).Topics = nil }),
		"closed the connection":      on(kmsg.Produce, 10, func(r *mockbroker.Reply) { r.Close = true }),
		"holds 19 records, but 20": on(kmsg.ListOffsets, 2, func(r *mockbroker.Reply) {
			r.Body.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset--
		}),
	} {
		t.Run(want, func(t *testing.T) {
			_, topic := newTopic(t, 1, tamper)
			_, err := Producers{small, 1, 5}.Run(t.Context(), topic, batches(count, small))
			wantError(t, err, want)
		})
	}
}

func TestLedgerIgnoresOrderButNotErrorsThatCancel(t *testing.T) {
	for _, c := range []struct {
		offsets []int64
		want    bool
	}{
		{[]int64{0, 2, 4, 6}, true},
		{[]int64{6, 0, 4, 2}, true},
		{[]int64{0, 0, 6, 6}, false},
		{[]int64{2, 4, 6, 8}, false},
	} {
		var l ledger
		for _, offset := range c.offsets {
			l.acknowledge(offset, 2)
		}
		if l.balanced() != c.want {
			t.Errorf("%v: balanced is %v", c.offsets, !c.want)
		}
	}
}

func filledTopic(t *testing.T, count int, tamper mockbroker.Tamper) *Topic {
	t.Helper()
	_, topic := newTopic(t, 1, tamper)
	if _, err := (Producers{bulk, 1, 5}).Run(t.Context(), topic, batches(count, bulk)); err != nil {
		t.Fatal(err)
	}
	return topic
}

func TestFetchersCountOnlyWholeBatches(t *testing.T) {
	topic := filledTopic(t, 43, nil) // replies of 21, 21 and 1
	if err := (Fetchers{bulk}).Verify(t.Context(), topic); err != nil {
		t.Fatal(err)
	}
	sample, err := Fetchers{bulk}.Run(t.Context(), topic, Window{Duration: 50 * time.Millisecond})
	if err != nil || sample.Batches == 0 || sample.Batches%43%21 != 0 || sample.Bytes != sample.Batches*48<<10 {
		t.Errorf("got %+v, %v", sample, err)
	}
}

func TestFetchersCatchWrongReplies(t *testing.T) {
	size := len(bulk.Bytes)
	for want, tamper := range map[string]mockbroker.Tamper{
		"correlation id":      func(r *mockbroker.Reply) { r.CorrelationID++ },
		"OFFSET_OUT_OF_RANGE": func(r *mockbroker.Reply) { fetched(r).ErrorCode = kerr.OffsetOutOfRange.Code },
		"FETCH_SESSION_ID_NOT_FOUND": func(r *mockbroker.Reply) {
			r.Body = &kmsg.FetchResponse{Version: 11, ErrorCode: kerr.FetchSessionIDNotFound.Code}
		},
		"without the partition":   func(r *mockbroker.Reply) { fetched(r).Partition++ },
		"got no records":          func(r *mockbroker.Reply) { fetched(r).RecordBatches = []byte{} },
		"less than the one batch": func(r *mockbroker.Reply) { fetched(r).RecordBatches = fetched(r).RecordBatches[:size-1] },
		"1048576 allowed":         func(r *mockbroker.Reply) { fetched(r).RecordBatches = make([]byte, wire.FetchMaxBytes+1) },
		"offset 48 where 0":       func(r *mockbroker.Reply) { fetched(r).RecordBatches = fetched(r).RecordBatches[size:] },
		"offset 96 where 48": func(r *mockbroker.Reply) {
			fetched(r).RecordBatches = append(fetched(r).RecordBatches[:size], fetched(r).RecordBatches[2*size:]...)
		},
		"only 144 were acknowledged": func(r *mockbroker.Reply) {
			fetched(r).RecordBatches = append(binary.BigEndian.AppendUint64(fetched(r).RecordBatches, 144), bulk.Bytes[8:]...)
		},
		"differs":               func(r *mockbroker.Reply) { fetched(r).RecordBatches[2*size+18]++ },
		"closed the connection": func(r *mockbroker.Reply) { r.Close = true },
	} {
		t.Run(want, func(t *testing.T) {
			wantError(t, Fetchers{bulk}.Verify(t.Context(), filledTopic(t, 3, on(kmsg.Fetch, 1, tamper))), want)
			_, err := Fetchers{bulk}.Run(t.Context(), filledTopic(t, 3, on(kmsg.Fetch, 1, tamper)), Window{})
			wantError(t, err, want)
		})
	}
}

func TestVerifyCatchesADamagedValue(t *testing.T) {
	topic := filledTopic(t, 3, on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { fetched(r).RecordBatches[len(bulk.Bytes)+5000]++ }))
	wantError(t, Fetchers{bulk}.Verify(t.Context(), topic), "at offset 48 differs")
}

func TestPacedTimesEveryRecordAndIsNeverEarly(t *testing.T) {
	_, topic := newTopic(t, 1, dribble)
	sample, err := Paced{Batch: small, Rate: 1000}.Run(t.Context(), topic, batches(51, small))
	if err != nil {
		t.Fatal(err)
	}
	if sample.Batches != 51 || sample.Latency.TotalCount() != 51 || sample.Elapsed < 50*time.Millisecond {
		t.Errorf("timed %d records; got %+v", sample.Latency.TotalCount(), sample)
	}
}

// A closed loop would charge a stall to one record. Here those that could not even be sent must show it too.
func TestPacedChargesAStallToEveryRecordBehindIt(t *testing.T) {
	const stall, rate, count = 300 * time.Millisecond, 50_000, 5 * maxDepth
	_, topic := newTopic(t, 1, on(kmsg.Produce, 1, func(*mockbroker.Reply) { time.Sleep(stall) }))
	sample, err := Paced{Batch: small, Rate: rate}.Run(t.Context(), topic, batches(count, small))
	if err != nil {
		t.Fatal(err)
	}
	if got, least := time.Duration(sample.Latency.ValueAtPercentile(1)), stall-count*time.Second/rate; got < least {
		t.Errorf("the first percentile is %v, want at least %v", got, least)
	}
}

func TestPacedCatchesWrongReplies(t *testing.T) {
	for want, tamper := range map[string]mockbroker.Tamper{
		"differs":             on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { fetched(r).RecordBatches[100]++ }),
		"offset 1 where 0":    on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { fetched(r).RecordBatches[7]++ }),
		"correlation id":      on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { r.CorrelationID++ }),
		"NOT_ENOUGH_REPLICAS": on(kmsg.Produce, 10, func(r *mockbroker.Reply) { produced(r).ErrorCode = kerr.NotEnoughReplicas.Code }),
	} {
		t.Run(want, func(t *testing.T) {
			_, topic := newTopic(t, 1, tamper)
			_, err := Paced{Batch: small, Rate: 1000}.Run(t.Context(), topic, batches(10, small))
			wantError(t, err, want)
		})
	}
}

// stuckLoads returns each kind of load against a broker that will not answer it.
func stuckLoads(t *testing.T) map[string]func(context.Context) (Sample, error) {
	hang := func(r *mockbroker.Reply) { r.Hang = true }
	_, produceTopic := newTopic(t, 1, on(kmsg.Produce, 1, hang))
	_, pacedTopic := newTopic(t, 1, on(kmsg.Fetch, 1, hang))
	fetchTopic := filledTopic(t, 1, on(kmsg.Fetch, 1, hang))
	return map[string]func(context.Context) (Sample, error){
		"produce": func(ctx context.Context) (Sample, error) {
			return Producers{small, 1, 1}.Run(ctx, produceTopic, batches(5, small))
		},
		"paced": func(ctx context.Context) (Sample, error) {
			return Paced{Batch: small, Rate: 1000}.Run(ctx, pacedTopic, batches(5, small))
		},
		"fetch": func(ctx context.Context) (Sample, error) { return Fetchers{bulk}.Run(ctx, fetchTopic, Window{}) },
	}
}

func TestASilentBrokerFailsTheLoad(t *testing.T) {
	loads := stuckLoads(t)
	defer func(usual time.Duration) { patience = usual }(patience)
	patience = 200 * time.Millisecond
	for name, run := range loads {
		t.Run(name, func(t *testing.T) {
			_, err := run(t.Context())
			wantError(t, err, "has not answered")
		})
	}
}

func TestCancellationEndsTheLoad(t *testing.T) {
	for name, run := range stuckLoads(t) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		if _, err := run(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

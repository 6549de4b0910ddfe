package load

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/mockbroker"
)

func TestScatterersReachEveryPartition(t *testing.T) {
	broker, topic := newTopic(t, 12, dribble)
	sample, err := Scatterers{Producers: Producers{small, 1, 5}, Width: 4}.Run(t.Context(), topic, batches(120, small))
	if err != nil || sample.Batches != 120 || broker.Replies(kmsg.Produce) != 30 {
		t.Fatalf("%d requests; got %+v, %v", broker.Replies(kmsg.Produce), sample, err)
	}
	for _, p := range topic.partitions {
		if p.records != 10 {
			t.Errorf("partition %d has %d records", p.index, p.records)
		}
	}
}

func TestIdempotentScatterersKeepTheirIdsAndSequences(t *testing.T) {
	broker, topic := newTopic(t, 12, nil)
	for range 3 {
		if _, err := (Scatterers{Producers{small, 2, 5}, 4, true}).Run(t.Context(), topic, batches(100, small)); err != nil {
			t.Fatal(err)
		}
	}
	if ids := broker.Replies(kmsg.InitProducerID); ids != 2 {
		t.Errorf("asked for %d producer ids", ids)
	}
	topic.identities[0].sequences[1]++
	_, err := Scatterers{Producers{small, 1, 5}, 4, true}.Run(t.Context(), topic, batches(100, small))
	wantError(t, err, "OUT_OF_ORDER_SEQUENCE_NUMBER")
}

func TestScatterersCheckEveryResult(t *testing.T) {
	for want, tamper := range map[string]func([]kmsg.ProduceResponseTopicPartition){
		"another partition":   func(all []kmsg.ProduceResponseTopicPartition) { all[3] = all[2] },
		"KAFKA_STORAGE_ERROR": func(all []kmsg.ProduceResponseTopicPartition) { all[3].ErrorCode = kerr.KafkaStorageError.Code },
		"out of order":        func(all []kmsg.ProduceResponseTopicPartition) { all[3].BaseOffset-- },
	} {
		_, topic := newTopic(t, 8, on(kmsg.Produce, 3, func(r *mockbroker.Reply) { tamper(r.Body.(*kmsg.ProduceResponse).Topics[0].Partitions) }))
		_, err := Scatterers{Producers: Producers{small, 1, 5}, Width: 4}.Run(t.Context(), topic, batches(40, small))
		wantError(t, err, want)
	}
}

func TestPacedDeliversToEveryConsumerRoundAfterRound(t *testing.T) {
	_, topic := newTopic(t, 3, nil)
	for range 2 {
		sample, err := Paced{Batch: small, Rate: 2000, Producers: 2, Consumers: 4, Sleepy: true}.Run(t.Context(), topic, batches(50, small))
		if err != nil || sample.Deliveries != 200 || sample.Latency.TotalCount() != 200 || sample.Replies < 12 || sample.Replies > 200 {
			t.Fatalf("got %+v, %v", sample, err)
		}
	}
}

// The second batch gets the first offset.
func TestPacedTimesABatchByItsOwnSend(t *testing.T) {
	loop := pacedLoop{Paced: Paced{Batch: small, Producers: 2, Consumers: 1}, interval: float64(time.Second), total: 2}
	_, topic := newTopic(t, 1, nil)
	var err error
	if loop.poller, err = newPoller(); err != nil {
		t.Fatal(err)
	}
	defer loop.poller.close()
	if err := loop.dial(t.Context(), topic); err != nil {
		t.Fatal(err)
	}
	table := loop.producers[0].timetable
	table.due = 2
	if err := errors.Join(loop.producers[1].enter(0, 0), loop.producers[0].enter(0, 1)); err != nil {
		t.Fatal(err)
	}
	if table.intended[0] != time.Second || table.intended[1] != 0 {
		t.Errorf("got %v", table.intended)
	}
}

func TestDrainKeepsToItsRateAndChecksReplies(t *testing.T) {
	const rate = 10 << 20
	drain := func(tamper mockbroker.Tamper) (Sample, error) {
		_, topic := newTopic(t, 1, nil)
		return Paced{Batch: small, Rate: 1000, Beside: Drain{filledTopic(t, 100, tamper), bulk, rate}}.Run(t.Context(), topic, batches(250, small))
	}
	sample, err := drain(nil)
	if most := int64(sample.Elapsed.Seconds()*rate) + 1<<20; err != nil || sample.BesideBytes == 0 || sample.BesideBytes > most {
		t.Errorf("got %+v, %v", sample, err)
	}
	_, err = drain(on(kmsg.Fetch, 1, func(r *mockbroker.Reply) { fetched(r).RecordBatches[7]++ }))
	wantError(t, err, "offset 1 where 0")
}

func TestFloodCountsNoMoreThanTheBrokerTook(t *testing.T) {
	broker, flooded := newTopic(t, 2, nil)
	_, topic := newTopic(t, 1, nil)
	sample, err := Paced{Batch: small, Rate: 1000, Beside: Flood{Producers{small, 2, 5}, flooded}}.Run(t.Context(), topic, batches(200, small))
	counted := int(sample.BesideBytes) / len(small.Bytes)
	if took := broker.Replies(kmsg.Produce); err != nil || counted > took || counted < took-10 {
		t.Errorf("counted %d of %d: %v", counted, took, err)
	}
}

func TestAwaitDataWaitsOutAnErrorButNotALoss(t *testing.T) {
	for want, tamper := range map[string]mockbroker.Tamper{
		"":              func(r *mockbroker.Reply) { fetched(r).ErrorCode = kerr.NotLeaderForPartition.Code },
		"got 0 records": func(r *mockbroker.Reply) { fetched(r).RecordBatches = nil },
		"differs":       func(r *mockbroker.Reply) { fetched(r).RecordBatches[100]++ },
	} {
		_, topic := newTopic(t, 5, on(kmsg.Fetch, 1, tamper))
		if err := topic.WriteEach(t.Context(), small); err != nil {
			t.Fatal(err)
		}
		if err := topic.AwaitData(t.Context(), small); want != "" {
			wantError(t, err, want)
		} else if err != nil {
			t.Error(err)
		}
	}
}

func TestTheFloorStoresAndServesEveryByte(t *testing.T) {
	floor, err := NewFloor(t.TempDir(), nil, 2, bulk)
	if err != nil {
		t.Fatal(err)
	}
	defer floor.Close()
	if sample, err := floor.Produce(t.Context(), 5, batches(100, bulk)); err != nil || sample.Batches != 100 || sample.BrokerCPU <= 0 {
		t.Fatalf("got %+v, %v", sample, err)
	}
	_, err = floor.serveDuring(t.Context(), service{everyChange, floor.sender}, Window{}, func(ctx context.Context, _ Window) (Sample, error) {
		return Sample{}, Fetchers{bulk}.Verify(ctx, floor.topic)
	})
	if err != nil {
		t.Error(err)
	}
}

func TestTheFloorAnswersSmallRequestsAndTailingConsumers(t *testing.T) {
	floor, err := NewFloor(t.TempDir(), nil, 2, small)
	if err != nil {
		t.Fatal(err)
	}
	defer floor.Close()
	if sample, err := floor.ProduceSmall(t.Context(), 6, batches(2000, small)); err != nil || sample.Batches != 2000 || sample.BrokerCPU <= 0 {
		t.Fatalf("got %+v, %v", sample, err)
	}
	// At the higher rate requests queue up, and the consumers fall behind what is still in memory.
	for rate, count := range map[int]int64{1000: 20, 1_000_000: 4000} {
		sample, err := floor.Tail(t.Context(), Paced{Batch: small, Rate: rate, Consumers: 3, Sleepy: true}, batches(int(count), small))
		if err != nil || sample.Deliveries != 3*count || sample.BrokerCPU <= 0 {
			t.Fatalf("at %d a second: got %+v, %v", rate, sample, err)
		}
	}
}

package load

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/mockbroker"
)

func newReplicatedTopic(t *testing.T, partitions int, tamper mockbroker.Tamper) (*mockbroker.Broker, *Topic) {
	t.Helper()
	broker := mockbroker.Start(t, Replicas, tamper)
	topic, err := connect(t, broker).CreateReplicatedTopic(t.Context(), partitions)
	if err != nil {
		t.Fatal(err)
	}
	return broker, topic
}

func TestReplicatedSpreadsLeadersAndLeavesOutItsFirstBatches(t *testing.T) {
	const partitions, count = 6, 100
	broker, topic := newReplicatedTopic(t, partitions, nil)
	sample, err := Replicated{Producers{small, partitions, 5}}.Run(t.Context(), topic, batches(count, small))
	if took := broker.Replies(kmsg.Produce); err != nil || sample.Batches != count || took != count+partitions {
		t.Errorf("the broker took %d batches; got %+v, %v", took, sample, err)
	}
	for i, p := range topic.partitions {
		if p.leaderID != int32(i%Replicas+1) || p.records == 0 {
			t.Errorf("partition %d has leader %d and %d records", i, p.leaderID, p.records)
		}
	}
}

func TestReplicatedFailsIfTheReplicasChangeUnderLoad(t *testing.T) {
	for want, spoil := range map[string]func(*kmsg.MetadataResponseTopicPartition){
		"the ISR [1 2]":    func(p *kmsg.MetadataResponseTopicPartition) { p.ISR = []int32{1, 2} },
		"led by broker 2":  func(p *kmsg.MetadataResponseTopicPartition) { p.Leader = 2 },
		"went from 0 to 2": func(p *kmsg.MetadataResponseTopicPartition) { p.LeaderEpoch = 2 },
	} {
		var loaded atomic.Bool
		_, topic := newReplicatedTopic(t, 3, func(r *mockbroker.Reply) {
			on(kmsg.Produce, 10, func(*mockbroker.Reply) { loaded.Store(true) })(r)
			if metadata, is := r.Body.(*kmsg.MetadataResponse); is && loaded.Load() && len(metadata.Topics) > 0 {
				spoil(&metadata.Topics[0].Partitions[0])
			}
		})
		_, err := Replicated{Producers{small, 3, 1}}.Run(t.Context(), topic, batches(20, small))
		wantError(t, err, want)
	}
}

func TestTheWatchSeesAShrunkenISRBeforeTheLoadEnds(t *testing.T) {
	defer func(usual time.Duration) { isrCheckInterval = usual }(isrCheckInterval)
	isrCheckInterval = time.Millisecond
	broker, topic := newReplicatedTopic(t, 1, nil)
	broker.Fence(3)
	wantError(t, topic.watchReplicas(t.Context(), nil), "the ISR [1 2]")
}

// outage kills the first node of a healthy cluster, after which tamper sees the Produce replies.
func outage(t *testing.T, tamper mockbroker.Tamper) (time.Duration, error) {
	t.Helper()
	var killed atomic.Bool
	broker, topic := newReplicatedTopic(t, Replicas, func(r *mockbroker.Reply) {
		if killed.Load() && r.Body.Key() == kmsg.Produce.Int16() {
			tamper(r)
		}
	})
	prober := NewProber(topic, small)
	defer prober.Close()
	if _, err := prober.AwaitHealth(t.Context()); err != nil {
		t.Fatal(err)
	}
	return prober.Outage(t.Context(), 1, func() error {
		broker.Fence(1)
		killed.Store(true)
		return nil
	})
}

func TestAnOutageLastsThroughRefusalsAndHangUps(t *testing.T) {
	const failures = 4
	var attempts atomic.Int32
	took, err := outage(t, func(r *mockbroker.Reply) {
		if attempt := attempts.Add(1); attempt <= failures {
			produced(r).ErrorCode, r.Close = kerr.NotEnoughReplicas.Code, attempt%2 == 0
		}
	})
	if err != nil || attempts.Load() != failures+1 || took < failures*probeInterval {
		t.Errorf("got %v, %v after %d attempts", took, err, attempts.Load())
	}
}

func TestAnOutageThatLosesARecordIsAnError(t *testing.T) {
	if _, err := outage(t, func(r *mockbroker.Reply) { produced(r).BaseOffset-- }); !errors.Is(err, errLost) {
		t.Errorf("got %v", err)
	}
}

func TestAnOutageWithoutEndIsAnError(t *testing.T) {
	defer func(usual time.Duration) { patience = usual }(patience)
	broker, topic := newReplicatedTopic(t, Replicas, on(kmsg.Produce, 1, func(r *mockbroker.Reply) { r.Hang = true }))
	prober := NewProber(topic, small)
	defer prober.Close()
	patience = 20 * time.Millisecond
	_, err := prober.Outage(t.Context(), 1, func() error {
		broker.Fence(1)
		return nil
	})
	wantError(t, err, "no write was acknowledged")
}

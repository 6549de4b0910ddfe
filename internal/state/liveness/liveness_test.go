package liveness

import (
	"math/rand/v2"
	"testing"

	"millrace/internal/state/metadata"
)

const (
	sessionMs = 2000
	tickMs    = 100
)

// driver plays the active controller of the brokers 1 and 2, which begin registered and fenced.
type driver struct {
	*Tracker
	image *metadata.Image
	nowMs int64
}

func newDriver() *driver {
	d := &driver{Tracker: New(sessionMs), image: &metadata.Image{}, nowMs: 1e6}
	d.Reset(d.nowMs)
	d.register(1)
	d.register(2)
	return d
}

func (d *driver) apply(commands ...metadata.Command) {
	for _, command := range commands {
		if command != nil {
			d.image, _ = d.image.Apply(d.image.Index()+1, command)
		}
	}
}

func (d *driver) register(id int32) {
	d.apply(metadata.RegisterBroker{Broker: metadata.Broker{ID: id, Incarnation: int64(d.image.Index())}})
}

func (d *driver) ready(id int32) Heartbeat {
	return Heartbeat{ID: id, Epoch: d.image.Broker(id).Epoch, Applied: d.image.Index(), Ready: true}
}

func (d *driver) send(beat Heartbeat) Verdict {
	verdict, command := d.Heartbeat(d.image, beat, d.nowMs)
	d.apply(command)
	return verdict
}

func (d *driver) run(ms int64) {
	for range ms / tickMs {
		d.nowMs += tickMs
		d.apply(d.Tick(d.image, d.nowMs)...)
	}
}

func TestOnlyACurrentAndReadyBrokerIsUnfenced(t *testing.T) {
	for name, test := range map[string]struct {
		beat            Heartbeat
		stale, unfenced bool
	}{
		"ready":                  {Heartbeat{ID: 1, Epoch: 3, Applied: 3, Ready: true}, false, true},
		"not ready":              {Heartbeat{ID: 1, Epoch: 3, Applied: 3}, false, false},
		"behind":                 {Heartbeat{ID: 1, Epoch: 3, Applied: 2, Ready: true}, false, false},
		"stopping":               {Heartbeat{ID: 1, Epoch: 3, Applied: 3, Ready: true, Stopping: true}, false, false},
		"superseded":             {Heartbeat{ID: 1, Epoch: 1, Applied: 3, Ready: true}, true, false},
		"unregistered":           {Heartbeat{ID: 7, Epoch: 2, Applied: 3, Ready: true}, true, false},
		"ahead of our own image": {Heartbeat{ID: 1, Epoch: 4, Applied: 4, Ready: true}, false, false},
	} {
		d := newDriver()
		d.register(1)
		if verdict := d.send(test.beat); verdict.Stale != test.stale || d.image.Active(1) != test.unfenced {
			t.Errorf("%s: got %+v and %+v", name, verdict, d.image.Broker(1))
		}
	}
}

func TestClocksRestart(t *testing.T) {
	for name, interrupt := range map[string]func(*driver){
		"on a heartbeat":          func(d *driver) { d.send(d.ready(1)) },
		"on becoming active":      func(d *driver) { d.Reset(d.nowMs) },
		"after our own pause":     func(d *driver) { d.nowMs += 10 * sessionMs; d.run(tickMs) },
		"with another controller": func(d *driver) { d.Tracker = New(sessionMs); d.run(tickMs) },
	} {
		d := newDriver()
		d.send(d.ready(1))
		d.run(sessionMs - tickMs)
		interrupt(d)
		if d.run(sessionMs - tickMs); !d.image.Active(1) {
			t.Errorf("%s: fenced early", name)
		}
		if d.run(tickMs); d.image.Active(1) {
			t.Errorf("%s: not fenced in time", name)
		}
	}
}

func TestARefusedProbeFencesAtOnce(t *testing.T) {
	d := newDriver()
	d.send(d.ready(1))
	d.run(500)
	d.send(d.ready(2))
	silent := d.Silent(d.image, d.nowMs, 500)
	if len(silent) != 1 || silent[0].ID != 1 {
		t.Fatalf("the silent brokers are %+v", silent)
	}
	if d.apply(d.Refused(d.image, 1, silent[0].Epoch)); d.image.Active(1) || len(d.Silent(d.image, d.nowMs, 500)) > 0 {
		t.Error("the broker is not fenced, or would be probed again")
	}
	d.register(1)
	d.send(d.ready(1))
	if command := d.Refused(d.image, 1, silent[0].Epoch); command != nil {
		t.Errorf("a late refusal gives %+v", command)
	}
}

func TestABrokerMayStopOnceItHasSeenTheHandover(t *testing.T) {
	d := newDriver()
	d.send(d.ready(1))
	d.send(d.ready(2))
	d.apply(metadata.CreateTopics{Topics: []*metadata.Topic{{
		Name: "t", ID: metadata.TopicID{1}, Partitions: []metadata.Partition{{Replicas: []int32{1, 2}}, {Replicas: []int32{1}}},
	}}})
	beat := d.ready(1)
	beat.Stopping = true
	for _, when := range []string{"before the handover", "while it believes that it leads"} {
		if d.send(beat).MayStop {
			t.Fatal("it may stop", when)
		}
	}
	if p := d.image.Topic("t").Partitions; p[0].Leader != 2 || p[1].Leader != 1 {
		t.Fatalf("the partitions are %+v", p)
	}
	beat.Applied = d.image.Index()
	if !d.send(beat).MayStop || !d.image.Broker(1).Fenced || !d.send(beat).MayStop {
		t.Errorf("it is held back, or left as %+v", d.image.Broker(1))
	}
	if d.send(d.ready(1)); !d.image.Broker(1).Fenced {
		t.Error("a delayed heartbeat has unfenced it")
	}
}

func TestABrokerIsFencedExactlyWhileItsSessionHasEnded(t *testing.T) {
	for seed := range uint64(50) {
		random, d := rand.New(rand.NewPCG(seed, 0)), newDriver()
		heardMs := map[int32]int64{}
		for range 200 {
			id := 1 + random.Int32N(2)
			if random.IntN(10) == 0 {
				d.register(id)
			}
			d.send(d.ready(id))
			heardMs[id] = d.nowMs
			d.run(random.Int64N(sessionMs + 3*tickMs))
			for id, ms := range heardMs {
				if silence := d.nowMs - ms; d.image.Active(id) != (silence < sessionMs) {
					t.Fatalf("seed %d: after %d ms of silence the broker is %+v", seed, silence, d.image.Broker(id))
				}
			}
		}
	}
}

// beatFor has both brokers send heartbeats, with the indexes that they have applied.
func (d *driver) beatFor(ms int64, applied ...uint64) {
	for range ms / tickMs {
		d.run(tickMs)
		for i, index := range applied {
			beat := d.ready(int32(i + 1))
			beat.Applied = min(index, beat.Applied)
			d.send(beat)
		}
	}
}

func TestABrokerThatAloneStopsApplyingIsFencedUntilItGoesOn(t *testing.T) {
	const everything = 1000
	d := newDriver()
	d.beatFor(sessionMs, everything, everything)
	stuckAt := d.image.Index()
	d.apply(metadata.ReserveProducerIDs{Count: 1})
	expect := func(when string, fenced bool) {
		t.Helper()
		if d.image.Broker(1).Fenced != fenced || d.image.Broker(2).Fenced {
			t.Fatalf("%s, the brokers are %+v", when, d.image.Brokers())
		}
	}
	d.beatFor(3*minStuckMs, stuckAt, stuckAt)
	expect("while both are held up", false)
	d.beatFor(minStuckMs-sessionMs, stuckAt, everything)
	expect("soon after the other has gone on", false)
	d.beatFor(2*sessionMs, stuckAt, everything)
	expect("long after", true)

	d.Tracker = New(sessionMs)
	d.TakeOver(d.image, d.nowMs)
	d.beatFor(sessionMs, stuckAt, everything)
	expect("under the next controller", true)
	d.beatFor(tickMs, everything, everything)
	expect("once it has caught up", false)
}

func TestABrokerThatWorksThroughALargeChangeIsNotFenced(t *testing.T) {
	d := newDriver()
	d.beatFor(sessionMs, d.image.Index()+2, d.image.Index()+2)
	busy := d.ready(1)
	d.apply(metadata.ReserveProducerIDs{Count: 1})
	beatFor := func(ms int64, stepsPerBeat uint64) {
		for range ms / tickMs {
			d.run(tickMs)
			busy.Steps += stepsPerBeat
			d.send(busy)
			d.send(d.ready(2))
		}
	}
	if beatFor(3*minStuckMs, 1); d.image.Broker(1).Fenced {
		t.Fatal("it was fenced while it opened partitions")
	}
	if beatFor(minStuckMs+sessionMs, 0); !d.image.Broker(1).Fenced {
		t.Fatal("it was not fenced once it stood still")
	}
}

package simulation

import (
	"slices"

	"millrace/internal/state/metadata"
)

const (
	maxFaultMs       = 6000
	aftershockWithin = 200
)

// storm is the mix of faults in one run. Each run leaves some kinds out, so that the others get further.
type storm struct {
	loss, repetition, straggling float64 // of each message
	aftershock                   float64 // of each election and each proposed ISR
	faults                       []fault
}

// fault befalls a broker, or the cluster, for a time.
type fault struct {
	name    Occurrence
	allowed func(*broker) bool
	strike  func(b *broker, ms int64)
}

func always(*broker) bool    { return true }
func running(b *broker) bool { return b.process != nil }

func faults() []fault {
	maySwitch := func(b *broker) bool { return slices.Contains(b.world.modes[:], switching) }
	return append(diskFaults(), []fault{
		{"isolation", always, isolate},
		{"network split", always, split},
		{"stalled traffic", always, stall},
		{"controller change", always, func(b *broker, ms int64) { b.world.quorum.depose(ms) }},
		{"pause", running, func(b *broker, ms int64) { b.process.pausedUntilMs = b.world.nowMs + ms }},
		{"clean stop", mayStop, stopCleanly},
		{"kill", mayStop, downFor((*broker).kill)},
		{"long absence", func(b *broker) bool { return b.world.compactionMs > 0 && mayStop(b) }, stayAway},
		{"power cut", mayLosePower, downFor(cutPowerAtRandom)},
		{"outage", func(b *broker) bool { return b.world.mayHaveOutage() }, outage},
		{"caching switched", maySwitch, func(b *broker, _ int64) { b.world.switchCaching() }},
		{"reassignment", always, reassignAtRandom},
		{"preferred election", always, func(b *broker, _ int64) { b.world.electPreferred() }},
	}...)
}

func diskFaults() []fault {
	mayFail := func(b *broker) bool { return running(b) && mayBeDoubted(b) }
	// Below level 2, brokers do not ask each other for sound copies.
	mayRot := func(b *broker) bool { return b.world.quorum.image.Level() >= metadata.Level2 && mayLoseData(b) }
	return []fault{
		{"wiped disk", mayLoseData, downFor((*broker).wipe)},
		{"lost replica folder", mayLoseData, downFor(loseFolderAtRandom)},
		{"rot", mayRot, rotAtRandom},
		{"failed log", mayFail, failLog},
		{"failed sync", mayFail, failSyncAtRandom},
		{"failed disk", mayFail, failDisk},
		{"failing journal", running, failJournal},
		{"hanging disk", running, hangDisk},
		{"full disk", always, fillDisk},
	}
}

func (w *world) startStorm() {
	rate := func() float64 { return oneOf(w.random, 0, 0.002, 0.02, 0.1) }
	s := &storm{loss: rate(), repetition: rate(), straggling: rate(), aftershock: oneOf(w.random, 0, 0.2, 0.5)}
	for len(s.faults) == 0 {
		for _, f := range faults() {
			s.faults = append(s.faults, slices.Repeat([]fault{f}, oneOf(w.random, 0, 0, 1, 3))...)
		}
	}
	w.storm = s
	calmMs := oneOf[int64](w.random, 300, 800, 2000)
	if w.applicationCount > 0 { // a transaction needs several partitions at once, and would seldom get far
		calmMs, s.aftershock = 3*calmMs, s.aftershock/2
	}
	w.repeat(calmMs, w.strike)
	w.after(w.between(0, w.stormMs-1), w.strikeDisk)
}

// strikeDisk gives every run a fault of a disk, whatever its mix is.
func (w *world) strikeDisk() {
	for struck := false; !struck; {
		struck = oneOf(w.random, diskFaults()...).befall(oneOf(w.random, w.brokers...))
	}
}

// befall reports false if the fault is not allowed now.
func (f fault) befall(victim *broker) bool {
	if !f.allowed(victim) {
		return false
	}
	w := victim.world
	ms := w.span(maxFaultMs)
	w.note(f.name, "broker %d, %d ms", victim.id, ms)
	f.strike(victim, ms)
	return true
}

// provoke may bring on a fault at a moment when the cluster is in the middle of a change.
func (w *world) provoke() {
	if w.storm != nil && w.chance(w.storm.aftershock) {
		w.after(w.span(aftershockWithin), func() { w.strike() })
	}
}

// provokeRarely is provoke for moments that come often.
func (w *world) provokeRarely() {
	if w.chance(0.2) {
		w.provoke()
	}
}

// strike reports whether the storm goes on.
func (w *world) strike() bool {
	if w.storm == nil {
		return false
	}
	victim := oneOf(w.random, w.brokers...)
	if leader := oneOf(w.random, w.quorum.partitions()...).Leader; leader != metadata.NoLeader && w.chance(0.4) {
		victim = w.broker(leader)
	}
	oneOf(w.random, w.storm.faults...).befall(victim)
	return true
}

func isolate(b *broker, ms int64) {
	for node := range int32(b.world.brokerCount + 1) {
		b.world.sever(b.id, node, ms)
	}
}

func split(b *broker, ms int64) {
	w, nodes := b.world, int32(b.world.brokerCount+1)
	sides := w.random.Uint64()
	for one := range nodes {
		for other := range one {
			if sides>>one&1 != sides>>other&1 {
				w.sever(one, other, ms)
			}
		}
	}
}

// stall stops one kind of a broker's traffic, in one direction.
func stall(b *broker, ms int64) {
	w := b.world
	kinds := trafficKinds
	if w.applicationCount == 0 {
		kinds = transactionRequests
	}
	kind := traffic(w.random.IntN(int(kinds)))
	for node := range int32(w.brokerCount + 1) {
		if kind == fetchResponses || kind == metadataUpdates {
			w.block(kind, node, b.id, ms)
		} else {
			w.block(kind, b.id, node, ms)
		}
	}
}

func downFor(end func(*broker)) func(*broker, int64) {
	return func(b *broker, ms int64) {
		end(b)
		b.world.after(ms, b.start)
	}
}

func cutPowerAtRandom(b *broker) {
	w := b.world
	b.cutPower(func(unsynced int64) int64 { return oneOf(w.random, 0, w.between(0, unsynced)) })
}

func stopCleanly(b *broker, ms int64) {
	p := b.process
	p.stop()
	b.world.repeat(max(ms, heartbeatMs), func() bool {
		if p.alive() {
			return true
		}
		b.start()
		return false
	})
}

func reassignAtRandom(b *broker, _ int64) {
	w := b.world
	var target []int32 // nil cancels
	if w.chance(0.8) {
		target = w.drawReplicas()
	}
	w.reassign(oneOf(w.random, w.ledgers...).index, target)
}

func (w *world) reassign(partition int32, target []int32) {
	w.quorum.propose(metadata.Reassign{Moves: []metadata.Move{{PartitionID: partitionID(partition), Replicas: target}}})
}

func (w *world) electPreferred() {
	w.quorum.propose(w.quorum.image.PlanPreferredElections(w.partitionCount))
}

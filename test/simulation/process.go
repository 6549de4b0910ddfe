package simulation

import (
	"slices"

	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
)

const (
	heartbeatMs     = 250
	handOverLimitMs = 3000
	unregistered    = -1
)

// process is one run of a broker, from a start to a stop.
type process struct {
	*broker
	registration metadata.RegisterBroker
	epoch        int64
	image        *metadata.Image
	partitions   []*partition // nil where it is no replica
	stopping     bool
	reported     bool // the cluster counts on none of the replicas that this start has found damaged

	pausedUntilMs int64
}

func newProcess(b *broker) *process {
	w := b.world
	p := &process{broker: b, epoch: unregistered, image: &metadata.Image{}, partitions: make([]*partition, w.partitionCount)}
	p.registration = metadata.RegisterBroker{
		Broker: metadata.Broker{
			ID: b.id, Endpoints: []metadata.Endpoint{{Listener: "PLAINTEXT", Host: "simulated", Port: b.id}},
			DirectoryID: b.disk.directoryID, Incarnation: b.disk.incarnation,
			MinISR: int32(w.minISR), UncleanElection: w.unclean,
		},
		PreviousEpoch: b.disk.lastEpoch, Stop: b.disk.stop,
	}
	if w.quorum.image.Level() >= metadata.Level2 {
		p.registration.Synced = b.disk.syncedReplicas()
	}
	p.after(0, p.heartbeat)
	p.every(heartbeatMs, p.heartbeat)
	p.every(w.maxLagMs/4, func() { p.eachPartition((*partition).tick) })
	p.every(w.syncMs, func() { p.eachPartition((*partition).syncSegment) })
	p.every(w.checkpointMs, p.checkpoint)
	p.every(w.checkpointMs, func() { p.eachPartition((*partition).saveWatermark) })
	return p
}

func (p *process) alive() bool  { return p.process == p }
func (p *process) paused() bool { return p.world.nowMs < p.pausedUntilMs }

// run does something now, after a pause, or never if the process has ended.
func (p *process) run(work func()) {
	switch {
	case !p.alive():
	case p.paused():
		p.after(p.pausedUntilMs-p.world.nowMs+p.world.between(0, p.world.latencyMs), work)
	default:
		work()
	}
}

func (p *process) after(ms int64, work func()) { p.world.after(ms, func() { p.run(work) }) }

func (p *process) every(meanMs int64, work func()) {
	p.after(p.world.around(meanMs), func() {
		work()
		p.every(meanMs, work)
	})
}

func (p *process) eachPartition(visit func(*partition)) {
	for _, part := range p.partitions {
		if part != nil {
			visit(part)
		}
	}
}

func (p *process) heartbeat() {
	w, q := p.world, &p.world.quorum
	if p.epoch == unregistered {
		q.receive(heartbeats, p.id, func() {
			if p.registration.Broker.DirectoryID == p.disk.directoryID {
				q.propose(p.registration)
			}
		})
		return
	}
	ready := p.account()
	beat := liveness.Heartbeat{ID: p.id, Epoch: p.epoch, Applied: p.image.Index(), Ready: ready, Stopping: p.stopping}
	q.receive(heartbeats, p.id, func() {
		verdict, command := q.tracker.Heartbeat(q.image, beat, w.nowMs)
		q.propose(command)
		if verdict.Stale || verdict.MayStop {
			w.send(heartbeats, controllerNode, p.id, func() { p.run(func() { p.obey(verdict) }) })
		}
	})
}

func (p *process) obey(verdict liveness.Verdict) {
	if verdict.Stale {
		p.world.fail(ruleProgress, "broker %d is told that it has been superseded", p.id)
	}
	p.exit()
}

// stop hands leadership over and exits.
func (p *process) stop() {
	p.interruptStart()
	p.stopping = true
	p.after(0, p.heartbeat)
	p.after(handOverLimitMs, p.exit)
}

// interruptStart counts as damage a stop before the process knows its registration. Its folder then names
// an epoch that the controller has replaced, and so passes for an outdated copy.
func (p *process) interruptStart() {
	if p.epoch == unregistered {
		p.castDoubt()
	}
}

func (p *process) exit() {
	p.world.tracef("broker %d exits", p.id)
	p.eachPartition((*partition).syncNow)
	p.freeJournal()
	p.eachPartition((*partition).saveWatermark)
	if slices.ContainsFunc(p.partitions, func(part *partition) bool { return part != nil && part.failed }) {
		p.disk.stop = metadata.StopUnknown
		p.castDoubt()
	}
	p.process = nil
}

// learn takes in newer metadata, skipping what lay between. None counts before this start's own registration.
func (p *process) learn(image *metadata.Image) {
	if image.Index() <= p.image.Index() {
		return
	}
	p.image = image
	own := image.Broker(p.id)
	if own == nil || own.DirectoryID != p.disk.directoryID || own.Incarnation != p.disk.incarnation {
		return
	}
	if p.epoch == unregistered {
		p.epoch, p.disk.lastEpoch, p.disk.stop = own.Epoch, own.Epoch, metadata.StopClean
		p.after(0, p.heartbeat)
	}
	topic := image.TopicByID(topicID)
	if topic == nil {
		return
	}
	p.world.tracef("broker %d applies entry %d", p.id, image.Index())
	for i, state := range topic.Partitions {
		if !slices.Contains(state.Replicas, p.id) {
			p.partitions[i], p.disk.logs[i], p.disk.inventory[i] = nil, nil, nil
			continue
		}
		if p.partitions[i] == nil {
			p.partitions[i] = openPartition(p, int32(i))
			p.partitions[i].checkHolding(&state)
		}
		p.recoverFromLoss(int32(i), &state)
		p.partitions[i].setCaching(p.world.ledgers[i].cachesIn(image))
		p.partitions[i].takeRole(state, image.Quorum(&state, image.MinISR(topic)))
	}
}

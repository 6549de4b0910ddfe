package simulation

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
)

const (
	heartbeatMs     = 250
	handOverLimitMs = 3000
	unregistered    = -1
	dataFolder      = "data"
)

// process is one run of a broker, from a start to a stop. It has a real engine, and stands in for the server around that.
type process struct {
	*broker
	engine       *engine.Stepped
	registration metadata.RegisterBroker
	epoch        int64
	image        *metadata.Image
	partitions   []*partition // nil where it is no replica
	stopping     bool
	ready        bool        // the cluster counts on none of the replicas that this start has found damaged
	lossReport   *lossReport // nil unless one is under way

	pausedUntilMs int64
	timers        alarm // for the engine's

	jobs                        []*job
	declaredHung, diskHasFailed bool

	produceRequests spares[produceRequest]
	fetchRequests   spares[fetchRequest]
}

func newProcess(b *broker) *process {
	w := b.world
	p := &process{broker: b, epoch: unregistered, image: &metadata.Image{}, partitions: make([]*partition, w.partitionCount)}
	p.timers.connect(p, func() {})
	p.startEngine()
	p.registration = metadata.RegisterBroker{
		Broker: metadata.Broker{
			ID: b.id, Endpoints: []metadata.Endpoint{{Listener: "PLAINTEXT", Host: "simulated", Port: b.id}},
			DirectoryID: b.disk.directoryID, Incarnation: b.disk.incarnation,
			MinISR: int32(w.minISR), UncleanElection: w.unclean,
		},
		PreviousEpoch: b.disk.lastEpoch, Stop: b.disk.stop,
	}
	if w.quorum.image.Level() >= metadata.Level2 {
		p.registration.Synced = sortedByIndex(p.engine.Engine().SyncedReplicas())
	}
	p.after(0, p.heartbeat)
	p.every(heartbeatMs, p.heartbeat)
	p.every(w.checkpointMs, p.checkpoint)
	p.every(w.checkpointMs, func() {
		if !p.hangs() {
			p.saveWatermarks()
			p.writeBack()
		}
	})
	return p
}

func (p *process) startEngine() {
	w := p.world
	p.engine = engine.NewStepped(engine.Options{
		NodeID: p.id, Dirs: []string{dataFolder}, Logger: p.logger(), Propose: p.proposeISR, FollowerReads: w.followerReads,
		LastRuns: map[string]datadir.LastRun{dataFolder: {Inventoried: true, Whole: !p.disk.lacksWrites}},
		MaxLag:   time.Duration(w.maxLagMs) * time.Millisecond, CheckpointInterval: time.Duration(w.syncMs) * time.Millisecond,
	}, engine.Surroundings{
		Medium: p, Staged: p.stagesWrites(),
		NowMs: func() int64 { return w.nowMs }, RandomBelow: w.random.Int64N,
		StartJob:  func(job func()) { p.startJob(segmentSyncFactor*w.journalSyncMs, job) },
		FinishJob: func() { p.finishJob(0) },
	})
}

// logger puts what the engine logs into the trace.
func (p *process) logger() *slog.Logger {
	w := p.world
	if w.trace == nil {
		return slog.New(slog.DiscardHandler)
	}
	repeatable := func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.TimeKey:
			return slog.Int64("ms", w.nowMs)
		case "folder": // One that is set aside has a random name.
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(w.trace, &slog.HandlerOptions{ReplaceAttr: repeatable})).With("broker", p.id)
}

func (p *process) alive() bool  { return p.process == p }
func (p *process) paused() bool { return p.world.nowMs < p.pausedUntilMs }

// run does something now, after a pause, or never if the process has ended. The engine then takes its turn.
func (p *process) run(work func()) {
	switch {
	case !p.alive():
	case p.paused():
		p.after(p.pausedUntilMs-p.world.nowMs+p.world.between(0, p.world.latencyMs), work)
	default:
		work()
		p.turn()
	}
}

func (p *process) turn() {
	if !p.alive() {
		return
	}
	p.engine.Turn()
	if atMs, exists := p.engine.NextTimer(); exists {
		p.timers.setIn(atMs - p.world.nowMs)
	}
}

func (p *process) after(ms int64, work func()) { p.world.schedule(ms, event{p, work}) }

func (p *process) every(meanMs int64, work func()) {
	var again func()
	again = func() {
		work()
		p.after(p.world.around(meanMs), again)
	}
	p.after(p.world.around(meanMs), again)
}

// send carries a message from some node to this very process.
func (p *process) send(kind traffic, from int32, handle func()) {
	p.world.sendEvent(kind, from, p.id, event{p, handle})
}

// alarm is a timer of a process that is often put off. That costs no event.
type alarm struct {
	host          *process
	check         func()
	dueMs, nextMs int64 // of the ringing, and of the first event that looks whether it is due
}

const never = math.MaxInt64

func (a *alarm) connect(host *process, ring func()) {
	a.host, a.dueMs, a.nextMs = host, never, never
	a.check = func() {
		nowMs := host.world.nowMs
		if nowMs < a.nextMs {
			return
		}
		a.nextMs = never
		if a.dueMs <= nowMs {
			a.dueMs = never
			ring()
		} else if a.dueMs != never {
			a.setIn(a.dueMs - nowMs)
		}
	}
}

func (a *alarm) setIn(ms int64) {
	a.dueMs = a.host.world.nowMs + ms
	if a.dueMs < a.nextMs {
		a.nextMs = a.dueMs
		a.host.after(ms, a.check)
	}
}

func (p *process) eachPartition(visit func(*partition)) {
	for _, part := range p.partitions {
		if part != nil {
			visit(part)
		}
	}
}

func (p *process) eachLog(visit func(*openLog)) {
	for _, part := range p.partitions {
		if part != nil && part.log != nil {
			visit(part.log)
		}
	}
}

func (p *process) saveWatermarks() {
	p.eachPartition(func(part *partition) { p.disk.watermarks[part.index] = p.engine.WatermarkToSave(part.handle) })
}

func (p *process) proposeISR(change metadata.ISRChange) {
	p.world.tracef("partition %d on broker %d proposes %+v", change.Partition, p.id, change.ISR)
	q, command := &p.world.quorum, metadata.AlterPartitions{Broker: p.id, BrokerEpoch: p.epoch, Changes: []metadata.ISRChange{change}}
	q.receive(isrChanges, p.id, func() { q.propose(command) })
	p.world.provoke()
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
	if heard := p.reportLosses(); heard {
		p.ready = true
		p.eachPartition((*partition).offer)
	}
	p.reportSick()
	p.tendShard()
	beat := liveness.Heartbeat{ID: p.id, Epoch: p.epoch, Applied: p.image.Index(), Ready: p.ready, Stopping: p.stopping}
	q.receive(heartbeats, p.id, func() {
		verdict, command := q.tracker.Heartbeat(q.image, beat, w.nowMs)
		q.propose(command)
		if verdict.Stale || verdict.MayStop {
			p.send(heartbeats, controllerNode, func() { p.obey(verdict) })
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
	if p.hangs() {
		p.after(p.disk.hangsUntilMs-p.world.nowMs, p.exit)
		return
	}
	p.world.tracef("broker %d exits", p.id)
	intact := p.engine.Close()
	p.dropStaged()
	p.freeJournal()
	p.saveWatermarks()
	if !intact {
		p.disk.stop = metadata.StopUnknown
		p.castDoubt()
	}
	p.process = nil
}

// learn takes in newer metadata, skipping what lay between. None counts before this start's own registration.
func (p *process) learn(image *metadata.Image) {
	if image.Index() <= p.image.Index() || p.hangs() && p.changesReplicas(image) {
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
	if topic := image.TopicByID(topicID); topic != nil {
		p.world.tracef("broker %d applies entry %d", p.id, image.Index())
		p.apply(topic)
	}
}

// changesReplicas reports whether the broker has to open or delete any, for which it waits for its disk.
func (p *process) changesReplicas(image *metadata.Image) bool {
	topic := image.TopicByID(topicID)
	for i, part := range p.partitions {
		if topic != nil && slices.Contains(topic.Partitions[i].Replicas, p.id) != (part != nil) {
			return true
		}
	}
	return false
}

// apply is what package catalog does.
func (p *process) apply(topic *metadata.Topic) {
	var roles []engine.Role
	for index := range int32(len(topic.Partitions)) {
		state, part := &topic.Partitions[index], p.partitions[index]
		if !slices.Contains(state.Replicas, p.id) {
			if part != nil {
				p.engine.Delete(part.handle)
			}
			p.partitions[index] = nil
			p.disk.removeReplica(index)
			continue
		}
		if part == nil {
			p.open(index, state)
		}
		roles = append(roles, engine.Role{
			Partition: p.partitions[index].handle, State: *state,
			Quorum: p.image.Quorum(state, p.image.MinISR(topic)), Config: p.world.ledgers[index].settingsIn(p.image),
		})
	}
	p.engine.Engine().Assign(roles, p.image, 0)
	p.eachPartition(func(part *partition) { part.fetcher.roleChanged() })
	p.tendShard()
}

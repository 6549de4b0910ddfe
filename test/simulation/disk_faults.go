package simulation

import (
	"slices"
)

// This file has the disk's jobs, and the ways in which it hangs, fails, fills up and loses folders. It rots in rot.go.

const (
	declaredHung Occurrence = "disk declared hung"
	// probeMs is about how long the engine takes to notice that a disk is back.
	probeMs = 200
)

// job is some work on a disk. It takes effect all at once, when it ends.
type job struct{ finish func() }

// startJob calls finish within a time, or when the disk has ceased to hang.
func (p *process) startJob(limitMs int64, finish func()) {
	j := &job{finish}
	p.jobs = append(p.jobs, j)
	p.after(p.world.span(limitMs), func() { p.endJob(j) })
}

func (p *process) endJob(j *job) {
	if p.hangs() {
		p.after(p.disk.hangsUntilMs-p.world.nowMs+p.world.between(0, 1), func() { p.endJob(j) })
		return
	}
	if i := slices.Index(p.jobs, j); i >= 0 {
		p.finishJob(i)
	}
}

func (p *process) finishJob(i int) {
	j := p.jobs[i]
	p.jobs = slices.Delete(p.jobs, i, i+1)
	j.finish()
}

func (b *broker) hangs() bool { return b.world.nowMs < b.disk.hangsUntilMs }

// hangDisk lets no job end for a time. If that is long enough, the engine is told of it, as by package health.
func hangDisk(b *broker, ms int64) {
	p := b.process
	b.disk.eachHolding((*holding).catchUp)
	b.disk.hangsUntilMs = max(b.disk.hangsUntilMs, b.world.nowMs+ms)
	p.after(min(ms, b.world.diskTimeoutMs), p.checkHealth)
	p.after(ms+b.world.span(probeMs), p.checkHealth)
}

func (p *process) checkHealth() {
	if p.hangs() == p.declaredHung {
		return
	}
	p.declaredHung = p.hangs()
	if p.declaredHung {
		p.world.note(declaredHung, "broker %d", p.id)
		p.world.provokeRarely()
	}
	p.engine.SetHung(p.declaredHung)
	p.reportSick()
}

// fillDisk leaves room only for markers and the coordinator's log, for a time.
func fillDisk(b *broker, ms int64) {
	b.disk.fullUntilMs = max(b.disk.fullUntilMs, b.world.nowMs+ms)
	b.world.after(ms, func() {
		if p := b.process; p != nil {
			p.run(p.engine.RetryOpening)
		}
	})
}

// anyLog returns one of a running broker's open logs, or nil.
func (b *broker) anyLog() *openLog {
	if p := oneOf(b.world.random, b.process.partitions...); p != nil {
		return p.log
	}
	return nil
}

// restartAfter is what an operator does about a failure.
func (p *process) restartAfter(ms int64) {
	p.run(func() {}) // The engine has news.
	p.after(ms, func() { oneOf(p.world.random, stopCleanly, downFor((*broker).kill))(p.broker, heartbeatMs) })
}

// failLog takes a log offline, until the broker is restarted.
func failLog(b *broker, ms int64) {
	if log := b.anyLog(); log != nil {
		log.fail()
		b.process.restartAfter(ms)
	}
}

func failSyncAtRandom(b *broker, ms int64) {
	if log, w := b.anyLog(), b.world; log != nil {
		log.failSync(oneOf(w.random, log.synced, w.between(log.synced, log.Written())))
		b.process.restartAfter(ms)
	}
}

// failDisk takes all of a broker's replicas offline, until it is restarted.
func failDisk(b *broker, ms int64) {
	p := b.process
	p.castDoubt()
	p.diskHasFailed = true
	p.engine.FailDisk()
	p.restartAfter(ms)
}

// loseFolder leaves a stopped broker so many records of a replica. That takes long enough for the inventory to reach the disk.
func (b *broker) loseFolder(partition int32, keep int64) {
	f := b.disk.folders[partition]
	if f == nil {
		return
	}
	l := b.world.ledgers[partition]
	l.loseData(b)
	l.damage[b.id].folderLost, b.disk.harmed[partition] = true, true
	b.writeBack()
	f.truncate(keep)
	if keep == 0 {
		b.disk.folders[partition] = nil
	}
}

// loseFolderAtRandom removes a folder, empties it or shortens its log. No start can miss records that the inventory
// has not heard of. So where that may lag, the loss reaches into what it has.
func loseFolderAtRandom(b *broker) {
	w := b.world
	b.kill()
	l := oneOf(w.random, w.ledgers...)
	keep := oneOf(w.random, 0, w.between(0, l.committed.End()))
	if h := b.disk.inventory[l.index]; h != nil && (h.outdated || b.stagesWrites()) {
		keep = min(keep, h.cached.Synced-1)
	}
	if keep >= 0 {
		b.loseFolder(l.index, keep)
	}
}

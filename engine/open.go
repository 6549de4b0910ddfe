package engine

import (
	"os"
	"slices"
	"time"

	"millrace/engine/internal/commitlog"
)

// Open creates or recovers partitions, and returns them in the order of their specs. One that cannot be opened is logged,
// and answers every request with a storage error. One whose disk hangs is opened when that returns.
// Open, Delete and Tidy are for one goroutine at a time.
func (e *Engine) Open(specs []PartitionSpec) []*Partition {
	if len(specs) > 0 {
		e.monitor.checkDisks()
		e.touchDisks()
	}
	opened, byDisk := make([]*Partition, len(specs)), make(map[*disk][]*opening)
	for i, spec := range specs {
		o, placed := e.planOpening(spec)
		opened[i] = o.Partition
		if placed {
			byDisk[o.disk] = append(byDisk[o.disk], o)
		}
	}
	e.mu.Lock()
	for _, p := range opened {
		e.partitions[p] = struct{}{}
	}
	e.mu.Unlock()
	for d, openings := range byDisk {
		e.startChore(d, func() { e.openAll(d, openings) })
	}
	if e.watermarks.opened.Load() {
		e.awaitChores()
		return opened
	}
	// The first time, the outcome of each decides what the inventories and the journals may forget.
	for d := range byDisk {
		<-d.lastChore
	}
	e.removeUnopenedEntries(opened)
	e.releaseUnopened(opened)
	e.watermarks.forgetRestored()
	return opened
}

// OpenedOrDeleted counts partitions, and so shows that a long Open or Delete gets on. Any goroutine may call it.
func (e *Engine) OpenedOrDeleted() uint64 { return e.openedOrDeleted.Load() }

// touchDisks finds an idle disk that hangs before a new partition is placed on it.
func (e *Engine) touchDisks() {
	for _, d := range e.disks {
		if e.stagesWrites() && d.usable() {
			e.try(d, func() { _ = os.Chtimes(d.path, time.Time{}, time.Now()) }) // Opening the log meets any error again.
		}
	}
}

// opening is a partition that waits for its disk's chore. Until then it passes for one that is being cut.
type opening struct {
	*Partition
	spec           PartitionSpec
	foundIn        string // the data folder that had its folder, or ""
	savedWatermark int64
}

// planOpening makes a partition that no other goroutine knows yet, and reports whether it has a place.
func (e *Engine) planOpening(spec PartitionSpec) (_ *opening, placed bool) {
	handle := &Partition{handler: e.handlers[handlerNumber(&spec, len(e.handlers))], id: spec.id(), topic: spec.Topic, folder: spec.folderName()}
	o := &opening{Partition: handle, spec: spec, foundIn: e.Find(spec), savedWatermark: e.watermarks.restored(handle.folder)}
	p := &handle.owned
	p.thread, p.spec = &handle.handler.thread, spec
	p.replica = p.newReplica(0)
	p.published.compacts.Store(spec.Config.Compacts)
	p.published.lastFile.Store(noFile)
	p.published.disprovedEpoch.Store(-1)
	p.flushTimer.Expire, p.purgeTimer.Expire, p.isrTimer.Expire = p.asStorage().flush, p.asStorage().purgeDeleted, p.asLeader().checkISR
	p.checkpointTimer.Expire, p.stallTimer.Expire = func() { p.log.Checkpoint() }, func() { p.log.RetrySync() }
	p.secureTimer.Expire = func() { p.log.Secure() }
	folder, err := e.place(handle, &spec)
	p.disk = handle.disk
	if err != nil {
		p.asStorage().failToOpen(err, reopening{})
		return o, false
	}
	p.logOptions = commitlog.Options{
		Dir: folder, TopicID: spec.TopicID, Config: spec.Config, Reserve: p.disk.reserve, Essential: spec.Essential,
		ProducerExpiration: e.options.ProducerExpiration, MaxProducers: e.options.MaxProducers, ProducerBudget: e.options.ProducerBudget,
		Logger: e.options.Logger.With("partition", handle.folder), Journal: handle.journalOptions(), Damaged: handle.suspect,
	}
	diskNumber := slices.Index(e.disks, p.disk)
	p.logOptions.Cache = p.thread.caches[diskNumber]
	if e.stagesWrites() {
		p.logOptions.Stage = p.thread.stages[diskNumber]
	}
	p.truncation.state = truncationRunning
	return o, true
}

func (e *Engine) openAll(d *disk, openings []*opening) {
	_ = e.inParallel(len(openings), func(i int) error {
		openings[i].open()
		e.openedOrDeleted.Add(1)
		return nil
	})
	d.promiseDurability(openings)
}

// promiseDurability puts on disk that replicas are durable, so that a power cut in their first seconds leaves them trusted too.
func (d *disk) promiseDurability(openings []*opening) {
	anyIsDurable := slices.ContainsFunc(openings, func(o *opening) bool { return !o.spec.Config.WriteCaching })
	if anyIsDurable && !d.hasFailed() && d.medium.SyncInventory() != nil {
		d.health.Suspect()
	}
}

// open is slow.
func (o *opening) open() {
	e := o.handler.engine
	held := e.lastEntry(&o.spec, o.foundIn)
	first := reopening{unmade: o.foundIn == "" && held.End.Offset == 0}
	first.watermark, first.watermarkIsCurrent = lastWatermark(o.savedWatermark, held, e.options.LastRuns[o.disk.path])
	first.open = func() (DetachedLog, error) { return o.owned.asDiskJob().openLog(held) }
	log, err := first.open()
	if err == nil {
		o.published().watermarkToSave.Store(min(o.savedWatermark, first.watermarkOf(log)))
	}
	o.await(func(owned *ownedPartition, done func()) {
		owned.asStorage().logOpened(log, err, first)
		done()
	})
}

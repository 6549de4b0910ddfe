package engine

import (
	"errors"
	"fmt"
	"slices"

	"millrace/engine/internal/commitlog"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/inventory"
)

// This file keeps each disk's inventory in step with its logs. loss.go has what follows when the two disagree.

func (s *PartitionSpec) id() metadata.PartitionID {
	return metadata.PartitionID{Topic: s.TopicID, Partition: s.Index}
}

func (e *Engine) openInventories() (err error) {
	for _, d := range e.disks {
		d.inventory, err = inventory.Open(d.path, e.options.LastRuns[d.path], d.reserve, e.stagesWrites())
		if err != nil {
			return errors.Join(fmt.Errorf("cannot use data folder %s: %w", d.path, err), e.closeInventories())
		}
	}
	return nil
}

func (e *Engine) closeInventories() (err error) {
	for _, d := range e.disks {
		if d.inventory == nil {
			continue
		}
		if !d.failed.Load() {
			err = errors.Join(err, d.inventory.Sync())
		}
		err = errors.Join(err, d.inventory.Close())
	}
	return err
}

// lastEntry returns what a replica held when this broker last ran. Its folder may since have been moved to another disk.
// holder is the data folder that has it now, or "".
func (e *Engine) lastEntry(spec *PartitionSpec, holder string) inventory.Entry {
	held, existed := inventory.Nothing(), false
	for _, d := range e.disks {
		entry, listed := d.medium.Entry(spec.id())
		preferred := !existed || d.path == holder
		if listed && preferred {
			held, existed = entry, true
		}
	}
	if existed || !spec.CountedOn || e.watermarks.opened.Load() {
		return held
	}
	// A release without inventories has left only the watermarks, and none for a sole replica. But it made each folder at once.
	for _, d := range e.disks {
		if lastRun := e.options.LastRuns[d.path]; lastRun.Whole && !lastRun.Inventoried {
			held.End.Offset, existed = max(held.End.Offset, d.watermarks.restored[spec.folderName()]), true
		}
	}
	if existed && holder == "" {
		held.End.Offset = max(held.End.Offset, 1) // a folder that is gone may have held records
	}
	held.Synced = held.End.Offset
	return held
}

// lastWatermark prefers a current entry's watermark to the saved one, which after a kill is seconds old. That one may
// be too low, and after a truncation also too high.
func lastWatermark(saved int64, held inventory.Entry, lastRun datadir.LastRun) (watermark int64, isCurrent bool) {
	if lastRun.Whole && lastRun.Inventoried && held.End.Offset > 0 && held.Watermark != inventory.NotKnown {
		return held.Watermark, true
	}
	return saved, false
}

// openLog gives the replica its slot, and opens its log if that has all that it held. It is slow.
func (p *diskJob) openLog(held inventory.Entry) (DetachedLog, error) {
	slot, err := p.disk.medium.PutEntry(p.spec.id(), held)
	if err != nil {
		return nil, err
	}
	p.slot = slot
	lastRun := p.thread.engine.options.LastRuns[p.disk.path]
	expected := commitlog.Expected{End: held.End, Start: held.Start, Layout: held.Layout, Bytes: held.Bytes, StartIsCurrent: lastRun.Whole && !held.Lags}
	journalWasLeftOut := held.Durable && p.disk.journal.LacksFile() // The time that copying takes does not explain that.
	expected.LiveCopy = lastRun.Outdated && !lastRun.Whole && !journalWasLeftOut
	if held.Durable {
		expected.Secured = held.Synced
	}
	log, err := p.disk.medium.Open(p.logOptions, expected)
	if commitlog.Lost(err) {
		return nil, &lossError{cause: err, remainingBytes: p.disk.medium.SegmentBytes(p.logOptions.Dir)}
	} else if err != nil {
		return nil, err
	}
	if expected.LiveCopy && log.End() < held.End.Offset {
		p.logOptions.Logger.Warn("a copied replica ends before the records that came while it was copied", "end", log.End(), "original_end", held.End.Offset)
		held.LowerTo(log.End()) // The next start no longer knows the folder for a copy.
		if err := slot.StoreDurably(held); err != nil {
			log.Discard()
			return nil, err
		}
	}
	return log, nil
}

// closeLog notes that all is synced, which counts if another replica keeps the stop from being a clean one. It is slow.
func (p *diskJob) closeLog() error {
	if p.retiredLog == nil {
		return nil
	}
	if p.disk.hasFailed() {
		p.retiredLog.Discard()
		return nil
	}
	err := p.retiredLog.Close()
	if err != nil || p.retiredLog.Failure() != nil {
		return err
	}
	entry := p.slot.Entry()
	entry.Synced, entry.Lags = entry.End.Offset, false
	return p.slot.Store(entry)
}

// updateInventorySoon is updateInventory once for all of a turn's appends. That will do for a sole replica, because its
// entry only has to show a loss. The entry of any other also says where the committed records end.
func (p *ownedPartition) updateInventorySoon() {
	if !p.inventoryDue {
		p.inventoryDue = true
		p.thread.inventoryDue = append(p.thread.inventoryDue, p)
	}
}

// updateInventory must run after each change of what the replica answers for, before a producer or the leader hears of it.
func (p *ownedPartition) updateInventory() {
	if !p.hasLog() {
		return
	}
	entry := p.slot.Entry()
	p.replica.UpdateAcknowledged(&entry.Acknowledged, p.log)
	if entry.End.Offset > p.log.Written() { // After kill -9 that would look like a loss. The end of the write calls again.
		entry.Acknowledged = p.slot.Entry().Acknowledged
	}
	entry.Lags = p.thread.engine.stagesWrites()
	entry.Synced, entry.Start = min(p.log.Secured(), entry.End.Offset), p.log.Start()
	entry.Durable = p.isWholeAfterPowerCut()
	entry.Bytes, entry.Layout = p.log.CachedSize(), p.log.Layout()
	entry.Watermark = p.replica.HighWatermark()
	if !p.replica.WatermarkIsCertain() { // The next start would take it for certain, and might accuse a sound leader by it.
		entry.Watermark = inventory.NotKnown
	}
	p.storeEntry(entry)
	base, exists := p.log.LastFile()
	if !exists {
		base = noFile
	}
	if p.published.lastFile.Load() != base {
		p.published.lastFile.Store(base)
	}
}

// storeEntry leaves a fault to the disk's test. An entry that lags accuses no log.
func (p *ownedPartition) storeEntry(entry inventory.Entry) {
	if err := p.slot.Store(entry); err != nil {
		p.suspectDisk()
	}
}

// truncateLog gives the records up in the inventory first, or a crash would leave a log that seems to have lost them. It is slow.
func (p *diskJob) truncateLog(detached DetachedLog, planned truncation) (DetachedLog, error) {
	held := p.slot.Entry()
	entry, change := inventory.Nothing(), detached.Reset
	if !planned.whole {
		// It is not known yet how far below the offset the batch begins. The entry rises again once the log is back.
		entry, change = held, detached.Truncate
		entry.LowerTo(0)
	}
	if err := p.slot.StoreDurably(entry); err != nil {
		detached.Discard()
		return nil, err
	}
	log, err := change(planned.offset)
	if !commitlog.Lost(err) {
		return log, err
	}
	// A cut has to read the records before it. No repair can reach a log that is being cut, so the replica is copied again.
	if err := p.slot.StoreDurably(held); err != nil {
		return nil, err
	}
	return nil, &lossError{cause: err, remainingBytes: p.disk.medium.SegmentBytes(p.logOptions.Dir)}
}

// removeEntries removes the entries of replicas that this broker no longer has, or has on another disk.
func (d *disk) removeEntries(gone []metadata.PartitionID) error {
	if d.hasFailed() {
		return nil
	}
	err := d.inventory.Remove(gone)
	if err != nil {
		d.health.Suspect()
	}
	return err
}

// removeUnopenedEntries is for the first Open. A replica that is offline keeps its entry wherever that is.
func (e *Engine) removeUnopenedEntries(opened []*Partition) {
	byID := make(map[metadata.PartitionID]*Partition, len(opened))
	for _, p := range opened {
		byID[p.id] = p
	}
	for _, d := range e.disks {
		stays := func(id metadata.PartitionID) bool {
			p := byID[id]
			if p == nil {
				return false
			}
			hasEntryElsewhere := p.disk != d && p.owned.slot != nil
			return !hasEntryElsewhere
		}
		if err := d.removeEntries(slices.DeleteFunc(d.inventory.Listed(), stays)); err != nil {
			e.options.Logger.Warn("cannot update the inventory of replicas", "error", err.Error())
		}
	}
}

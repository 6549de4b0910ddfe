package engine

import (
	"os"

	"millrace/engine/internal/commitlog"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
	"millrace/internal/storage/inventory"
	"millrace/internal/sys/durable"
)

// This file gives a data folder and its logs the shape of medium.go. It decides nothing.

// files returns the partition's log for work that needs its files, or nil if it has none.
func (p *ownedPartition) files() *commitlog.Log {
	log, _ := p.log.(fileLog)
	return log.Log
}

// dataFolder is the Medium of a real disk.
type dataFolder struct{ *disk }

func (dataFolder) Open(options LogOptions, expected Expected) (DetachedLog, error) {
	return asDetached(commitlog.OpenExpecting(options, expected))
}

func (dataFolder) Create(options LogOptions) (DetachedLog, error) {
	return asDetached(commitlog.Open(options))
}

func (dataFolder) Salvage(options LogOptions, end int64) (DetachedLog, error) {
	return asDetached(commitlog.Salvage(options, end))
}

func (d dataFolder) SetAside(folder, aside string) error {
	if _, err := os.Stat(aside); err != nil {
		if err := d.rename(folder, aside); err != nil {
			return err
		}
	}
	return durable.Sync(d.path)
}

func (dataFolder) Remove(aside string) error        { return os.RemoveAll(aside) }
func (dataFolder) SegmentBytes(folder string) int64 { return commitlog.SegmentBytes(folder) }
func (d dataFolder) Full() bool                     { return d.reserve.Full() }

func (d dataFolder) Entry(id metadata.PartitionID) (entry inventory.Entry, listed bool) {
	slot := d.inventory.Find(id)
	if slot == nil {
		return inventory.Nothing(), false
	}
	return slot.Entry(), true
}

func (d dataFolder) PutEntry(id metadata.PartitionID, entry inventory.Entry) (Slot, error) {
	slot, err := d.inventory.Put(id, entry)
	if err != nil {
		return nil, err
	}
	return slot, nil
}

func (d dataFolder) Entries() map[metadata.PartitionID]inventory.Entry { return d.inventory.Entries() }
func (d dataFolder) SyncInventory() error                              { return d.inventory.Sync() }

// fileLog is no larger than a pointer, so that an interface holds it without a further indirection.
type fileLog struct{ *commitlog.Log }

func (l fileLog) Copy(batches []byte, leaderEpoch int32, committed int64) (int, error) {
	return l.Copier.Copy(batches, leaderEpoch, committed)
}

func (l fileLog) ForgetAsLeader(latest producers.Forgotten, leaderEpoch int32) {
	l.Copier.ForgetAsLeader(latest, leaderEpoch)
}

func (l fileLog) Purged() replica.Purge                { return l.Cleaner.Purged() }
func (l fileLog) AdoptPurge(purge replica.Purge) error { return l.Cleaner.AdoptPurge(purge) }
func (l fileLog) ConfinePurge() error                  { return l.Cleaner.ConfinePurge() }

func (l fileLog) FindAborted(from, to int64) ([]producers.Aborted, error) {
	return l.Aborts.Find(from, to)
}

func (l fileLog) WarmAborted(from, to int64, done func(error)) { l.Aborts.Warm(from, to, done) }

func (l fileLog) Secure()               { l.Securer.Secure() }
func (l fileLog) Secured() int64        { return l.Securer.Secured() }
func (l fileLog) NeedsCheckpoint() bool { return l.Syncer.NeedsCheckpoint() }
func (l fileLog) Checkpoint()           { l.Syncer.Checkpoint() }
func (l fileLog) SyncStalled() bool     { return l.Syncer.Stalled() }
func (l fileLog) RetrySync()            { l.Syncer.Retry() }

func (l fileLog) RaiseStart(offset int64)      { l.Retention.RaiseStart(offset) }
func (l fileLog) SavedStart() int64            { return l.Retention.SavedStart() }
func (l fileLog) RemoveDeleted() (int64, bool) { return l.Retention.RemoveDeleted() }

func (l fileLog) Detach() DetachedLog { return detachedFiles{l.Log.Detach()} }

type detachedFiles struct{ *commitlog.Detached }

func asDetached(log *commitlog.Detached, err error) (DetachedLog, error) {
	if err != nil {
		return nil, err
	}
	return detachedFiles{log}, nil
}

func (d detachedFiles) Attach(host LogHost, clock *Clock) Log {
	return fileLog{d.Detached.Attach(host, clock)}
}

func (d detachedFiles) Truncate(offset int64) (DetachedLog, error) {
	return asDetached(d.Detached.Truncate(offset))
}

func (d detachedFiles) Reset(offset int64) (DetachedLog, error) {
	return asDetached(d.Detached.Reset(offset))
}

func (d detachedFiles) Reopen() (DetachedLog, error) { return asDetached(d.Detached.Reopen()) }

package engine

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"millrace/engine/internal/commitlog"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// This file ties each disk's journal, and the writers that go before it, to the handlers and the partitions.

func (e *Engine) openJournals() (err error) {
	for _, d := range e.disks {
		options := journal.Options{DataDir: d.path, Bytes: e.options.JournalBytes, Reserve: d.reserve, Rounds: &d.health.Appends, Logger: e.options.Logger}
		d.journal, err = journal.Open(options, &e.sources)
		if err == nil && e.stagesWrites() {
			d.writers, err = startWriters()
		}
		if err != nil {
			return errors.Join(fmt.Errorf("cannot use data folder %s: %w", d.path, err), e.closeJournals())
		}
	}
	return nil
}

// closeJournals leaves in each only what a log has failed to sync.
func (e *Engine) closeJournals() (errs error) {
	for _, d := range e.disks {
		if d.journal == nil {
			continue
		}
		errs = errors.Join(errs, d.writers.close())
		if err := d.journal.Close(); !d.failed.Load() {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}

// UseJournals lets the logs write to the journals, which a data folder has from format 2 on. Until then each syncs its own files.
// It must follow the broker's registration, since it replaces the files whose absence SyncedReplicas notices.
func (e *Engine) UseJournals() {
	if wereInUse := e.journalsInUse.Swap(true); wereInUse {
		return
	}
	for _, d := range e.disks {
		d.journal.CreateFiles()
	}
}

func (h *Handler) newOutboxes() (outboxes []*commitlog.Outbox) {
	for _, d := range h.engine.disks {
		outboxes = append(outboxes, commitlog.NewOutbox(d.journal, &h.engine.journalsInUse, h.Post))
	}
	return outboxes
}

// journalOptions is for a partition that has a disk.
func (p *Partition) journalOptions() commitlog.JournalOptions {
	e := p.handler.engine
	freeJournal := func() {
		if owned := p.onThread(); owned.hasLog() {
			owned.files().Syncer.FreeJournal()
		}
	}
	return commitlog.JournalOptions{
		Partition: p.id.Partition, Sources: &e.sources, Outbox: p.handler.thread.outboxes[slices.Index(e.disks, p.disk)],
		Remind: func() { p.handler.Post(freeJournal) },
	}
}

// releaseUnopened is for the first Open. It lets the journals forget all but the entries of replicas that are offline.
func (e *Engine) releaseUnopened(opened []*Partition) {
	isOpened := make(map[metadata.PartitionID]bool, len(opened))
	for _, p := range opened {
		isOpened[p.id] = true
	}
	for _, id := range e.sources.Partitions() {
		if !isOpened[id] {
			e.sources.Release(id)
		}
	}
	for _, d := range e.disks {
		d.journal.Tidy()
	}
}

// completeStray gives a folder that is about to be set aside the records that only a journal has.
func (e *Engine) completeStray(d *disk, name string, topicID metadata.TopicID, settings config.Topic) error {
	_, index, isPartition := logformat.SplitFolderName(name)
	if !isPartition || !e.sources.Has(metadata.PartitionID{Topic: topicID, Partition: index}) {
		return nil
	}
	log, err := commitlog.Open(commitlog.Options{
		Dir: filepath.Join(d.path, name), TopicID: topicID, Config: settings, Reserve: d.reserve,
		ProducerExpiration: e.options.ProducerExpiration, MaxProducers: e.options.MaxProducers, Logger: e.options.Logger.With("partition", name),
		Journal: commitlog.JournalOptions{Partition: index, Sources: &e.sources},
	})
	switch {
	case commitlog.Lost(err):
		return nil // It is set aside as it is.
	case err != nil:
		return err
	}
	return log.Close()
}

// SyncedReplicas returns those that had secured all they answered for when this broker last ran, so that they are whole
// however that run ended. It is for before the first Open.
func (e *Engine) SyncedReplicas() (synced []metadata.PartitionID) {
	if slices.ContainsFunc(e.disks, func(d *disk) bool { return d.journal.Damaged() }) {
		return nil // Nothing says whose entries were in the damaged part.
	}
	whole := make(map[metadata.PartitionID]bool)
	for _, d := range e.disks {
		for id, entry := range d.medium.Entries() {
			if entry.Durable && d.journal.LacksFile() && !e.options.LastRuns[d.path].Whole {
				e.options.Logger.Error("files of the journal are gone; the latest records may be lost, and other brokers' replicas are preferred as leaders",
					"folder", filepath.Join(d.path, journal.FolderName))
				return nil // The inventory may be too old to show the loss.
			}
			wholeElsewhere, listedElsewhere := whole[id]
			whole[id] = entry.Durable && !e.options.LastRuns[d.path].Outdated && (wholeElsewhere || !listedElsewhere)
		}
	}
	for id, isWhole := range whole {
		if isWhole {
			synced = append(synced, id)
		}
	}
	return synced
}

// JournalStats returns the figures of a folder's journal, or false if the folder is not in use. Any thread may call it.
func (e *Engine) JournalStats(dir string) (journal.Stats, bool) {
	for _, d := range e.disks {
		if d.path == dir {
			return d.journal.Stats(), true
		}
	}
	return journal.Stats{}, false
}

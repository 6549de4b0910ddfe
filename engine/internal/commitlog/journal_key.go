package commitlog

import (
	"errors"
	"os"
	"path/filepath"

	"millrace/internal/state/metadata"
	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

// The journal's entries for a log count only while the log's folder has the key that they carry. A log gets a key with
// its first sync, and gives it up before it loses records. So no recovery brings back what was cut.

// JournalOptions tie a log to the journals. With the zero value it knows none.
type JournalOptions struct {
	Partition int32
	// Sources has what the journals held at the start.
	Sources *journal.Sources
	// Outbox is that of the log's handler and disk. It is nil for a log that is only to be recovered.
	Outbox *Outbox
	// Remind has the log's handler call Syncer.FreeJournal. Any goroutine may call it.
	Remind func()
}

func (o *JournalOptions) inUse() bool { return o.Outbox != nil && o.Outbox.enabled.Load() }

func (o *Options) partitionID() metadata.PartitionID {
	return metadata.PartitionID{Topic: o.TopicID, Partition: o.Journal.Partition}
}

// keyMaker puts a log's key on disk, as part of a sync.
type keyMaker struct {
	owner   journal.Owner
	options JournalOptions
}

// planKey returns nil if the log needs no key now.
func (s *Securer) planKey() *keyMaker {
	l := s.log
	if s.source != nil || !l.options.Journal.inUse() || s.awaitedSync <= l.Syncer.synced {
		return nil
	}
	if l.journalKey == logformat.NoJournalKey {
		l.journalKey = logformat.NewJournalKey()
	}
	return &keyMaker{journal.Owner{PartitionID: l.options.partitionID(), Key: l.journalKey}, l.options.Journal}
}

// create leaves syncing the folder to its caller. If it fails, the log goes on syncing its own files.
func (k *keyMaker) create(dir string) (created bool) {
	return os.WriteFile(filepath.Join(dir, k.owner.Key.FileName()), nil, 0o644) == nil
}

func (k *keyMaker) adopt() *journal.Source { return k.options.Sources.Adopt(k.owner, k.options.Remind) }

// dropJournalKey voids a log's entries, for good. It is slow.
func dropJournalKey(options *Options) error {
	found, err := listFolder(options.Dir)
	for _, key := range found.journalKeys {
		err = errors.Join(err, removeFile(filepath.Join(options.Dir, key.FileName())))
	}
	if err != nil {
		return err
	}
	if err := durable.Sync(options.Dir); err != nil {
		return err
	}
	if sources := options.Journal.Sources; sources != nil {
		sources.Release(options.partitionID())
	}
	return nil
}

package commitlog

import (
	"errors"
	"path/filepath"
	"slices"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
)

// SmallFiles is what a log expects of the files that belong to no segment. Any goroutine may use it.
// The log may write them at any time, so only a difference that lasts is damage.
type SmallFiles struct {
	dir                        string
	topicID                    metadata.TopicID
	epochs                     *epochs.History
	snapshots                  []int64
	first, start, checkpointed int64
	compacted                  bool
	cleaned                    int64
}

// SmallFiles returns what they should hold now.
func (r Repairer) SmallFiles() *SmallFiles {
	l := r.log
	return &SmallFiles{
		dir: l.Folder.dir, topicID: l.options.TopicID, epochs: l.epochs.Clone(), snapshots: slices.Clone(l.Syncer.snapshots),
		first: l.First(), start: l.Retention.savedStart, checkpointed: l.Syncer.checkpointed, compacted: l.Cleaner.gaps, cleaned: l.Cleaner.cleaned,
	}
}

// Damaged returns the names of those that hold something else. read returns nothing for a file that is missing.
func (s *SmallFiles) Damaged(read func(path string) ([]byte, error)) (names []string, _ error) {
	checks := map[string]func(content []byte) bool{
		logformat.TopicIDFile: s.hasTopicID, logformat.EpochsFile: s.hasEpochs, logformat.StartFile: s.hasStart,
		logformat.CompactedFile: s.hasCleaned, logformat.CleanerNotesFile: hasNotes,
	}
	for _, offset := range s.snapshots {
		checks[logformat.Name(offset, logformat.SnapshotSuffix)] = hasProducers
	}
	for name, sound := range checks {
		content, err := read(filepath.Join(s.dir, name))
		if err != nil {
			return nil, err
		}
		if !sound(content) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (s *SmallFiles) hasTopicID(content []byte) bool {
	stored, err := logformat.ParseTopicID(content)
	return err == nil && stored == s.topicID
}

func (s *SmallFiles) hasEpochs(content []byte) bool {
	if s.checkpointed <= s.first {
		return true
	}
	stored, err := epochs.Parse(content)
	return err == nil && stored.AgreesWith(s.epochs, s.first, s.checkpointed)
}

func (s *SmallFiles) hasStart(content []byte) bool {
	stored, ok := logformat.ParseOffset(content)
	return (ok || content == nil) && max(stored, s.first) == max(s.start, s.first)
}

func (s *SmallFiles) hasCleaned(content []byte) bool {
	stored, ok := logformat.ParseOffset(content)
	return !s.compacted || ok && stored == s.cleaned
}

func hasNotes(content []byte) bool {
	_, ok := logformat.ParseCleanerNotes(content)
	return ok || content == nil
}

func hasProducers(content []byte) bool {
	_, err := producers.Restore(content, 0, 0)
	return err == nil
}

// RewriteSmallFile has a file written again from what the log knows, by the part that always writes it. That may end after done.
func (r Repairer) RewriteSmallFile(name string, done func(error)) {
	l := r.log
	switch name {
	case logformat.TopicIDFile:
		var err error
		dir, id := l.Folder.dir, l.options.TopicID
		l.offload(LaneCheckpoint, func() {
			err = errors.Join(logformat.WriteTopicID(dir, id), durable.Sync(filepath.Join(dir, name)))
		}, func() { done(err) })
	case logformat.CompactedFile, logformat.CleanerNotesFile:
		l.Cleaner.changeNotes(notesChange{edit: func(*logformat.CleanerNotes) {}, gaps: l.Cleaner.gaps, again: true, done: done})
	case logformat.StartFile:
		l.Retention.saveAgain = true
		l.Retention.resumeRemoval()
		done(nil)
	default:
		l.Syncer.rewriteSummaries()
		done(nil)
	}
}

package engine

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"millrace/engine/internal/commitlog"
	"millrace/internal/durable"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

const (
	deleteSuffix = "-delete"
	straySuffix  = "-stray"
	maxNameBytes = 255
)

var (
	partitionFolder = regexp.MustCompile(`^.+-[0-9]+$`)
	deletedFolder   = regexp.MustCompile(`\.[A-Z2-7]{26}` + deleteSuffix + `$`)
)

// Delete ends partitions, whose waiting requests get the given answer. Their names are free when it
// returns, and their files go in the background.
func (e *Engine) Delete(partitions []*Partition, answer errcode.Code) error {
	if len(partitions) == 0 {
		return nil
	}
	e.mu.Lock()
	for _, p := range partitions {
		delete(e.partitions, p)
	}
	e.mu.Unlock()
	e.saveWatermarks()
	err := inParallel(len(partitions), func(i int) error {
		p := partitions[i]
		if p.retire(answer); p.log != nil {
			p.log.Discard()
		}
		_, err := e.setAside(p.spec.folderName(), deleteSuffix)
		return err
	})
	return errors.Join(err, e.purge())
}

// Tidy clears the data folder, before Open, of partitions that are not among the wanted.
// It deletes those of topics that the metadata accounts for, as deleted or as living on other brokers.
// Others it renames and reports, as they may be the only copy of something.
func (e *Engine) Tidy(wanted []PartitionSpec, accountedFor func(metadata.TopicID) bool) error {
	owners := make(map[string]metadata.TopicID, len(wanted))
	for _, spec := range wanted {
		owners[spec.folderName()] = spec.TopicID
	}
	entries, err := os.ReadDir(e.options.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() || !partitionFolder.MatchString(name) {
			continue
		}
		owner, isWanted := owners[name]
		switch id, readErr := commitlog.ReadTopicID(filepath.Join(e.options.Dir, name)); {
		case isWanted && (readErr != nil || id == owner), errors.Is(readErr, os.ErrNotExist):
		case readErr == nil && accountedFor(id):
			_, err = e.setAside(name, deleteSuffix)
		default:
			name, err = e.setAside(name, straySuffix)
			e.options.Logger.Warn("set aside a folder that belongs to no known topic; remove it once you are sure", "folder", name)
		}
		if err != nil {
			return err
		}
	}
	return e.purge()
}

// setAside gives a folder a name that no partition can have, and returns its path.
func (e *Engine) setAside(name, suffix string) (string, error) {
	suffix = "." + rand.Text() + suffix
	path := filepath.Join(e.options.Dir, name[:min(len(name), maxNameBytes-len(suffix))]+suffix)
	if err := os.Rename(filepath.Join(e.options.Dir, name), path); !errors.Is(err, os.ErrNotExist) {
		return path, err
	}
	return path, nil
}

// purge makes the renames durable, so that no deleted folder comes back under a name in use, and
// then removes the deleted folders in the background.
func (e *Engine) purge() error {
	if err := durable.Sync(e.options.Dir); err != nil {
		return err
	}
	e.jobs.Go(func() {
		e.purging.Lock()
		defer e.purging.Unlock()
		entries, err := os.ReadDir(e.options.Dir)
		for _, entry := range entries {
			if deletedFolder.MatchString(entry.Name()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(e.options.Dir, entry.Name())))
			}
		}
		if err != nil {
			e.options.Logger.Warn("cannot remove the files of a deleted topic", "error", err.Error())
		}
	})
	return nil
}

package engine

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
)

// scanDisks lists the partitions' folders. It changes nothing.
func (e *Engine) scanDisks() error {
	for _, path := range e.options.Dirs {
		d := newDisk(path, e.options.Reserves[path], e.options.Share)
		if err := d.scan(); err != nil {
			return fmt.Errorf("cannot read data folder %s: %w", path, err)
		}
		for _, other := range e.disks {
			for name := range d.replicas {
				if other.mayHold(name, d.replicas[name]) {
					return fmt.Errorf("partition %s is in both %s and %s; move the copy that is out of date out of log.dirs", name, other.path, path)
				}
			}
		}
		e.disks = append(e.disks, d)
	}
	return nil
}

func (d *disk) scan() (err error) {
	d.found, err = os.Stat(d.path)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		// A link to a folder counts too, or the partition would be made again on another disk.
		mayBePartition := !entry.Type().IsRegular() && logformat.LooksLikeFolderName(entry.Name())
		if !mayBePartition {
			continue
		}
		folder := filepath.Join(d.path, entry.Name())
		id, err := logformat.ReadTopicID(folder)
		if !errors.Is(err, os.ErrNotExist) || hasSegment(folder) {
			d.replicas[entry.Name()] = id
		}
	}
	return err
}

func hasSegment(folder string) bool {
	entries, _ := os.ReadDir(folder)
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), logformat.LogSuffix) })
}

// mayHold tells a partition from that of an earlier topic with its name, unless an id is unreadable.
func (d *disk) mayHold(folderName string, id metadata.TopicID) bool {
	held, holds := d.replicas[folderName]
	idIsUnreadable := held == metadata.TopicID{} || id == metadata.TopicID{}
	return holds && (held == id || idIsUnreadable)
}

// Find returns the one of Options.Dirs that has a partition's folder, or "".
func (e *Engine) Find(spec PartitionSpec) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, d := range e.disks {
		if d.mayHold(spec.folderName(), spec.TopicID) {
			return d.path
		}
	}
	return ""
}

// Tidy clears the data folders, before Open, of partitions that are not among the wanted.
// It deletes those of topics that the metadata accounts for, as deleted or as living on other brokers.
// Others it renames and reports, as they may be the only copy of something. For those the default settings stand in.
func (e *Engine) Tidy(wanted []PartitionSpec, accountedFor func(metadata.TopicID) bool, defaults config.Topic) error {
	owners := make(map[string]*PartitionSpec, len(wanted))
	for i := range wanted {
		owners[wanted[i].folderName()] = &wanted[i]
	}
	for _, d := range e.disks {
		for name, id := range maps.Clone(d.replicas) {
			var err error
			owner, isWanted := owners[name]
			switch {
			case isWanted && d.mayHold(name, owner.TopicID):
			case id != metadata.TopicID{} && accountedFor(id):
				_, err = e.evict(d, name, logformat.DeletedFolderSuffix)
			case isWanted && e.Find(*owner) == "" && e.lastEntry(owner, "").End.Offset > 0:
				// The replica is nowhere else, so this may be it with a damaged id. Open reports it as lost.
			default:
				if err := e.completeStray(d, name, id, defaults); err != nil {
					return err
				}
				name, err = e.evict(d, name, logformat.StrayFolderSuffix)
				e.options.Logger.Warn(strayNotice, "folder", name)
			}
			if err != nil {
				return err
			}
		}
		paths, err := d.list()
		if err != nil {
			return err
		}
		if err := e.purge(d, paths); err != nil {
			return err
		}
	}
	return nil
}

// evict is setAside for a folder that the engine has found, and will not open.
func (e *Engine) evict(d *disk, name, suffix string) (string, error) {
	e.mu.Lock()
	delete(d.replicas, name)
	e.mu.Unlock()
	return d.setAside(name, suffix)
}

// setAside gives a folder a name that no partition can have, and returns its path.
func (d *disk) setAside(name, suffix string) (string, error) {
	path := d.asidePath(name, suffix)
	if d.hasFailed() {
		return path, nil
	}
	return path, d.rename(filepath.Join(d.path, name), path)
}

func (d *disk) asidePath(name, suffix string) string {
	return filepath.Join(d.path, logformat.AsideName(name, suffix))
}

// rename does nothing if there is no such folder.
func (d *disk) rename(from, to string) error {
	err := d.reserve.Draw(func() error { return os.Rename(from, to) })
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// list returns the paths of all that the data folder holds, unless it has failed.
func (d *disk) list() (paths []string, err error) {
	if d.hasFailed() {
		return nil, nil
	}
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		paths = append(paths, filepath.Join(d.path, entry.Name()))
	}
	return paths, err
}

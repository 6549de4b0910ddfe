package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const lineageFile = "lineage.json"

// lineage is what a folder keeps for the day when the cluster's metadata is lost. Without a sound file, it is the zero value.
type lineage struct {
	// Generation is that of the latest quorum that the node has met. It follows no earlier one again.
	Generation int64 `json:"generation"`
	// Reported is the generation of the quorum that has been told which replicas the folder holds.
	Reported int64 `json:"reported"`
	// Diverged says that the replicas may have records which the cluster has gone on without.
	Diverged bool `json:"diverged,omitempty"`
	// Brokers are those of the cluster, since a backup may be older than some of them.
	Brokers  []int32 `json:"brokers"`
	Checksum uint32  `json:"checksum"`
}

func (l lineage) text() string { return fmt.Sprint(l.Generation, l.Reported, l.Diverged, l.Brokers) }

// sum covers the cluster's id, as a generation means nothing to another cluster.
func (l lineage) sum(cluster string) uint32 { return crc32.ChecksumIEEE([]byte(cluster + l.text())) }

func readLineage(path, cluster string) (l lineage, err error) {
	content, err := os.ReadFile(filepath.Join(path, lineageFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return l, nil
	case err != nil:
		return l, unusable(path, err)
	}
	if isSound := json.Unmarshal(content, &l) == nil && l.Checksum == l.sum(cluster); isSound {
		return l, nil
	}
	return lineage{}, nil // A generation that never existed would stop every node that heard of it.
}

// amendLineage saves the change in those of the folders where it makes a difference. Any goroutine may call it.
func amendLineage(dirs []*Dir, change func(*lineage)) (errs error) {
	for _, d := range dirs {
		errs = errors.Join(errs, d.amendLineage(change))
	}
	return errs
}

func (d *Dir) amendLineage(change func(*lineage)) error {
	d.amending.Lock()
	defer d.amending.Unlock()
	before := *d.lineage.Load()
	after := before
	change(&after)
	if after.text() == before.text() {
		return nil
	}
	after.Checksum = after.sum(d.ClusterID)
	if err := d.save(lineageFile, after); err != nil {
		return err
	}
	d.lineage.Store(&after)
	return nil
}

// Generation returns that of the latest quorum that this node has met, or 0 if it knows of none that was rebuilt.
func (s *Set) Generation() (latest int64) {
	for _, d := range s.all {
		latest = max(latest, d.lineage.Load().Generation)
	}
	return latest
}

// MeetGeneration records that a quorum of that generation exists. It follows Adopt.
func (s *Set) MeetGeneration(generation int64) error {
	return amendLineage(s.all, func(l *lineage) { l.Generation = max(l.Generation, generation) })
}

// MarkDiverged records that the broker's replicas may have records which the cluster has gone on without.
func (s *Set) MarkDiverged() error {
	return amendLineage(s.Usable, func(l *lineage) { l.Diverged = true })
}

// Unreported returns the paths of the usable folders whose replicas the quorum of a generation cannot account for.
func (s *Set) Unreported(generation int64) (paths []string) {
	for _, d := range s.Usable {
		if l := d.lineage.Load(); l.Reported < generation || l.Diverged {
			paths = append(paths, d.Path)
		}
	}
	return paths
}

// Reported records that the quorum of a generation accounts for all replicas in the usable folders.
func (s *Set) Reported(generation int64) error {
	return amendLineage(s.Usable, func(l *lineage) { l.Reported, l.Diverged = generation, false })
}

// KnownBrokers returns those that any of the folders remembers, in order.
func (s *Set) KnownBrokers() (ids []int32) {
	for _, d := range s.Usable {
		ids = append(ids, d.lineage.Load().Brokers...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// RememberBrokers records which brokers the cluster has. It needs data format 2.
func (s *Set) RememberBrokers(ids []int32) error {
	return amendLineage(s.Usable, func(l *lineage) { l.Brokers = ids })
}

package datadir

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// InventoryFile records what each replica of a folder holds. The engine keeps it.
const InventoryFile = "inventory"

// LastRun is what a folder's last run leaves one to expect of it.
type LastRun struct {
	// Inventoried says that the run kept the inventory. Data format 1 has none, and its release leaves one to go stale.
	Inventoried bool
	// Whole says that all which the run wrote is still there: it stopped cleanly, or its page cache has lived on.
	Whole bool
	// Outdated says that the folder may be an older copy, whose replicas went on to take more records.
	Outdated bool
}

// judgeLastRun takes the folder's own record, before this start has replaced it.
func (d *Dir) judgeLastRun(record *runRecord) {
	kept, found := record.Inventories[d.DirectoryID.String()], d.inventoryIdentity()
	d.lastRun.Inventoried = kept != "" && found != ""
	// Nothing else tells a copy that was taken under a running broker from the folder of one that was killed.
	d.lastRun.Outdated = d.lastRun.Inventoried && kept != found && !record.CleanStop
	cacheLivedOn := record.inThisBoot() && !d.mountedAgainSince(record)
	d.lastRun.Whole = record.CleanStop || cacheLivedOn && !d.lastRun.Outdated
}

func (d *Dir) inventoryIdentity() string { return FileIdentity(filepath.Join(d.Path, InventoryFile)) }

// FileIdentity names a file in a way that no copy shares, or is "" if there is none.
func FileIdentity(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%d@%d.%09d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// LastRuns returns that of each usable folder, by its path. Outdated misses some before Registration.
func (s *Set) LastRuns() map[string]LastRun {
	lastRuns := make(map[string]LastRun, len(s.Usable))
	for _, d := range s.Usable {
		lastRun := d.lastRun
		lastRun.Outdated = lastRun.Outdated || s.record.Outdated
		lastRuns[d.Path] = lastRun
	}
	return lastRuns
}

// Inventoried records that each folder's inventory is complete, and that the cluster has heard of
// every replica that is damaged or outdated. It follows Opening.
func (s *Set) Inventoried() error {
	inventories := make(map[string]string)
	maps.Copy(inventories, s.record.Inventories)
	for _, d := range s.Usable {
		inventories[d.DirectoryID.String()] = d.inventoryIdentity()
	}
	if maps.Equal(inventories, s.record.Inventories) && !s.record.Outdated {
		return nil
	}
	s.record.Inventories, s.record.Outdated = inventories, false
	return errors.Join(s.save()...)
}

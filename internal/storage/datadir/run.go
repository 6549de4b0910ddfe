package datadir

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"millrace/internal/state/metadata"
	"millrace/internal/transport/peer"
)

const (
	runFile    = "run.json"
	bootIDPath = "/proc/sys/kernel/random/boot_id"
)

// runRecord tells a broker's next run how the last ended. Each folder of log.dirs has a copy, and the newest counts.
// From Epoch on, it is about the last run that opened partitions.
type runRecord struct {
	ID          peer.DirectoryID `json:"storage_id"`
	Revision    int64            `json:"revision"`
	Incarnation int64            `json:"incarnation"`

	Epoch     int64  `json:"broker_epoch"`
	BootID    string `json:"boot_id"` // of the kernel whose page cache holds all that was written, if one does
	CleanStop bool   `json:"clean_stop"`
	// Folders are all that may hold a replica which the cluster counts on. The zero id stands for some that are not known.
	Folders []peer.DirectoryID `json:"folders"`
	// Inventories identifies each folder's inventory file, by the folder's id. The release of data format 1 drops it.
	Inventories map[string]string `json:"inventories,omitempty"`
	// Mounts identifies the mount that each folder was on, by the folder's id. That release drops it too.
	Mounts map[string]string `json:"mounts,omitempty"`
	// Outdated says that the cluster has seen a later run, and has yet to hear which replicas that puts in doubt.
	Outdated bool `json:"outdated,omitempty"`
}

func (d *Dir) readRun() (runRecord, error) {
	record := runRecord{ID: d.DirectoryID}
	content, err := os.ReadFile(filepath.Join(d.Path, runFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return runRecord{Epoch: -1}, nil
	case err != nil:
		return record, unusable(d.Path, err)
	case json.Unmarshal(content, &record) != nil:
		return record, fmt.Errorf("data folder %s has a damaged %s; remove that file", d.Path, runFile)
	}
	return record, nil
}

func (r *runRecord) newerThan(other *runRecord) bool {
	return cmp.Or(cmp.Compare(r.Epoch, other.Epoch), cmp.Compare(r.Incarnation, other.Incarnation), cmp.Compare(r.Revision, other.Revision)) > 0
}

func (r *runRecord) inThisBoot() bool { return r.BootID != "" && r.BootID == BootID() }

func (r *runRecord) suspectOtherFolders() {
	if !slices.Contains(r.Folders, peer.DirectoryID{}) {
		r.Folders = append(r.Folders, peer.DirectoryID{})
	}
}

// Registration counts this start as an incarnation above both the folders' last and the given one,
// and returns what the broker has to say of its past. Until Opening, the record of the previous run stands.
func (s *Set) Registration(self metadata.Broker, known *metadata.Broker) (metadata.RegisterBroker, error) {
	r := &s.record
	// Folders that were restored from a copy, or sat out some runs, have forgotten those and the disks that they used.
	clusterSawLaterRun := known != nil && known.DirectoryID == r.ID && known.Incarnation > r.Incarnation
	if clusterSawLaterRun {
		r.Incarnation, r.Outdated = known.Incarnation, true
		r.suspectOtherFolders()
	}
	r.Incarnation++
	self.DirectoryID, self.Incarnation = r.ID, r.Incarnation
	stop := metadata.StopUnknown
	anyMountedAgain := slices.ContainsFunc(s.Usable, func(d *Dir) bool { return d.mountedAgainSince(r) })
	if r.CleanStop {
		stop = metadata.StopClean
	} else if r.inThisBoot() && !anyMountedAgain {
		stop = metadata.StopKilled
	}
	return metadata.RegisterBroker{Broker: self, PreviousEpoch: r.Epoch, Stop: stop}, errors.Join(s.save()...)
}

// ReplicaStatus is what has become of a replica since the last run.
type ReplicaStatus int

// The statuses.
const (
	Kept    ReplicaStatus = iota // or else never made, so that it has no records to lose
	Offline                      // it may be in a folder that has failed, and must not be made again
	Wiped                        // its folder was replaced, removed from log.dirs, or has been out of use
)

// StatusOf judges a replica that was found in the given folder of Usable, or in none if that is "".
// It is for between Registration and Opening.
func (s *Set) StatusOf(foundIn string) ReplicaStatus {
	i := slices.IndexFunc(s.Usable, func(d *Dir) bool { return d.Path == foundIn })
	found := i >= 0
	foundOnKnownDisk := found && slices.Contains(s.record.Folders, s.Usable[i].DirectoryID)
	missingWhileAllDisksArePresent := !found && len(s.absentFolders()) == 0
	missingWhileADiskHasFailed := !found && len(s.Failures) > 0
	switch {
	case foundOnKnownDisk:
		return Kept
	case missingWhileAllDisksArePresent:
		return Kept // No disk took it along. Whether it ever had records is for the folder's inventory to say.
	case missingWhileADiskHasFailed:
		return Offline
	}
	return Wiped
}

// Opening removes the mark of a clean stop, and forgets the folders that are gone for good. It must
// follow the cluster's hearing of each replica that was not Kept, and return before any log is changed.
func (s *Set) Opening(epoch int64) error {
	r, folders := &s.record, s.usableIDs()
	if len(s.Failures) > 0 {
		folders = append(folders, s.absentFolders()...)
	}
	r.Epoch, r.BootID, r.CleanStop, r.Folders = epoch, BootID(), false, folders
	r.Mounts = s.mountIdentities()
	return errors.Join(s.save()...)
}

// End records a stop after Opening, in one folder at least. It is clean only if every log was whole and is on disk.
func (s *Set) End(intact bool) error {
	s.record.BootID, s.record.CleanStop = "", intact
	errs := s.save()
	if !slices.Contains(errs, nil) {
		return errors.Join(errs...)
	}
	return nil
}

// save returns a result for each of Usable.
func (s *Set) save() (errs []error) {
	s.record.Revision++
	for _, d := range s.Usable {
		errs = append(errs, d.save(runFile, s.record))
	}
	return errs
}

// BootID names the kernel's boot. It is empty where /proc is hidden. Every crash then counts as a power cut.
func BootID() string {
	id, _ := os.ReadFile(bootIDPath)
	return strings.TrimSpace(string(id))
}

// Package datadir locks data folders for one process of one node of one cluster.
//
// Each folder holds identity.json, whose cluster id is empty until the node has founded or found a cluster:
//
//	{"format_version": 2, "cluster_id": "…", "node_id": 1, "directory_id": "…"}
//
// Each of log.dirs also holds run.json, which says how the broker's last run ended and which folders it used.
// A folder may hold lineage.json, which is for a recovery of the cluster's metadata.
//
// The lock is an flock on the folder itself, so a folder that is refused is left exactly as it was.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/storage/reserve"
	"millrace/internal/storage/volume"
	"millrace/internal/sys/durable"
)

const (
	// lockPatience covers a killed broker, whose files io_uring holds open for a moment more.
	lockPatience      = time.Second
	lockRetryInterval = 5 * time.Millisecond
)

// Dir is a data folder that this process has locked.
type Dir struct {
	Path    string
	Reserve *reserve.Reserve
	identity
	lock    *os.File
	lastRun LastRun

	lineage  atomic.Pointer[lineage]
	amending sync.Mutex // one change of the lineage at a time
}

// Open locks the folder at path, creating it and its identity if need be.
// An empty clusterID accepts the folder's own. A new folder has none until Adopt.
func Open(path string, nodeID int32, clusterID string) (*Dir, error) {
	if err := RequireVolume(path); err != nil {
		return nil, err
	}
	if err := create(filepath.Clean(path)); err != nil {
		return nil, unusable(path, err)
	}
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, unusable(path, err)
	}
	d := &Dir{Path: path, Reserve: reserve.Open(path), lock: folder}
	err = lock(folder)
	if err == nil {
		d.identity, err = checkIdentity(path, nodeID, clusterID)
	}
	if err == nil {
		var found lineage
		found, err = readLineage(path, d.ClusterID)
		d.lineage.Store(&found)
	}
	if err != nil {
		_ = folder.Close() // Nothing was written through it.
		return nil, err
	}
	volume.Remember(path, d.DirectoryID.String())
	return d, nil
}

// Adopt binds a new folder to a cluster for good. It must come before any data.
func (d *Dir) Adopt(clusterID string) error {
	if d.ClusterID != "" {
		return d.checkCluster(d.Path, clusterID)
	}
	d.ClusterID = clusterID
	return d.save(identityFile, d.identity)
}

func (d *Dir) save(name string, value any) error {
	return d.Reserve.Draw(func() error { return writeJSON(d.Path, name, value) })
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }

// create is os.MkdirAll with each new name synced, or a power cut could take the whole folder with it.
func create(path string) error {
	_, err := os.Stat(path)
	parent := filepath.Dir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := create(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.Sync(parent)
}

func lock(folder *os.File) error {
	deadline := time.Now().Add(lockPatience)
	for {
		err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return unusable(folder.Name(), os.NewSyscallError("flock", err))
		case time.Now().After(deadline):
			return fmt.Errorf("data folder %s is in use by another broker; stop that one, or set log.dirs to another folder", folder.Name())
		}
		time.Sleep(lockRetryInterval)
	}
}

// unusableError is the fault of a folder's disk, where other errors are those of the settings.
type unusableError struct {
	message string
	cause   error
}

func (e *unusableError) Error() string { return e.message }
func (e *unusableError) Unwrap() error { return e.cause }

func unusable(path string, cause error) error {
	return &unusableError{fmt.Sprintf("cannot use data folder %s: %v; set log.dirs to a folder that this user can write to", path, cause), cause}
}

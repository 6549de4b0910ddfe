package quorum

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"millrace/internal/sys/durable"
	"millrace/internal/transport/peer"
)

const (
	logFile           = "raft.db"
	retainedSnapshots = 2
)

// identityKey keeps the member's identity in the log's own file, so that neither outlives the other.
var identityKey = []byte("millrace.identity")

// StoreError says that the member's files cannot be used.
type StoreError struct{ Cause error }

func (e *StoreError) Error() string { return e.Cause.Error() }
func (e *StoreError) Unwrap() error { return e.Cause }

// store is a member's files.
type store struct {
	path      string
	config    *raft.Config
	snapshots *raft.FileSnapshotStore
	log       *raftboltdb.BoltStore // nil if there is none yet
}

// guard runs something that reads the files. bbolt and Raft both panic at a damaged log, and a
// truncated one faults in bbolt's mapping.
func guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s is damaged, or a snapshot is missing (%v)", logFile, cause)
		}
		if err != nil {
			err = &StoreError{err}
		}
	}()
	return read()
}

// load opens what is in the folder, and returns whose it is.
func (s *store) load(folder string) (owner peer.Identity, err error) {
	s.path = filepath.Join(folder, logFile)
	s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(folder, retainedSnapshots, s.config.Logger)
	if err != nil {
		return owner, withLackOfRoom(err)
	}
	switch info, err := os.Stat(s.path); {
	case errors.Is(err, fs.ErrNotExist):
		snapshots, err := s.snapshots.List()
		if len(snapshots) > 0 {
			err = fmt.Errorf("%s is missing, and with it all changes since the last snapshot", logFile)
		}
		return owner, err
	case err != nil:
		return owner, err
	case info.Size() == 0:
		return owner, fmt.Errorf("%s is empty", logFile)
	}
	var stored []byte
	s.log, err = openLog(s.path, false)
	if err == nil {
		stored, err = s.log.Get(identityKey)
	}
	if err == nil {
		err = json.Unmarshal(stored, &owner)
	}
	if err != nil {
		return owner, fmt.Errorf("%s: %w", logFile, err)
	}
	return owner, nil
}

func openLog(path string, noSync bool) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{
		Path:        path,
		NoSync:      noSync,
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoGrowSync: noSync},
	})
}

// create replaces a log that has never been in a cluster. With founders, its first entry makes them the voters.
// It is built under another name: a crash between its several writes would leave a node that can neither found a cluster nor be elected.
func (s *store) create(owner peer.Identity, founders seats) error {
	temp := s.path + durable.TempSuffix
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	log, err := openLog(temp, true)
	if err != nil {
		return err
	}
	if err := errors.Join(s.fill(log, owner, founders), log.Close(), durable.Sync(temp), s.close()); err != nil {
		return err
	}
	if err := os.Rename(temp, s.path); err != nil {
		return err
	}
	folder := filepath.Dir(s.path)
	if err := errors.Join(durable.Sync(folder), durable.Sync(filepath.Dir(folder))); err != nil {
		return err
	}
	s.log, err = openLog(s.path, false)
	return err
}

func (s *store) fill(log *raftboltdb.BoltStore, owner peer.Identity, founders seats) error {
	encoded, err := json.Marshal(owner)
	if err == nil {
		err = log.Set(identityKey, encoded)
	}
	if err != nil || len(founders) == 0 {
		return err
	}
	var first raft.Configuration
	for _, seat := range founders {
		first.Servers = append(first.Servers, raft.Server{Suffrage: raft.Voter, ID: seat.serverID(), Address: seat.serverAddress()})
	}
	return raft.BootstrapCluster(s.config, log, log, s.snapshots, nil, first)
}

func (s *store) close() error {
	if s.log == nil {
		return nil
	}
	log := s.log
	s.log = nil
	return log.Close()
}

package controller

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"millrace/internal/durable"
)

const (
	logFile           = "raft.db"
	retainedSnapshots = 2
	// trailingEntries reaches back to the older snapshot, so that it can stand in for a damaged newer one.
	trailingEntries = 4 * entriesPerSnapshot
	// electionPatience is spent only on a disk that hardly syncs.
	electionPatience = 30 * time.Second
)

// quorum is a running Raft node with its files.
type quorum struct {
	config    *raft.Config
	self      raft.Server
	transport *raft.InmemTransport // a lone voter needs no socket
	snapshots *raft.FileSnapshotStore
	log       *raftboltdb.BoltStore
	raft      *raft.Raft
}

func openQuorum(folder string, nodeID int32, machine raft.FSM, logger *slog.Logger) (*quorum, error) {
	id := strconv.Itoa(int(nodeID))
	q := &quorum{
		config: raft.DefaultConfig(),
		self:   raft.Server{Suffrage: raft.Voter, ID: raft.ServerID(id), Address: raft.ServerAddress("node-" + id)},
	}
	q.config.LocalID = q.self.ID
	q.config.Logger = newRaftLogger(logger)
	q.config.TrailingLogs = trailingEntries
	q.config.BatchApplyCh = true
	_, q.transport = raft.NewInmemTransportWithTimeout(q.self.Address, electionPatience)
	q.transport.Connect(q.self.Address, q.transport)

	err := q.load(folder, machine)
	if err == nil {
		err = q.elect()
	}
	if err != nil {
		_ = q.close() // The first error is the one to act on.
		return nil, err
	}
	return q, nil
}

func (q *quorum) load(folder string, machine raft.FSM) (err error) {
	// bbolt and Raft both panic at a damaged log, and a truncated one faults in bbolt's mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s is damaged, or a snapshot is missing (%v)", logFile, cause)
		}
	}()
	if q.snapshots, err = raft.NewFileSnapshotStoreWithLogger(folder, retainedSnapshots, q.config.Logger); err != nil {
		return err
	}
	path := filepath.Join(folder, logFile)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = q.bootstrap(path)
	} else if err == nil && info.Size() == 0 {
		err = fmt.Errorf("%s is empty", logFile)
	}
	if err != nil {
		return err
	}
	if q.log, err = openLog(path, false); err != nil {
		return fmt.Errorf("%s: %w", logFile, err)
	}
	q.raft, err = raft.NewRaft(q.config, machine, q.log, q.log, q.snapshots, q.transport)
	return err
}

func openLog(path string, noSync bool) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{
		Path:        path,
		NoSync:      noSync,
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoGrowSync: noSync},
	})
}

// bootstrap builds the first log under another name. Raft takes several writes to do it, and
// a crash between them would leave a node that can neither bootstrap again nor be elected.
func (q *quorum) bootstrap(path string) error {
	snapshots, err := q.snapshots.List()
	if err != nil {
		return err
	}
	if len(snapshots) > 0 {
		return fmt.Errorf("%s is missing, and with it all changes since the last snapshot", logFile)
	}
	temp := path + durable.TempSuffix
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	log, err := openLog(temp, true)
	if err != nil {
		return err
	}
	err = raft.BootstrapCluster(q.config, log, log, q.snapshots, q.transport, raft.Configuration{Servers: []raft.Server{q.self}})
	if err := errors.Join(err, log.Close(), durable.Sync(temp)); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	folder := filepath.Dir(path)
	return errors.Join(durable.Sync(folder), durable.Sync(filepath.Dir(folder)))
}

// elect starts the first election at once, with the message by which a leader hands over.
// Short timeouts would do the same, but would then wake an idle broker all day.
func (q *quorum) elect() error {
	members := q.raft.GetConfiguration()
	if err := members.Error(); err != nil {
		return err
	}
	if servers := members.Configuration().Servers; len(servers) != 1 || servers[0].ID != q.self.ID {
		return fmt.Errorf("the stored quorum is %v, not node %s alone", servers, q.self.ID)
	}
	request := raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: q.config.ProtocolVersion}}
	if err := q.transport.TimeoutNow(q.self.ID, q.self.Address, &request, &raft.TimeoutNowResponse{}); err != nil {
		return err
	}
	deadline := time.After(electionPatience)
	for q.raft.State() != raft.Leader {
		select {
		case <-q.raft.LeaderCh():
		case <-deadline:
			return fmt.Errorf("no election within %v", electionPatience)
		}
	}
	return nil
}

func (q *quorum) close() error {
	var err error
	if q.raft != nil {
		err = q.raft.Shutdown().Error()
	}
	if q.log != nil {
		err = errors.Join(err, q.log.Close())
	}
	return err
}

package raftstore

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/sys/durable"
)

// A snapshot is a folder snapshots/TERM-INDEX-MILLISECONDS, as raft.FileSnapshotStore lays it out, which the first release uses.
const (
	snapshotsFolder   = "snapshots"
	snapshotDataFile  = "state.bin"
	snapshotMetaFile  = "meta.json"
	retainedSnapshots = 2
)

// Snapshot is the state machine as of an entry, with the quorum's members at that time.
type Snapshot struct {
	raft.SnapshotMeta // its Version, ID and Size are set when it is stored
	Data              []byte
}

// snapshotMeta is the content of meta.json.
type snapshotMeta struct {
	raft.SnapshotMeta
	CRC     []byte  // of state.bin
	MetaCRC *uint32 `json:",omitempty"` // of the other fields; the first release neither writes nor reads it
}

func (m snapshotMeta) checksum() uint32 {
	m.MetaCRC = nil
	encoded, _ := json.Marshal(m) // It has only numbers, text and bytes.
	return crc32.Checksum(encoded, castagnoli)
}

func dataChecksum(data []byte) []byte {
	return encodeNumber(crc64.Checksum(data, crc64.MakeTable(crc64.ECMA)))
}

type snapshotName struct{ term, index, milliseconds uint64 }

func (n snapshotName) String() string {
	return fmt.Sprintf("%d-%d-%d", n.term, n.index, n.milliseconds)
}

func parseSnapshotName(text string) (n snapshotName, ok bool) {
	_, err := fmt.Sscanf(text, "%d-%d-%d", &n.term, &n.index, &n.milliseconds)
	return n, err == nil && n.String() == text
}

// listSnapshots returns the newest first.
func listSnapshots(folder string) (names []snapshotName, err error) {
	found, err := os.ReadDir(filepath.Join(folder, snapshotsFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range found {
		if n, ok := parseSnapshotName(entry.Name()); ok {
			names = append(names, n)
		}
	}
	slices.SortFunc(names, func(a, b snapshotName) int {
		return cmp.Or(cmp.Compare(b.term, a.term), cmp.Compare(b.index, a.index), cmp.Compare(b.milliseconds, a.milliseconds))
	})
	return names, nil
}

func readSnapshot(folder string, name snapshotName, read reader) (*Snapshot, error) {
	metaPath := filepath.Join(folder, snapshotsFolder, name.String(), snapshotMetaFile)
	encoded, err := readSnapshotFile(metaPath, read)
	if err != nil {
		return nil, err
	}
	var meta snapshotMeta
	if err := json.Unmarshal(encoded, &meta); err != nil {
		return nil, &DamageError{metaPath, err}
	}
	matchesName := meta.Version == raft.SnapshotVersionMax && meta.ID == name.String() && meta.Term == name.term && meta.Index == name.index
	matchesChecksum := meta.MetaCRC == nil || *meta.MetaCRC == meta.checksum()
	if !matchesName || !matchesChecksum {
		return nil, &DamageError{metaPath, errors.New("it has a wrong checksum, or is of another snapshot")}
	}
	dataPath := filepath.Join(filepath.Dir(metaPath), snapshotDataFile)
	data, err := readSnapshotFile(dataPath, read)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) != meta.Size || !bytes.Equal(dataChecksum(data), meta.CRC) {
		return nil, &DamageError{dataPath, errors.New("it has a wrong checksum")}
	}
	return &Snapshot{meta.SnapshotMeta, data}, nil
}

func readSnapshotFile(path string, read reader) ([]byte, error) {
	data, err := read(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EIO) {
		return nil, &DamageError{path, errors.Unwrap(err)}
	}
	return data, err
}

func (s *Snapshot) name() {
	s.Version, s.ID = raft.SnapshotVersionMax, snapshotName{s.Term, s.Index, uint64(time.Now().UnixMilli())}.String()
}

// write stores a snapshot that has its name, and removes those that are no longer needed.
func (s *Snapshot) write(folder string) error {
	s.Size = int64(len(s.Data))
	meta := snapshotMeta{SnapshotMeta: s.SnapshotMeta, CRC: dataChecksum(s.Data)}
	meta.MetaCRC = new(meta.checksum())
	encoded, err := json.Marshal(meta)
	if err != nil {
		return err
	}
	parent := filepath.Join(folder, snapshotsFolder)
	path := filepath.Join(parent, s.ID)
	temp := path + durable.TempSuffix
	for _, step := range []func() error{
		func() error { return os.MkdirAll(temp, 0o755) },
		func() error { return writeSynced(filepath.Join(temp, snapshotDataFile), s.Data) },
		func() error { return writeSynced(filepath.Join(temp, snapshotMetaFile), encoded) },
		func() error { return durable.Sync(temp) },
		func() error { return os.Rename(temp, path) },
		func() error { return durable.Sync(parent) },
	} {
		if err := step(); err != nil {
			return errors.Join(err, os.RemoveAll(temp))
		}
	}
	return removeOldSnapshots(folder)
}

// removeOldSnapshots also removes those that a crash left unfinished.
func removeOldSnapshots(folder string) error {
	names, err := listSnapshots(folder)
	if err != nil {
		return err
	}
	parent := filepath.Join(folder, snapshotsFolder)
	for _, old := range names[min(len(names), retainedSnapshots):] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(parent, old.String())))
	}
	found, _ := os.ReadDir(parent) // It has just been listed.
	for _, entry := range found {
		if strings.HasSuffix(entry.Name(), durable.TempSuffix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(parent, entry.Name())))
		}
	}
	return err
}

// Create begins a snapshot, for raft.SnapshotStore.
func (s *Store) Create(_ raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	snapshot := &Snapshot{SnapshotMeta: raft.SnapshotMeta{Index: index, Term: term, Configuration: members, ConfigurationIndex: membersIndex}}
	snapshot.name()
	return &snapshotSink{store: s, snapshot: snapshot}, nil
}

// List returns only the newest snapshot, for raft.SnapshotStore. Whether an older one may stand in is for Read to judge.
func (s *Store) List() ([]*raft.SnapshotMeta, error) {
	if newest := s.snapshot.Load(); newest != nil {
		return []*raft.SnapshotMeta{new(newest.SnapshotMeta)}, nil
	}
	return nil, nil
}

// Open returns the newest snapshot from memory, for raft.SnapshotStore.
func (s *Store) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	newest := s.snapshot.Load()
	if newest == nil || newest.ID != id {
		return nil, nil, fmt.Errorf("snapshot %s has been replaced", id)
	}
	return new(newest.SnapshotMeta), io.NopCloser(bytes.NewReader(newest.Data)), nil
}

// snapshotSink gathers a snapshot in memory, and stores it at the first Close.
type snapshotSink struct {
	store    *Store
	snapshot *Snapshot
	ended    bool
}

func (k *snapshotSink) ID() string { return k.snapshot.ID }

func (k *snapshotSink) Write(data []byte) (int, error) {
	k.snapshot.Data = append(k.snapshot.Data, data...)
	return len(data), nil
}

func (k *snapshotSink) Cancel() error {
	k.ended = true
	return nil
}

func (k *snapshotSink) Close() error {
	if k.ended {
		return nil
	}
	k.ended = true
	s := k.store
	// A snapshot from the leader may be of a term that is not stored yet.
	if err := s.Flush(); err != nil {
		return err
	}
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	// The member's own snapshot may end after a later one from the leader.
	if newest := s.snapshot.Load(); newest != nil && newest.Index > k.snapshot.Index {
		return fmt.Errorf("there is a later snapshot, %s", newest.ID)
	}
	if err := k.snapshot.write(s.options.Folder); err != nil {
		return err
	}
	s.snapshot.Store(k.snapshot)
	return nil
}

package raftstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
)

// retryInterval paces the tries of a write that fails.
const retryInterval = 500 * time.Millisecond

// Options configures a Store.
type Options struct {
	Folder  string
	Reserve *reserve.Reserve // of Folder's disk, or nil
	// Patience is how long a write may take on a fast disk before it counts as hung; 0 for a second.
	Patience time.Duration
}

// Store is Raft's LogStore, StableStore and SnapshotStore. It is safe for concurrent use.
//
// A write that fails is tried again until it works or Stop is called, since Raft panics at some failures and is left
// confused by others. To Raft a dead disk is thus one that hangs, and Health tells of both.
type Store struct {
	Health *Health

	options Options
	alive   context.Context
	stop    context.CancelFunc

	stored   atomic.Pointer[Contents] // what the log's file holds
	state    atomic.Pointer[State]    // what Raft has set, which the next write stores
	flushed  atomic.Pointer[State]    // the last value of state that was stored
	snapshot atomic.Pointer[Snapshot]

	snapshotting sync.Mutex
	writing      sync.Mutex // guards format and file
	format       Format
	file         file // nil if it has to be written anew
}

// file is the log's file in either format.
type file interface {
	// write returns once the change is on disk.
	write(change) error
	isMostlyDropped(live []*raft.Log) bool
	close() error
}

// Open returns the store of a folder whose contents Read has just returned. It tries the disk with a write.
func Open(options Options, contents *Contents) (*Store, error) {
	s := newStore(options, contents)
	if contents.appendable {
		file, err := openLogFile(s.path(Level2))
		if err != nil {
			return nil, err
		}
		s.file = file
	}
	if err := s.begin(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Create stores the contents in a folder that has no snapshots, and which it makes if need be. The log comes last and appears
// whole, in the place of any earlier one of that format.
func Create(options Options, contents Contents) (*Store, error) {
	if contents.Snapshot != nil {
		contents.Snapshot = new(*contents.Snapshot)
		contents.Snapshot.name()
		if err := contents.Snapshot.write(options.Folder); err != nil {
			return nil, err
		}
	}
	s := newStore(options, &contents)
	err := s.begin()
	if err == nil {
		err = durable.Sync(filepath.Dir(options.Folder))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newStore(options Options, contents *Contents) *Store {
	s := &Store{options: options, format: contents.Format, Health: newHealth(options.Folder, options.Patience)}
	s.alive, s.stop = context.WithCancel(context.Background())
	s.stored.Store(&Contents{State: contents.State, Entries: contents.Entries})
	s.state.Store(new(contents.State))
	s.flushed.Store(s.state.Load())
	s.snapshot.Store(contents.Snapshot)
	return s
}

// begin makes the first write, whose failure is final.
func (s *Store) begin() error {
	err := s.options.Reserve.Draw(func() error { return os.MkdirAll(filepath.Join(s.options.Folder, snapshotsFolder), 0o755) })
	if err == nil {
		err = s.try(change{}, s.stored.Load())
	}
	if err == nil {
		err = s.removeLevel1File()
	}
	return err
}

func (s *Store) path(format Format) string { return filepath.Join(s.options.Folder, string(format)) }

// write stores a change, and with it the state if that has changed.
func (s *Store) write(c change) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.writeLocked(c)
}

func (s *Store) writeLocked(c change) error {
	state := s.state.Load()
	if state != s.flushed.Load() {
		c.state = state
	}
	next := *s.stored.Load()
	if err := next.apply(c); err != nil {
		return err
	}
	if c.drop != nil && s.file != nil && s.file.isMostlyDropped(next.Entries) {
		s.abandonFile()
	}
	for s.alive.Err() == nil {
		if err := s.try(c, &next); err == nil {
			s.stored.Store(&next)
			s.flushed.Store(state)
			return nil
		}
		select {
		case <-time.After(retryInterval):
		case <-s.alive.Done():
		}
	}
	return raft.ErrRaftShutdown
}

// try makes one attempt at a change whose outcome is next.
func (s *Store) try(c change, next *Contents) error {
	return s.Health.watch(func() error {
		return s.options.Reserve.Draw(func() error {
			if s.file == nil {
				return s.writeAnew(next)
			}
			err := s.file.write(c)
			// After a failed sync the page cache shows bytes that the disk may lack. bbolt does not say which step has failed.
			isIntact := err == nil || s.format == Level2 && reserve.NoRoom(err) && !durable.SyncFailed(err)
			if !isIntact {
				s.abandonFile()
			}
			return err
		})
	})
}

func (s *Store) abandonFile() {
	if s.file != nil {
		_ = s.file.close() // Its successor is written from memory.
		s.file = nil
	}
}

// writeAnew builds the file under another name, so that a crash leaves the old one or the new.
func (s *Store) writeAnew(contents *Contents) (err error) {
	path := s.path(s.format)
	temp := path + durable.TempSuffix
	defer func() {
		if err != nil {
			s.abandonFile()
			_ = os.Remove(temp) // It takes room, but the next try removes it too.
		}
	}()
	if err := removeIfPresent(temp); err != nil {
		return err
	}
	whole := change{state: &contents.State, entries: contents.Entries}
	if s.format == Level1 {
		file, err := createBoltFile(temp, whole)
		if err != nil {
			return err
		}
		s.file = file
	} else if err := createLogFile(temp, whole); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	if err := durable.Sync(s.options.Folder); err != nil || s.format == Level1 {
		return err
	}
	file, err := openLogFile(path)
	if err == nil {
		s.file = file
	}
	return err
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s *Store) removeLevel1File() error {
	if s.format == Level1 {
		return nil
	}
	return removeIfPresent(s.path(Level1))
}

// Upgrade moves the log to the format of level 2, which the first release cannot read.
func (s *Store) Upgrade() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.format == Level2 {
		return nil
	}
	s.abandonFile()
	s.format = Level2
	if err := s.writeLocked(change{}); err != nil {
		return err
	}
	return s.removeLevel1File()
}

// Probe tries the disk with a write, so that Health knows of it while the log is idle.
func (s *Store) Probe() error { return s.write(change{}) }

// Flush returns once the term is on disk. It must come before any answer that Raft gives to another member.
func (s *Store) Flush() error {
	isFlushed := func() bool { return s.state.Load() == s.flushed.Load() }
	if isFlushed() {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if isFlushed() {
		return nil
	}
	return s.writeLocked(change{})
}

// Stop makes writes fail, also those that are being tried again.
func (s *Store) Stop() { s.stop() }

// Close stops the store and releases its file. It waits for a write that hangs.
func (s *Store) Close() error {
	s.stop()
	s.writing.Lock()
	defer s.writing.Unlock()
	file := s.file
	if file == nil {
		return nil
	}
	s.file = nil
	return file.close()
}

// essence returns a copy of an entry without the fields that are not stored.
func essence(entry *raft.Log) *raft.Log {
	return &raft.Log{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: entry.Data}
}

// FirstIndex is for raft.LogStore.
func (s *Store) FirstIndex() (uint64, error) {
	if entries := s.stored.Load().Entries; len(entries) > 0 {
		return entries[0].Index, nil
	}
	return 0, nil
}

// LastIndex is for raft.LogStore.
func (s *Store) LastIndex() (uint64, error) { return s.stored.Load().lastIndex(), nil }

// GetLog is for raft.LogStore. It never waits. The entry's data is shared, and must not be changed.
func (s *Store) GetLog(index uint64, into *raft.Log) error {
	entry := s.stored.Load().entry(index)
	if entry == nil {
		return raft.ErrLogNotFound
	}
	*into = *entry
	return nil
}

// StoreLog is for raft.LogStore.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs is for raft.LogStore. It keeps the entries' data.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	var c change
	for _, entry := range entries {
		c.entries = append(c.entries, essence(entry))
	}
	return s.write(c)
}

// DeleteRange is for raft.LogStore.
func (s *Store) DeleteRange(first, last uint64) error {
	return s.write(change{drop: &indexRange{first, last}})
}

// SetUint64 is for raft.StableStore, and for one goroutine at a time. It leaves the write to the next change or Flush,
// so that a vote takes one sync and not three.
func (s *Store) SetUint64(key []byte, value uint64) error {
	state := *s.state.Load()
	switch string(key) {
	case termKey:
		if state.Term == value {
			return nil
		}
		state.Term = value
	case voteTermKey:
		state.VoteTerm, state.VotedFor = value, nil
	default:
		return unknownKey(key)
	}
	s.state.Store(&state)
	return nil
}

// Set is for raft.StableStore, and for the same goroutine as SetUint64. It returns once the vote is on disk.
func (s *Store) Set(key, value []byte) error {
	if string(key) != votedForKey {
		return unknownKey(key)
	}
	state := *s.state.Load()
	state.VotedFor = value
	s.state.Store(&state)
	return s.Flush()
}

// GetUint64 is for raft.StableStore.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	switch state := s.state.Load(); string(key) {
	case termKey:
		return state.Term, nil
	case voteTermKey:
		return state.VoteTerm, nil
	}
	return 0, unknownKey(key)
}

// Get is for raft.StableStore.
func (s *Store) Get(key []byte) ([]byte, error) {
	if string(key) != votedForKey {
		return nil, unknownKey(key)
	}
	return s.state.Load().VotedFor, nil
}

func unknownKey(key []byte) error { return fmt.Errorf("the store has no place for %q", key) }

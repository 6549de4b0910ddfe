// Package raftstore keeps what a member of the quorum must not forget: its identity, its vote, its log and its snapshots.
//
// All of that is read and checked once, at the start, and is then served from memory. So Raft never reads from a disk,
// and the files can be written anew at any time, which is how the store gets over a failed write, or rot.
//
//	raft.log    the identity, the vote and the entries, from feature level 2 on; see logfile.go
//	raft.db     the same at level 1, in the first release's format; see boltfile.go
//	snapshots/  the two newest snapshots; see snapshots.go
package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hashicorp/raft"

	"millrace/internal/transport/peer"
)

// Format is the kind of file that holds the log. Its value is the file's name.
type Format string

// The formats.
const (
	Level1 Format = "raft.db"
	Level2 Format = "raft.log"
)

// State is all that a member stores beside its entries and snapshots.
type State struct {
	Owner    peer.Identity
	Term     uint64
	VoteTerm uint64
	VotedFor []byte // nil if it has not voted in VoteTerm
}

// Contents is all that a folder holds.
type Contents struct {
	Format Format
	State
	// Snapshot is the newest one that is sound, or nil.
	Snapshot *Snapshot
	// Entries are ordered by index. Those after the snapshot follow it without a gap. The last ones may never have been committed.
	Entries []*raft.Log
	// Bypassed are the faults of newer snapshots, for which Snapshot and Entries make up in full.
	Bypassed []error

	appendable bool // the file need not be written anew
}

// ErrNoLog says that a folder has never held a log.
var ErrNoLog = errors.New("there is no metadata log")

// DamageError says that a file has lost some of what was stored in it.
type DamageError struct {
	Path  string
	Cause error
}

func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.Path, e.Cause) }
func (e *DamageError) Unwrap() error { return e.Cause }

// Read returns what a folder holds, and changes nothing in it. Its error is ErrNoLog, a *DamageError, or one from the system.
// The first release stored no checksums, so the commands in a file that it wrote go through checkCommand, unless that is nil.
func Read(folder string, checkCommand func([]byte) error) (*Contents, error) {
	snapshots, err := listSnapshots(folder)
	if err != nil {
		return nil, err
	}
	// A crash in the change of formats leaves both files, of which the newer counts.
	c, err := readFile(folder, Level2, checkCommand, os.ReadFile)
	if errors.Is(err, fs.ErrNotExist) {
		c, err = readFile(folder, Level1, checkCommand, os.ReadFile)
	}
	switch isMissing := errors.Is(err, fs.ErrNotExist); {
	case isMissing && len(snapshots) == 0:
		return nil, ErrNoLog
	case isMissing:
		return nil, &DamageError{folder, fmt.Errorf("%s is missing, and with it all changes since the last snapshot", Level2)}
	case err != nil:
		return nil, err
	}
	if err := c.chooseSnapshot(folder, snapshots); err != nil {
		return nil, err
	}
	return c, nil
}

// reader returns the content of a file.
type reader func(path string) ([]byte, error)

func readFile(folder string, format Format, checkCommand func([]byte) error, read reader) (c *Contents, err error) {
	path := filepath.Join(folder, string(format))
	data, err := read(path)
	if errors.Is(err, syscall.EIO) {
		return nil, &DamageError{path, syscall.EIO}
	}
	if err != nil {
		return nil, err
	}
	if format == Level1 {
		c, err = parseBoltFile(data, checkCommand)
	} else {
		c, err = parseLogFile(data)
	}
	if err != nil {
		return nil, &DamageError{path, err}
	}
	c.Format = format
	return c, nil
}

// chooseSnapshot goes back to an older snapshot, or to none, only if the log leads from there to where the newest one stood.
func (c *Contents) chooseSnapshot(folder string, newestFirst []snapshotName) error {
	for _, name := range newestFirst {
		snapshot, err := readSnapshot(folder, name, os.ReadFile)
		if _, damaged := errors.AsType[*DamageError](err); damaged {
			c.Bypassed = append(c.Bypassed, err)
			continue
		}
		if err != nil {
			return err
		}
		c.Snapshot = snapshot
		break
	}
	var reached uint64
	if c.Snapshot != nil {
		reached = c.Snapshot.Index
	}
	isWhole := c.continuesFrom(reached)
	if len(c.Bypassed) > 0 {
		newest := newestFirst[0]
		entry := c.entry(newest.index)
		makesUp := reached == newest.index || entry != nil && entry.Term == newest.term
		if !isWhole || !makesUp {
			return c.Bypassed[0]
		}
	}
	if !isWhole {
		return &DamageError{filepath.Join(folder, string(c.Format)), fmt.Errorf("a snapshot is missing, or entries after number %d", reached)}
	}
	return nil
}

// continuesFrom reports whether the entries after an index follow it without a gap.
func (c *Contents) continuesFrom(index uint64) bool {
	later := c.Entries[c.position(index+1):]
	return len(later) == 0 || later[len(later)-1].Index == index+uint64(len(later))
}

// position returns that of the first entry with at least this index.
func (c *Contents) position(index uint64) int {
	i, _ := slices.BinarySearchFunc(c.Entries, index, func(e *raft.Log, index uint64) int { return cmp.Compare(e.Index, index) })
	return i
}

func (c *Contents) entry(index uint64) *raft.Log {
	if i := c.position(index); i < len(c.Entries) && c.Entries[i].Index == index {
		return c.Entries[i]
	}
	return nil
}

// change is one write. An empty one only tries the disk.
type change struct {
	state   *State
	drop    *indexRange
	entries []*raft.Log
}

// indexRange includes both ends.
type indexRange struct{ first, last uint64 }

// apply leaves the entries of earlier copies of c as they are.
func (c *Contents) apply(change change) error {
	if change.state != nil {
		c.State = *change.state
	}
	if drop := change.drop; drop != nil {
		c.Entries = slices.DeleteFunc(slices.Clone(c.Entries), func(e *raft.Log) bool { return drop.first <= e.Index && e.Index <= drop.last })
	}
	for _, entry := range change.entries {
		if last := c.lastIndex(); entry.Index <= last {
			return fmt.Errorf("entry %d follows entry %d", entry.Index, last)
		}
		c.Entries = append(c.Entries, entry)
	}
	return nil
}

func (c *Contents) lastIndex() uint64 {
	if len(c.Entries) == 0 {
		return 0
	}
	return c.Entries[len(c.Entries)-1].Index
}

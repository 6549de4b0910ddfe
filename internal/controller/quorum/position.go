package quorum

import (
	"fmt"

	"github.com/hashicorp/raft"

	"millrace/internal/controller/raftstore"
)

// Position is where a log ends.
type Position struct{ Term, Index uint64 }

// IsAfter reports whether Raft would take this log for the later one.
func (p Position) IsAfter(other Position) bool {
	return p.Term > other.Term || p.Term == other.Term && p.Index > other.Index
}

func (p Position) String() string { return fmt.Sprintf("entry %d of term %d", p.Index, p.Term) }

func latest(a, b Position) Position {
	if b.IsAfter(a) {
		return b
	}
	return a
}

// PositionOf returns where the log in a member's files ends.
func PositionOf(contents *raftstore.Contents) (end Position) {
	if snapshot := contents.Snapshot; snapshot != nil {
		end = Position{snapshot.Term, snapshot.Index}
	}
	if count := len(contents.Entries); count > 0 {
		end = latest(end, Position{contents.Entries[count-1].Term, contents.Entries[count-1].Index})
	}
	return end
}

// position returns where the log of a member that has started ends.
func (m *Member) position() (end Position) {
	// The store answers from memory, and fails only for an entry that it does not have.
	if snapshots, _ := m.store.List(); len(snapshots) > 0 {
		end = Position{snapshots[0].Term, snapshots[0].Index}
	}
	last, _ := m.store.LastIndex()
	var entry raft.Log
	if m.store.GetLog(last, &entry) == nil {
		end = latest(end, Position{entry.Term, entry.Index})
	}
	return end
}

// storedSeats returns the members as the files have them last.
func storedSeats(contents *raftstore.Contents) (all seats) {
	var since uint64
	if snapshot := contents.Snapshot; snapshot != nil {
		all, since = seatsOf(snapshot.Configuration), snapshot.Index
	}
	for _, entry := range contents.Entries {
		if entry.Type == raft.LogConfiguration && entry.Index > since {
			all = seatsOf(raft.DecodeConfiguration(entry.Data))
		}
	}
	return all
}

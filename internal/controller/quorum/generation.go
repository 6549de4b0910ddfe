package quorum

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/config"
	"millrace/internal/controller/raftstore"
	"millrace/internal/sys/durable"
	"millrace/internal/transport"
	"millrace/internal/transport/peer"
)

// This file has what the rebuilding of a quorum takes. Package peer keeps the generations apart.

// Rebuilt returns the files of a new quorum, whose one voter is the owner. Its log begins with a snapshot at that index.
// The voter gives its address when it starts.
func Rebuilt(owner peer.Identity, index uint64, snapshot []byte) raftstore.Contents {
	seat := Seat{Key: keyOf(owner)}
	voters := raft.Configuration{Servers: []raft.Server{{Suffrage: raft.Voter, ID: seat.serverID(), Address: seat.serverAddress()}}}
	meta := raft.SnapshotMeta{Index: index, Term: 1, Configuration: voters, ConfigurationIndex: index}
	return raftstore.Contents{
		Format: raftstore.Level2, State: raftstore.State{Owner: owner, Term: 1}, Snapshot: &raftstore.Snapshot{SnapshotMeta: meta, Data: snapshot},
	}
}

// ReplacedPath returns a new name, beside a member's folder, under which files of an earlier quorum are kept.
func ReplacedPath(folder string, now time.Time) string {
	return folder + ".replaced." + now.UTC().Format("20060102T150405.000Z")
}

// leaveEarlierQuorum clears the folder of a member that has met a later generation. Its log may have changes that the
// new quorum lacks, so it is kept for the operator.
func (m *Member) leaveEarlierQuorum(contents *raftstore.Contents) error {
	folder := m.options.Folder
	if PositionOf(contents) == (Position{}) {
		return os.RemoveAll(folder)
	}
	kept := ReplacedPath(folder, time.Now())
	if err := os.Rename(folder, kept); err != nil {
		return err
	}
	m.options.Logger.Warn("the metadata quorum was rebuilt; this controller leaves the old one, and copies the metadata anew", "kept", kept)
	return durable.Sync(filepath.Dir(folder))
}

// Running is a controller that has answered.
type Running struct {
	peer.Identity
	Address string
	Leads   bool
	Log     Position
}

// Survey asks controllers who they are, in the name of no cluster, so that they draw no conclusion from it.
func Survey(ctx context.Context, dialer transport.Dialer, controllers []config.Controller) (running []Running) {
	const patience = 3 * time.Second
	finder := NewFinder(peer.NewClient(peer.Identity{Node: -1}, dialer), controllers)
	defer finder.Client.Close()
	for a := range finder.askAll(ctx, finder.addresses(nil), patience) {
		if a.err == nil {
			running = append(running, Running{a.Identity, a.address, a.Leads, a.Log})
		}
	}
	return running
}

// superseded returns a *peer.SupersededError once this node has met a later generation.
func (f *Finder) superseded() error { return context.Cause(f.Client.Current()) }

// belongsElsewhere reports whether a node has refused to talk because it is of another cluster, or an earlier generation.
func belongsElsewhere(err error) bool {
	_, isForeign := errors.AsType[*peer.ForeignError](err)
	return isForeign || errors.Is(err, peer.ErrEarlierGeneration)
}

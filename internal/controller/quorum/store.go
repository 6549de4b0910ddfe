package quorum

import (
	"errors"

	"github.com/hashicorp/raft"

	"millrace/internal/controller/raftstore"
	"millrace/internal/transport/peer"
)

// StoreError says that the member's files cannot be used.
type StoreError struct{ Cause error }

func (e *StoreError) Error() string { return e.Cause.Error() }
func (e *StoreError) Unwrap() error { return e.Cause }

func (m *Member) storeOptions() raftstore.Options {
	return raftstore.Options{Folder: m.options.Folder, Reserve: m.options.Reserve, Patience: m.options.Timeout}
}

// load opens what is in the folder, and returns whose it is. If there is no log, or one that has to be refilled, it leaves the store nil.
func (m *Member) load() (owner peer.Identity, err error) {
	contents, err := raftstore.Read(m.options.Folder, m.options.CheckCommand)
	_, isDamaged := errors.AsType[*raftstore.DamageError](err)
	mayHavePeers := m.options.Cluster != "" && len(m.options.Controllers) > 0
	switch {
	case errors.Is(err, raftstore.ErrNoLog):
		return owner, nil
	case isDamaged && mayHavePeers:
		m.damage = err
		return owner, nil
	case err != nil:
		return owner, &StoreError{err}
	}
	isOwn := contents.Owner.Node == m.options.NodeID && (contents.Owner.Cluster == m.options.Cluster || contents.Owner.Cluster == "")
	if isOwn && contents.Owner.Generation < m.options.Generation {
		if err := m.leaveEarlierQuorum(contents); err != nil {
			return owner, &StoreError{err}
		}
		return owner, nil
	}
	m.past = past{end: PositionOf(contents), seats: storedSeats(contents), wasOutrun: wasOutrun(m.options.Folder)}
	m.past.isCopy, m.past.wasRebooted = readHome(m.options.Folder)
	for _, fault := range contents.Bypassed {
		m.options.Logger.Error("a snapshot of the metadata is damaged, but the log makes up for it; check the disk", "error", fault.Error())
	}
	m.store, err = raftstore.Open(m.storeOptions(), contents)
	if err != nil {
		return owner, &StoreError{err}
	}
	return contents.Owner, nil
}

// create replaces a log that has never been in a cluster. With founders, its first entry makes them the voters.
func (m *Member) create(owner peer.Identity, founders seats) (err error) {
	owner.Abilities = peer.Abilities{} // They are the running program's, and not the folder's.
	contents := raftstore.Contents{Format: raftstore.Level1, State: raftstore.State{Owner: owner}}
	if len(founders) > 0 {
		var first raft.Configuration
		for _, seat := range founders {
			first.Servers = append(first.Servers, raft.Server{Suffrage: raft.Voter, ID: seat.serverID(), Address: seat.serverAddress()})
		}
		contents.Term = 1
		contents.Entries = []*raft.Log{{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(first)}}
	}
	// A sole founder's next entry raises the cluster to its own level.
	if len(founders) == 1 && m.options.Abilities.Level >= 2 {
		contents.Format = raftstore.Level2
	}
	err = m.closeStore()
	if err == nil {
		m.store, err = raftstore.Create(m.storeOptions(), contents)
	}
	if err != nil {
		return &StoreError{err}
	}
	return nil
}

func (m *Member) closeStore() error {
	if m.store == nil {
		return nil
	}
	return m.store.Close()
}

// Package quorum runs hashicorp/raft over the controller port: it founds or finds the cluster,
// speeds up elections and changes the voters. It knows nothing of what the log's entries mean.
//
// Its files are those of package raftstore.
package quorum

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/config"
	"millrace/internal/controller/raftstore"
	"millrace/internal/kafka/errcode"
	"millrace/internal/storage/reserve"
	"millrace/internal/transport"
	"millrace/internal/transport/peer"
)

const (
	// contactInterval is half the longest time between two messages from a healthy leader.
	contactInterval = 100 * time.Millisecond
	// drainPatience is how long Close lets changes in progress finish.
	drainPatience = time.Second
)

// Options configures a Member.
type Options struct {
	Folder      string
	Reserve     *reserve.Reserve // of Folder's disk, or nil
	NodeID      int32
	Abilities   peer.Abilities
	Cluster     string // what the data folders say; empty if they are new
	Generation  int64  // the latest that the data folders know of
	Controllers []config.Controller
	Listener    net.Listener // nil for none; the member closes it
	Address     string       // under which others reach Listener
	Dialer      transport.Dialer
	Gate        transport.Gate
	// ListenerName is for Describe.
	ListenerName string
	// Timeout is how long a leader may be silent, unless the disk is slow.
	Timeout time.Duration
	// TrailingEntries stay in the log behind a snapshot.
	TrailingEntries uint64
	Machine         raft.FSM
	// CheckCommand finds damage in an entry that the first release has stored, and so has no checksum of the store's.
	CheckCommand func([]byte) error
	Logger       *slog.Logger
}

// Member is this node's part in the quorum, as a voter or an observer. It is safe for concurrent use.
type Member struct {
	Server *peer.Server

	options    Options
	key        Key
	finder     *Finder
	store      *raftstore.Store // nil until Start if it has to be refilled
	damage     error            // why it has to be
	settings   *raft.Config
	transport  *raftTransport
	raft       *raft.Raft
	started    atomic.Bool // raft is set
	election   election
	changing   chan struct{} // a lock on changes of the seats
	leadership chan bool

	// For a member that may have gone back in time.
	past         past
	bar          Position      // no log below it gets this member's vote; set before Raft starts
	called       chan struct{} // signalled by a message that the member did not expect
	goneBack     context.Context
	noteGoneBack context.CancelCauseFunc

	alive   context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	draining sync.RWMutex // orders additions to pending before Close
	drained  bool
	pending  sync.WaitGroup // all that waits for Raft, which abandons its futures at shutdown
}

// Open reads the member's files and starts to answer who it is. Close is due even after an error.
func Open(options Options) (*Member, error) {
	m := &Member{options: options, changing: make(chan struct{}, 1), leadership: make(chan bool, 1), called: make(chan struct{}, 1)}
	m.goneBack, m.noteGoneBack = context.WithCancelCause(context.Background())
	m.alive, m.stop = context.WithCancel(context.Background())
	self, err := m.load()
	if err == nil {
		self, err = m.identify(self)
	}
	if err != nil {
		return m, err
	}
	self.Abilities = options.Abilities
	m.key = keyOf(self)
	m.finder = NewFinder(peer.NewClient(self, options.Dialer), options.Controllers)
	m.options.Address = m.finder.addressOf(m.ownSeat())
	m.Server = peer.NewServer(m.finder.Client.Self, options.Gate, options.Logger)
	m.Server.Met = m.finder.Client.Meet
	peer.Handle(m.Server, peer.Status, m.answerStatus)
	m.listenForCallers()
	if options.Listener != nil {
		m.running.Go(func() { m.Server.Serve(m.alive, options.Listener) })
	}
	return m, nil
}

// Start waits until the member has a cluster, and starts Raft.
func (m *Member) Start(ctx context.Context) error {
	var err error
	switch {
	case m.damage != nil:
		err = m.refill(ctx)
	case m.finder.Client.Self().Cluster == "":
		err = m.settle(ctx)
	default:
		// Before Raft runs, or a folder from a cluster of one would elect itself and serve.
		err = m.checkPast(ctx)
	}
	if err != nil {
		return err
	}
	m.transport, m.settings = newTransport(m), m.raftSettings()
	m.raft, err = raft.NewRaft(m.settings, m.options.Machine, m.store, m.store, m.store, m.transport)
	if err != nil {
		return &StoreError{err}
	}
	m.started.Store(true)
	switch all := m.seats(); {
	case len(all) == 0 && len(m.options.Controllers) == 0 && !m.awaitsCallers():
		return m.missingLog()
	case m.options.Listener == nil && len(all.voters().without(m.key)) > 0:
		return fmt.Errorf("the quorum in %s has other voters, which could not reach this node; "+
			"add a listener to listeners and name it in controller.listener.names", m.options.Folder)
	}
	m.transport.serve(m.Server)
	m.running.Go(m.watchLeader)
	m.running.Go(m.watchForRival)
	m.running.Go(m.watchDisk)
	return nil
}

func (m *Member) raftSettings() *raft.Config {
	settings, timeout := raft.DefaultConfig(), m.timeout()
	settings.LocalID = m.key.serverID()
	settings.Logger = newRaftLogger(m.options.Logger)
	settings.HeartbeatTimeout, settings.ElectionTimeout, settings.LeaderLeaseTimeout = timeout, timeout, timeout
	settings.CommitTimeout = contactInterval
	settings.TrailingLogs = m.options.TrailingEntries
	settings.BatchApplyCh = true
	settings.ShutdownOnRemove = false
	return settings
}

// CheckCluster returns a *ForeignClusterError if most of the listed controllers belong to another cluster,
// and a *peer.SupersededError if the quorum has been rebuilt without this member.
func (m *Member) CheckCluster(ctx context.Context) error {
	return m.finder.checkCluster(m.finder.surveyListed(ctx))
}

// Finder returns the member's finder, which Raft keeps informed of the leader.
func (m *Member) Finder() *Finder { return m.finder }

func (m *Member) ownSeat() Seat { return Seat{Key: m.key, Address: m.options.Address} }

func (m *Member) seats() seats { return seatsOf(m.raft.GetConfiguration().Configuration()) }

// Seats returns the members as this one knows them.
func (m *Member) Seats() []Seat { return m.seats() }

// Address returns the address that this member gives to others.
func (m *Member) Address() string { return m.options.Address }

// Leads reports whether this member believes that it leads.
func (m *Member) Leads() bool { return m.raft.State() == raft.Leader && !m.isSidelined() }

// Alone reports whether the quorum has no other member.
func (m *Member) Alone() bool {
	all := m.seats()
	return len(all) == 1 && all[0].Key == m.key
}

// Leadership tells its one consumer of each gain and loss. Two gains in a row have a loss between them.
func (m *Member) Leadership() <-chan bool { return m.leadership }

// Commit appends an entry, and returns what the state machine made of it.
func (m *Member) Commit(ctx context.Context, entry []byte) (any, error) {
	var future raft.ApplyFuture
	if err := m.await(ctx, func() raft.Future {
		future = m.raft.Apply(entry, 0)
		return future
	}); err != nil {
		return nil, err
	}
	return future.Response(), nil
}

// Barrier commits an empty entry, and returns once all before it are applied.
func (m *Member) Barrier(ctx context.Context) error {
	return m.await(ctx, func() raft.Future { return m.raft.Barrier(0) })
}

// VerifyLeader confirms with other members that this one still leads.
func (m *Member) VerifyLeader(ctx context.Context) error {
	if m.Leads() && m.isSoleVoter() {
		return nil // Raft would say the same, but only after the write that it may be stuck in.
	}
	return m.await(ctx, m.raft.VerifyLeader)
}

// Snapshot stores the state machine and shortens the log. Raft logs a failure, and then keeps the log whole.
func (m *Member) Snapshot() {
	_ = m.await(m.alive, func() raft.Future { return m.raft.Snapshot() })
}

// await starts something in Raft and waits for it. An error is an *errcode.Error.
func (m *Member) await(ctx context.Context, start func() raft.Future) error {
	return m.awaitWork(ctx, func() error { return start().Error() })
}

// awaitWork runs something that may wait for the disk, and gives up on it when the disk is found faulty. It may then still happen.
func (m *Member) awaitWork(ctx context.Context, work func() error) error {
	healthChanged, err := m.awaitDisk(ctx)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	m.draining.RLock()
	if m.drained {
		done <- raft.ErrRaftShutdown
	} else {
		m.pending.Go(func() { done <- work() })
	}
	m.draining.RUnlock()
	for {
		select {
		case err := <-done:
			return m.explain(err)
		case <-healthChanged:
			var fault error
			healthChanged, fault = m.store.Health.Fault()
			if err := m.refusalFor(fault); err != nil {
				return err
			}
		case <-ctx.Done():
			return TimedOut(ctx)
		case <-m.alive.Done():
			select {
			case err := <-done:
				return m.explain(err)
			default:
				return ErrNotLeader
			}
		}
	}
}

// awaitDisk returns once work may begin, with a channel that is closed when the disk's health changes. A sole voter whose disk
// hangs begins none: each caller that gave up and tried again would leave more of it waiting, to take effect long afterwards.
func (m *Member) awaitDisk(ctx context.Context) (healthChanged <-chan struct{}, _ error) {
	for {
		healthChanged, fault := m.store.Health.Fault()
		if err := m.refusalFor(fault); err != nil || fault == nil {
			return healthChanged, err
		}
		select {
		case <-healthChanged:
		case <-ctx.Done():
			return nil, TimedOut(ctx)
		case <-m.alive.Done():
			return nil, ErrNotLeader
		}
	}
}

// explain turns an error of Raft into a refusal.
func (m *Member) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipLost),
		errors.Is(err, raft.ErrLeadershipTransferInProgress), errors.Is(err, raft.ErrRaftShutdown):
		return ErrNotLeader
	}
	return errcode.Errorf(errcode.KafkaStorageError, "cannot write to %s on node %d: %v; check the disk", m.options.Folder, m.key.Node, err)
}

// TimedOut is the refusal for a caller whose context has ended.
func TimedOut(ctx context.Context) error {
	return errcode.Errorf(errcode.RequestTimedOut, "stopped waiting for the metadata quorum: %v", context.Cause(ctx))
}

// Close lets changes in progress finish, briefly, and releases the port and the files.
func (m *Member) Close() error {
	m.draining.Lock()
	m.drained = true
	m.draining.Unlock()
	patience, finished := context.WithTimeout(context.Background(), drainPatience)
	go func() {
		m.pending.Wait()
		finished()
	}()
	<-patience.Done()

	m.stop()
	var err error
	if m.raft != nil {
		m.store.Stop() // Raft may be waiting for a write that keeps failing.
		err = m.raft.Shutdown().Error()
	}
	m.running.Wait()
	if m.finder != nil {
		m.finder.Client.Close()
	} else if m.options.Listener != nil {
		err = errors.Join(err, m.options.Listener.Close())
	}
	return errors.Join(err, m.closeStore(), m.setAsideIfGoneBack())
}

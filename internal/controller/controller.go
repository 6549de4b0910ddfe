// Package controller changes the cluster's metadata. It plans each change against the current image,
// commits it through the quorum's leader and applies it to the state machine of package metadata.
//
// Every node has a Controller. With the controller role it is a member of the quorum, and its files
// are in the folder "metadata". Without, it pulls the log from the leader and keeps the image in memory.
//
// A Controller only starts and stops its parts. Each caller takes the part that it needs:
//
//   - MetadataCache is the node's copy of the metadata.
//   - QuorumClient reaches the quorum's leader, on this node or another. The parts below make their changes through it.
//   - Session is a broker's registration, its heartbeats and its reports on replicas.
//   - Admin plans the changes that admin requests ask for.
//   - ProducerIDs hands out producer ids.
//
// The other end of a QuorumClient's calls is a leader, which every member of the quorum has ready. Once that
// has applied all earlier entries it starts an activeController, which fences brokers and decides on its own.
package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"millrace/internal/controller/quorum"
	"millrace/internal/sys/quiet"
	"millrace/internal/transport/peer"
)

const (
	// folderName cannot be a partition's, as it does not end in a number.
	folderName = "metadata"
	// trailingEntries reaches back to the older snapshot, so that it can stand in for a damaged newer one.
	// Each command may be followed by an empty entry.
	trailingEntries = 6 * entriesPerSnapshot
)

// Controller is a node's link to the cluster's metadata. It and its parts are safe for concurrent use.
// A change whose context ends first is reported as timed out, but may still happen.
type Controller struct {
	Metadata    *MetadataCache
	Quorum      *QuorumClient
	Session     *Session
	Admin       *Admin
	ProducerIDs *ProducerIDs

	*lifetime
	options   *Options
	machine   *stateMachine
	finder    *quorum.Finder
	member    *quorum.Member // nil on a broker-only node
	leader    *leader        // nil on a broker-only node
	closeOnce sync.Once
}

// Open loads the metadata in options.Dir, founds or finds the cluster, and returns once the quorum's
// leader has accepted this node and the cache is current. ctx ends only that wait.
func Open(ctx context.Context, options Options) (*Controller, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	c := &Controller{Metadata: newMetadataCache(), lifetime: newLifetime(options.Logger), options: &options}
	if err := c.start(ctx); err != nil {
		if _, stored := errors.AsType[*quorum.StoreError](err); stored {
			err = options.unreadable(err)
		}
		closeErr := c.Close()
		if _, goneBack := errors.AsType[*quorum.GoneBackError](err); goneBack && closeErr != nil {
			err = options.unreadable(closeErr) // Its files are still in place. In other cases the first error is the one to act on.
		}
		return nil, err
	}
	return c, nil
}

func (c *Controller) start(ctx context.Context) error {
	o := c.options
	c.machine = &stateMachine{cache: c.Metadata, snapshotDue: make(chan struct{}, 1), onFailure: func(err error) { c.end(o.unreadable(err)) }}
	if o.BrokerOnly {
		self := peer.Identity{Cluster: o.ClusterID, Node: o.NodeID, Directory: o.DirectoryID, Generation: o.Generation, Abilities: o.abilities()}
		c.finder = quorum.NewFinder(peer.NewClient(self, o.Dialer), o.Controllers)
		c.assemble()
		return c.Quorum.waitFor(ctx, c.joinAsBroker)
	}
	if err := c.openMember(); err != nil {
		return err
	}
	c.assemble()
	return c.Quorum.waitFor(ctx, c.joinAsMember)
}

// assemble makes the parts. It starts no goroutine.
func (c *Controller) assemble() {
	c.Quorum = &QuorumClient{life: c.lifetime, metadata: c.Metadata, finder: c.finder, outageLog: quiet.New(c.options.Logger)}
	c.Quorum.turns = make(chan struct{}, cmp.Or(c.options.MaxCalls, defaultMaxCalls))
	c.Session = &Session{options: c.options, life: c.lifetime, metadata: c.Metadata, quorum: c.Quorum, member: c.member, fitnessChanged: make(chan struct{}, 1)}
	c.Admin = &Admin{options: c.options, metadata: c.Metadata, quorum: c.Quorum, settingsLock: make(chan struct{}, 1)}
	c.ProducerIDs = &ProducerIDs{quorum: c.Quorum, lock: make(chan struct{}, 1)}
	c.endWith(c.finder.Client.Current())
	if c.member != nil {
		c.endWith(c.member.GoneBack())
		c.leader = &leader{options: c.options, metadata: c.Metadata, member: c.member, self: c.finder.Client.Self, pause: c.Session.pause, end: c.end}
		c.Quorum.local = c.leader
	}
}

func (c *Controller) openMember() (err error) {
	o := c.options
	c.member, err = quorum.Open(quorum.Options{
		Folder: o.folder(), NodeID: o.NodeID, Abilities: o.abilities(), Cluster: o.ClusterID, Generation: o.Generation, Controllers: o.Controllers,
		Listener: o.Listener, ListenerName: o.ListenerName, Address: o.Address, Gate: o.Gate, Dialer: o.Dialer,
		Timeout: o.QuorumTimeout, TrailingEntries: trailingEntries, Machine: c.machine, CheckCommand: checkCommand,
		Reserve: o.Reserve, Logger: o.Logger,
	})
	c.finder = c.member.Finder()
	return err
}

// ClusterID returns the id of the cluster that this node belongs to.
func (c *Controller) ClusterID() string { return c.finder.Client.Self().Cluster }

// Generation returns that of the quorum which this node belongs to.
func (c *Controller) Generation() int64 { return c.finder.Client.Self().Generation }

// IsActive reports whether this node is the active controller.
func (c *Controller) IsActive() bool { return c.leader != nil && c.leader.active.Load() != nil }

// Resign hands the quorum's leadership over, if this node has it.
func (c *Controller) Resign(ctx context.Context) {
	if c.member != nil {
		c.member.Resign(ctx)
	}
}

// Close lets changes in progress finish, briefly, and releases the port and the files. Later changes are refused.
func (c *Controller) Close() (err error) {
	c.closeOnce.Do(func() {
		c.end(errClosed)
		c.background.Wait()
		if c.member != nil {
			err = c.member.Close()
		} else {
			c.finder.Client.Close()
		}
	})
	return err
}

// takeSnapshots acts on the log's growth. Raft's own timer would let a burst of changes, then a crash, slow the next start.
func (c *Controller) takeSnapshots() {
	for {
		select {
		case <-c.machine.snapshotDue:
			c.member.Snapshot()
		case <-c.alive.Done():
			if len(c.machine.snapshotDue) > 0 {
				c.member.Snapshot()
			}
			return
		}
	}
}

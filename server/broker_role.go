package server

import (
	"context"
	"time"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/throttle"
	"millrace/netpoll"
	"millrace/server/internal/api"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/coordinators"
	"millrace/server/internal/follower"
	"millrace/server/internal/replicas"
	"millrace/server/internal/scrub"
	"millrace/server/internal/tasks"
)

const (
	// handOverTimeout keeps a stop prompt when the quorum is down.
	handOverTimeout = 3 * time.Second
	// farewell is how long a broker that has handed over keeps telling clients of the new leaders.
	farewell = 250 * time.Millisecond
)

// brokerRole is the part of a node that stores partitions and serves clients.
type brokerRole struct {
	node *Broker

	// assemble fills these in.
	isrChanges   *replicas.ISRChanges
	engine       *engine.Engine
	network      *netpoll.Group
	tasks        *tasks.Group // the goroutines that work for requests; they must end before the engine does
	catalog      *catalog.Catalog
	coordinators *coordinators.Coordinators
	apis         *api.Service
	connections  *conn.Server
	reporter     *replicas.Reporter
	scrubber     *scrub.Scrubber
	processors   []*processor
	followerRate throttle.Rate

	brokersChanged chan struct{} // has a value while watchDisks has yet to look at them
	partitionsOpen bool
}

// start registers, opens the partitions, has the broker unfenced and only then accepts connections.
func (r *brokerRole) start(ctx context.Context) error {
	controller, stops := r.node.controller, &r.node.stops
	stops.add(r.recordStop)
	if err := r.assemble(); err != nil {
		return err
	}
	r.startThreads()
	stops.add(r.engine.Close)
	stops.addInfallible(r.tasks.Close)
	stops.addInfallible(r.coordinators.Close)

	if err := r.openPartitions(ctx); err != nil {
		return err
	}
	followMetadata := tasks.Whenever(controller.Metadata.Changed(), func(context.Context) { r.catalog.CatchUp() })
	stops.addInfallible(tasks.Background(followMetadata, r.isrChanges.Sender(controller.Session), r.watchDisks, r.reporter.WatchSickReplicas, r.reporter.WatchLosses))
	stops.addInfallible(tasks.Background(r.census().RememberBrokers))
	stops.addInfallible(r.scrubber.Start())

	controller.Session.CountSteps(r.engine.OpenedOrDeleted)
	if err := controller.Session.Serve(ctx, func() uint64 { return r.catalog.Current().Image.Index() }); err != nil {
		return err
	}
	stops.addInfallible(r.node.monitor.Watch(r.monitoredParts()))
	stops.addInfallible(r.node.resign)
	stops.addInfallible(r.handOver)
	r.catalog.CatchUp() // The first client must find the leaders that the unfencing elected.
	r.acceptClients()
	return nil
}

// openPartitions registers first: until that is applied, the metadata may still trust what this broker has lost.
func (r *brokerRole) openPartitions(ctx context.Context) error {
	s, controller, folders := r.node.settings, r.node.controller, r.node.folders
	self := metadata.Broker{ID: s.NodeID, Rack: s.Rack, MinISR: s.MinInsyncReplicas, UncleanElection: s.UncleanElection}
	for _, l := range r.node.listeners {
		self.Endpoints = append(self.Endpoints, l.advertised)
	}
	registration, err := folders.Registration(self, controller.Metadata.Image().Broker(self.ID))
	if err != nil {
		return err
	}
	registration.Synced = r.engine.SyncedReplicas()
	if err := controller.Session.Register(ctx, registration); err != nil {
		return err
	}
	if err := controller.DeclareAccess(ctx, r.node.authorizer.Node().Declaration); err != nil {
		return err
	}
	if err := r.census().Take(ctx); err != nil {
		return err
	}
	if err := r.reporter.ReportMissingDisks(ctx); err != nil {
		return err
	}
	if err := folders.Opening(controller.Session.Epoch()); err != nil {
		return err
	}
	if err := r.catalog.Refresh(); err != nil {
		return err
	}
	if err := r.reporter.ReportDamaged(ctx, metadata.Member{ID: self.ID, Epoch: registration.PreviousEpoch}); err != nil {
		return err
	}
	r.partitionsOpen = true
	return nil
}

func (r *brokerRole) acceptClients() {
	for i, l := range r.node.listeners {
		r.network.Serve(l.socket, func(loop int, socket *netpoll.Conn) netpoll.Session {
			return r.processors[loop].connections.Accept(r.connections.Listeners[i], socket)
		})
	}
}

// beforeSnapshot gets the broker ready for the requests that will see the catalog's next snapshot.
func (r *brokerRole) beforeSnapshot(previous, next *catalog.Snapshot) {
	r.followerRate.Set(next.Settings.FollowerThrottleRate)
	self := metadata.Member{ID: next.Self, Epoch: r.node.controller.Session.Epoch()}
	byHandler := follower.ChangesBetween(previous, next, r.node.logger)
	for _, p := range r.processors {
		if changes := byHandler[p.handler]; changes != nil {
			p.handler.Post(func() { p.fetchers.Follow(self, changes) })
		}
	}
	r.network.AllowFrames(r.apis.FollowSizeLimits(previous, next))
}

// afterSnapshot brings what outlasts a request in line with the catalog's new snapshot.
func (r *brokerRole) afterSnapshot(previous, next *catalog.Snapshot) {
	r.node.authorizer.ReportRules(previous.Rules, next.Rules)
	if next.LoginVersion != previous.LoginVersion {
		for _, p := range r.processors {
			p.handler.Post(p.connections.EndRevokedLogins)
		}
	}
	r.coordinators.Update(next)
	r.reporter.RolesChanged()
	r.noteBrokers(previous.Image, next.Image)
}

// handOver has other brokers lead this one's partitions. If that fails, they do once it is fenced.
func (r *brokerRole) handOver() {
	s, controller := r.node.settings, r.node.controller
	if !s.ControlledShutdown || !r.hasSuccessor() || controller.Err() != nil {
		return
	}
	ctx, cancel := r.node.stopStep(handOverTimeout)
	defer cancel()
	if err := controller.Session.HandOver(ctx); err != nil {
		r.node.logger.Warn("stopping without handing partitions over", "error", err.Error())
		return
	}
	time.Sleep(farewell)
}

// recordStop runs once the engine has closed.
func (r *brokerRole) recordStop() error {
	if !r.partitionsOpen {
		return nil
	}
	return r.node.folders.End(r.engine.Intact())
}

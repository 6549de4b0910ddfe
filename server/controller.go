package server

import (
	"context"
	"time"

	"millrace/internal/controller"
	"millrace/internal/state/metadata"
	"millrace/server/internal/tasks"
)

const (
	// resignTimeout keeps a stop prompt when the quorum is down.
	resignTimeout = time.Second
	// writesPerStep is the room that a step of the stop leaves for a slow disk: two commits, each behind another, on two nodes.
	writesPerStep = 8
)

// stopStep returns the context for a step of the stop that needs the quorum.
func (b *Broker) stopStep(timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), timeout+writesPerStep*b.controller.WriteTime())
}

func (b *Broker) openController(ctx context.Context) (err error) {
	s := b.settings
	options := controller.Options{
		Dir: s.MetadataDir, NodeID: s.NodeID, ClusterID: b.folders.ClusterID, Generation: b.folders.Generation(), Logger: b.logger,
		BrokerOnly: !s.IsController, DirectoryID: b.folders.ID(), Controllers: s.Controllers,
		QuorumTimeout: s.QuorumTimeout, HeartbeatInterval: s.HeartbeatInterval, SessionTimeout: s.SessionTimeout,
		InterBrokerListener: s.InterBrokerListener, MaxCalls: b.shares.Calls,
		DefaultPartitions: s.NumPartitions, DefaultReplicationFactor: s.DefaultReplicationFactor,
		Settings: s, Gate: b.security.controllerGate, Dialer: b.security.toControllers, Reserve: b.folders.Reserves()[s.MetadataDir],
	}
	if s.AutoLeaderRebalance {
		options.RebalanceInterval = s.LeaderRebalanceInterval
	}
	if s.ControllerListener != nil {
		options.Listener, b.controllerAddr, err = listenForControllers(*s.ControllerListener)
		if err != nil {
			return err
		}
		options.ListenerName, options.Address = s.ControllerListener.Name, b.controllerAddr
	}
	b.controller, err = controller.Open(ctx, options)
	return err
}

// startController returns once the node has the cluster's metadata. Every node has a controller:
// on one that is only a broker, it follows the quorum without being part of it.
func (b *Broker) startController(ctx context.Context) error {
	s := b.settings
	if err := b.openCurrentController(ctx); err != nil {
		return err
	}
	b.stops.add(b.controller.Close)
	b.stops.add(b.recordControllersEnd)
	b.authorizer.CaughtUp(b.controller.Metadata)
	b.monitor.CaughtUp(b.controller)
	if err := b.folders.Adopt(b.controller.ClusterID()); err != nil {
		return err
	}
	if err := b.folders.MeetGeneration(b.controller.Generation()); err != nil {
		return err
	}
	if !s.IsBroker { // A broker does both once it has registered.
		b.stops.addInfallible(b.resign)
		if err := b.controller.DeclareAccess(ctx, b.authorizer.Node().Declaration); err != nil {
			return err
		}
	}
	return b.followLevel()
}

// followLevel gives the data folders the format of the cluster's level, now and when that rises. From then on
// an earlier release refuses them by name, before it has opened anything.
func (b *Broker) followLevel() error {
	level := b.controller.Metadata.Image().Level()
	if err := b.folders.RaiseFormat(level); err != nil {
		return err
	}
	if level == metadata.HighestLevel {
		return nil
	}
	b.stops.addInfallible(tasks.Background(func(ctx context.Context) {
		_ = b.controller.Metadata.AwaitLevel(ctx, metadata.HighestLevel) // A stop ends the wait too, and the image tells which it was.
		if err := b.folders.RaiseFormat(b.controller.Metadata.Image().Level()); err != nil {
			b.logger.Error("cannot record the new data format; the next start tries again", "error", err.Error())
		}
	}))
	return nil
}

// resign hands the quorum's leadership to another voter, if this node has it.
func (b *Broker) resign() {
	if b.settings.ControlledShutdown {
		ctx, cancel := b.stopStep(resignTimeout)
		defer cancel()
		b.controller.Resign(ctx)
	}
}

package server

import (
	"context"
	"slices"

	"millrace/internal/state/metadata"
	"millrace/server/internal/tasks"
)

// watchDisks acts on each change of the disks' health, until ctx ends. It never waits for a disk or a handler.
func (r *brokerRole) watchDisks(ctx context.Context) {
	var admitClients func() // nil while they are admitted
	for ctx.Err() == nil {
		unfit := r.engine.Unfit()
		r.node.controller.Session.SetUnfit(unfit)
		r.reporter.DisksChanged()

		// A stuck handler cannot tell its clients to go elsewhere, and they would wait out their timeouts.
		turnAway := r.engine.Stuck() && r.hasSuccessor()
		if turnAway && admitClients == nil {
			r.node.logger.Warn("closing all connections until the disk answers again, so that clients turn to other brokers")
			admitClients = tasks.Background(r.network.TurnAway)
		} else if !turnAway && admitClients != nil {
			admitClients()
			admitClients = nil
		}
		select {
		case <-r.engine.DisksChanged():
		case <-ctx.Done():
		}
	}
	if admitClients != nil {
		admitClients()
	}
}

// hasSuccessor reports whether another broker is in service.
func (r *brokerRole) hasSuccessor() bool {
	return slices.ContainsFunc(r.node.controller.Metadata.Image().Brokers(), func(other metadata.Broker) bool {
		return other.ID != r.node.settings.NodeID && !other.Fenced
	})
}

package server

import (
	"context"
	"slices"
	"time"

	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
	"millrace/netpoll"
)

// sentryReportsPerTimeout is how often the sentry hears from the broker within disk.timeout.ms.
const sentryReportsPerTimeout = 4

// watchDisks acts on each change of the disks' health, until ctx ends. It never waits for a disk or a handler.
func (r *brokerRole) watchDisks(ctx context.Context) {
	door := doorkeeper{role: r}
	defer door.dismissSentry()
	ticker := time.NewTicker(r.node.settings.DiskTimeout / sentryReportsPerTimeout)
	defer ticker.Stop()
	for {
		door.report()
		select {
		case <-r.engine.DisksChanged():
			r.node.controller.Session.SetUnfit(r.engine.Unfit())
			r.reporter.DisksChanged()
		case <-r.brokersChanged:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// noteBrokers has the sentry posted as soon as there is another broker. It does not wait.
func (r *brokerRole) noteBrokers(previous, next *metadata.Image) {
	sameState := func(a, b metadata.Broker) bool { return a.ID == b.ID && a.Fenced == b.Fenced }
	if !slices.EqualFunc(previous.Brokers(), next.Brokers(), sameState) {
		nudge.Send(r.brokersChanged)
	}
}

// doorkeeper has the clients turned away while a disk holds up a handler, or the whole process. Nobody can tell them then
// to go to another broker, and they would wait out their timeouts.
type doorkeeper struct {
	role      *brokerRole
	sentry    *netpoll.Sentry // nil while there is no other broker to go to
	turnsAway bool
}

func (d *doorkeeper) report() {
	r := d.role
	if !r.hasSuccessor() {
		d.dismissSentry()
		return
	}
	if d.sentry == nil {
		d.sentry = r.network.PostSentry(r.node.settings.DiskTimeout)
	}
	stuck := r.engine.Stuck()
	if stuck && !d.turnsAway {
		r.node.logger.Warn("closing all connections until the disk answers again, so that clients turn to other brokers")
	}
	d.turnsAway = stuck
	d.sentry.Report(stuck)
}

func (d *doorkeeper) dismissSentry() {
	if d.sentry != nil {
		d.sentry.Dismiss()
		d.sentry = nil
	}
}

// hasSuccessor reports whether another broker is in service.
func (r *brokerRole) hasSuccessor() bool {
	return slices.ContainsFunc(r.node.controller.Metadata.Image().Brokers(), func(other metadata.Broker) bool {
		return other.ID != r.node.settings.NodeID && !other.Fenced
	})
}

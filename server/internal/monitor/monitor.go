// Package monitor is a node as the admin listener sees it: its health, and the figures behind the metrics and the status page.
//
// It does nothing until it is asked. Pinned threads only add to counters of their own.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/transport"
	"millrace/server/internal/catalog"
	"millrace/server/internal/coordinators"
	"millrace/server/internal/peers"
	"millrace/server/internal/scrub"
	"millrace/server/internal/tasks"
)

// stuckAfter is how long a pinned thread may take to answer.
const stuckAfter = 5 * time.Second

// Monitor follows one node from its start to its stop. It is safe for concurrent use.
type Monitor struct {
	settings          *config.Broker
	controller        atomic.Pointer[controller.Controller] // nil until the node has caught up with the quorum
	broker            atomic.Pointer[broker]                // nil until it serves clients
	serving, stopping atomic.Bool
}

// Broker is the parts of a broker that are measured.
type Broker struct {
	Engine      *engine.Engine
	Catalog     *catalog.Catalog
	Groups      coordinators.Groups
	Scrubber    *scrub.Scrubber
	Tasks       *tasks.Group
	Threads     []Thread
	Dialer      transport.Dialer      // to other brokers
	MaxCalls    int                   // under way to each of those
	Connections func() map[string]int // by listener
}

// Thread is a pinned thread with its counters.
type Thread struct {
	Handler *engine.Handler
	// Only a function that is posted to the Handler may touch these.
	Pinned   *engine.Thread
	Counters *Counters
}

// broker is a Broker with the latest measurements.
type broker struct {
	Broker
	peers       peers.Pool
	samples     []sampler[threadSample] // as Threads
	slowFigures sampler[slowFigures]
}

type threadSample struct {
	Counters
	load engine.Load
}

// New returns the monitor of a node that is starting.
func New(settings *config.Broker) *Monitor { return &Monitor{settings: settings} }

// CaughtUp says that the controller has had the quorum's metadata.
func (m *Monitor) CaughtUp(c *controller.Controller) { m.controller.Store(c) }

// Watch adds the figures of a broker that serves clients. The result closes the connections that this needs.
func (m *Monitor) Watch(parts Broker) (stop func()) {
	b := &broker{Broker: parts, samples: make([]sampler[threadSample], len(parts.Threads))}
	b.peers.Dialer, b.peers.MaxCalls = parts.Dialer, parts.MaxCalls
	m.broker.Store(b)
	return b.peers.Close
}

// Serving says that the start has succeeded.
func (m *Monitor) Serving() { m.serving.Store(true) }

// Stopping says that the node has begun to stop.
func (m *Monitor) Stopping() { m.stopping.Store(true) }

// Health fails if a pinned thread is stuck. A node that is still starting is healthy, as recovery may take long.
func (m *Monitor) Health() error {
	b := m.broker.Load()
	if b == nil {
		return nil
	}
	_, overdue := b.sampleThreads(stuckAfter)
	if len(overdue) > 0 {
		return fmt.Errorf("handler %d has not answered for %v", overdue[0], stuckAfter)
	}
	return nil
}

// Readiness says why clients should not be sent here.
func (m *Monitor) Readiness() error {
	if err := m.whyNotReady(); err != nil {
		return err
	}
	return m.Health()
}

// whyNotReady is the part of Readiness that does not wait.
func (m *Monitor) whyNotReady() error {
	c := m.controller.Load()
	switch {
	case m.stopping.Load():
		return tasks.ErrStopping
	case c == nil:
		return errors.New("waiting for the metadata quorum")
	}
	if fault := c.Session.Unfit(); fault != nil {
		return fault
	}
	// A broker can serve without its own copy of the metadata log.
	if fault := c.StoreFault(); fault != nil && !m.settings.IsBroker {
		return fault
	}
	switch {
	case m.settings.IsBroker && c.Session.Epoch() == 0:
		return errors.New("registering with the controller")
	case !m.serving.Load():
		return errors.New("opening the partitions and waiting to be unfenced")
	case m.settings.IsBroker && !c.Metadata.Image().Eligible(m.settings.NodeID, c.Session.Epoch()):
		return errors.New("the controller has fenced this broker")
	}
	return nil
}

// sampleThreads has each pinned thread copy its counters. One that is overdue is represented by its last copy.
func (b *broker) sampleThreads(patience time.Duration) (samples []threadSample, overdue []int) {
	for i, thread := range b.Threads {
		b.samples[i].request(b.Tasks, func(context.Context) (threadSample, time.Duration) {
			sample := make(chan threadSample, 1)
			thread.Handler.Post(func() {
				thread.Counters.EndTurn(thread.Handler)
				sample <- threadSample{thread.Counters.clone(), thread.Pinned.Load()}
			})
			return <-sample, 0
		})
	}
	for i := range b.samples {
		sample, late := b.samples[i].await(patience)
		samples = append(samples, sample)
		if late {
			overdue = append(overdue, i)
		}
	}
	return samples, overdue
}

package replicas

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/internal/controller"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
	"millrace/server/internal/tasks"
)

// reportTimeout bounds one try. Each report is made again for as long as the metadata does not show it.
const reportTimeout = 5 * time.Second

// ISRChanges gathers the handlers' proposals, so that many go to the controller as one. It is safe for concurrent use.
type ISRChanges struct {
	mu      sync.Mutex
	pending map[metadata.PartitionID]metadata.ISRChange
	waiting chan struct{} // has a value while there are changes to take
}

// NewISRChanges returns an empty set of proposals.
func NewISRChanges() *ISRChanges {
	return &ISRChanges{pending: make(map[metadata.PartitionID]metadata.ISRChange), waiting: make(chan struct{}, 1)}
}

// Propose replaces any earlier proposal for the same partition. It does not wait, so a pinned thread may call it.
func (c *ISRChanges) Propose(change metadata.ISRChange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending[metadata.PartitionID{Topic: change.Topic, Partition: change.Partition}] = change
	nudge.Send(c.waiting)
}

// Sender returns a job for tasks.Background that passes the proposals on.
func (c *ISRChanges) Sender(to *controller.Session) func(context.Context) {
	return tasks.Whenever(c.waiting, func(ctx context.Context) {
		changes := c.take()
		if len(changes) == 0 {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		_ = to.AlterPartitions(ctx, changes) // The controller reports a quorum that is down.
	})
}

func (c *ISRChanges) take() []metadata.ISRChange {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.pending)
	return slices.Collect(maps.Values(c.pending))
}

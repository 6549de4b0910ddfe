package controller

import (
	"context"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/state/metadata"
)

const (
	// diskCheckInterval bounds how long an idle member's disk may be dead or hung unnoticed.
	diskCheckInterval = 2 * time.Second
	// maxScrubInterval is far below that of partitions, since the files are small and a restart leaves nothing to repair them from.
	maxScrubInterval = 10 * time.Minute
	// stallPoll paces a member's look at whether it has to pull the metadata.
	stallPoll = 100 * time.Millisecond
)

// StoreFault says why this node cannot store the metadata log at present, or is nil. It never waits.
func (c *Controller) StoreFault() error {
	if c.member == nil {
		return nil
	}
	return c.member.Fault()
}

// WriteTime returns how long this node takes of late to store an entry of the metadata log, or 0 if it keeps none.
func (c *Controller) WriteTime() time.Duration {
	if c.member == nil {
		return 0
	}
	return c.member.WriteTime()
}

func (c *Controller) checkDisk() {
	for c.Session.pause(c.alive, diskCheckInterval) {
		c.member.CheckDisk(c.alive, diskCheckInterval/2)
	}
}

func (c *Controller) scrubStore() {
	interval := min(c.options.Settings.Scrub.Interval, maxScrubInterval)
	for interval > 0 && quorum.Sleep(c.alive, interval) {
		c.member.Scrub(c.alive)
	}
}

// pullWhileStalled follows the metadata as a broker-only node does, whenever the member's disk holds Raft up.
func (c *Controller) pullWhileStalled() {
	for c.Session.pause(c.alive, stallPoll) {
		for c.member.Stalled() {
			news, err := pullCall.forward(c.alive, c.Quorum, c.Metadata.Image().Index())
			if err != nil {
				break
			}
			if err := c.absorb(news); err != nil {
				c.end(err)
			}
		}
	}
}

// upgradeStore gives the folder of a member that has caught up the format of level 2 once the cluster is there.
// If it is there already, the start waits for that.
func (c *Controller) upgradeStore(ctx context.Context) {
	if c.Metadata.Image().Level() >= metadata.Level2 {
		c.member.UpgradeStore(ctx)
		c.member.MarkHome(ctx)
		return
	}
	c.background.Go(func() {
		if c.Metadata.AwaitLevel(c.alive, metadata.Level2) == nil {
			c.member.UpgradeStore(c.alive)
			c.member.MarkHome(c.alive)
		}
	})
}

package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"millrace/internal/config"
	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
)

func (c *Controller) joinAsMember(ctx context.Context) error {
	if err := c.member.Start(ctx); err != nil {
		return err
	}
	c.leader.serve()
	c.background.Go(c.takeSnapshots)
	c.background.Go(c.checkDisk)
	c.background.Go(c.scrubStore)
	c.background.Go(func() { c.leader.followLeadership(c.alive) })
	joined, err := joinCall.run(ctx, c.Quorum, c.member.Address())
	if err != nil {
		return err
	}
	if !joined.Voter && !joined.Recovering {
		c.options.Logger.Info("this controller is an observer; AddRaftVoter gives it a vote",
			"node", c.options.NodeID, "directory", c.finder.Client.Self().Directory.String())
	}
	c.background.Go(c.pullWhileStalled)
	if c.options.Listener != nil {
		c.background.Go(func() { c.keepSeat(joined) })
	}
	if _, err := c.Quorum.CurrentImage(ctx); err != nil {
		return err
	}
	c.upgradeStore(ctx)
	return nil
}

// keepSeat joins again and again, which restores a wiped voter's vote and a forgotten observer's seat.
func (c *Controller) keepSeat(joined quorum.JoinResult) {
	discardDamaged := sync.OnceFunc(c.member.DiscardDamaged)
	for joined.Recovering || quorum.Sleep(c.alive, rejoinInterval) {
		var err error
		joined, err = joinCall.run(c.alive, c.Quorum, c.member.Address())
		if err == nil && !joined.Recovering && c.member.HasCaughtUp() {
			discardDamaged()
		}
		if errcode.Of(err) == errcode.DuplicateVoter {
			c.end(err)
		}
		// A stray folder that started before the others has a quorum of its own, which they are not in.
		members := c.member.Seats()
		lacksListedController := slices.ContainsFunc(c.options.Controllers, func(listed config.Controller) bool {
			return !slices.ContainsFunc(members, func(s quorum.Seat) bool { return s.Node == listed.ID || s.Address == listed.Address })
		})
		if lacksListedController {
			c.endIfForeign(c.member.CheckCluster(c.alive))
		}
	}
}

func (c *Controller) joinAsBroker(ctx context.Context) error {
	if c.ClusterID() == "" {
		cluster, err := c.finder.AwaitCluster(ctx)
		if err != nil {
			return err
		}
		c.finder.Client.Settle(cluster)
	}
	c.background.Go(func() {
		for c.alive.Err() == nil {
			if err := c.pull(); err != nil {
				c.end(err)
			}
		}
	})
	_, err := c.Quorum.CurrentImage(ctx)
	return err
}

func (c *Controller) pull() error {
	news, err := pullCall.run(c.alive, c.Quorum, c.Metadata.Image().Index())
	if err != nil {
		return err
	}
	return c.absorb(news)
}

// absorb applies what a pull has brought.
func (c *Controller) absorb(news pulled) error {
	c.finder.Learn(news.Members)
	if news.Snapshot != nil {
		if err := c.machine.restorePulled(news.Snapshot); err != nil {
			return c.options.unreadable(fmt.Errorf("snapshot: %w", err))
		}
	}
	for _, e := range news.Entries {
		c.machine.applyPulled(e) // A failure ends the controller.
	}
	return nil
}

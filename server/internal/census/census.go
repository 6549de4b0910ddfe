// Package census is a broker's part in the recovery of a cluster's metadata.
//
// Restored metadata may be older than the data folders, so it cannot say which of their replicas are wanted. At its first start
// under a rebuilt quorum, a broker therefore reports all that it holds, and deletes nothing. The rules are in package metadata.
package census

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/server/internal/coordinators"
)

// Census is one broker's.
type Census struct {
	Settings *config.Broker
	Metadata *controller.MetadataCache
	Session  *controller.Session
	Engine   *engine.Engine
	Folders  *datadir.Set
	Logger   *slog.Logger
}

// Take reports the replicas of the data folders that the quorum cannot account for, if there are any such folders. It sets aside
// those that the cluster has no use for. It must follow the broker's registration, and come before any partition is opened or deleted.
func (c Census) Take(ctx context.Context) error {
	restoration := c.Metadata.Image().Restoration()
	if restoration.Unfinished() {
		c.Logger.Warn("the cluster's metadata was recovered; retention and compaction remove nothing until millrace cluster recovery --finish")
	}
	unreported := c.Folders.Unreported(restoration.Generation)
	if len(unreported) == 0 {
		return nil
	}
	var found []folder
	for _, dir := range c.Folders.Usable {
		folders, err := scan(dir.Path, c.Metadata.Image(), slices.Contains(unreported, dir.Path))
		if err != nil {
			return fmt.Errorf("cannot read data folder %s: %w", dir.Path, err)
		}
		found = append(found, folders...)
	}
	if restoration.Generation > 0 {
		if err := c.Session.ReportHoldings(ctx, c.Folders.KnownBrokers(), c.holdings(found)); err != nil {
			return fmt.Errorf("cannot report this broker's replicas to the recovered quorum: %w", err)
		}
	}
	if err := c.setAsideUnwanted(found); err != nil {
		return fmt.Errorf("cannot set aside the replicas that the cluster has no use for: %w", err)
	}
	return c.Folders.Reported(restoration.Generation)
}

func (c Census) holdings(found []folder) []metadata.Holding {
	type topic struct {
		name string
		id   metadata.TopicID
	}
	var holdings []metadata.Holding
	positions := make(map[topic]int)
	for _, f := range found {
		if !f.unreported {
			continue
		}
		key := topic{f.Topic, f.TopicID}
		if _, listed := positions[key]; !listed {
			positions[key] = len(holdings)
			holdings = append(holdings, metadata.Holding{Name: f.Topic, ID: f.TopicID, Config: c.settingsIfAdopted(f.Topic)})
		}
		holding := &holdings[positions[key]]
		holding.Partitions = append(holding.Partitions, f.Index)
	}
	return holdings
}

// keepEverything are the settings of a topic whose own are lost. The broker's defaults might remove what it was meant to keep.
var keepEverything = map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}

func (c Census) settingsIfAdopted(topic string) map[string]string {
	if spec, isCoordinators := coordinators.TopicSpec(c.Settings, topic); isCoordinators {
		return spec.Config
	}
	return maps.Clone(keepEverything)
}

// setAsideUnwanted renames the folders that would otherwise be deleted, or cut back to a leader that was elected without a look at them.
func (c Census) setAsideUnwanted(found []folder) error {
	image := c.Metadata.Image()
	var wanted []engine.PartitionSpec
	for _, f := range found {
		t := image.TopicByID(f.TopicID)
		if t == nil || t.Name != f.Topic || int(f.Index) >= len(t.Partitions) {
			continue
		}
		state := &t.Partitions[f.Index]
		willBeCompared := state.Census() != nil && slices.Contains(state.Census().Holders, c.Settings.NodeID)
		isOnlyReplica := slices.Equal(state.Replicas, []int32{c.Settings.NodeID})
		if !f.unreported || willBeCompared || isOnlyReplica || state.CountsOn(c.Settings.NodeID) {
			wanted = append(wanted, f.PartitionSpec)
			continue
		}
		c.Logger.Warn("a replica may have records that the cluster has gone on without; its folder is kept as a stray",
			"topic", f.Topic, "partition", f.Index)
	}
	defaults, _ := c.Settings.StoredTopic(keepEverything)
	return c.Engine.Tidy(wanted, func(metadata.TopicID) bool { return false }, defaults)
}

// RememberBrokers keeps the cluster's brokers on record in the data folders, until ctx ends. It follows Take, which reports that record.
func (c Census) RememberBrokers(ctx context.Context) {
	recorded := c.Folders.KnownBrokers()
	if len(recorded) == 0 {
		recorded = []int32{c.Settings.NodeID} // A broker that has always been alone needs no record.
	}
	for {
		image, err := c.Metadata.AwaitImage(ctx, func(image *metadata.Image) bool {
			return image.Level() >= metadata.Level2 && !slices.Equal(image.KnownBrokers(), recorded)
		})
		if err != nil {
			return
		}
		recorded = image.KnownBrokers()
		if err := c.Folders.RememberBrokers(recorded); err != nil {
			c.Logger.Warn("cannot record the cluster's brokers in a data folder", "error", err.Error())
		}
	}
}

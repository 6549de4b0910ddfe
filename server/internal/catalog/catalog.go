// Package catalog joins the cluster's metadata to this broker's partitions.
//
// Requests read a Snapshot, which never changes. When the metadata does, Refresh opens and removes
// replicas, gives them their roles, and only then publishes the next snapshot. So no request sees a
// partition before this broker has acted on it.
package catalog

import (
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"millrace/engine"
	"millrace/internal/auth/access"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// Engine is what a catalog needs of an *engine.Engine.
type Engine interface {
	Tidy(wanted []engine.PartitionSpec, accountedFor func(metadata.TopicID) bool, defaults config.Topic) error
	UseJournals()
	Open(specs []engine.PartitionSpec) []*engine.Partition
	Assign(roles []engine.Role, brokers replica.Brokers, throttledBytesPerSecond int64)
	Delete(partitions []*engine.Partition, answer errcode.Code)
	Disown(partitions []*engine.Partition, answer errcode.Code)
}

// Options are what a catalog works with. Refresh calls the functions, one refresh at a time.
type Options struct {
	Settings *config.Broker
	Metadata interface{ Image() *metadata.Image } // a *controller.MetadataCache
	Session  interface{ Epoch() int64 }           // a *controller.Session
	Engine   Engine
	Logger   *slog.Logger

	// RulesAfter returns the rules of access under an image, and previous itself if they are the same.
	RulesAfter func(previous *access.Rules, image *metadata.Image) *access.Rules
	// Prepare is called once the partitions have their roles, and before any request can see next.
	// Published is called once requests can. At the start, previous is an empty snapshot without rules.
	Prepare, Published func(previous, next *Snapshot)
}

// Catalog holds the current snapshot. It is safe for concurrent use.
type Catalog struct {
	options Options
	current atomic.Pointer[Snapshot]
	mu      sync.Mutex // one refresh at a time
}

// New returns a catalog that has no snapshot until its first Refresh.
func New(options Options) *Catalog { return &Catalog{options: options} }

// Frozen returns a catalog that stays at one snapshot, for tests of the code that reads it. It cannot be refreshed.
func Frozen(snapshot *Snapshot) *Catalog {
	c := new(Catalog)
	c.current.Store(snapshot)
	return c
}

// Current returns the latest snapshot.
func (c *Catalog) Current() *Snapshot { return c.current.Load() }

// Refresh brings the partitions in line with the controller's newest metadata. The first call must wait
// until this start's registration has been applied, and only that call can fail.
func (c *Catalog) Refresh() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	image, previous := c.options.Metadata.Image(), c.Current()
	starting := previous == nil
	if starting {
		previous = &Snapshot{Image: &metadata.Image{}}
	} else if previous.Image == image || !c.isRegisteredIn(image) {
		return nil
	}

	p := plan{logger: c.options.Logger, starting: starting, previous: previous, next: c.snapshotAfter(previous, image)}
	p.followTopics()
	if image.Level() >= metadata.Level2 {
		c.options.Engine.UseJournals()
	}
	if starting {
		accountedFor := func(id metadata.TopicID) bool { return image.WasDeleted(id) || image.TopicByID(id) != nil }
		defaults, _ := p.next.Settings.StoredTopic(nil)
		if err := c.options.Engine.Tidy(p.toOpen, accountedFor, defaults); err != nil {
			return fmt.Errorf("cannot tidy the data folder: %w", err)
		}
	}
	c.removeReplicas(p.deleted, image)
	for i, opened := range c.options.Engine.Open(p.toOpen) {
		p.next.ByID(p.toOpen[i].TopicID).replicas[p.toOpen[i].Index] = opened
	}
	// A replica keeps the image of its last role, and must not keep the topics of that time alive.
	c.options.Engine.Assign(p.roles(), image.WithoutTopics(), p.next.Settings.LeaderThrottleRate)

	c.options.Prepare(previous, p.next)
	c.current.Store(p.next)
	c.options.Published(previous, p.next)
	c.options.Engine.Delete(p.movedAway, errcode.NotLeaderOrFollower)
	return nil
}

// removeReplicas is for topics that are gone. One that was not deleted has given way to a namesake in a recovery, and keeps its files.
func (c *Catalog) removeReplicas(replicas []*engine.Partition, image *metadata.Image) {
	var deleted, displaced []*engine.Partition
	for _, p := range replicas {
		if image.WasDeleted(p.ID().Topic) {
			deleted = append(deleted, p)
		} else {
			displaced = append(displaced, p)
		}
	}
	c.options.Engine.Delete(deleted, errcode.UnknownTopicOrPartition)
	c.options.Engine.Disown(displaced, errcode.UnknownTopicOrPartition)
}

// CatchUp is Refresh for a catalog that has had its first.
func (c *Catalog) CatchUp() {
	if err := c.Refresh(); err != nil {
		c.options.Logger.Error("cannot apply a change of metadata", "error", err.Error())
	}
}

// isRegisteredIn is false once another process has our id. What the metadata says of that id is then not meant for us.
func (c *Catalog) isRegisteredIn(image *metadata.Image) bool {
	registered := image.Broker(c.options.Settings.NodeID)
	return registered != nil && registered.Epoch == c.options.Session.Epoch()
}

// snapshotAfter returns the snapshot of an image, as yet with the topics of the previous one.
func (c *Catalog) snapshotAfter(previous *Snapshot, image *metadata.Image) *Snapshot {
	next := &Snapshot{
		Image: image, Self: c.options.Settings.NodeID,
		Settings: c.settingsAfter(previous, image), Rules: c.options.RulesAfter(previous.Rules, image),
		byName: previous.byName.Clone(), byID: previous.byID.Clone(), sizeLimits: previous.sizeLimits.Clone(), takenSlots: previous.takenSlots,
		ACLVersion: previous.ACLVersion, LoginVersion: previous.LoginVersion, QuotaVersion: previous.QuotaVersion,
	}
	if next.Rules != previous.Rules {
		next.ACLVersion++
	}
	if loginsDiffer(previous.Image, image) {
		next.LoginVersion++
	}
	if image.Quotas() != previous.Image.Quotas() {
		next.QuotaVersion++
	}
	return next
}

// settingsAfter returns the settings in force under an image. They keep their address for as long as they do not change.
func (c *Catalog) settingsAfter(previous *Snapshot, image *metadata.Image) *config.Broker {
	self := c.options.Settings.NodeID
	forCluster, forBroker := image.BrokerConfig(metadata.AllBrokers), image.BrokerConfig(self)
	unchanged := maps.Equal(forCluster, previous.Image.BrokerConfig(metadata.AllBrokers)) && maps.Equal(forBroker, previous.Image.BrokerConfig(self))
	if previous.Settings != nil && unchanged {
		return previous.Settings
	}
	return c.options.Settings.With(forCluster, forBroker)
}

// loginsDiffer reports whether a login that held under one image may have ended under the next.
func loginsDiffer(previous, next *metadata.Image) bool {
	return !previous.Credentials().IsSameAs(next.Credentials()) || previous.Access().SeveralBrokers != next.Access().SeveralBrokers
}

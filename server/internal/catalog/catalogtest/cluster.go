// Package catalogtest runs a catalog through changes of the metadata, with no controller, threads or files.
package catalogtest

import (
	"log/slog"
	"testing"

	"millrace/engine"
	"millrace/internal/auth/access"
	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/server/internal/catalog"
)

// Self is the broker whose catalog it is. The others have the ids up to brokers.
const (
	Self    = 1
	brokers = 4
)

// Cluster is the metadata, and one broker's catalog of it.
type Cluster struct {
	*catalog.Catalog
	Engine *Engine

	t        testing.TB
	settings *config.Broker
	image    *metadata.Image
	created  int // topics
}

// New returns a cluster whose brokers are all in service. Its catalog has had its first refresh.
func New(t testing.TB) *Cluster {
	settings, _, err := config.Load(config.Sources{Overrides: map[string]string{"node.id": "1", "log.dirs": t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{t: t, settings: settings, image: &metadata.Image{}}
	for id := int32(1); id <= brokers; id++ {
		c.restart(id, settings.InterBrokerListener)
	}
	c.Catalog, c.Engine = c.FromScratch()
	return c
}

// FromScratch returns the catalog that a broker would have if it started now, and its engine.
func (c *Cluster) FromScratch() (*catalog.Catalog, *Engine) {
	rules, ignore := &access.Rules{}, func(_, _ *catalog.Snapshot) {}
	e := &Engine{Roles: make(map[*engine.Partition]engine.Role)}
	started := catalog.New(catalog.Options{
		Settings: c.settings, Metadata: c, Session: c, Engine: e, Logger: slog.New(slog.DiscardHandler),
		RulesAfter: func(*access.Rules, *metadata.Image) *access.Rules { return rules }, Prepare: ignore, Published: ignore,
	})
	if err := started.Refresh(); err != nil {
		c.t.Fatal(err)
	}
	return started, e
}

// Image returns the newest metadata, which the catalog shows after its next refresh.
func (c *Cluster) Image() *metadata.Image { return c.image }

// Epoch returns that of the registration of Self.
func (c *Cluster) Epoch() int64 { return c.image.Broker(Self).Epoch }

// Apply applies a command, which may be refused.
func (c *Cluster) Apply(command metadata.Command) {
	c.image, _ = c.image.Apply(c.image.Index()+1, command)
}

func (c *Cluster) restart(id int32, listener string) {
	broker := metadata.Broker{ID: id, Incarnation: int64(c.image.Index())}
	broker.Endpoints = []metadata.Endpoint{{Listener: listener, Host: "broker", Port: int32(c.image.Index())}}
	previousEpoch := int64(-1)
	if earlier := c.image.Broker(id); earlier != nil {
		previousEpoch = earlier.Epoch
	}
	c.Apply(metadata.RegisterBroker{Broker: broker, PreviousEpoch: previousEpoch, Stop: metadata.StopClean})
	c.Apply(metadata.UnfenceBroker{ID: id, Epoch: c.image.Broker(id).Epoch})
}

// Engine only notes what it is told. Its partitions are good for nothing but to be told apart.
type Engine struct {
	Roles    map[*engine.Partition]engine.Role // the last of each partition that is open
	Assigned int                               // counts roles
}

// Open returns new partitions.
func (e *Engine) Open(specs []engine.PartitionSpec) (opened []*engine.Partition) {
	for range specs {
		p := new(engine.Partition)
		opened, e.Roles[p] = append(opened, p), engine.Role{}
	}
	return opened
}

// Assign notes the roles.
func (e *Engine) Assign(roles []engine.Role, _ replica.Brokers, _ int64) {
	e.Assigned += len(roles)
	for _, role := range roles {
		e.Roles[role.Partition] = role
	}
}

// Delete forgets the partitions.
func (e *Engine) Delete(partitions []*engine.Partition, _ errcode.Code) {
	for _, p := range partitions {
		delete(e.Roles, p)
	}
}

// Disown is Delete.
func (e *Engine) Disown(partitions []*engine.Partition, answer errcode.Code) {
	e.Delete(partitions, answer)
}

// Tidy has no folders to tidy.
func (*Engine) Tidy([]engine.PartitionSpec, func(metadata.TopicID) bool, config.Topic) error {
	return nil
}

// UseJournals has no journals to use.
func (*Engine) UseJournals() {}

// Package coordinators runs the group and transaction coordinators on the partitions of the internal topics that this
// broker leads, and carries their work to other partitions: the markers, and the checks that a write is part of a transaction.
package coordinators

import (
	"context"
	"log/slog"

	"millrace/engine"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/producers"
	"millrace/internal/transport"
	"millrace/server/internal/catalog"
	"millrace/server/internal/tasks"
)

// coordinatorBatchBytes is how large a change may be in any case: a large group's state is one record.
const coordinatorBatchBytes = 16 << 20

// Options are what the coordinators work with.
type Options struct {
	Settings *config.Broker
	Catalog  *catalog.Catalog
	Engine   *engine.Engine
	Tasks    *tasks.Group
	Dialer   transport.Dialer // to other brokers
	MaxCalls int              // under way to each of those, for each purpose
	Logger   *slog.Logger
}

// Coordinators are one broker's. They are safe for concurrent use.
type Coordinators struct {
	Groups       Groups
	Transactions *Transactions
}

// Groups holds the groups of the partitions of __consumer_offsets that this broker leads.
type Groups struct {
	*coordinator.Service[*group.Machine]
	*group.Shared
}

// New returns coordinators that lead nothing until the first Update.
func New(options Options) *Coordinators {
	logger := options.Logger.With("topic", controller.OffsetsTopic)
	shared := group.NewShared(options.Settings.Groups, logger)
	service := coordinator.New(coordinator.Options{CommitTimeout: options.Settings.Groups.CommitTimeout, Logger: logger}, shared.NewMachine)
	groups := Groups{service, shared}
	return &Coordinators{Groups: groups, Transactions: newTransactions(options, groups)}
}

// Update is called with each new snapshot, and does not wait.
func (c *Coordinators) Update(snapshot *catalog.Snapshot) {
	c.Groups.SetImage(snapshot.Image, snapshot.Rules)
	c.Groups.Update(leaderships(snapshot, controller.OffsetsTopic))
	c.Groups.Each((*group.Machine).Refresh)
	c.Transactions.Update(leaderships(snapshot, controller.TransactionsTopic))
}

// Close stops the state machines.
func (c *Coordinators) Close() {
	c.Transactions.close()
	c.Groups.Close()
}

// leaderships returns the partitions of a topic that this broker leads.
func leaderships(snapshot *catalog.Snapshot, name string) (led []coordinator.Leadership) {
	t := snapshot.ByName(name)
	if t == nil {
		return nil
	}
	minISR := snapshot.Image.MinISR(t.Topic)
	for index, p := range t.LocalReplicas {
		if state := &t.Partitions[index]; state.Leader == snapshot.Self {
			led = append(led, coordinator.Leadership{
				Index: index, LeaderEpoch: state.LeaderEpoch, Partitions: len(t.Partitions),
				Log:           coordinatorLog{engine.LeaderLog{Partition: p, LeaderEpoch: state.LeaderEpoch}},
				MaxBatchBytes: min(max(t.Settings.MaxMessageBytes, coordinatorBatchBytes), t.Settings.SegmentBytes),
				Writable:      len(state.ISR) >= snapshot.Image.Quorum(state, minISR),
			})
		}
	}
	return led
}

// coordinatorLog is a partition as a coordinator's log.
type coordinatorLog struct{ log engine.LeaderLog }

func (l coordinatorLog) Scan(ctx context.Context, visit func(batch.Batch) error) (int64, error) {
	return l.log.Scan(ctx, visit)
}

func (l coordinatorLog) Store(b batch.Batch, guard coordinator.Guard, committed func(errcode.Code)) errcode.Code {
	info := producers.BatchInfo{EpochPerTransaction: guard.EpochPerTransaction, Verified: guard.LeaderEpoch == l.log.LeaderEpoch, VerifiedSince: guard.Offset, DeposedAt: guard.DeposedAt}
	code := l.log.Store(b, info, committed)
	if code == errcode.NotEnoughReplicas { // a deposed coordinator gave the leave; a small ISR refuses nothing here
		return errcode.CoordinatorLoadInProgress
	}
	return code
}

func (l coordinatorLog) Submit(b batch.Batch, stored, committed func(errcode.Code)) {
	l.log.Submit(b, stored, committed)
}

// Of returns the broker that leads a key's partition of an internal topic, or metadata.NoLeader.
func Of(image *metadata.Image, topic, key string) int32 {
	t := image.Topic(topic)
	if t == nil {
		return metadata.NoLeader
	}
	return t.Partitions[coordinator.PartitionFor(key, len(t.Partitions))].Leader
}

// IsAway reports whether a code says only that a coordinator could not be asked.
func IsAway(code errcode.Code) bool {
	return code == errcode.NotCoordinator || code == errcode.CoordinatorNotAvailable || code == errcode.CoordinatorLoadInProgress
}

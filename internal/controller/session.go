package controller

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/liveness"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
	"millrace/internal/transport/peer"
)

// handOverPoll paces the heartbeats of a broker that is waiting to stop.
const handOverPoll = 10 * time.Millisecond

// A leader that is silent for a second is worth looking beyond: its successor's sessions are running.
var heartbeatCall = leaderCall[liveness.Heartbeat, liveness.Verdict]{peer.Heartbeat, time.Second, (*leader).answerHeartbeat}

// Session is this boot's registration as a broker: Register, Serve and HandOver follow each other.
// In between, the broker reports on its replicas in the name of that registration.
type Session struct {
	options  *Options
	life     *lifetime
	metadata *MetadataCache
	quorum   *QuorumClient
	member   *quorum.Member // nil on a broker-only node

	epoch          atomic.Int64
	unfit          atomic.Pointer[error] // what SetUnfit last said; nil before
	fitnessChanged chan struct{}

	steps func() uint64 // nil unless CountSteps has set it

	// These are set by Serve.
	applied     func() uint64
	stopBeating context.CancelFunc
}

// Epoch returns the epoch of this boot's registration, or 0 before it.
func (s *Session) Epoch() int64 { return s.epoch.Load() }

// Register records that this broker has started. It returns once that is applied, and so once all
// earlier entries are. The broker is fenced until Serve. Below feature level 2 the list of synced replicas is left out.
func (s *Session) Register(ctx context.Context, registration metadata.RegisterBroker) error {
	self := registration.Broker
	if s.metadata.Image().Level() < metadata.Level2 {
		registration.Synced = nil
	}
	// The holder of the id may be this node before its disk was wiped, whose session has yet to end.
	var deadline time.Time
	var idTaken atomic.Bool
	obstacle := func() string {
		if idTaken.Load() {
			return fmt.Sprintf("node.id %d is still registered to another process", self.ID)
		}
		return s.quorum.finder.Obstacle()
	}
	return s.life.waitFor(ctx, obstacle, func(ctx context.Context) error {
		for {
			idTaken.Store(false)
			result, err := s.quorum.propose(ctx, registration)
			if err == nil {
				err = result.Errors[0]
			}
			if err == nil {
				return s.adopt(result.image.Broker(self.ID), self)
			}
			if deadline.IsZero() {
				deadline = time.Now().Add(2*s.options.SessionTimeout + time.Second)
			}
			idTaken.Store(errcode.Of(err) == errcode.DuplicateBrokerRegistration)
			retry := false
			if idTaken.Load() {
				retry = s.awaitVacancy(ctx, deadline, self.ID)
			}
			if !retry {
				return fmt.Errorf("cannot register as broker %d: %w", self.ID, err)
			}
		}
	})
}

// awaitVacancy reports whether the holder of a broker id was fenced or removed before the deadline.
func (s *Session) awaitVacancy(ctx context.Context, deadline time.Time, id int32) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if !quorum.Sleep(ctx, maxRetryDelay) {
		return false
	}
	_, err := s.metadata.await(ctx, func(image *metadata.Image) bool { return image.Broker(id) == nil || image.Broker(id).Fenced })
	return err == nil
}

// adopt takes the epoch of a registration, and ends the controller when that is superseded or removed.
func (s *Session) adopt(registered *metadata.Broker, self metadata.Broker) error {
	isThisBoot := registered != nil && registered.DirectoryID == self.DirectoryID && registered.Incarnation == self.Incarnation
	if !isThisBoot {
		return s.superseded(registered)
	}
	s.epoch.Store(registered.Epoch)
	s.life.background.Go(func() {
		isSuperseded := func(image *metadata.Image) bool {
			return image.Broker(self.ID) == nil || image.Broker(self.ID).Epoch != registered.Epoch
		}
		later, err := s.metadata.await(s.life.alive, isSuperseded)
		if err == nil {
			s.life.end(s.superseded(later.image.Broker(self.ID)))
		}
	})
	return nil
}

func (s *Session) superseded(by *metadata.Broker) error {
	if by == nil {
		return fmt.Errorf("broker %d has been unregistered; start it again to rejoin the cluster", s.options.NodeID)
	}
	return fmt.Errorf("another process has registered as broker %d; give each node its own node.id", by.ID)
}

// Serve starts this broker's heartbeats, and returns once it is unfenced. applied returns the index
// of the image that its partitions reflect.
func (s *Session) Serve(ctx context.Context, applied func() uint64) error {
	var beating context.Context
	beating, s.stopBeating = context.WithCancel(s.life.alive)
	s.applied = applied
	s.life.background.Go(func() {
		for {
			// A stale registration shows in the image, and the next beat makes up for a failure.
			_, _ = s.beat(beating, false)
			if !s.awaitNextBeat(beating) {
				return
			}
		}
	})
	return s.quorum.waitFor(ctx, func(ctx context.Context) error {
		_, err := s.metadata.await(ctx, func(image *metadata.Image) bool { return image.Eligible(s.options.NodeID, s.Epoch()) })
		s.quorum.reportsOutages.Store(err == nil)
		return err
	})
}

func (s *Session) beat(ctx context.Context, stopping bool) (liveness.Verdict, error) {
	beat := liveness.Heartbeat{ID: s.options.NodeID, Epoch: s.Epoch(), Applied: s.applied(), Ready: !stopping, Stopping: stopping}
	if s.steps != nil {
		beat.Steps = s.steps()
	}
	if reason := s.Unfit(); reason != nil {
		beat.Ready, beat.Unfit = false, reason.Error()
	}
	return heartbeatCall.run(ctx, s.quorum, beat)
}

// CountSteps names a count that rises while the broker works on a large change, so that it is not taken for stuck.
// It must come before Serve.
func (s *Session) CountSteps(steps func() uint64) { s.steps = steps }

// awaitNextBeat reports false if ctx ended first.
func (s *Session) awaitNextBeat(ctx context.Context) bool {
	select {
	case <-time.After(s.options.HeartbeatInterval):
	case <-s.fitnessChanged:
	case <-ctx.Done():
		return false
	}
	return s.awaitCompany(ctx)
}

// SetUnfit says that the broker has no usable data disk, or with nil that it has one again. An unfit broker has itself
// fenced at once, unless it is the last one in service. Any goroutine may call it, and it never waits.
func (s *Session) SetUnfit(reason error) {
	previous := s.unfit.Swap(&reason)
	wasUnfit := previous != nil && *previous != nil
	if wasUnfit != (reason != nil) {
		nudge.Send(s.fitnessChanged)
	}
}

// Unfit returns the reason that SetUnfit has given, or nil.
func (s *Session) Unfit() error {
	if reason := s.unfit.Load(); reason != nil {
		return *reason
	}
	return nil
}

// HandOver ends the heartbeats that Serve began, and returns once this broker leads nothing that another could.
func (s *Session) HandOver(ctx context.Context) error {
	s.stopBeating()
	s.quorum.reportsOutages.Store(false)
	for {
		verdict, err := s.beat(ctx, true)
		if err != nil || verdict.MayStop || verdict.Stale {
			return err
		}
		quorum.Sleep(ctx, handOverPoll)
	}
}

// AlterPartitions asks for ISR changes in this broker's name. Their outcome shows only in the image.
func (s *Session) AlterPartitions(ctx context.Context, changes []metadata.ISRChange) error {
	_, err := s.quorum.propose(ctx, metadata.AlterPartitions{Broker: s.options.NodeID, BrokerEpoch: s.Epoch(), Changes: changes})
	return err
}

// LoseReplicas gives up some of this broker's replicas, as metadata.LoseReplicas says, and returns once the cache shows it.
func (s *Session) LoseReplicas(ctx context.Context, partitions []metadata.PartitionID, wiped bool) error {
	return s.loseReplicas(ctx, metadata.Member{ID: s.options.NodeID, Epoch: s.Epoch()}, partitions, wiped)
}

// ReportLeader says that another broker leads partitions of which it has lost committed records, and returns once the cache shows it.
func (s *Session) ReportLeader(ctx context.Context, leader metadata.Member, partitions []metadata.PartitionID) error {
	return s.loseReplicas(ctx, leader, partitions, true)
}

func (s *Session) loseReplicas(ctx context.Context, broker metadata.Member, partitions []metadata.PartitionID, wiped bool) error {
	return proposeInChunks(ctx, s.quorum, partitions, maxReplicasPerCommand, func(some []metadata.PartitionID) metadata.Command {
		return metadata.LoseReplicas{Broker: broker.ID, BrokerEpoch: broker.Epoch, Wiped: wiped, Partitions: some}
	})
}

// OfferReplicas tells what this broker has of partitions without a leader, and returns once the cache shows it. It needs feature level 2.
func (s *Session) OfferReplicas(ctx context.Context, offers []metadata.ReplicaOffer) error {
	return proposeInChunks(ctx, s.quorum, offers, maxOffersPerCommand, func(some []metadata.ReplicaOffer) metadata.Command {
		return metadata.OfferReplicas{Offers: some}
	})
}

// These keep a command small enough for one entry of the quorum's log.
const (
	maxReplicasPerCommand = 10_000
	maxOffersPerCommand   = 2000
)

// proposeInChunks proposes one command after another, each for so many of the items. It stops at the first that fails.
func proposeInChunks[T any](ctx context.Context, client *QuorumClient, items []T, most int, commandFor func([]T) metadata.Command) error {
	for some := range slices.Chunk(items, most) {
		if _, err := client.propose(ctx, commandFor(some)); err != nil {
			return err
		}
	}
	return nil
}

// pause waits for the interval, and then for company. It reports false if ctx ended first.
func (s *Session) pause(ctx context.Context, interval time.Duration) bool {
	return quorum.Sleep(ctx, interval) && s.awaitCompany(ctx)
}

// awaitCompany waits for as long as this node is the whole cluster: there is then nobody to watch or to report to.
func (s *Session) awaitCompany(ctx context.Context) bool {
	_, err := s.metadata.await(ctx, func(image *metadata.Image) bool { return !s.isWholeCluster(image) })
	return err == nil
}

func (s *Session) isWholeCluster(image *metadata.Image) bool {
	isOnlyMember := s.member != nil && s.member.Alone()
	needsWatching := func(b metadata.Broker) bool { return b.ID != s.options.NodeID || b.Fenced || b.Epoch != s.Epoch() }
	return isOnlyMember && !slices.ContainsFunc(image.Brokers(), needsWatching)
}

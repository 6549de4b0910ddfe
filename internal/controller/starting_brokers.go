package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/transport/peer"
)

// ErrBrokersStarting refuses a topic that would get few replicas, or uneven leaders, only because brokers have yet to register or to serve.
var ErrBrokersStarting = errcode.Errorf(errcode.RequestTimedOut,
	"the cluster's brokers are still starting, so try again or give the topic a replica count")

var awaitedBrokersCall = leaderCall[struct{}, string]{peer.AwaitedBrokers, 2 * time.Second, (*leader).answerAwaitedBrokers}

// checkBrokersStarted returns an error that wraps ErrBrokersStarting while the default replica count may still rise,
// or a new broker is about to serve.
func (q *QuorumClient) checkBrokersStarted(ctx context.Context) error {
	brokers := q.metadata.Image().Brokers()
	anyFenced := slices.ContainsFunc(brokers, func(b metadata.Broker) bool { return b.Fenced })
	if len(brokers) >= metadata.SafeReplicas && !anyFenced {
		return nil
	}
	leader, err := q.leaderIdentity(ctx)
	if err != nil {
		return err
	}
	if isFirstRelease := leader.Level == 0; isFirstRelease {
		return nil // It would hang up on the call. A cluster that is being upgraded has started long ago.
	}
	reason, err := awaitedBrokersCall.run(ctx, q, struct{}{})
	if err != nil || reason == "" {
		return err
	}
	return fmt.Errorf("%w: %s", ErrBrokersStarting, reason)
}

// answerAwaitedBrokers says why further brokers are expected, or returns "". The quorum's members are known before they
// register. A node that is only a broker is not, so each new broker is taken as a sign that more are on their way.
func (l *leader) answerAwaitedBrokers(context.Context, peer.Identity, struct{}) (string, error) {
	active := l.active.Load()
	if active == nil {
		return "", quorum.ErrNotLeader // Its image may lack a registration.
	}
	image := l.metadata.Image()
	nodes := l.clusterNodes(image)
	if len(nodes) == 1 {
		return "", nil
	}
	// Placement gives a fenced broker no leaders, and its replicas begin outside the ISR.
	if id, found := active.arrivals.yetToServe(image, l.options.Settings.NewBrokerWait); found {
		return fmt.Sprintf("broker %d has registered, but does not serve yet", id), nil
	}
	if len(image.Brokers()) >= metadata.SafeReplicas {
		return "", nil
	}
	for _, node := range nodes {
		if node.mayYetRegister(image) {
			return fmt.Sprintf("node %d has yet to start", node.id), nil
		}
	}
	if left := l.options.Settings.NewBrokerWait - time.Since(active.arrivals.latest(image)); left > 0 {
		return fmt.Sprintf("only %d of them have registered, and others have %v more to do so", len(image.Brokers()), left.Round(maxTickInterval)), nil
	}
	return "", nil
}

// mayYetRegister reports whether a member of the quorum is known neither as a broker nor as a mere controller.
func (n clusterNode) mayYetRegister(image *metadata.Image) bool {
	switch {
	case n.broker != nil:
		return false
	case image.Level() < metadata.Level2: // A silent founder keeps a new cluster at this level.
		return n.heard.IsZero() && image.PartitionCount() == 0
	}
	// A mere controller declares as it starts, and a broker only once it has registered.
	_, hasDeclared := image.Access().Declarations.Value().ByNode[n.id]
	return !hasDeclared
}

// brokerArrivals is the active controller's record of when the cluster gained brokers. It is safe for concurrent use.
type brokerArrivals struct {
	mu            sync.Mutex
	seen          *metadata.Image     // the latest
	when          time.Time           // of the last arrival
	neverUnfenced map[int32]time.Time // when each such broker arrived
}

// newBrokerArrivals cannot know when the present brokers came. It takes them for new unless the cluster has topics.
// It takes none of them for one that has yet to serve, since a dead broker is fenced just the same.
func newBrokerArrivals(image *metadata.Image) *brokerArrivals {
	arrivals := &brokerArrivals{seen: image, neverUnfenced: map[int32]time.Time{}}
	if image.PartitionCount() == 0 {
		arrivals.when = time.Now()
	}
	return arrivals
}

func (a *brokerArrivals) note(image *metadata.Image) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if image.Index() <= a.seen.Index() {
		return
	}
	for _, b := range image.Brokers() {
		if a.seen.Broker(b.ID) == nil {
			a.when = time.Now()
			a.neverUnfenced[b.ID] = a.when
		}
	}
	maps.DeleteFunc(a.neverUnfenced, func(id int32, _ time.Time) bool {
		b := image.Broker(id)
		return b == nil || !b.Fenced
	})
	a.seen = image
}

// yetToServe returns a broker that arrived less than wait ago, and has been fenced ever since.
func (a *brokerArrivals) yetToServe(image *metadata.Image, wait time.Duration) (id int32, found bool) {
	a.note(image)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range image.UncordonedBrokers() {
		if arrived, isNew := a.neverUnfenced[b.ID]; isNew && time.Since(arrived) < wait {
			return b.ID, true
		}
	}
	return 0, false
}

// latest returns the time of the last arrival up to an image.
func (a *brokerArrivals) latest(image *metadata.Image) time.Time {
	a.note(image) // An image shows before the commit that made it returns.
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.when
}

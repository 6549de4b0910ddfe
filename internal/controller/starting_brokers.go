package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/transport/peer"
)

// ErrBrokersStarting refuses a topic that would get few replicas only because further brokers have yet to register.
var ErrBrokersStarting = errcode.Errorf(errcode.RequestTimedOut,
	"the cluster's brokers are still starting, so try again or give the topic a replica count")

var awaitedBrokersCall = leaderCall[struct{}, string]{peer.AwaitedBrokers, 2 * time.Second, (*leader).answerAwaitedBrokers}

// checkBrokersStarted returns an error that wraps ErrBrokersStarting while the default replica count may still rise.
func (q *QuorumClient) checkBrokersStarted(ctx context.Context) error {
	if len(q.metadata.Image().Brokers()) >= metadata.SafeReplicas {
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
	if len(nodes) == 1 || len(image.Brokers()) >= metadata.SafeReplicas {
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

// brokerArrivals is the active controller's record of when the cluster last gained a broker. It is safe for concurrent use.
type brokerArrivals struct {
	mu      sync.Mutex
	index   uint64 // of the latest image seen
	brokers int    // in that image
	when    time.Time
}

// newBrokerArrivals cannot know when the present brokers came. It takes them for new unless the cluster has topics.
func newBrokerArrivals(image *metadata.Image) *brokerArrivals {
	arrivals := &brokerArrivals{index: image.Index(), brokers: len(image.Brokers())}
	if image.PartitionCount() == 0 {
		arrivals.when = time.Now()
	}
	return arrivals
}

func (a *brokerArrivals) note(image *metadata.Image) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if image.Index() <= a.index {
		return
	}
	if len(image.Brokers()) > a.brokers {
		a.when = time.Now()
	}
	a.index, a.brokers = image.Index(), len(image.Brokers())
}

// latest returns the time of the last arrival up to an image.
func (a *brokerArrivals) latest(image *metadata.Image) time.Time {
	a.note(image) // An image shows before the commit that made it returns.
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.when
}

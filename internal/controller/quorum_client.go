package controller

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/transport/peer"
)

// QuorumClient makes calls on the quorum's leader: directly if this node leads, and over the controller port otherwise.
// It tries again until a leader answers or the call's context ends.
type QuorumClient struct {
	life     *lifetime
	metadata *MetadataCache
	finder   *quorum.Finder
	local    *leader // nil on a broker-only node
	// turns has a place for each call of a kind that clients can bring on. Each takes a connection, here and at the leader.
	turns chan struct{}

	outageLog      *slog.Logger
	reportsOutages atomic.Bool // only while the broker serves; a start and a stop have messages of their own
}

func (q *QuorumClient) leadsHere() bool { return q.local != nil && q.local.member.Leads() }

// waitFor runs a step of the start that needs the quorum, and says what is in the way if that takes long.
func (q *QuorumClient) waitFor(ctx context.Context, step func(context.Context) error) error {
	return q.life.waitFor(ctx, q.finder.Obstacle, step)
}

// committed is the leader's answer to a proposal.
type committed struct {
	Index   uint64
	Outcome []byte
	local   *applied // set unless it has crossed the network
}

var (
	proposeCall     = leaderCall[[]byte, committed]{peer.Propose, 10 * time.Second, (*leader).answerProposal}
	readBarrierCall = leaderCall[struct{}, uint64]{peer.ReadBarrier, 5 * time.Second, (*leader).answerReadBarrier}
)

// propose commits a command, perhaps twice, and returns once this node's image shows it. An error is an *errcode.Error.
func (q *QuorumClient) propose(ctx context.Context, command metadata.Command) (applied, error) {
	encoded := metadata.EncodeCommand(command)
	if err := q.metadata.Image().Require(metadata.LevelNeeded(encoded), "this change"); err != nil {
		return applied{}, err
	}
	answer, err := proposeCall.run(ctx, q, encoded)
	if err != nil {
		return applied{}, err
	}
	if answer.local != nil {
		return *answer.local, nil
	}
	var result applied
	result.Outcome, err = metadata.DecodeOutcome(answer.Outcome)
	if err != nil {
		return applied{}, errcode.Errorf(errcode.UnknownServerError, "cannot read the active controller's answer: %v", err)
	}
	result.image, err = q.imageAt(ctx, answer.Index)
	return result, err
}

// CurrentImage returns an image that shows every change acknowledged before the call, by any node.
// Unlike MetadataCache.Image, it needs the quorum.
func (q *QuorumClient) CurrentImage(ctx context.Context) (*metadata.Image, error) {
	index, err := readBarrierCall.run(ctx, q, struct{}{})
	if err != nil {
		return nil, err
	}
	return q.imageAt(ctx, index)
}

func (q *QuorumClient) imageAt(ctx context.Context, index uint64) (*metadata.Image, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(q.life.alive, cancel)()
	s, err := q.metadata.await(ctx, func(image *metadata.Image) bool { return image.Index() >= index })
	return s.image, err
}

func (q *QuorumClient) leaderIdentity(ctx context.Context) (peer.Identity, error) {
	for !q.leadsHere() {
		leader, err := q.finder.IdentifyLeader(ctx)
		if err == nil {
			return leader, nil
		}
		if !quorum.Sleep(ctx, maxRetryDelay) {
			return peer.Identity{}, quorum.TimedOut(ctx)
		}
	}
	return q.finder.Client.Self(), nil
}

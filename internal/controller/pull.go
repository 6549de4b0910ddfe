package controller

import (
	"context"
	"slices"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/state/metadata"
	"millrace/internal/transport/peer"
)

// pullWait is how long the leader holds a pull for which it has nothing new.
const pullWait = time.Second

// pulled is what follows a broker-only node's image: commands, or a snapshot if it is far behind.
type pulled struct {
	Snapshot []byte
	Entries  []entry
	Members  []quorum.Seat
}

var pullCall = leaderCall[uint64, pulled]{peer.Pull, 30 * time.Second, (*leader).answerPull}

func (l *leader) answerPull(ctx context.Context, from peer.Identity, after uint64) (pulled, error) {
	if err := l.member.CheckFollower(ctx, after); err != nil {
		l.end(err)
		return pulled{}, quorum.ErrNotLeader
	}
	news := pulled{Members: l.member.Seats()}
	l.member.Observe(from, after, after >= l.metadata.Image().Index())
	ctx, cancel := context.WithTimeout(ctx, pullWait)
	defer cancel()
	s, _ := l.metadata.await(ctx, func(image *metadata.Image) bool { return image.Index() > after }) // No news is an answer too.
	if after < s.before {
		news.Snapshot = metadata.EncodeSnapshot(s.image)
	} else if i := slices.IndexFunc(s.recent, func(e entry) bool { return e.Index > after }); i >= 0 {
		news.Entries = s.recent[i:]
	}
	return news, nil
}

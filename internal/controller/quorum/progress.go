package quorum

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"millrace/internal/transport/peer"
)

// observerPatience is how long a silent observer is remembered. It joins again when it is back.
const observerPatience = 5 * time.Minute

// Progress is how far a node has followed the leader. Times are zero if unknown.
type Progress struct {
	Matched           uint64
	Contact, CaughtUp time.Time
	downSince         time.Time
}

// progress is the leader's record of the other nodes.
type progress struct {
	logger *slog.Logger
	mu     sync.Mutex
	of     map[Key]Progress
}

func (p *progress) get(key Key) Progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.of[key]
}

func (p *progress) reached(key Key, matched, committed uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	node := p.of[key]
	if !node.downSince.IsZero() {
		p.logger.Info("a controller answers again", "controller", key.Node)
	}
	node.Matched, node.Contact, node.downSince = max(node.Matched, matched), time.Now(), time.Time{}
	if node.Matched >= committed {
		node.CaughtUp = node.Contact
	}
	p.of[key] = node
}

// missed logs once for each outage.
func (p *progress) missed(seat Seat, when time.Time, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if node := p.of[seat.Key]; node.downSince.IsZero() && node.Contact.Before(when) {
		p.logger.Warn("a controller does not answer", "controller", seat.Node, "error", cause.Error())
		node.downSince = when
		p.of[seat.Key] = node
	}
}

// unseated returns the nodes that follow the log without a seat, and forgets those that have gone.
func (p *progress) unseated(all seats) seats {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found seats
	maps.DeleteFunc(p.of, func(key Key, node Progress) bool {
		if _, seated := all.find(key); seated {
			return false
		}
		gone := !node.downSince.IsZero() || time.Since(node.Contact) > observerPatience
		if !gone {
			found = append(found, Seat{Key: key})
		}
		return gone
	})
	return found
}

// Observe records that a node without a seat has applied the log up to an index, and whether that is all there is for it.
func (m *Member) Observe(from peer.Identity, applied uint64, caughtUp bool) {
	if _, seated := m.seats().find(keyOf(from)); seated {
		return // It pulls because it cannot store the log, and its progress is what it has stored.
	}
	committed := m.raft.CommitIndex()
	if caughtUp {
		applied = committed
	}
	m.transport.progress.reached(keyOf(from), applied, committed)
}

// Description is the leader's view of the quorum.
type Description struct {
	Leader          int32
	Term, Committed uint64
	ListenerName    string
	Nodes           []Node // by id
}

// Node is a voter or an observer. A broker that is no controller has no address.
type Node struct {
	Seat
	Progress
}

// Describe is for the leader. It leaves out observers that are down, though they keep their seats for a while.
func (m *Member) Describe() Description {
	d := Description{Leader: m.key.Node, Term: m.raft.CurrentTerm(), Committed: m.raft.CommitIndex(), ListenerName: m.options.ListenerName}
	all := m.seats()
	for _, seat := range append(all, m.transport.progress.unseated(all)...) {
		node := Node{seat, m.transport.progress.get(seat.Key)}
		if isDown := !node.downSince.IsZero(); isDown && !seat.Voter {
			continue
		}
		if seat.Key == m.key {
			now := time.Now()
			node.Progress = Progress{Matched: m.raft.LastIndex(), Contact: now, CaughtUp: now}
		}
		d.Nodes = append(d.Nodes, node)
	}
	slices.SortStableFunc(d.Nodes, func(a, b Node) int { return cmp.Compare(a.Node, b.Node) })
	return d
}

package quorum

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/transport/peer"
)

const (
	// suspicion is the silence after which a follower checks whether the leader's process is gone.
	suspicion   = 3 * contactInterval
	pollTimeout = 200 * time.Millisecond
	// A candidate is left alone for campaignTime, and for its own write, a voter's, and one that either may have to wait for.
	campaignTime      = 500 * time.Millisecond
	writesPerCampaign = 3
)

// election is the state of a short cut through Raft's timeouts, which must be long enough to sit
// out a pause. Once most voters agree that the leader is gone, the one with the best log stands at
// once, and alone. The votes are Raft's own, so a mistake here costs only time.
type election struct {
	leaderless      atomic.Bool
	campaigned      atomic.Pointer[time.Time]
	votersWriteTime atomic.Int64 // the slowest that the other voters have told of, as a time.Duration
}

func (e *election) beginCampaign() { e.campaigned.Store(new(time.Now())) }

func (e *election) campaigning(ownWriteTime time.Duration) bool {
	since := e.campaigned.Load()
	writeTime := max(ownWriteTime, time.Duration(e.votersWriteTime.Load()))
	return since != nil && time.Since(*since) < campaignTime+writesPerCampaign*writeTime
}

func (m *Member) answerStatus(_ context.Context, caller peer.Identity, _ struct{}) (status, error) {
	s := m.status()
	if m.started.Load() {
		s.CallerStored = m.transport.progress.get(keyOf(caller)).Matched
	}
	return s, nil
}

func (m *Member) status() status {
	s := status{Identity: m.finder.Client.Self()}
	if !m.started.Load() {
		s.Seats, s.Log = m.past.seats, m.past.end
		return s
	}
	s.Log = m.position()
	s.Seats, s.Leads, s.WriteTime = m.seats(), m.Leads(), m.WriteTime()
	if m.isSidelined() {
		return s
	}
	s.Campaigning = m.election.campaigning(s.WriteTime)
	// A write in progress may be a vote, or an entry from a new leader.
	isUnoccupied := m.store.Health.Busy() == 0 && time.Since(m.raft.LastContact()) > suspicion
	s.Leaderless = !s.Leads && m.election.leaderless.Load() && isUnoccupied
	if s.Leaderless {
		stats := m.raft.Stats()
		number := func(name string) uint64 {
			n, _ := strconv.ParseUint(stats[name], 10, 64) // Raft has just formatted it.
			return n
		}
		s.LastTerm, s.LastIndex = max(number("last_log_term"), number("last_snapshot_term")), m.raft.LastIndex()
	}
	return s
}

// watchLeader keeps the finder informed, and holds an election when the leader is gone.
func (m *Member) watchLeader() {
	changes := make(chan raft.Observation, 1)
	m.raft.RegisterObserver(raft.NewObserver(changes, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	var announced raft.ServerAddress
	for start := time.Now(); ; {
		all := m.seats()
		m.finder.Learn(all)
		leader, _ := m.raft.LeaderWithID()
		if leader != announced && leader != "" {
			m.finder.follow(m.finder.addressOf(parseSeat(leader)))
			if len(all) > 1 {
				m.options.Logger.Info("the metadata quorum has a leader", "leader", parseSeat(leader).Node, "term", m.raft.CurrentTerm())
			}
		}
		announced = leader
		var tick <-chan time.Time
		if leader != m.transport.LocalAddr() {
			m.election.leaderless.Store(m.isGone(leader))
			if m.shouldStand(all.voters()) {
				m.stand()
			}
			untilSuspected := suspicion - time.Since(m.raft.LastContact()) // there is nothing to find out before
			tick = time.After(max(untilSuspected, pollDelay(start)))
		}
		select {
		case <-tick:
		case <-changes:
		case <-m.alive.Done():
			return
		}
	}
}

func (m *Member) isGone(leader raft.ServerAddress) bool {
	silence := time.Since(m.raft.LastContact())
	if silence <= suspicion {
		return false
	}
	if leader == "" || silence > m.timeout() {
		return true
	}
	// A paused process is silent. A dead one's port refuses, or its successor answers.
	a := m.finder.ask(m.alive, m.finder.addressOf(parseSeat(leader)), pollTimeout)
	return !a.Leads && !errors.Is(a.err, context.DeadlineExceeded)
}

func (m *Member) shouldStand(voters seats) bool {
	if _, votes := voters.find(m.key); !votes {
		return false
	}
	own := m.status()
	if !own.Leaderless || own.Campaigning {
		return false
	}
	var addresses []string
	for _, seat := range voters.without(m.key) {
		addresses = append(addresses, m.finder.addressOf(seat))
	}
	slices.Sort(addresses)
	agreed, writeTime := 1, time.Duration(0)
	for a := range m.finder.askAll(m.alive, slices.Compact(addresses), pollTimeout) {
		if _, votes := voters.without(m.key).find(keyOf(a.Identity)); !votes {
			continue
		}
		isBetterCandidate := a.Leaderless && a.outranks(own)
		if a.Leads || a.Campaigning || isBetterCandidate {
			return false
		}
		if a.Leaderless {
			agreed++
		}
		writeTime = max(writeTime, a.WriteTime)
	}
	m.election.votersWriteTime.Store(int64(writeTime))
	return 2*agreed > len(voters) && m.status().Leaderless
}

func (s status) outranks(other status) bool {
	return cmp.Or(cmp.Compare(s.LastTerm, other.LastTerm), cmp.Compare(s.LastIndex, other.LastIndex), cmp.Compare(other.Node, s.Node)) > 0
}

// stand starts an election with the message by which a leader hands over.
func (m *Member) stand() {
	m.election.beginCampaign()
	header := raft.RPCHeader{ProtocolVersion: m.settings.ProtocolVersion}
	// Delivery fails only at shutdown.
	if m.raft.State() == raft.Candidate {
		// A candidate would sit out its timeout first. An empty heartbeat from nobody makes it a follower.
		term := m.raft.CurrentTerm()
		if winner, _ := m.raft.LeaderWithID(); winner != "" {
			term++ // One that stood at once and lost is still a candidate, and only a later term ends that.
		}
		_, _ = m.transport.deliver(m.alive, &raft.AppendEntriesRequest{RPCHeader: header, Term: term}, nil)
	}
	_, _ = m.transport.deliver(m.alive, &raft.TimeoutNowRequest{RPCHeader: header}, nil)
}

// Resign hands leadership, if this member has it, to a voter that is up. If that fails, an election follows the stop.
func (m *Member) Resign(ctx context.Context) {
	for _, seat := range m.seats().voters().without(m.key) {
		if !m.Leads() {
			return
		}
		a := m.finder.ask(ctx, m.finder.addressOf(seat), pollTimeout)
		if keyOf(a.Identity) == seat.Key {
			_ = m.await(ctx, func() raft.Future { return m.raft.LeadershipTransferToServer(seat.serverID(), seat.serverAddress()) })
		}
	}
}

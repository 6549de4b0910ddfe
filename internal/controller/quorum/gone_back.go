package quorum

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/nudge"
	"millrace/internal/transport/peer"
)

// A member whose folder was put back from an older copy has gone back in time. Raft has no defence against that:
//
//   - It has forgotten entries, so it may vote for a candidate that lacks committed ones.
//   - It may believe in the days when it was the only voter, and lead a quorum of its own.
//
// So a member looks for signs of that before Raft starts, and one that is the only voter goes on looking.

const (
	// callersPatience is how long the only voter listens for others after a reboot. A leader calls several times within it.
	callersPatience = time.Second
	rivalInterval   = time.Second
)

// GoneBackError says that the quorum has gone on since the member's files were written. Close sets them aside,
// so that the next start is that of a wiped voter.
type GoneBackError struct {
	Leader int32
	// MayHaveLed says that the member may have run as a quorum of its own, and its broker taken records under that.
	MayHaveLed bool
}

func (e *GoneBackError) Error() string {
	return fmt.Sprintf("this node has gone back in time, as from a backup: node %d leads a quorum that has gone on without its metadata; "+
		"start it again, and it copies the metadata anew", e.Leader)
}

// past is what a member's files said before Raft started. It never changes after load.
type past struct {
	end                 Position
	seats               seats
	isCopy, wasRebooted bool
	wasOutrun           bool
}

// checkPast returns once the member may start Raft on its files.
func (m *Member) checkPast(ctx context.Context) error {
	if m.past.end == (Position{}) {
		return m.CheckCluster(ctx)
	}
	wasAlone := m.past.seats.hasSoleVoter(m.key)
	mayBeCalled := m.options.Listener != nil && (m.past.isCopy || m.past.wasRebooted)
	if wasAlone && mayBeCalled {
		m.awaitCaller(ctx)
	}
	isDisproved := m.past.wasOutrun
	var laterVoters seats // those of the leader, which the member's files may not know
	for start := time.Now(); ; {
		voters := slices.Concat(m.past.seats.voters(), laterVoters).without(m.key)
		answers := slices.Collect(m.finder.askAll(ctx, m.finder.addresses(voters), askAllTimeout))
		if err := m.finder.checkCluster(answers); err != nil {
			return err
		}
		answers = slices.DeleteFunc(answers, m.finder.isSelf)
		isDisproved = isDisproved || slices.ContainsFunc(answers, m.disprovesPast)
		if !isDisproved && !m.past.isCopy {
			return nil
		}
		for _, a := range answers {
			if !a.Leads {
				continue
			}
			laterVoters = a.Seats.voters()
			if !m.mostHaveAnswered(laterVoters, answers) {
				continue
			}
			if isDisproved && m.isAhead(a) {
				return m.goBack(&GoneBackError{Leader: a.Node, MayHaveLed: wasAlone && !m.past.isCopy}) // One that has led has marked its folder.
			}
			if m.past.wasOutrun {
				continue
			}
			// Most copies are folders that were moved. They keep their key, with which a voter may also change its address.
			m.raiseBar(laterVoters, answers)
			return nil
		}
		obstacle := m.obstacleToOldFiles(answers)
		if obstacle == nil && !m.past.wasOutrun {
			m.raiseBar(m.past.seats.voters(), answers)
			return nil
		}
		_ = m.finder.noteObstacle(m.explainDoubt(obstacle, isDisproved)) // The caller's log shows it.
		if !Sleep(ctx, pollDelay(start)) {
			return context.Cause(ctx)
		}
	}
}

func (m *Member) explainDoubt(obstacle error, isDisproved bool) error {
	if m.past.wasOutrun {
		return m.outrunError()
	}
	ifLost := "run millrace recover"
	if !isDisproved {
		ifLost = fmt.Sprintf("remove %s if this node has not run since the copy was made, and otherwise %s", homePath(m.options.Folder), ifLost)
	}
	return fmt.Errorf("the metadata in %s may be an older copy, and %w; start the other controllers, or if they are lost, %s",
		m.options.Folder, obstacle, ifLost)
}

// mostHaveAnswered reports whether some voters have a majority without this member. A leader's own word does not show that,
// as it stays in office for a while after it has lost its majority, such as by this member's stop.
func (m *Member) mostHaveAnswered(voters seats, answers []answer) bool {
	running := voters.without(m.key).where(func(voter Seat) bool { return hasAnswered(voter, answers) })
	return 2*len(running) > len(voters)
}

func hasAnswered(member Seat, answers []answer) bool {
	return slices.ContainsFunc(answers, func(a answer) bool { return keyOf(a.Identity) == member.Key })
}

func (m *Member) awaitCaller(ctx context.Context) {
	select {
	case <-m.called:
	case <-time.After(callersPatience):
	case <-ctx.Done():
	}
}

func (m *Member) isAhead(a answer) bool {
	return a.Cluster == m.finder.Client.Self().Cluster && a.Log.IsAfter(m.past.end)
}

// disprovesPast reports whether another member knows of entries that this one must have had.
func (m *Member) disprovesPast(a answer) bool {
	return a.CallerStored > m.past.end.Index || m.disprovesBeingAlone(a)
}

// disprovesBeingAlone goes by the rule that the only voter writes every entry itself, and so the one that adds another.
func (m *Member) disprovesBeingAlone(a answer) bool {
	return m.past.seats.hasSoleVoter(m.key) && m.isAhead(a) && len(a.Seats.voters().without(m.key)) > 0
}

// obstacleToOldFiles returns nil if the answers show how far the log can have come, so that the member may vote by that.
func (m *Member) obstacleToOldFiles(answers []answer) error {
	if slices.ContainsFunc(answers, m.disprovesBeingAlone) {
		return errors.New("the voters that were added since have no leader")
	}
	if m.past.seats.hasSoleVoter(m.key) {
		return firstFailure(slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return belongsElsewhere(a.err) }))
	}
	for _, voter := range m.past.seats.voters().without(m.key) {
		if !hasAnswered(voter, answers) {
			return fmt.Errorf("voter %d, which may have later changes, does not answer", voter.Node)
		}
	}
	return nil
}

// raiseBar has the member vote as if it had the latest of the logs, since it may once have had it.
func (m *Member) raiseBar(voters seats, answers []answer) {
	for _, a := range answers {
		if _, votes := voters.find(keyOf(a.Identity)); votes && m.isAhead(a) {
			m.bar = latest(m.bar, a.Log)
		}
	}
	if m.bar != (Position{}) {
		m.options.Logger.Info("the metadata on this node may be an older copy; it votes only for the latest log, and catches up from that",
			"has", m.past.end.String(), "latest", m.bar.String())
	}
}

// checkCandidate refuses a request for a vote, in either direction, whose log is below the bar.
func (m *Member) checkCandidate(message any) error {
	var log Position
	switch request := message.(type) {
	case *raft.RequestVoteRequest:
		log = Position{request.LastLogTerm, request.LastLogIndex}
	case *raft.RequestPreVoteRequest:
		log = Position{request.LastLogTerm, request.LastLogIndex}
	default:
		return nil
	}
	if m.bar.IsAfter(log) {
		return errcode.Errorf(errcode.InvalidRequest, "node %d knows of a later log than the candidate's", m.key.Node)
	}
	return nil
}

// listenForCallers notes who sends Raft's messages, until Raft serves them.
func (m *Member) listenForCallers() {
	for _, method := range []peer.Method{peer.AppendEntries, peer.RequestPreVote, peer.RequestVote} {
		peer.Handle(m.Server, method, func(_ context.Context, _ peer.Identity, e envelope[raft.RPCHeader]) (any, error) {
			m.noteCaller(e.Message)
			return nil, errcode.Errorf(errcode.NotController, "node %d has not joined the quorum yet", m.key.Node)
		})
	}
}

// noteCaller is for a message that the member did not expect. Its settings may be as old as its files, and not list the sender.
func (m *Member) noteCaller(header raft.RPCHeader) {
	m.finder.noteCaller(parseSeat(raft.ServerAddress(header.Addr)).Address)
	nudge.Send(m.called)
}

// watchForRival finds out, while the member is the only voter, whether other voters have a leader of their own.
func (m *Member) watchForRival() {
	var tick <-chan time.Time
	if len(m.options.Controllers) > 0 {
		tick = time.Tick(rivalInterval)
	}
	for {
		select {
		case <-m.called:
		case <-tick:
		case <-m.alive.Done():
			return
		}
		if !m.seats().hasSoleVoter(m.key) {
			continue
		}
		for _, a := range m.finder.surveyListed(m.alive) {
			if m.isRival(a) {
				_ = m.goBack(&GoneBackError{Leader: a.Node, MayHaveLed: true}) // GoneBack tells the owner.
				return
			}
		}
	}
}

// isRival reports whether a leader has shown just now that it has a majority of several voters. This member is no part of that,
// since the only voter answers no message of Raft.
func (m *Member) isRival(a answer) bool {
	if !a.Leads || m.finder.isSelf(a) || len(a.Seats.voters()) < 2 {
		return false
	}
	ctx, cancel := context.WithTimeout(m.alive, rivalInterval)
	defer cancel()
	confirmed, err := peer.Call[Description](ctx, m.finder.Client, a.address, peer.DescribeQuorum, struct{}{})
	voters := slices.DeleteFunc(confirmed.Nodes, func(n Node) bool { return !n.Voter })
	return err == nil && len(voters) > 1 && m.seats().hasSoleVoter(m.key)
}

func (m *Member) goBack(cause *GoneBackError) error {
	m.noteGoneBack(cause)
	return cause
}

// GoneBack ends, with a *GoneBackError as its cause, when the member finds that it has gone back in time. It must then be closed.
func (m *Member) GoneBack() context.Context { return m.goneBack }

// setAsideIfGoneBack is for a member whose store is closed.
func (m *Member) setAsideIfGoneBack() error {
	if m.goneBack.Err() == nil {
		return nil
	}
	aside, err := setAside(m.options.Folder)
	if err == nil {
		m.options.Logger.Warn("the metadata on this node has gone back in time, and is refilled from the quorum's leader", "kept", aside)
	}
	return err
}

// awaitsCallers reports whether the member has set its files aside for a leader that will call again, so that it needs no list of controllers.
func (m *Member) awaitsCallers() bool {
	_, err := os.Stat(m.options.Folder + asideSuffix)
	return err == nil && m.options.Listener != nil
}

func (all seats) hasSoleVoter(key Key) bool {
	voters := all.voters()
	return len(voters) == 1 && voters[0].Key == key
}

package quorum

import (
	"context"
	"errors"
	"time"

	"millrace/internal/controller/raftstore"
	"millrace/internal/kafka/errcode"
)

const (
	// writesPerTimeout is how many writes of a slow disk a timeout has room for. A message may wait behind two, and then need its own.
	writesPerTimeout = 5
	// stalledAfter is the age of a write from which the state machine is better served by the leader.
	stalledAfter = 500 * time.Millisecond
)

// Fault says why this member cannot store its log at present, or is nil. It never waits.
func (m *Member) Fault() error {
	_, fault := m.store.Health.Fault()
	return fault
}

// WriteTime returns how long a write to the log takes of late.
func (m *Member) WriteTime() time.Duration { return m.store.Health.WriteTime() }

// Stalled reports whether the member's disk keeps it from following another's log.
func (m *Member) Stalled() bool {
	isHeldUp := m.Fault() != nil || m.store.Health.Busy() > stalledAfter
	return isHeldUp && !m.Leads()
}

// isSidelined reports whether the member cannot store its log, and leaves the quorum to others. Raft's one thread is then
// stuck in the write, so it cannot step down itself. Instead the member denies that it leads, and neither sends nor takes
// Raft's messages. A sole voter stays in office, since nobody could succeed it.
func (m *Member) isSidelined() bool { return m.Fault() != nil && !m.isSoleVoter() }

func (m *Member) isSoleVoter() bool {
	voters := m.seats().voters()
	return len(voters) == 1 && voters[0].Key == m.key
}

// refusalFor returns the answer to those who wait for Raft during a fault, or nil if they should wait on.
func (m *Member) refusalFor(fault error) error {
	switch {
	case fault == nil:
		return nil
	case !m.isSoleVoter():
		return ErrNotLeader
	case errors.Is(fault, raftstore.ErrHung):
		return nil
	}
	return errcode.Errorf(errcode.KafkaStorageError, "node %d %v; check the disk", m.key.Node, fault)
}

// timeout is how long a leader may be silent: as configured, or longer on a slow disk.
func (m *Member) timeout() time.Duration {
	return max(m.options.Timeout, writesPerTimeout*m.WriteTime())
}

// CheckDisk tries the disk unless it has been written to lately, and fits Raft's timeouts to its pace.
func (m *Member) CheckDisk(ctx context.Context, lately time.Duration) {
	if m.store.Health.Idle() > lately {
		_ = m.awaitWork(ctx, m.store.Probe) // Fault tells of a failure.
	}
	settings := m.raft.ReloadableConfig()
	timeout := max(m.timeout(), m.settings.LeaderLeaseTimeout)
	if timeout != settings.HeartbeatTimeout {
		settings.HeartbeatTimeout, settings.ElectionTimeout = timeout, timeout
		_ = m.raft.ReloadConfig(settings) // It refuses only a timeout below the lease.
	}
}

// Scrub checks the member's files, and repairs them from memory. It returns once that is done or ctx has ended.
func (m *Member) Scrub(ctx context.Context) {
	_ = m.awaitWork(ctx, func() error { // While the disk is faulty, the next call makes up for this one.
		found, err := m.store.Mend()
		for _, fault := range found {
			m.options.Logger.Error("a file of the metadata is damaged, and is written anew from memory; check the disk", "error", fault.Error())
		}
		if err != nil && ctx.Err() == nil {
			m.options.Logger.Error("cannot check or repair the metadata's files", "error", err.Error())
		}
		return nil
	})
}

// UpgradeStore moves the log to the format of feature level 2, and returns once that is done or ctx has ended.
func (m *Member) UpgradeStore(ctx context.Context) {
	for m.awaitWork(ctx, m.store.Upgrade) != nil {
		if !Sleep(ctx, time.Second) {
			return
		}
	}
}

// watchDisk passes on Raft's gains and losses of the leadership, and adds those that come of the disk.
func (m *Member) watchDisk() {
	var raftLeads, wasFaulty bool
	for {
		changed, fault := m.store.Health.Fault()
		if isFaulty := fault != nil; isFaulty != wasFaulty {
			wasFaulty = isFaulty
			m.logFault(fault)
			if !m.isSoleVoter() {
				m.announceLeadership(raftLeads && !isFaulty)
			}
		}
		select {
		case raftLeads = <-m.raft.LeaderCh():
			m.announceLeadership(raftLeads && (!wasFaulty || m.isSoleVoter()))
		case <-changed:
		case <-m.alive.Done():
			return
		}
	}
}

func (m *Member) logFault(fault error) {
	switch logger := m.options.Logger; {
	case fault == nil:
		logger.Info("the metadata log can be stored again")
	case m.isSoleVoter():
		logger.Error("the metadata cannot change until this node's disk works again; partitions keep their present leaders", "error", fault.Error())
	default:
		logger.Error("this node leaves the metadata quorum to the others until its disk works again", "error", fault.Error())
	}
}

// announceLeadership replaces news that has not been taken.
func (m *Member) announceLeadership(leads bool) {
	select {
	case <-m.leadership:
	default:
	}
	m.leadership <- leads
}

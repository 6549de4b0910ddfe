package controller

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"millrace/internal/controller/quorum"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
)

const (
	// entriesPerSnapshot bounds the replay at a start, where an entry about a broker visits every partition.
	entriesPerSnapshot = 128
	// A broker-only node that is further behind than these gets a snapshot.
	maxRecentEntries = 128
	maxRecentBytes   = 16 << 20
)

// stateMachine is the raft.FSM. It applies the log to the cache, and is safe for concurrent use.
//
// Entries come from Raft, or are pulled from the leader. A member does both while its disk is stalled, and whichever comes first counts.
type stateMachine struct {
	cache       *MetadataCache
	snapshotDue chan struct{}
	onFailure   func(error)

	mu sync.Mutex
	// failure is set for good by an entry that cannot be read: skipping one would give a state that never existed.
	failure              error
	entriesSinceSnapshot int
	fromRaft             uint64 // the index that the image would have without pulls
}

// state never changes.
type state struct {
	image    *metadata.Image
	recent   []entry // the last commands applied
	before   uint64  // the image's index before the first of them
	replaced chan struct{}
}

type entry struct {
	Index   uint64
	Command []byte
}

// applied is the answer to a proposal.
type applied struct {
	metadata.Outcome
	image *metadata.Image // just after the command; or later, if that was forwarded
	err   error
}

func (m *stateMachine) fail(err error) error {
	m.failure = err
	m.onFailure(err)
	return err
}

func (m *stateMachine) Apply(log *raft.Log) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	result := m.apply(entry{log.Index, log.Data})
	m.fromRaft = log.Index
	m.entriesSinceSnapshot++
	if m.entriesSinceSnapshot >= entriesPerSnapshot && !m.isAheadOfRaft() {
		m.entriesSinceSnapshot = 0
		nudge.Send(m.snapshotDue)
	}
	return result
}

func (m *stateMachine) applyPulled(e entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.apply(e)
}

func (m *stateMachine) isAheadOfRaft() bool { return m.cache.Image().Index() > m.fromRaft }

func (m *stateMachine) apply(e entry) applied {
	if m.failure != nil {
		return applied{err: m.failure}
	}
	if e.Index <= m.cache.Image().Index() {
		return applied{err: quorum.ErrNotLeader} // Another leader has handed it out, and its outcome is gone.
	}
	command, err := metadata.DecodeCommand(e.Command)
	if err != nil {
		return applied{err: m.fail(fmt.Errorf("log entry %d: %w", e.Index, err))}
	}
	next := *m.cache.current.Load()
	var outcome metadata.Outcome
	next.image, outcome = next.image.Apply(e.Index, command)
	next.remember(e)
	m.cache.publish(next)
	return applied{Outcome: outcome, image: next.image}
}

func (s *state) remember(e entry) {
	s.recent = append(s.recent, e) // Earlier states do not see beyond their own length.
	size := 0
	for i, older := range slices.Backward(s.recent) {
		size += len(older.Command)
		if size > maxRecentBytes || len(s.recent)-i > maxRecentEntries {
			s.before, s.recent = older.Index, s.recent[i+1:]
			return
		}
	}
}

// StoreConfiguration wakes those who sleep while this node is alone.
func (m *stateMachine) StoreConfiguration(uint64, raft.Configuration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.publish(*m.cache.current.Load())
}

func (m *stateMachine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure != nil {
		return nil, m.failure
	}
	if m.isAheadOfRaft() {
		return nil, raft.ErrNothingNewToSnapshot // Raft would label the image with an earlier index than its own.
	}
	m.entriesSinceSnapshot = 0
	return snapshot{m.cache.current.Load().image}, nil
}

func (m *stateMachine) Restore(source io.ReadCloser) error {
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	index, err := m.restore(data)
	if err == nil {
		m.fromRaft = index
	}
	return err
}

func (m *stateMachine) restorePulled(data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, err := m.restore(data)
	return err
}

// restore never takes the image back. It returns the snapshot's index.
func (m *stateMachine) restore(data []byte) (uint64, error) {
	if m.failure != nil {
		return 0, m.failure
	}
	image, err := metadata.DecodeSnapshot(data)
	if errors.Is(err, metadata.ErrNewerFormat) {
		return 0, m.fail(fmt.Errorf("snapshot: %w", err))
	}
	if err != nil {
		return 0, err
	}
	if image.Index() >= m.cache.Image().Index() {
		m.cache.publish(state{image: image, before: image.Index()})
	}
	return image.Index(), nil
}

// checkCommand finds damage. A command of a newer release is sound, and stops the node when it is applied.
func checkCommand(data []byte) error {
	if _, err := metadata.DecodeCommand(data); !errors.Is(err, metadata.ErrNewerFormat) {
		return err
	}
	return nil
}

type snapshot struct{ image *metadata.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if _, err := sink.Write(metadata.EncodeSnapshot(s.image)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}

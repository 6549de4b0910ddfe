package controller

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"millrace/internal/metadata"
)

// entriesPerSnapshot bounds the replay at a start, where each entry copies the table of topics.
const entriesPerSnapshot = 128

// stateMachine is the raft.FSM. Raft calls it from one goroutine at a time.
type stateMachine struct {
	image atomic.Pointer[metadata.Image]
	// failed is set for good by an entry that cannot be read: skipping one would give a state that never existed.
	failed               atomic.Pointer[error]
	snapshotDue          chan struct{}
	entriesSinceSnapshot int
}

// applied is the answer to a proposal.
type applied struct {
	metadata.Outcome
	image *metadata.Image // just after the command
	err   error
}

func newStateMachine() *stateMachine {
	m := &stateMachine{snapshotDue: make(chan struct{}, 1)}
	m.image.Store(&metadata.Image{})
	return m
}

func (m *stateMachine) failure() error {
	if err := m.failed.Load(); err != nil {
		return *err
	}
	return nil
}

func (m *stateMachine) fail(err error) error {
	m.failed.Store(&err)
	return err
}

func (m *stateMachine) Apply(entry *raft.Log) any {
	if err := m.failure(); err != nil {
		return applied{err: err}
	}
	command, err := metadata.DecodeCommand(entry.Data)
	if err != nil {
		return applied{err: m.fail(fmt.Errorf("log entry %d: %w", entry.Index, err))}
	}
	image, outcome := m.image.Load().Apply(entry.Index, command)
	m.image.Store(image)
	if m.entriesSinceSnapshot++; m.entriesSinceSnapshot%entriesPerSnapshot == 0 {
		select {
		case m.snapshotDue <- struct{}{}:
		default:
		}
	}
	return applied{Outcome: outcome, image: image}
}

func (m *stateMachine) Snapshot() (raft.FSMSnapshot, error) {
	if err := m.failure(); err != nil {
		return nil, err
	}
	m.entriesSinceSnapshot = 0
	return snapshot{m.image.Load()}, nil
}

// Restore lets Raft fall back on the older snapshot if this one is damaged, but not if it is from a newer release.
func (m *stateMachine) Restore(source io.ReadCloser) error {
	if err := m.failure(); err != nil {
		return err
	}
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	image, err := metadata.DecodeSnapshot(data)
	if errors.Is(err, metadata.ErrNewerFormat) {
		return m.fail(fmt.Errorf("snapshot: %w", err))
	}
	if err != nil {
		return err
	}
	m.image.Store(image)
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

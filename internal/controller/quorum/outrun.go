package quorum

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"millrace/internal/sys/durable"
)

// If the only voter, or every voter, is put back from an older copy, no member knows better. A broker that has kept running does:
// it has applied entries that the leader lacks. Such a quorum would hand out old epochs again and elect replicas that have fallen behind.

// outrunFile is empty, and says that a broker had later metadata than this folder. The sign itself would fade as the log grows.
const outrunFile = "outrun"

func wasOutrun(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, outrunFile))
	return err == nil
}

// CheckFollower runs on the leader, for a node that has applied the log up to an index. After an error the member must be closed.
func (m *Member) CheckFollower(ctx context.Context, applied uint64) error {
	term := m.raft.CurrentTerm()
	if !m.Leads() || applied <= m.raft.LastIndex() {
		return nil
	}
	// A leader that has been deposed lacks entries too, but it cannot commit.
	isInOffice := m.Barrier(ctx) == nil && m.raft.CurrentTerm() == term
	if !isInOffice {
		return nil
	}
	err := m.options.Reserve.Draw(func() error { return os.WriteFile(filepath.Join(m.options.Folder, outrunFile), nil, 0o644) })
	if err == nil {
		err = durable.Sync(m.options.Folder)
	}
	return errors.Join(m.outrunError(), err)
}

func (m *Member) outrunError() error {
	return fmt.Errorf("the metadata in %s has gone back in time, since a broker has later changes; leave the brokers running, "+
		"save those with millrace cluster backup, and give the file to millrace recover", m.options.Folder)
}

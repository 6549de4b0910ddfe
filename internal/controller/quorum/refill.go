package quorum

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"millrace/internal/sys/durable"
	"millrace/internal/transport/peer"
)

// asideSuffix makes the name of the folder in which damaged files wait until their successors are complete.
const asideSuffix = ".damaged"

// refill gives a member whose files are damaged an empty store. It may have forgotten a vote or an entry that it
// promised to keep, so it goes on under a new key, like a wiped voter. Until there is a leader to fill that store,
// the damaged files may be the best that the cluster has, and they stay where they are.
func (m *Member) refill(ctx context.Context) error {
	if err := m.awaitOtherLeader(ctx); err != nil {
		return err
	}
	aside, err := setAside(m.options.Folder)
	if err != nil {
		return &StoreError{errors.Join(m.damage, err)}
	}
	m.options.Logger.Error("the metadata on this node is damaged, and is being refilled from the quorum's leader; check the disk",
		"error", m.damage.Error(), "kept", aside)
	return m.create(m.finder.Client.Self(), nil)
}

func (m *Member) awaitOtherLeader(ctx context.Context) error {
	self := m.finder.Client.Self()
	for start := time.Now(); ; {
		answers := m.finder.surveyListed(ctx)
		if err := m.finder.checkCluster(answers); err != nil {
			return err
		}
		if slices.ContainsFunc(answers, func(a answer) bool { return a.Leads && a.Cluster == self.Cluster }) {
			return nil
		}
		if !slices.ContainsFunc(answers, func(a answer) bool { return !m.finder.isSelf(a) }) {
			return &StoreError{m.damage}
		}
		_ = m.finder.noteObstacle(fmt.Errorf("%w; it is refilled once the other controllers have a leader, "+
			"and if they cannot elect one, millrace recover rebuilds the quorum", m.damage)) // The caller's log shows it.
		if !Sleep(ctx, pollDelay(start)) {
			return context.Cause(ctx)
		}
	}
}

// setAside moves a member's folder away in one step, and returns where to.
func setAside(folder string) (string, error) {
	parent := folder + asideSuffix
	aside := filepath.Join(parent, peer.NewID().String())
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	if err := os.Rename(folder, aside); err != nil {
		return "", err
	}
	return aside, errors.Join(durable.Sync(parent), durable.Sync(filepath.Dir(folder)))
}

// HasCaughtUp reports whether the member has stored the log up to the entry that gave it its seat.
func (m *Member) HasCaughtUp() bool {
	_, seated := m.seats().find(m.key)
	return seated
}

// DiscardDamaged removes the files that a refill has set aside, if there are any. It is for a member that has caught up.
func (m *Member) DiscardDamaged() {
	aside := m.options.Folder + asideSuffix
	if _, err := os.Stat(aside); err != nil {
		return
	}
	if err := os.RemoveAll(aside); err != nil {
		m.options.Logger.Warn("cannot remove the damaged metadata, which is no longer needed", "error", err.Error())
		return
	}
	m.options.Logger.Info("the metadata on this node has been refilled")
}

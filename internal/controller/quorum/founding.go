package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/internal/config"
	"millrace/internal/transport/peer"
)

// identify returns who this member is, given the owner of the stored log, and stores a new identity before anyone hears of it.
func (m *Member) identify(owner peer.Identity) (peer.Identity, error) {
	o := &m.options
	if m.store == nil {
		owner = peer.Identity{Node: o.NodeID, Directory: peer.NewID(), Generation: o.Generation}
	}
	switch {
	case owner.Node != o.NodeID:
		return owner, fmt.Errorf("the metadata log in %s belongs to node %d, but node.id is %d; give each node its own folders", o.Folder, owner.Node, o.NodeID)
	case owner.Cluster != "" && o.Cluster != "" && owner.Cluster != o.Cluster:
		return owner, fmt.Errorf("the metadata log in %s belongs to cluster %q, not to %q; set log.dirs and metadata.log.dir to folders of one cluster",
			o.Folder, owner.Cluster, o.Cluster)
	case owner.Cluster != "":
		return owner, nil
	case m.damage != nil: // The refill stores this identity, before it asks for a seat.
		owner.Cluster = o.Cluster
		return owner, nil //nolint:nilerr // Start deals with the damage.
	case o.Cluster != "" && m.awaitsCallers():
		owner.Cluster = o.Cluster
		return owner, m.create(owner, nil)
	case o.Cluster != "" && len(o.Controllers) == 0:
		return owner, m.missingLog()
	}
	// A node whose data has outlived its log knows its cluster, and so never founds another.
	owner.Cluster = o.Cluster
	var founders seats
	if len(o.Controllers) == 0 {
		owner.Cluster, founders = peer.NewID().String(), seats{{Key: keyOf(owner), Address: o.Address}}
	}
	return owner, m.create(owner, founders)
}

func (m *Member) missingLog() error {
	return fmt.Errorf("the data folder belongs to cluster %q, but its metadata log is missing from %s; "+
		"correct metadata.log.dir, name the other controllers in controller.quorum.voters, or if there are none, run millrace recover", m.options.Cluster, m.options.Folder)
}

// settle gives a member without a cluster one: that of the listed controllers, or a new one if all
// of them confirm that there is none. One that is silent may be the only one that knows better.
func (m *Member) settle(ctx context.Context) error {
	self := m.finder.Client.Self()
	for start := time.Now(); ; {
		answers := m.finder.surveyListed(ctx)
		cluster, err := clusterOf(answers)
		var founders seats
		if errors.Is(err, errNoCluster) {
			founders, err = m.founders(answers)
			if err == nil {
				cluster = peer.NewID().String()
			}
		}
		if cluster != "" {
			self.Cluster = cluster
			if err := m.create(self, founders); err != nil {
				return err
			}
			m.finder.Client.Settle(cluster)
			return nil
		}
		obstacle := m.finder.noteObstacle(err)
		_, fatal := errors.AsType[*duplicateError](obstacle)
		if fatal {
			return err
		}
		if !Sleep(ctx, pollDelay(start)) {
			return context.Cause(ctx)
		}
	}
}

type duplicateError struct {
	node    int32
	address string
}

func (e *duplicateError) Error() string {
	return fmt.Sprintf("node.id %d is in use by the controller at %s; give each node its own node.id", e.node, e.address)
}

// founders returns the first voters if it falls to this node, as the lowest of them, to found the cluster.
func (m *Member) founders(answers []answer) (seats, error) {
	var all seats
	for _, a := range answers {
		if _, repeated := all.find(keyOf(a.Identity)); repeated {
			continue // One node may be listed under two names.
		}
		if a.Node == m.key.Node && a.Directory != m.key.Directory {
			return nil, &duplicateError{a.Node, a.address}
		}
		for _, c := range m.options.Controllers {
			isListedAsAnother := c.ID != config.UnknownID && c.ID != a.Node
			if c.Address == a.address && isListedAsAnother {
				return nil, fmt.Errorf("%s is node %d, but controller.quorum.voters calls it node %d", a.address, a.Node, c.ID)
			}
		}
		if slices.ContainsFunc(all, func(s Seat) bool { return s.Node == a.Node }) {
			return nil, fmt.Errorf("two controllers have node.id %d", a.Node)
		}
		all = append(all, Seat{Key: keyOf(a.Identity), Address: a.address})
	}
	slices.SortFunc(all, func(a, b Seat) int { return cmp.Compare(a.Node, b.Node) })
	if all[0].Key != m.key {
		return nil, errNoCluster
	}
	return all, nil
}

package server

import (
	"context"
	"errors"

	"millrace/internal/controller/quorum"
	"millrace/internal/transport/peer"
	"millrace/server/internal/census"
)

// openCurrentController is openController, again for as long as the node finds that its metadata has been left behind.
// Nothing has been served yet, so that needs no restart.
func (b *Broker) openCurrentController(ctx context.Context) error {
	for {
		cause := b.openController(ctx)
		if cause == nil {
			return b.noteIfGivenUp()
		}
		wasLeftBehind, err := b.noteLeftBehind(cause)
		if !wasLeftBehind {
			return cause
		}
		if err != nil {
			return err
		}
	}
}

// noteLeftBehind records in the data folders why a controller has ended, if that is a rebuilt quorum or this node's going back in time.
func (b *Broker) noteLeftBehind(cause error) (wasLeftBehind bool, err error) {
	if superseded, ok := errors.AsType[*peer.SupersededError](cause); ok {
		if err := b.folders.Adopt(superseded.By.Cluster); err != nil {
			return true, err
		}
		return true, b.folders.MeetGeneration(superseded.By.Generation)
	}
	goneBack, ok := errors.AsType[*quorum.GoneBackError](cause)
	if ok && goneBack.MayHaveLed {
		return true, b.folders.MarkDiverged()
	}
	return ok, nil
}

// noteIfGivenUp is for a broker that had reported its replicas to a rebuilt quorum, and was given up before they were
// compared with the others. It must come before the registration, which hides that.
func (b *Broker) noteIfGivenUp() error {
	hasMetThisQuorum := b.controller.Generation() > 0 && b.folders.Generation() == b.controller.Generation()
	isRegistered := b.controller.Metadata.Image().Broker(b.settings.NodeID) != nil
	if !hasMetThisQuorum || isRegistered || !b.settings.IsBroker {
		return nil
	}
	if err := b.folders.MarkDiverged(); err != nil {
		return errors.Join(err, b.controller.Close())
	}
	return nil
}

// recordControllersEnd is a step of the stop.
func (b *Broker) recordControllersEnd() error {
	_, err := b.noteLeftBehind(b.controller.Err())
	return err
}

func (r *brokerRole) census() census.Census {
	node := r.node
	return census.Census{
		Settings: node.settings, Metadata: node.controller.Metadata, Session: node.controller.Session,
		Engine: r.engine, Folders: node.folders, Logger: node.logger,
	}
}

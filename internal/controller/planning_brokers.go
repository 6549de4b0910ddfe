package controller

import (
	"context"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// UnregisterBroker removes a broker from the cluster. An error is an *errcode.Error.
func (a *Admin) UnregisterBroker(ctx context.Context, id int32) error {
	image, err := a.quorum.CurrentImage(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(image.KnownBrokers(), id) {
		return errcode.Errorf(errcode.BrokerIDNotRegistered, "broker %d is not registered", id)
	}
	if _, err := a.quorum.propose(ctx, metadata.UnregisterBroker{ID: id}); err != nil {
		return err
	}
	if image.Cordoned(id) { // A new machine may take the id.
		return a.uncordon(ctx, id)
	}
	return nil
}

package controller

import (
	"context"
	"crypto/rand"

	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// SetCredentials applies the changes of a metadata.SetCredentials, and returns nil or an *errcode.Error for each.
func (c *Controller) SetCredentials(ctx context.Context, changes []metadata.UserCredential) []error {
	errs, _ := bulkChange[metadata.UserCredential, metadata.UserCredential]{
		plan: func(image *metadata.Image, change metadata.UserCredential) (metadata.UserCredential, error) {
			if _, exists := image.Credentials().Credential(change.Mechanism, change.User); !exists && change.Iterations == 0 {
				return change, errcode.Errorf(errcode.ResourceNotFound, "the user has no credential for %s", change.Mechanism)
			}
			return change, nil
		},
		command: func(changes []metadata.UserCredential) metadata.Command {
			return metadata.SetCredentials{Changes: changes, DecoyKey: []byte(rand.Text())}
		},
	}.run(ctx, c, changes)
	return errs
}

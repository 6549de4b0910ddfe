package server

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
	"millrace/internal/metadata"
	"millrace/internal/sasl"
)

var alterUserSCRAMCredentialsAPI = api{
	key: kmsg.AlterUserSCRAMCredentials, minVersion: 0, maxVersion: 0, start: control(answerAlterUserSCRAMCredentials), rule: needs(alterCluster),
}

const (
	maxUserBytes         = 255
	maxSaltBytes         = 128
	maxCredentialChanges = 10_000
)

// scramMechanisms are by their numbers on the wire.
var scramMechanisms = map[int8]sasl.Mechanism{1: sasl.ScramSHA256, 2: sasl.ScramSHA512}

type credentialChange struct {
	metadata.UserCredential
	refusal error
}

func answerAlterUserSCRAMCredentials(c *call, request *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	var asked []credentialChange
	for _, deletion := range request.Deletions {
		asked = append(asked, changeOfUser(deletion.Name, deletion.Mechanism))
	}
	for _, upsertion := range request.Upsertions {
		asked = append(asked, newPassword(upsertion))
	}
	denied, response := c.requireOnCluster(alterCluster), request.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	if denied == nil && len(asked) > maxCredentialChanges {
		denied = errcode.Errorf(errcode.PolicyViolation, "one request changes at most %d credentials", maxCredentialChanges)
	}
	answer := func(user string, err error) {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user}
		result.ErrorCode, result.ErrorMessage = describe(cmp.Or(denied, err))
		response.Results = append(response.Results, result)
	}
	unique, repeated := splitRepeats(asked, func(change credentialChange) string { return change.User })
	for _, change := range repeated {
		answer(change.User, errcode.Errorf(errcode.DuplicateResource, "the request changes this user more than once"))
	}
	var changes []metadata.UserCredential
	for _, change := range unique {
		if denied != nil || change.refusal != nil {
			answer(change.User, change.refusal)
		} else {
			changes = append(changes, change.UserCredential)
		}
	}
	c.changeMetadata(func(ctx context.Context) {
		for i, err := range c.broker.controller.SetCredentials(ctx, changes) {
			answer(changes[i].User, err)
		}
	})
	return response
}

func changeOfUser(user string, mechanism int8) (change credentialChange) {
	switch change.User, change.Mechanism = user, scramMechanisms[mechanism]; {
	case user == "" || len(user) > maxUserBytes:
		change.refusal = errcode.Errorf(errcode.UnacceptableCredential, "a user's name has from 1 to %d bytes", maxUserBytes)
	case change.Mechanism == "":
		change.refusal = errcode.Errorf(errcode.UnsupportedSASLMechanism, "there is no SCRAM mechanism %d", mechanism)
	}
	return change
}

func newPassword(asked kmsg.AlterUserSCRAMCredentialsRequestUpsertion) credentialChange {
	change := changeOfUser(asked.Name, asked.Mechanism)
	switch {
	case change.refusal != nil:
	case asked.Iterations < sasl.MinIterations || asked.Iterations > sasl.MaxIterations:
		change.refusal = errcode.Errorf(errcode.UnacceptableCredential, "the iterations must be from %d to %d", sasl.MinIterations, sasl.MaxIterations)
	case len(asked.Salt) == 0 || len(asked.Salt) > maxSaltBytes || len(asked.SaltedPassword) != change.Mechanism.KeyBytes():
		change.refusal = errcode.Errorf(errcode.UnacceptableCredential, "a salt has from 1 to %d bytes, and a salted password %d", maxSaltBytes, change.Mechanism.KeyBytes())
	default:
		change.Credential = sasl.NewCredential(change.Mechanism, asked.Salt, asked.SaltedPassword, asked.Iterations)
	}
	return change
}

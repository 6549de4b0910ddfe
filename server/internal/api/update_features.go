package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
)

// Version 1 brings the kind of update and validation, and 2 drops the result for each feature.
var updateFeaturesAPI = api{
	key: kmsg.UpdateFeatures, minVersion: 0, maxVersion: 2, start: control(answerUpdateFeatures),
	rule: needs(authz.AlterCluster),
}

// The kinds of update, as on the wire.
const (
	featureUpgrade         = 1
	featureSafeDowngrade   = 2
	featureUnsafeDowngrade = 3
)

func answerUpdateFeatures(c *call, request *kmsg.UpdateFeaturesRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.UpdateFeaturesResponse)
	err := c.requireOnCluster(authz.AlterCluster)
	if err == nil {
		c.changeMetadata(func(ctx context.Context) { err = c.updateFeatures(ctx, request) })
	}
	response.ErrorCode, response.ErrorMessage = describe(err)
	if err == nil {
		for _, update := range request.FeatureUpdates {
			response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
		}
	}
	return response
}

// updateFeatures makes all the updates or none, as Kafka does.
func (s *Service) updateFeatures(ctx context.Context, request *kmsg.UpdateFeaturesRequest) error {
	image, err := s.Quorum.CurrentImage(ctx)
	if err != nil {
		return err
	}
	known := features(image, s.Quorum.HighestLevel())
	wanted := make(map[string]int16)
	for _, update := range request.FeatureUpdates {
		if _, repeated := wanted[update.Feature]; repeated {
			return namedTwice("feature")
		}
		if err := checkFeatureUpdate(known, update, request.Version); err != nil {
			return err
		}
		wanted[update.Feature] = update.MaxVersionLevel
	}
	hold, changesHold := wanted[metadata.HoldFeature]
	level := metadata.Level(wanted[metadata.LevelFeature])
	recovery, changesRecovery := wanted[metadata.RecoveryFeature]
	switch raises := level > image.Level(); {
	case changesRecovery && recovery == 0: // A recovered cluster is at the highest level, so the other features cannot change.
		return s.Admin.FinishRestoration(ctx, request.ValidateOnly)
	case raises && hold == 1:
		return errcode.Errorf(errcode.InvalidUpdateVersion, "one request cannot both raise the level and hold it")
	case raises:
		return s.Quorum.RaiseLevel(ctx, level, request.ValidateOnly)
	case changesHold:
		return s.Quorum.HoldLevel(ctx, hold == 1, request.ValidateOnly)
	}
	return nil
}

func checkFeatureUpdate(known map[string]feature, update kmsg.UpdateFeaturesRequestFeatureUpdate, version int16) error {
	refuse := func(format string, args ...any) error {
		return errcode.Errorf(errcode.InvalidUpdateVersion, "%.100q "+format, append([]any{update.Feature}, args...)...)
	}
	allowsDowngrade := update.AllowDowngrade
	if version >= 1 {
		if update.UpgradeType < featureUpgrade || update.UpgradeType > featureUnsafeDowngrade {
			return refuse("has the update type %d, which does not exist", update.UpgradeType)
		}
		allowsDowngrade = update.UpgradeType >= featureSafeDowngrade
	}
	f, found := known[update.Feature]
	switch level := update.MaxVersionLevel; {
	case !found:
		return refuse("is not a feature of this cluster")
	case level < f.lowest || level > f.highest:
		return refuse("cannot be %d: this node supports %d to %d", level, f.lowest, f.highest)
	case level < f.current && update.Feature != metadata.HoldFeature && update.Feature != metadata.RecoveryFeature:
		return refuse("is at %d, and never falls, since data of that level may have been written", f.current)
	case level < f.current && !allowsDowngrade:
		return refuse("is at %d, and only a downgrade lowers it", f.current)
	}
	return nil
}

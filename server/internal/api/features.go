package api

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/txn"
	"millrace/internal/state/metadata"
)

// feature is a named level: the range that this node supports, and where the cluster stands.
type feature struct{ lowest, highest, current int16 }

// features returns them by name. Kafka's two are fixed, and tell clients which generation of each protocol to use.
func features(image *metadata.Image, highest metadata.Level) map[string]feature {
	hold := feature{lowest: 0, highest: 1}
	if image.LevelHeld() {
		hold.current = 1
	}
	all := map[string]feature{
		"group.version":       {1, 1, 1},
		"transaction.version": {txn.BumpingVersion, txn.BumpingVersion, txn.BumpingVersion},
		metadata.LevelFeature: {int16(metadata.Level1), int16(highest), int16(image.Level())},
		metadata.HoldFeature:  hold,
	}
	if image.Restoration().Unfinished() {
		all[metadata.RecoveryFeature] = feature{lowest: 0, highest: 1, current: 1}
	}
	return all
}

func (s *Service) announceFeatures(response *kmsg.ApiVersionsResponse) {
	image := s.Metadata.Image()
	// A client believes the broker with the highest epoch. Nodes of level 1 always say 1.
	response.FinalizedFeaturesEpoch = int64(image.Index())
	all := features(image, s.Quorum.HighestLevel())
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		// Clients that know only version 3 fail on a range from 0.
		if f.lowest > 0 || response.Version >= 4 {
			response.SupportedFeatures = append(response.SupportedFeatures,
				kmsg.ApiVersionsResponseSupportedFeature{Name: name, MinVersion: f.lowest, MaxVersion: f.highest})
		}
		if f.current > 0 {
			response.FinalizedFeatures = append(response.FinalizedFeatures,
				kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: f.current, MaxVersionLevel: f.current})
		}
	}
}

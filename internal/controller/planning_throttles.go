package controller

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// Kafka's names for the throttles, by metadata.Side.
var (
	rateSettings    = [...]string{"leader.replication.throttled.rate", "follower.replication.throttled.rate"}
	replicaSettings = [...]string{"leader.replication.throttled.replicas", "follower.replication.throttled.replicas"}
)

// SettingChange is one change of an IncrementalAlterConfigs request.
type SettingChange struct {
	Name  string
	Edit  metadata.Edit
	Value *string // nil deletes the setting
}

// SettingsSpec changes the settings of one topic or broker, all or none.
type SettingsSpec struct {
	OfBroker bool
	Name     string // of the topic; or the broker's id, which is empty for the default of all brokers
	Changes  []SettingChange
}

// AlterSettings changes replication throttles, the only settings that can change while the cluster runs.
// It returns nil or an *errcode.Error for each spec.
func (c *Controller) AlterSettings(ctx context.Context, specs []SettingsSpec, validateOnly bool) []error {
	if len(specs) == 0 {
		return nil
	}
	image, err := c.currentImage(ctx)
	if err != nil {
		return repeatError(err, len(specs))
	}
	errs := make([]error, len(specs))
	var command metadata.SetThrottles
	var specOfEdit []int
	for i, spec := range specs {
		var part metadata.SetThrottles
		if spec.OfBroker {
			part.Rates, errs[i] = planRates(image, spec)
		} else {
			part.Edits, errs[i] = planThrottleEdits(image, spec)
		}
		command.Rates, command.Edits = append(command.Rates, part.Rates...), append(command.Edits, part.Edits...)
		for range part.Edits {
			specOfEdit = append(specOfEdit, i)
		}
	}
	if validateOnly || len(command.Rates)+len(command.Edits) == 0 {
		return errs
	}
	done, err := c.propose(ctx, command)
	for j, refusal := range done.Errors {
		errs[specOfEdit[j]] = refusal
	}
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

func sideOf(name string, settings [2]string) (side metadata.Side, found bool) {
	if name == settings[metadata.FollowerSide] {
		return metadata.FollowerSide, true
	}
	return metadata.LeaderSide, name == settings[metadata.LeaderSide]
}

func unchangeable(name string, changeable [2]string) error {
	return errcode.Errorf(errcode.InvalidConfig, "%.100q cannot be changed while the cluster runs; only %s and %s can", name, changeable[0], changeable[1])
}

func planRates(image *metadata.Image, spec SettingsSpec) (rates []metadata.Rate, err error) {
	broker := int32(metadata.AllBrokers)
	if spec.Name != "" {
		id, err := strconv.ParseUint(spec.Name, 10, 31)
		if err != nil {
			return nil, errcode.Errorf(errcode.InvalidRequest, "%.40q is not a broker id; give one, or an empty name for all brokers", spec.Name)
		}
		broker = int32(id)
	}
	for _, change := range spec.Changes {
		side, isRate := sideOf(change.Name, rateSettings)
		rate := metadata.Rate{Broker: broker, Side: side}
		switch {
		case !isRate && change.Value == nil:
			continue // It cannot have been set.
		case !isRate:
			return nil, unchangeable(change.Name, rateSettings)
		case change.Edit != metadata.Replace:
			return nil, errcode.Errorf(errcode.InvalidConfig, "%s is not a list, so it can only be set or deleted", change.Name)
		case change.Value == nil:
		case broker != metadata.AllBrokers && image.Broker(broker) == nil:
			return nil, errcode.Errorf(errcode.InvalidRequest, "broker %d is not registered", broker)
		default:
			if rate.BytesPerSecond, err = parseRate(change.Name, *change.Value); err != nil {
				return nil, err
			}
		}
		rates = append(rates, rate)
	}
	return rates, nil
}

// parseRate takes 0, which is stored for no limit but means a standstill to Kafka, as the slowest rate.
func parseRate(name, text string) (int64, error) {
	rate, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || rate < 0 {
		return 0, errcode.Errorf(errcode.InvalidRequest, "%s: %.40q is not a number of bytes per second", name, text)
	}
	return max(rate, 1), nil
}

func planThrottleEdits(image *metadata.Image, spec SettingsSpec) (edits []metadata.ThrottleEdit, err error) {
	topic, err := findTopic(image, spec.Name)
	if err != nil {
		return nil, err
	}
	for _, change := range spec.Changes {
		side, isThrottle := sideOf(change.Name, replicaSettings)
		if !isThrottle {
			if _, isSet := topic.Config[change.Name]; isSet || change.Value != nil {
				return nil, unchangeable(change.Name, replicaSettings)
			}
			continue
		}
		edit := metadata.ThrottleEdit{Topic: topic.ID, Side: side, Edit: change.Edit}
		if change.Value != nil {
			if edit.Replicas, err = parseReplicaSet(change.Name, *change.Value); err != nil {
				return nil, err
			}
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func parseReplicaSet(name, text string) (metadata.ReplicaSet, error) {
	set, err := metadata.ParseReplicaSet(text)
	if err != nil {
		return nil, errcode.Errorf(errcode.InvalidConfig, "%s: %v", name, err)
	}
	return set, nil
}

// takeThrottles moves the lists of throttled replicas out of a new topic's overrides.
func takeThrottles(topic *metadata.Topic) (err error) {
	for side, name := range replicaSettings {
		if topic.Throttles[side], err = parseReplicaSet(name, topic.Config[name]); err != nil {
			return err
		}
		delete(topic.Config, name)
	}
	return nil
}

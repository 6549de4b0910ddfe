package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// It sets and clears the replication throttles, which are the only settings that can change while the cluster runs.
var incrementalAlterConfigsAPI = api{key: kmsg.IncrementalAlterConfigs, minVersion: 0, maxVersion: 1, start: control(answerIncrementalAlterConfigs)}

type (
	alteredResource = kmsg.IncrementalAlterConfigsRequestResource
	alteredSetting  = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

type resourceName struct {
	kind kmsg.ConfigResourceType
	name string
}

func nameOfResource(r alteredResource) resourceName {
	return resourceName{r.ResourceType, r.ResourceName}
}

func answerIncrementalAlterConfigs(c *call, request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	refusals := make(map[resourceName]error)
	unique, repeated := splitRepeats(request.Resources, nameOfResource)
	for _, resource := range repeated {
		refusals[nameOfResource(resource)] = namedTwice("resource")
	}
	var specs []controller.SettingsSpec
	var names []resourceName
	for _, resource := range unique {
		if spec, err := settingsSpec(resource); err != nil {
			refusals[nameOfResource(resource)] = err
		} else {
			specs, names = append(specs, spec), append(names, nameOfResource(resource))
		}
	}
	c.changeMetadata(func(ctx context.Context) {
		for i, err := range c.broker.controller.AlterSettings(ctx, specs, request.ValidateOnly) {
			refusals[names[i]] = err
		}
	})
	for _, resource := range request.Resources {
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		result.ErrorCode, result.ErrorMessage = describe(refusals[nameOfResource(resource)])
		response.Resources = append(response.Resources, result)
	}
	return response
}

func settingsSpec(resource alteredResource) (controller.SettingsSpec, error) {
	spec := controller.SettingsSpec{OfBroker: resource.ResourceType == kmsg.ConfigResourceTypeBroker, Name: resource.ResourceName}
	if !spec.OfBroker && resource.ResourceType != kmsg.ConfigResourceTypeTopic {
		return spec, errcode.Errorf(errcode.InvalidRequest, "only topics and brokers have settings that can be changed, not resources of type %d", resource.ResourceType)
	}
	if !spec.OfBroker && spec.Name == "" {
		return spec, errcode.Errorf(errcode.InvalidRequest, "the request names no topic")
	}
	if _, repeated := splitRepeats(resource.Configs, func(s alteredSetting) string { return s.Name }); len(repeated) > 0 {
		return spec, errcode.Errorf(errcode.InvalidRequest, "the request changes %.100q more than once", repeated[0].Name)
	}
	for _, setting := range resource.Configs {
		change, err := settingChange(setting)
		if err != nil {
			return spec, err
		}
		spec.Changes = append(spec.Changes, change)
	}
	return spec, nil
}

func settingChange(setting alteredSetting) (controller.SettingChange, error) {
	change := controller.SettingChange{Name: setting.Name, Edit: metadata.Replace, Value: setting.Value}
	switch setting.Op {
	case kmsg.IncrementalAlterConfigOpSet:
	case kmsg.IncrementalAlterConfigOpAppend:
		change.Edit = metadata.Add
	case kmsg.IncrementalAlterConfigOpSubtract:
		change.Edit = metadata.Subtract
	case kmsg.IncrementalAlterConfigOpDelete:
		change.Value = nil
		return change, nil
	default:
		return change, errcode.Errorf(errcode.InvalidRequest, "there is no operation %d on a setting", setting.Op)
	}
	if setting.Value == nil {
		return change, errcode.Errorf(errcode.InvalidRequest, "the value of %.100q is null: give one, or delete the setting", setting.Name)
	}
	return change, nil
}

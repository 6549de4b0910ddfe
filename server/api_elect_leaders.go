package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller"
	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// Version 1 adds unclean elections, and an error for the whole request.
var electLeadersAPI = api{key: kmsg.ElectLeaders, minVersion: 0, maxVersion: 2, start: control(answerElectLeaders)}

const (
	preferredElection = 0
	uncleanElection   = 1
)

func answerElectLeaders(c *call, request *kmsg.ElectLeadersRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ElectLeadersResponse)
	var partitions []controller.PartitionName
	for _, t := range request.Topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, controller.PartitionName{Topic: t.Topic, Partition: index})
		}
	}
	unclean := request.ElectionType == uncleanElection
	if !unclean && request.ElectionType != preferredElection {
		response.ErrorCode = int16(errcode.InvalidRequest)
		for _, name := range partitions {
			addElection(response, name, errcode.Errorf(errcode.InvalidRequest, "there is no election type %d", request.ElectionType))
		}
		return response
	}
	c.changeWithin(request.TimeoutMillis, func(ctx context.Context) {
		all := request.Topics == nil
		if all {
			image, err := c.broker.controller.CurrentImage(ctx)
			if err != nil {
				response.ErrorCode = int16(errcode.Of(err))
				return
			}
			partitions = dueForElection(image, metadata.ElectLeaders{Unclean: unclean})
		}
		for i, err := range c.broker.controller.ElectLeaders(ctx, partitions, unclean) {
			if !all || errcode.Of(err) != errcode.ElectionNotNeeded {
				addElection(response, partitions[i], err)
			}
		}
	})
	return response
}

func dueForElection(image *metadata.Image, election metadata.ElectLeaders) (due []controller.PartitionName) {
	for _, t := range image.Topics() {
		for index, p := range t.Partitions {
			if election.Needed(p) {
				due = append(due, controller.PartitionName{Topic: t.Name, Partition: int32(index)})
			}
		}
	}
	return due
}

func addElection(response *kmsg.ElectLeadersResponse, name controller.PartitionName, err error) {
	if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != name.Topic {
		response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: name.Topic})
	}
	result := kmsg.ElectLeadersResponseTopicPartition{Partition: name.Partition}
	result.ErrorCode, result.ErrorMessage = describe(err)
	t := &response.Topics[len(response.Topics)-1]
	t.Partitions = append(t.Partitions, result)
}

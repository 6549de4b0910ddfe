package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"millrace/internal/config"
	"millrace/internal/controller/quorum"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

const (
	maxPartitionsPerRequest = 10_000
	// useDefault stands for a partition count or a replication factor that the request leaves open.
	useDefault = -1
	// kafkaMetadataTopic is the name under which Kafka's tools expect its own metadata log.
	kafkaMetadataTopic = "__cluster_metadata"
)

// TopicSpec is one topic of a CreateTopics request.
type TopicSpec struct {
	Name              string
	Partitions        int32 // -1 for the default, and with Assignments
	ReplicationFactor int16 // -1 for the default, and with Assignments
	Assignments       []Assignment
	Config            map[string]string
	// FewestReplicas, unless it is 0, makes a ReplicationFactor of -1 go by the number of brokers even if
	// default.replication.factor is set. The topic is refused if there are too few brokers for that many.
	FewestReplicas int16
}

// Assignment places one partition by hand. The first active replica leads.
type Assignment struct {
	Partition int32
	Replicas  []int32
}

// TopicResult holds the new topic, or else an *errcode.Error.
type TopicResult struct {
	Topic *metadata.Topic
	Err   error
}

// CreateTopics creates the acceptable topics in one log entry, and returns a result for each spec.
// With validateOnly it returns the same results and changes nothing. It does not wait for brokers: see ErrBrokersStarting.
func (a *Admin) CreateTopics(ctx context.Context, specs []TopicSpec, validateOnly bool) []TopicResult {
	results := make([]TopicResult, len(specs))
	if err := a.checkRequestSize(specs); err != nil {
		for i := range results {
			results[i].Err = err
		}
		return results
	}

	var brokersStarting error
	if slices.ContainsFunc(specs, a.goesByBrokerCount) {
		brokersStarting = a.quorum.checkBrokersStarted(ctx) // first, so that the plan's image has all brokers that this has seen
	}
	placer := newPlacer()
	var planned []*metadata.Topic // for each spec, unless none got as far as planning
	errs, image := bulkChange[TopicSpec, *metadata.Topic]{
		plan: func(image *metadata.Image, spec TopicSpec) (*metadata.Topic, error) {
			topic, err := a.planTopic(image, placer, spec)
			planned = append(planned, topic)
			if err == nil && a.goesByBrokerCount(spec) {
				err = brokersStarting
			}
			return topic, err
		},
		command:      func(topics []*metadata.Topic) metadata.Command { return metadata.CreateTopics{Topics: topics} },
		validateOnly: validateOnly,
	}.run(ctx, a.quorum, specs)
	for i, err := range errs {
		results[i].Err = err
		if err == nil {
			// Another request may have deleted the topic already.
			results[i].Topic = cmp.Or(image.TopicByID(planned[i].ID), planned[i])
			if !validateOnly {
				a.warnOfThinCoordinatorTopic(image, planned[i])
			}
		}
	}
	return results
}

// CreateTopicsPatiently is CreateTopics, but waits until ctx ends for brokers that are still starting.
// The topics that need not wait are created at once.
func (a *Admin) CreateTopicsPatiently(ctx context.Context, specs []TopicSpec, validateOnly bool) []TopicResult {
	results := a.CreateTopics(ctx, specs, validateOnly)
	var waiting []TopicSpec
	var places []int
	for i, result := range results {
		if errors.Is(result.Err, ErrBrokersStarting) {
			waiting, places = append(waiting, specs[i]), append(places, i)
		}
	}
	if len(waiting) == 0 {
		return results
	}
	for errors.Is(a.quorum.checkBrokersStarted(ctx), ErrBrokersStarting) {
		if !quorum.Sleep(ctx, maxRetryDelay) {
			break
		}
	}
	if ctx.Err() == nil {
		for i, result := range a.CreateTopicsPatiently(ctx, waiting, validateOnly) {
			results[places[i]] = result
		}
	}
	return results
}

// goesByBrokerCount reports whether neither the request nor the settings say how many replicas a topic gets.
func (a *Admin) goesByBrokerCount(spec TopicSpec) bool {
	leavesOpen := spec.ReplicationFactor == useDefault && len(spec.Assignments) == 0
	return leavesOpen && (spec.FewestReplicas > 0 || a.options.DefaultReplicationFactor == 0)
}

func (a *Admin) replicaCount(image *metadata.Image, spec TopicSpec) int {
	if a.goesByBrokerCount(spec) {
		return max(image.DefaultReplicas(), int(spec.FewestReplicas))
	}
	return int(orDefault(spec.ReplicationFactor, a.options.DefaultReplicationFactor))
}

// checkRequestSize runs before anything is placed, so that a count alone cannot use up memory.
func (a *Admin) checkRequestSize(specs []TopicSpec) error {
	var total int64
	for _, spec := range specs {
		if len(spec.Assignments) > 0 {
			total += int64(len(spec.Assignments))
		} else {
			total += int64(max(orDefault(spec.Partitions, a.options.DefaultPartitions), 0))
		}
	}
	if total > maxPartitionsPerRequest {
		return errcode.Errorf(errcode.PolicyViolation, "the request asks for %d partitions, but one request creates at most %d",
			total, maxPartitionsPerRequest)
	}
	return nil
}

func orDefault[T int16 | int32](requested, byDefault T) T {
	if requested == useDefault {
		return byDefault
	}
	return requested
}

// planTopic checks in Kafka's order, which decides the code when a spec has several faults.
func (a *Admin) planTopic(image *metadata.Image, placer *placer, spec TopicSpec) (*metadata.Topic, error) {
	if spec.Name == kafkaMetadataTopic {
		return nil, errcode.Errorf(errcode.InvalidRequest, "the topic name %s is reserved", kafkaMetadataTopic)
	}
	if err := image.CheckNewTopicName(spec.Name); err != nil {
		return nil, err
	}
	overrides, err := a.settingsAt(image).AlterTopic(nil, config.SetAll(spec.Config))
	if err != nil {
		return nil, err
	}
	overrides, err = keepCompacted(spec.Name, overrides)
	if err != nil {
		return nil, err
	}
	if err := a.checkStorable(image, nil, overrides); err != nil {
		return nil, err
	}
	topic := &metadata.Topic{Name: spec.Name, ID: newTopicID(), Config: overrides}
	if len(spec.Assignments) > 0 {
		topic.Partitions, err = placeByHand(image, spec)
	} else {
		topic.Partitions, err = placer.place(image, nil, int(orDefault(spec.Partitions, a.options.DefaultPartitions)), a.replicaCount(image, spec))
	}
	return topic, err
}

// newTopicID avoids Kafka's reserved ids, whose first half is zero, and ids that read like a command-line option.
func newTopicID() metadata.TopicID {
	for {
		var id metadata.TopicID
		rand.Read(id[:])
		if [8]byte(id[:8]) != [8]byte{} && id.String()[0] != '-' {
			return id
		}
	}
}

// DeleteTopics deletes the topics in one log entry, and returns nil or an *errcode.Error for each id.
func (a *Admin) DeleteTopics(ctx context.Context, ids []metadata.TopicID) []error {
	errs, _ := bulkChange[metadata.TopicID, metadata.TopicID]{
		plan: func(image *metadata.Image, id metadata.TopicID) (metadata.TopicID, error) {
			switch {
			case id == metadata.TopicID{}:
				return id, errcode.Errorf(errcode.InvalidRequest, "the topic id is all zeros, which means none")
			case image.TopicByID(id) == nil:
				return id, metadata.UnknownTopicID(id)
			}
			return id, checkDeletable(image.TopicByID(id).Name)
		},
		command: func(ids []metadata.TopicID) metadata.Command { return metadata.DeleteTopics{IDs: ids} },
	}.run(ctx, a.quorum, ids)
	return errs
}

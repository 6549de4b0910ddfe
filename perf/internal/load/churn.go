package load

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicsPerRequest keeps each request of Churn.GrowTo well within the patience.
const topicsPerRequest = 500

// Churn creates and deletes one topic after another, among others that stay idle. Each has one partition.
type Churn struct {
	Cluster  *Cluster
	Replicas int16

	idleTopics int
}

// GrowTo adds idle topics until there are that many. They are left behind.
func (c *Churn) GrowTo(ctx context.Context, topics int) error {
	for c.idleTopics < topics {
		request := kmsg.NewPtrCreateTopicsRequest()
		for range min(topics-c.idleTopics, topicsPerRequest) {
			c.idleTopics++
			wanted := c.wanted()
			wanted.Topic = fmt.Sprint("millrace-perf-idle-", c.idleTopics)
			request.Topics = append(request.Topics, wanted)
		}
		response, err := request.RequestWith(ctx, c.Cluster.client)
		for i := 0; err == nil && i < len(response.Topics); i++ {
			err = kerr.ErrorForCode(response.Topics[i].ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("create the topics up to number %d: %w", c.idleTopics, err)
		}
		// A broker that serves a later topic has opened these too, and each broker leads a partition of this one.
		later, err := c.Cluster.CreateTopic(ctx, int(c.Replicas))
		if err != nil {
			return err
		}
		if err := later.Delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Churn) wanted() kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{NumPartitions: 1, ReplicationFactor: c.Replicas}
}

// once deletes the topic only when its leader serves it. A broker could otherwise take in both changes at once, and do nothing.
func (c *Churn) once(ctx context.Context) error {
	topic, err := c.Cluster.create(ctx, 1, c.wanted())
	if err != nil {
		return err
	}
	return topic.Delete(ctx)
}

// Run counts each topic that it has created and deleted as a batch.
func (c *Churn) Run(ctx context.Context, window Window) (Sample, error) {
	var count int64
	sample, err := window.measure(func(start time.Time) error {
		for ; count == 0 || time.Since(start) < window.Duration; count++ {
			if err := c.once(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	sample.Batches = count
	return sample, err
}

package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Replicas is how many copies a replicated topic has. Two of them must be in sync for a write.
const Replicas = 3

// isrCheckInterval is long, as a check costs the broker CPU time that is being measured.
var isrCheckInterval = time.Second

// CreateReplicatedTopic is CreateTopic with three replicas. It places them itself, so that on any kind of broker
// the leaders go round the cluster.
func (c *Cluster) CreateReplicatedTopic(ctx context.Context, partitions int) (*Topic, error) {
	brokers, err := c.brokerIDs(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the brokers: %w", err)
	}
	if len(brokers) < Replicas {
		return nil, fmt.Errorf("%d replicas need as many brokers, and the cluster has %d", Replicas, len(brokers))
	}
	wanted := kmsg.CreateTopicsRequestTopic{
		NumPartitions:     -1,
		ReplicationFactor: -1,
		Configs:           []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("2")}},
	}
	for index := range partitions {
		assignment := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(index)}
		for replica := range Replicas {
			assignment.Replicas = append(assignment.Replicas, brokers[(index+replica)%len(brokers)])
		}
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, assignment)
	}
	return c.create(ctx, partitions, wanted)
}

func (c *Cluster) brokerIDs(ctx context.Context) ([]int32, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	var ids []int32
	for _, broker := range response.Brokers {
		ids = append(ids, broker.NodeID)
	}
	slices.Sort(ids)
	return ids, nil
}

// Replicated is Producers on a replicated topic. It fails if an ISR shrinks or a leader changes, as less copying
// would flatter the figures.
type Replicated struct{ Producers }

// Run first has one batch acknowledged on every partition, because followers can take a second to notice a new topic.
func (l Replicated) Run(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	first := Producers{Batch: l.Batch, Connections: len(topic.partitions), Depth: 1}
	if _, err := first.Run(ctx, topic, Window{MaxBytes: int64(first.Connections * len(l.Batch.Bytes))}); err != nil {
		return Sample{}, err
	}
	if err := topic.checkReplicas(ctx); err != nil {
		return Sample{}, err
	}
	var sample Sample
	err := topic.whileReplicasHold(ctx, func() (err error) {
		sample, err = l.Producers.Run(ctx, topic, window)
		return err
	})
	return sample, err
}

func (t *Topic) whileReplicasHold(ctx context.Context, load func() error) error {
	loadEnded, watched := make(chan struct{}), make(chan error)
	go func() { watched <- t.watchReplicas(ctx, loadEnded) }()
	err := load()
	close(loadEnded)
	return errors.Join(err, <-watched)
}

// watchReplicas checks at intervals, and once more at the end.
func (t *Topic) watchReplicas(ctx context.Context, end <-chan struct{}) error {
	for {
		select {
		case <-end:
			return t.checkReplicas(ctx)
		case <-time.After(isrCheckInterval):
			if err := t.checkReplicas(ctx); err != nil {
				return err
			}
		}
	}
}

// checkReplicas asks a leader, as another broker may not have heard of the topic yet.
func (t *Topic) checkReplicas(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	view, err := t.describe(ctx, t.cluster.client.Broker(int(t.partitions[0].leaderID)))
	if err == nil {
		err = t.checkISRs(view)
	}
	if err != nil {
		return fmt.Errorf("check the replicas: %w", err)
	}
	for i, p := range view.partitions {
		if p.Leader != p.Replicas[0] {
			return fmt.Errorf("partition %d is led by broker %d, not by the first of its replicas %v", i, p.Leader, p.Replicas)
		}
		if before := t.partitions[i].leaderEpoch; p.LeaderEpoch != before {
			return fmt.Errorf("the leader epoch of partition %d went from %d to %d", i, before, p.LeaderEpoch)
		}
	}
	return nil
}

func (t *Topic) checkISRs(view layout) error {
	if len(view.partitions) != len(t.partitions) {
		return fmt.Errorf("the topic has %d partitions, not %d", len(view.partitions), len(t.partitions))
	}
	for _, p := range view.partitions {
		if len(p.Replicas) != Replicas || len(p.ISR) != Replicas {
			return fmt.Errorf("partition %d has the replicas %v and the ISR %v, where %d of each are due", p.Partition, p.Replicas, p.ISR, Replicas)
		}
	}
	return nil
}

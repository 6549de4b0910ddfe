// Package load puts load on a broker over the Kafka protocol, and checks everything that comes back.
package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/wire"
)

// patience is how long a broker may stay silent before the load fails.
var patience = 30 * time.Second

func errSilent() error { return fmt.Errorf("the broker has not answered for %v", patience) }

// Cluster does the work around a measurement, where speed does not matter.
type Cluster struct{ client *kgo.Client }

// Connect checks that a broker answers at the address.
func Connect(ctx context.Context, bootstrap string) (*Cluster, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ClientID(wire.ClientID), kgo.DisableClientMetrics())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("no broker answers at %s; name a plaintext listener: %w", bootstrap, err)
	}
	return &Cluster{client}, nil
}

// Close drops the connections.
func (c *Cluster) Close() { c.client.Close() }

// Topic is a topic made for one load.
type Topic struct {
	Name       string
	cluster    *Cluster
	partitions []*partition
}

type partition struct {
	index    int32
	leaderID int32
	addr     string
	ledger
}

// CreateTopic makes a topic with a fresh name and the broker's defaults, and waits until its leaders serve it.
func (c *Cluster) CreateTopic(ctx context.Context, partitions int) (*Topic, error) {
	topic := &Topic{Name: "millrace-perf-" + strings.ToLower(rand.Text()[:10]), cluster: c}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic.Name, NumPartitions: int32(partitions), ReplicationFactor: -1}}
	// An interruption must not leave it unknown whether there is a topic to delete.
	createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	response, err := request.RequestWith(createCtx, c.client)
	for i := 0; err == nil && i < len(response.Topics); i++ {
		err = kerr.ErrorForCode(response.Topics[i].ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("create topic %s: %w", topic.Name, err)
	}
	if err := topic.awaitLeaders(ctx, partitions); err != nil {
		return nil, errors.Join(fmt.Errorf("wait for the leaders of %s: %w", topic.Name, err), topic.Delete(ctx))
	}
	return topic, nil
}

func (t *Topic) awaitLeaders(ctx context.Context, partitions int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := t.findLeaders(ctx, partitions)
		if err == nil {
			err = t.checkEndOffsets(ctx)
		}
		if !kerr.IsRetriable(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (t *Topic) findLeaders(ctx context.Context, partitions int) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.Name}}
	response, err := request.RequestWith(ctx, t.cluster.client)
	if err != nil {
		return err
	}
	addrs := map[int32]string{}
	for _, broker := range response.Brokers {
		addrs[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	t.partitions = nil
	for _, topic := range response.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return err
		}
		for _, p := range topic.Partitions {
			if addr, known := addrs[p.Leader]; known {
				t.partitions = append(t.partitions, &partition{index: p.Partition, leaderID: p.Leader, addr: addr})
			}
		}
	}
	if len(t.partitions) != partitions {
		return kerr.LeaderNotAvailable
	}
	return nil
}

// verify checks, with no request in flight, that the acknowledgements and the broker's record counts agree.
func (t *Topic) verify(ctx context.Context) error {
	for _, p := range t.partitions {
		if !p.balanced() {
			return fmt.Errorf("partition %d: the acknowledged offsets have gaps or repeats", p.index)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return t.checkEndOffsets(ctx)
}

func (t *Topic) checkEndOffsets(ctx context.Context) error {
	for _, p := range t.partitions {
		end, err := t.endOffset(ctx, p)
		if err != nil {
			return fmt.Errorf("partition %d: list offsets: %w", p.index, err)
		}
		if end != p.records {
			return fmt.Errorf("partition %d holds %d records, but %d were acknowledged", p.index, end, p.records)
		}
	}
	return nil
}

func (t *Topic) endOffset(ctx context.Context, p *partition) (int64, error) {
	latest := kmsg.NewListOffsetsRequestTopicPartition()
	latest.Partition, latest.Timestamp = p.index, -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: t.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{latest}}}
	response, err := request.RequestWith(ctx, t.cluster.client.Broker(int(p.leaderID)))
	if err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, errors.New("the reply does not hold the one partition that was asked for")
	}
	result := response.Topics[0].Partitions[0]
	return result.Offset, kerr.ErrorForCode(result.ErrorCode)
}

// Delete removes the topic, even if the context has been cancelled.
func (t *Topic) Delete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{t.Name}
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &t.Name}}
	response, err := request.RequestWith(ctx, t.cluster.client)
	for i := 0; err == nil && i < len(response.Topics); i++ {
		err = kerr.ErrorForCode(response.Topics[i].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("delete topic %s: %w", t.Name, err)
	}
	return nil
}

// Package load puts load on a broker over the Kafka protocol, and checks everything that comes back.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/wire"
)

const (
	retryPause        = 20 * time.Millisecond
	partitionPatience = 100 * time.Millisecond // more for each partition of a new topic
	metadataVersion   = 7                      // the first with leader epochs; the client library picks its own
)

// patience is how long a broker may stay silent before the load fails.
var patience = 30 * time.Second

func errSilent() error { return fmt.Errorf("the broker has not answered for %v", patience) }

// Cluster does the work around a measurement, where speed does not matter.
type Cluster struct {
	client *kgo.Client
	tls    *tls.Config // nil for plaintext
}

// Connect checks that a broker answers at the address.
func Connect(ctx context.Context, bootstrap string) (*Cluster, error) {
	return ConnectWith(ctx, bootstrap, nil)
}

// ConnectWith is Connect with TLS, unless config is nil. Only Producers and Fetchers can load such a cluster.
func ConnectWith(ctx context.Context, bootstrap string, config *tls.Config) (*Cluster, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ClientID(wire.ClientID), kgo.DisableClientMetrics(), kgo.DialTLSConfig(config))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("no broker answers at %s; name a plaintext listener: %w", bootstrap, err)
	}
	return &Cluster{client, config}, nil
}

// Reconnect forgets the connections to a broker that has been restarted. The next request makes a new one.
func (c *Cluster) Reconnect() error {
	client, err := kgo.NewClient(c.client.Opts()...)
	if err != nil {
		return err
	}
	c.client.Close()
	c.client = client
	return nil
}

// Close drops the connections.
func (c *Cluster) Close() { c.client.Close() }

// Topic is a topic made for one load.
type Topic struct {
	Name       string
	cluster    *Cluster
	partitions []*partition
	identities []*identity // of its idempotent producers
}

// partition has the leader that it had when the topic was new.
type partition struct {
	index       int32
	leaderID    int32
	leaderEpoch int32
	addr        string
	tls         *tls.Config // nil for plaintext
	ledger
}

// Setting is one of a topic's settings.
type Setting struct{ Name, Value string }

// CreateTopic makes a topic with a fresh name and the broker's defaults, and waits until its leaders serve it.
func (c *Cluster) CreateTopic(ctx context.Context, partitions int) (*Topic, error) {
	return c.CreateTopicWith(ctx, partitions)
}

// CreateTopicWith is CreateTopic with some settings.
func (c *Cluster) CreateTopicWith(ctx context.Context, partitions int, settings ...Setting) (*Topic, error) {
	wanted := kmsg.CreateTopicsRequestTopic{NumPartitions: int32(partitions), ReplicationFactor: -1}
	for _, setting := range settings {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting.Name, Value: &setting.Value})
	}
	return c.create(ctx, partitions, wanted)
}

// CreateTopics asks for all the topics before it waits for any. After a failure it leaves them behind.
func (c *Cluster) CreateTopics(ctx context.Context, count, partitions int) (topics []*Topic, err error) {
	for range count {
		topic, err := c.askFor(ctx, kmsg.CreateTopicsRequestTopic{NumPartitions: int32(partitions), ReplicationFactor: -1})
		if err != nil {
			return nil, err
		}
		topics = append(topics, topic)
	}
	for _, topic := range topics {
		if err := topic.awaitLeaders(ctx, partitions); err != nil {
			return nil, err
		}
	}
	return topics, nil
}

func (c *Cluster) create(ctx context.Context, partitions int, wanted kmsg.CreateTopicsRequestTopic) (*Topic, error) {
	topic, err := c.askFor(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if err := topic.awaitLeaders(ctx, partitions); err != nil {
		return nil, errors.Join(err, topic.Delete(ctx))
	}
	return topic, nil
}

func (c *Cluster) askFor(ctx context.Context, wanted kmsg.CreateTopicsRequestTopic) (*Topic, error) {
	topic := &Topic{Name: "millrace-perf-" + strings.ToLower(rand.Text()[:10]), cluster: c}
	wanted.Topic = topic.Name
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{wanted}
	// An interruption must not leave it unknown whether there is a topic to delete.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	response, err := request.RequestWith(ctx, c.client)
	for i := 0; err == nil && i < len(response.Topics); i++ {
		err = kerr.ErrorForCode(response.Topics[i].ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("create topic %s: %w", topic.Name, err)
	}
	return topic, nil
}

func (t *Topic) awaitLeaders(ctx context.Context, partitions int) error {
	err := retry(ctx, patience+time.Duration(partitions)*partitionPatience, kerr.IsRetriable, func(ctx context.Context) error {
		if err := t.findLeaders(ctx, partitions); err != nil {
			return err
		}
		return t.checkEndOffsets(ctx)
	})
	if err != nil {
		return fmt.Errorf("wait for the leaders of %s: %w", t.Name, err)
	}
	return nil
}

// retry repeats attempt while it fails in a way that may pass, until the limit. The pauses grow to a fiftieth of
// the time spent, so that a long wait takes little from the broker.
func retry(ctx context.Context, limit time.Duration, isRetriable func(error) bool, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for start := time.Now(); ; {
		err := attempt(ctx)
		if err == nil || !isRetriable(err) {
			return err
		}
		if stopped := sleep(ctx, max(retryPause, time.Since(start)/50)); stopped != nil {
			return errors.Join(stopped, err)
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}

// layout is one broker's view of a topic.
type layout struct {
	addrs      map[int32]string                      // of the live brokers
	partitions []kmsg.MetadataResponseTopicPartition // in order
}

func (t *Topic) describe(ctx context.Context, broker kmsg.Requestor) (layout, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Version = metadataVersion
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.Name}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return layout{}, err
	}
	if len(response.Topics) != 1 {
		return layout{}, errors.New("the Metadata reply does not hold the one topic that was asked for")
	}
	view := layout{addrs: map[int32]string{}, partitions: response.Topics[0].Partitions}
	for _, broker := range response.Brokers {
		view.addrs[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	slices.SortFunc(view.partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	return view, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (t *Topic) findLeaders(ctx context.Context, partitions int) error {
	view, err := t.describe(ctx, t.cluster.client)
	if err != nil {
		return err
	}
	t.partitions = nil
	for _, p := range view.partitions {
		if addr, known := view.addrs[p.Leader]; known {
			t.partitions = append(t.partitions, &partition{index: p.Partition, leaderID: p.Leader, leaderEpoch: p.LeaderEpoch, addr: addr, tls: t.cluster.tls})
		}
	}
	if len(t.partitions) != partitions {
		return kerr.LeaderNotAvailable
	}
	return nil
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

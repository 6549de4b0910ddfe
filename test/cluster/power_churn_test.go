package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/storage/logformat"
)

// churn is the chore of creating, filling and deleting topics under the same few names. It goes by their ids.
type churn struct {
	topics  map[string]*churnedTopic // by name
	deleted map[[16]byte]bool
	sent    int
}

type churnedTopic struct {
	kafkatest.Topic
	acknowledged []acknowledgement
	doomed       bool // its deletion is in doubt
}

var churnedNames = []string{"churn-a", "churn-b", "churn-c"}

func newChurn() *churn {
	return &churn{topics: map[string]*churnedTopic{}, deleted: map[[16]byte]bool{}}
}

func (c *churn) step(ctx context.Context, client *kgo.Client) error {
	name := churnedNames[rand.IntN(len(churnedNames))]
	switch topic := c.topics[name]; {
	case topic == nil:
		return c.create(ctx, client, name)
	case topic.doomed || len(topic.acknowledged) > rand.IntN(20):
		return c.remove(ctx, client, topic)
	default:
		return c.write(ctx, client, topic)
	}
}

func (c *churn) create(ctx context.Context, client *kgo.Client, name string) error {
	reply, err := kafkatest.CreateTopicsRequest(7, name, 1).RequestWith(ctx, client)
	if err != nil {
		return err
	}
	id, err := reply.Topics[0].TopicID, kerr.ErrorForCode(reply.Topics[0].ErrorCode)
	if earlierAttemptSucceeded := errors.Is(err, kerr.TopicAlreadyExists); earlierAttemptSucceeded {
		var described kmsg.MetadataResponseTopic
		described, err = lookUp(ctx, client, name)
		id = described.TopicID
	}
	if err != nil {
		return err
	}
	if c.deleted[id] {
		return fmt.Errorf("a broker still shows the deleted %s", name)
	}
	c.topics[name] = &churnedTopic{Topic: kafkatest.Topic{Name: name, ID: id}}
	return nil
}

func lookUp(ctx context.Context, client *kgo.Client, name string) (kmsg.MetadataResponseTopic, error) {
	reply, err := kafkatest.MetadataRequest(12, name).RequestWith(ctx, client)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	return reply.Topics[0], kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}

func (c *churn) remove(ctx context.Context, client *kgo.Client, topic *churnedTopic) error {
	topic.doomed = true
	request := &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.ID}}, TimeoutMillis: 5000}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(reply.Topics[0].ErrorCode); err != nil && !errors.Is(err, kerr.UnknownTopicID) {
		return err
	}
	c.deleted[topic.ID] = true
	delete(c.topics, topic.Name)
	return nil
}

// write sends its own request, since the client's producer remembers a topic's first id.
func (c *churn) write(ctx context.Context, client *kgo.Client, topic *churnedTopic) error {
	described, err := lookUp(ctx, client, topic.Name)
	if err != nil {
		return err
	}
	c.sent++
	value := fmt.Sprintf("%x record %d", topic.ID, c.sent)
	leader := client.Broker(int(described.Partitions[0].Leader))
	reply, err := leader.Request(ctx, kafkatest.ProduceRequest(13, topic.Topic, 0, kafkatest.Values(value).Bytes()))
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(produced(reply).ErrorCode); err != nil {
		return err
	}
	topic.acknowledged = append(topic.acknowledged, acknowledgement{value, produced(reply).BaseOffset})
	return nil
}

func (c *churn) audit(cl *cluster, found findings) {
	cl.t.Helper()
	for _, name := range churnedNames {
		id := cl.witnesses()[0].describe(name).TopicID
		switch topic := c.topics[name]; {
		case c.deleted[id]:
			found.note(returned, "%s is back with id %x", name, id)
		case topic == nil || topic.doomed:
		case id != topic.ID:
			found.note(lost, "%s has id %x, and was created with %x", name, id, topic.ID)
		default:
			log := cl.readBack(topic.Topic, 0, 0)
			log.auditKept(topic.acknowledged, 0, lost, found)
			for offset, value := range log.values {
				if !strings.HasPrefix(value, fmt.Sprintf("%x", id)) {
					found.note(returned, "%s, whose id is %x, has %q at %d", log.name, id, value, offset)
				}
			}
		}
	}
}

// finish deletes the topics, and requires that no folder is left of them or of their forerunners.
func (c *churn) finish(cl *cluster) {
	cl.t.Helper()
	await(cl.t, func() error {
		var left []string
		cl.witnesses()[0].conn().Do(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: churnedNames, TimeoutMillis: 5000})
		for _, n := range cl.nodes {
			folders, err := filepath.Glob(filepath.Join(n.dataDir()+"*", "churn-*"))
			must(cl.t, err)
			left = append(left, slices.DeleteFunc(folders, isNamelessStray)...)
		}
		return differs("folders of deleted topics", left, nil)
	})
	cl.t.Logf("checked %d deleted topics", len(c.deleted))
}

// isNamelessStray tells a folder that lost power before its topic id was synced. If its topic is deleted before the broker
// is back, nothing says whose it was, and the broker is right to set it aside.
func isNamelessStray(folder string) bool {
	_, err := logformat.ReadTopicID(folder)
	hasNoID := errors.Is(err, os.ErrNotExist) || errors.Is(err, logformat.ErrNoTopicID)
	return hasNoID && strings.HasSuffix(folder, logformat.StrayFolderSuffix)
}

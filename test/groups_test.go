package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

const groupID, groupTopic = "readers", "events"

var groupPartitions = []int32{0, 1, 2, 3}

// A groupClient reads groupTopic as a member of groupID and commits, until its context ends. Then it leaves.
// Where the group has no offset, it starts at the earliest.
type groupClient struct {
	protocol string // classic or consumer
	run      func(ctx context.Context, addr string, deliver func(value string)) error
}

// groupRun is a broker with a group's members. Records come in waves of one for each partition.
type groupRun struct {
	t      *testing.T
	broker *harness.Broker
	conn   *kafkatest.Conn
	topic  kafkatest.Topic
	waves  int64

	mu      sync.Mutex
	readers map[string][]string // the members that got each value
}

func newGroupRun(t *testing.T) *groupRun {
	r := &groupRun{t: t, readers: map[string][]string{}}
	r.broker = harness.Standalone(t, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1",
		"group.consumer.heartbeat.interval.ms=200", "group.consumer.min.heartbeat.interval.ms=200").Start(t)
	r.conn = kafkatest.Dial(t, r.broker.Addr)
	r.topic = r.conn.CreateTopic(groupTopic, int32(len(groupPartitions)))
	return r
}

// start returns the function that stops the member.
func (r *groupRun) start(name string, client groupClient) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	addr := r.broker.Addr
	var running sync.WaitGroup
	running.Go(func() {
		err := client.run(ctx, addr, func(value string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.readers[value] = append(r.readers[value], name)
		})
		if ctx.Err() == nil {
			r.t.Errorf("the %s member has ended: %v", name, err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func waveValue(wave int64, partition int32) string { return fmt.Sprint(wave, "-", partition) }

// wave sends a wave, and returns who has read it, with a name for each delivery.
func (r *groupRun) wave() (names []string) {
	r.t.Helper()
	for _, partition := range groupPartitions {
		r.conn.Append(r.topic, partition, kafkatest.Values(waveValue(r.waves, partition)))
	}
	for _, partition := range groupPartitions {
		kafkatest.Eventually(r.t, "a member reads "+waveValue(r.waves, partition), func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			readers := r.readers[waveValue(r.waves, partition)]
			names = append(names, readers...)
			return len(readers) > 0
		})
	}
	r.waves++
	slices.Sort(names)
	return names
}

// awaitShares sends waves until one is read just so and the group has committed it.
func (r *groupRun) awaitShares(protocol string, names ...string) {
	r.t.Helper()
	kafkatest.Eventually(r.t, fmt.Sprint("the partitions go to ", names), func() bool {
		time.Sleep(50 * time.Millisecond)
		return slices.Equal(r.wave(), names)
	})
	kafkatest.Eventually(r.t, "the group commits", func() bool {
		return slices.Equal(r.conn.Committed(groupID, r.topic, groupPartitions...), slices.Repeat([]int64{r.waves}, len(groupPartitions)))
	})
	if listed := r.conn.Do(&kmsg.ListGroupsRequest{Version: 5}).(*kmsg.ListGroupsResponse).Groups; len(listed) != 1 || listed[0].GroupType != protocol {
		r.t.Fatalf("the groups are %+v, want one of the %s protocol", listed, protocol)
	}
}

// testGroup has a second member take half of the partitions from the first, and then all. Once the broker has been
// killed, a third goes on from the committed offsets. With clients of both protocols, the group migrates while it runs.
func testGroup(t *testing.T, first, second groupClient) {
	t.Parallel()
	r := newGroupRun(t)
	stopFirst := r.start("first", first)
	r.awaitShares(first.protocol, "first", "first", "first", "first")
	stopSecond := r.start("second", second)
	r.awaitShares(max(first.protocol, second.protocol), "first", "first", "second", "second") // one consumer makes it a consumer group
	stopFirst()
	r.awaitShares(second.protocol, "second", "second", "second", "second")
	stopSecond()

	r.broker.Kill()
	r.broker.Restart()
	r.conn, r.readers = kafkatest.Dial(t, r.broker.Addr), map[string][]string{}
	stopThird := r.start("third", first)
	r.awaitShares(first.protocol, "third", "third", "third", "third")
	stopThird()
	if len(r.readers) != len(groupPartitions) {
		t.Errorf("after the restart, committed records were read again: %v", r.readers)
	}
}

func TestGroupsWithFranzGo(t *testing.T) {
	for name, client := range map[string]groupClient{
		"range":              franzGoMember("classic", kgo.RangeBalancer()),
		"round robin":        franzGoMember("classic", kgo.RoundRobinBalancer()),
		"sticky":             franzGoMember("classic", kgo.StickyBalancer()),
		"cooperative sticky": franzGoMember("classic", kgo.CooperativeStickyBalancer()),
		"server's uniform":   franzGoMember("consumer", kgo.StickyBalancer()),
		"server's range":     franzGoMember("consumer", kgo.RangeBalancer()),
		"regular expression": franzGoMember("consumer", kgo.StickyBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^ev.*")),
	} {
		t.Run(name, func(t *testing.T) { testGroup(t, client, client) })
	}
	consumer := franzGoMember("consumer", kgo.StickyBalancer())
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run("upgrade from "+name, func(t *testing.T) { testGroup(t, franzGoMember("classic", balancer), consumer) })
		t.Run("downgrade to "+name, func(t *testing.T) { testGroup(t, consumer, franzGoMember("classic", balancer)) })
	}
}

func TestGroupsWithSarama(t *testing.T) {
	t.Parallel()
	for _, version := range []sarama.KafkaVersion{sarama.V0_10_2_0, sarama.DefaultVersion} {
		t.Run(version.String(), func(t *testing.T) { testGroup(t, saramaMember(version), saramaMember(version)) })
	}
}

func TestGroupsWithKafkaGo(t *testing.T) { testGroup(t, kafkaGoMember, kafkaGoMember) }

func franzGoMember(protocol string, balancer kgo.GroupBalancer, more ...kgo.Opt) groupClient {
	return groupClient{protocol, func(ctx context.Context, addr string, deliver func(string)) error {
		options := []kgo.Opt{
			kgo.SeedBrokers(addr), kgo.ConsumerGroup(groupID), kgo.ConsumeTopics(groupTopic), kgo.Balancers(balancer),
			kgo.HeartbeatInterval(200 * time.Millisecond), kgo.AutoCommitInterval(100 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond),
		}
		if protocol == "consumer" {
			options = append(options, kgo.ServerSideBalancer())
		}
		client, err := kgo.NewClient(append(options, more...)...)
		if err != nil {
			return err
		}
		defer client.Close()
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { deliver(string(r.Value)) })
		}
		return nil
	}}
}

type saramaHandler func(value string)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (deliver saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		deliver(string(m.Value))
		session.MarkMessage(m, "")
	}
	return nil
}

func saramaMember(version sarama.KafkaVersion) groupClient {
	return groupClient{"classic", func(ctx context.Context, addr string, deliver func(string)) error {
		config := sarama.NewConfig()
		config.Version, config.Consumer.Offsets.Initial = version, sarama.OffsetOldest
		group, err := sarama.NewConsumerGroup([]string{addr}, groupID, config)
		if err != nil {
			return err
		}
		for err == nil && ctx.Err() == nil {
			err = group.Consume(ctx, []string{groupTopic}, saramaHandler(deliver))
		}
		return errors.Join(err, group.Close())
	}}
}

var kafkaGoMember = groupClient{"classic", func(ctx context.Context, addr string, deliver func(string)) error {
	// Close sits out the last long poll.
	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{addr}, GroupID: groupID, Topic: groupTopic, MaxWait: 500 * time.Millisecond})
	for {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return errors.Join(err, reader.Close())
		}
		deliver(string(m.Value))
		_ = reader.CommitMessages(ctx, m) // one that a rebalance overtakes is made up for by the next
	}
}}

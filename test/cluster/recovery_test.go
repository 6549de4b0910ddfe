package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

const recoverCommand = "millrace recover /etc/millrace/server.properties"

var recoverable = append(slices.Clone(patient), "offsets.topic.num.partitions=3", "new.broker.wait.ms=0")

func TestTheRunbookFromASurvivor(t *testing.T) {
	t.Parallel()
	authority := kafkatest.NewAuthority(t)
	c, trust := newCluster(t, threeCombined, recoverable...), authority.Config(nil)
	c.secureByTheManual(authority)
	c.start(c.nodes...)
	c.admitOrdinaryUser()
	survivor := c.node(1)
	topics := []kafkatest.Topic{c.createTopic([]int32{1, 2, 3}), c.createTopic([]int32{2, 3, 1}), c.createTopic([]int32{3, 1, 2})}
	var values []string
	asUser := []kgo.Opt{kgo.DialTLSConfig(trust), kgo.SASL(ordinaryUser.SASL())}
	asAdmin := []kgo.Opt{kgo.DialTLSConfig(trust), kgo.SASL(manualsAdmin.SASL())}
	writeToEach := func(count int) {
		var records []*kgo.Record
		for range count {
			value := fmt.Sprint("record ", len(values))
			values = append(values, value)
			for _, topic := range topics {
				records = append(records, &kgo.Record{Topic: topic.Name, Value: []byte(value)})
			}
		}
		c.withClient(asUser, func(ctx context.Context, client *kgo.Client) { must(t, client.ProduceSync(ctx, records...).FirstErr()) })
	}
	writeToEach(500)
	c.commitOffsets(asAdmin, topics, 321)
	acls := survivor.countACLsAndQuotas()
	c.awaitVoters(1, 2, 3)

	r := c.runbook("--tls-ca", authority.TrustStore(), "--user", manualsAdmin.Name)
	r.password = manualsAdmin.Password
	r.requireRefused(survivor, recoverCommand, "in use")
	user := c.runbook("--tls-ca", authority.TrustStore(), "--user", ordinaryUser.Name)
	user.password = ordinaryUser.Password
	user.requireRefused(survivor, "millrace cluster backup metadata.backup", "lacks the right on the cluster")

	c.node(2).destroy()
	c.node(3).destroy()
	requireSays(t, r.follow("Backing up the metadata", survivor), "4 topics with 6 partitions, 1 user and 2 ACLs", "The quorum does not answer")
	requireSays(t, r.follow("From a survivor", survivor), "What may be lost", "Node 1 becomes the only voter")
	requireSays(t, r.do(survivor, "millrace cluster recovery"), "brokers 2,3")
	c.start(c.node(2), c.node(3))
	requireSays(t, r.follow("Bringing the cluster back", survivor, "--give-up"), "State             finished")

	c.awaitVoters(1, 2, 3)
	c.await(kafkatest.Topic{Name: "__consumer_offsets"}, allInSync)
	for _, topic := range topics {
		c.await(topic, inSync(1, 2, 3))
	}
	requireEqual(t, "folders that were kept", len(survivor.kept("metadata.replaced.*")), 1)

	// All is back on the other two, which are a quorum without the survivor.
	survivor.destroy()
	writeToEach(10)
	for _, topic := range topics {
		c.node(c.await(topic, ledByOtherThan(1)).LeaderID).awaitServed(topic, values...)
	}
	c.requireOffsets(asAdmin, topics, 321)
	requireEqual(t, "ACLs and quotas", c.node(2).countACLsAndQuotas(), acls)
}

func TestTheRunbookFromABackup(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{controllerOnly, controllerOnly, controllerOnly, brokerOnly, brokerOnly, brokerOnly},
		append(slices.Clone(recoverable), "log.retention.check.interval.ms=100")...)
	r, four, five, six := c.runbook(), c.node(4), c.node(5), c.node(6)
	stale, moved, grown := c.createTopic([]int32{4, 5, 6}, "unclean.leader.election.enable=true"), c.createTopic([]int32{4}), c.createTopic([]int32{5})
	shortLived, deleted := c.createTopic([]int32{5}, "retention.ms=1"), c.createTopic([]int32{5})
	four.write(stale, acksAll, "before")
	four.write(moved, acksAll, "before")
	four.conn().StoreUser(ordinaryUser)
	r.follow("Backing up the metadata", four)
	info, err := os.Stat(r.backup)
	must(t, err)
	requireEqual(t, "the backup's mode", info.Mode().Perm(), 0o600)

	// The backup knows nothing of what follows.
	seven := c.add(7, brokerOnly)
	c.start(seven)
	requireCode(t, "reassign", four.reassign(moved, 7), nil)
	c.await(moved, placedOn(7), ledBy(7))
	seven.write(moved, acksAll, "after")
	later := c.createTopic([]int32{6, 5})
	six.write(later, acksAll, "after")
	requireCode(t, "add a partition", five.createPartitions(grown.Name, 2, []int32{6}), nil)
	c.withClient(nil, func(ctx context.Context, client *kgo.Client) {
		must(t, client.ProduceSync(ctx, &kgo.Record{Topic: grown.Name, Partition: 1, Value: []byte("after")}).FirstErr())
	})
	r.do(five, "millrace topic alter "+shortLived.Name+" --set retention.ms=-1")
	five.write(shortLived, acksAll, "after")
	five.deleteTopic(deleted.Name)
	five.awaitDropped(deleted)
	c.commitOffsets(nil, []kafkatest.Topic{stale, later}, 1)
	four.stop()
	before := c.await(stale, ledBy(5), inSync(5, 6))
	five.write(stale, acksAll, "after")
	lastProducer := five.newProducerID()

	for _, id := range []int32{1, 2, 3} {
		c.node(id).destroy()
	}
	r.requireRefused(c.node(1), recoverCommand, "holds no metadata log")
	r.follow("From a backup", c.node(1))
	for _, n := range []*node{five, six, seven} {
		n.awaitStopsSaying("the metadata quorum was rebuilt")
	}

	// The broker that the backup takes for the leader comes first, and the one that it does not know comes last.
	c.start(four)
	c.await(stale, ledBy(noLeader))
	c.start(five, six, c.node(2), c.node(3))
	c.await(moved, ledBy(noLeader))
	requireSays(t, r.do(four, "millrace cluster recovery"), "brokers 7")
	r.requireRefused(four, "millrace cluster recovery --finish", "waits for the brokers 7")
	c.start(seven)

	after := c.await(stale, ledByOtherThan(4), inSync(4, 5, 6))
	c.node(after.LeaderID).awaitServed(stale, "before", "after")
	c.await(moved, placedOn(7), ledBy(7))
	seven.awaitServed(moved, "before", "after")
	c.node(c.await(later, inSync(5, 6)).LeaderID).awaitServed(later, "after")
	await(t, func() error {
		return six.serves(kafkatest.FetchRequest(12, grown, 1, 0), "after")
	})
	c.requireOffsets(nil, []kafkatest.Topic{stale, later}, 1)
	requireEqual(t, "users", len(four.conn().Do(&kmsg.DescribeUserSCRAMCredentialsRequest{}).(*kmsg.DescribeUserSCRAMCredentialsResponse).Results), 1)
	if after.LeaderEpoch <= before.LeaderEpoch || five.newProducerID() <= lastProducer+1000 {
		t.Errorf("an epoch or a producer id has gone back: %+v after %+v", after, before)
	}
	requireSays(t, r.do(four, "millrace cluster recovery"), later.Name, "__consumer_offsets", deleted.Name+"  deleting")
	five.awaitServed(shortLived, "after")

	r.follow("Bringing the cluster back", four, "--give-up")
	c.awaitVoters(1, 2, 3)
	await(t, func() error { // by the backup's retention, which nobody has raised again
		return differs("the answer to a fetch", fetched(five.conn().Do(fetchAll(shortLived))).ErrorCode, kerr.OffsetOutOfRange.Code)
	})
	for _, n := range c.nodes {
		requireEqual(t, fmt.Sprint("strays on ", n), n.kept("*-stray"), nil)
	}
}

// The same backup serves every round, so each recovery has to rise above what the one before has used.
func TestClientsWorkOnThroughRecoveries(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeBrokers, recoverable...)
	r, controller := c.runbook(), c.node(4)
	brokers := c.except(controller)
	r.follow("Backing up the metadata", brokers[0])
	topic := c.spreadTopic("unknown-to-the-backup", 3, 3)
	load := c.startLoad(topic)
	rounds := 1
	if *harness.Long {
		rounds = 6
	}
	for round := range rounds {
		load.awaitProgress()
		behind := brokers[round%len(brokers)]
		behind.kill()
		load.awaitProgress()
		controller.destroy()
		r.follow("From a backup", controller)
		for _, n := range c.where(func(n *node) bool { return n != controller && n != behind }) {
			n.awaitStopsSaying("the metadata quorum was rebuilt")
		}
		c.start(behind)
		c.repair()
		c.await(topic, inSync(1, 2, 3))
	}
	load.awaitProgress()
	load.finish()
	load.requireSound(brokers...)
}

func TestTheOldQuorumIsShutOut(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{combined, controllerOnly, controllerOnly, brokerOnly, brokerOnly}, recoverable...)
	r, recovered, old, givenUp, faithful := c.runbook(), c.node(1), []*node{c.node(2), c.node(3)}, c.node(4), c.node(5)
	topic := c.createTopic([]int32{4, 1}, "min.insync.replicas=1")
	givenUp.write(topic, acksAll, "on both")
	recovered.stop()
	c.await(topic, inSync(4))
	c.spreadTopic("by-the-other-two", 1, 1)
	r.requireRefused(recovered, recoverCommand, "leads a quorum that works")
	givenUp.write(topic, acksAll, "on one")
	c.killAll()

	_, stderr, status := harness.Tool(t, append([]string{"recover"}, recovered.settingsAsFlags()...)...)
	requireEqual(t, "the status without --yes", status, 1)
	requireSays(t, stderr, "What may be lost", "add --yes")
	requireEqual(t, "folders that were kept", recovered.kept("metadata.*"), nil)
	// What an interrupted run leaves does not stand in the way, and neither does a whole one.
	must(t, os.MkdirAll(filepath.Join(recovered.dataDir(), "metadata.new.tmp", "snapshots", "9-9-9"), 0o755))
	r.do(recovered, recoverCommand)
	r.follow("From a survivor", recovered)
	c.start(faithful)
	r.follow("Bringing the cluster back", recovered, "add-voter")
	c.await(topic, ledBy(1))
	recovered.write(topic, acksAll, "since")

	// The old majority elects a leader while it cannot reach the others. A broker that has met the new quorum does not follow it.
	recovered.kill()
	faithful.kill()
	for _, n := range old {
		n.spawn()
	}
	for _, n := range old {
		n.process.AwaitReady()
	}
	faithful.spawn()
	for _, n := range old {
		n.awaitStopsSaying("the metadata quorum was rebuilt")
		n.spawn()
	}
	for _, n := range old {
		await(t, func() error { return n.hasLogged("waiting for the metadata quorum") })
		requireEqual(t, "old logs that were kept", len(n.kept("metadata.replaced.*")), 1)
	}
	if faithful.hasLogged("msg=ready") == nil {
		t.Fatalf("the broker has followed the old quorum:\n%s", faithful.process.Log())
	}

	recovered.spawn()
	givenUp.spawn()
	for _, n := range c.nodes {
		n.process.AwaitReady()
	}
	r.follow("Bringing the cluster back", recovered, "--give-up")
	c.awaitVoters(1, 2, 3)
	c.await(topic, inSync(1, 4))
	givenUp.awaitStored(topic, "on both", "since")
	givenUp.requireStrayWith(topic, "on one")
}

func TestABrokerThatIsGivenUpAfterItsReportKeepsItsRecords(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{brokerOnly, brokerOnly, controllerOnly}, append(slices.Clone(recoverable), withAdmin)...)
	r, ahead, behind := c.runbook(), c.node(1), c.node(2)
	topic := c.createTopic([]int32{1, 2})
	ahead.write(topic, acksAll, "on both")
	behind.stop()
	ahead.write(topic, acksAll, "on one")
	c.killAll()
	r.follow("From a survivor", c.node(3))
	c.start(ahead)
	ahead.kill()
	await(t, func() error { return c.node(3).hasLogged("fenced a broker") })
	c.start(behind)
	c.await(topic, ledBy(noLeader))
	r.requireRefused(behind, "millrace cluster recovery --give-up 2", "does not wait for broker 2")
	// It has said where the committed records end, so their loss takes the operator's word.
	requireSays(t, r.do(behind, "millrace cluster recovery --give-up 1"), "a missing replica back, or an unclean election")
	r.do(behind, "millrace cluster elect --unclean "+topic.Name)
	c.await(topic, ledBy(2))
	c.start(ahead)
	c.await(topic, inSync(1, 2))
	ahead.requireStrayWith(topic, "on one")

	behind.awaitAnswer("/metrics", http.StatusOK, "millrace_recovery_unfinished 1")
	r.do(behind, "millrace cluster recovery --finish")
	behind.awaitAnswer("/metrics", http.StatusOK, "millrace_recovery_unfinished 0")
}

func (n *node) requireStrayWith(topic kafkatest.Topic, value string) {
	t := n.cluster.t
	t.Helper()
	segments := n.kept(topic.Name + "-0.*-stray/*.log")
	requireEqual(t, "segments of strays", len(segments), 1)
	content, err := os.ReadFile(segments[0])
	must(t, err)
	requireEqual(t, "the stray has "+value, strings.Contains(string(content), value), true)
}

func (n *node) newProducerID() int64 {
	response := n.conn().Do(kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse)
	requireCode(n.cluster.t, "a producer id", response.ErrorCode, nil)
	return response.ProducerID
}

func (c *cluster) withClient(options []kgo.Opt, use func(context.Context, *kgo.Client)) {
	c.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.witnesses()[0].addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, options...)...)
	must(c.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*kafkatest.Patience)
	defer cancel()
	use(ctx, client)
}

// recoveredGroups are enough to reach each partition of the offsets' topic.
var recoveredGroups = []string{"a", "b", "c"}

func (c *cluster) commitOffsets(options []kgo.Opt, topics []kafkatest.Topic, offset int64) {
	c.withClient(options, func(ctx context.Context, client *kgo.Client) {
		for _, group := range recoveredGroups {
			request := kmsg.NewPtrOffsetCommitRequest()
			request.Group = group
			request.Topics = collect(topics, func(topic kafkatest.Topic) kmsg.OffsetCommitRequestTopic {
				return kmsg.OffsetCommitRequestTopic{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}
			})
			await(c.t, func() error {
				response, err := request.RequestWith(ctx, client)
				if err != nil {
					return err
				}
				return errors.Join(collect(response.Topics, func(t kmsg.OffsetCommitResponseTopic) error { return kerr.ErrorForCode(t.Partitions[0].ErrorCode) })...)
			})
		}
	})
}

func (c *cluster) requireOffsets(options []kgo.Opt, topics []kafkatest.Topic, offset int64) {
	c.withClient(options, func(ctx context.Context, client *kgo.Client) {
		for _, group := range recoveredGroups {
			request := kmsg.NewPtrOffsetFetchRequest()
			request.Group = group
			await(c.t, func() error {
				response, err := request.RequestWith(ctx, client)
				if err != nil {
					return err
				}
				offsets := collect(response.Topics, func(t kmsg.OffsetFetchResponseTopic) int64 { return t.Partitions[0].Offset })
				return differs("the offsets of group "+group, offsets, slices.Repeat([]int64{offset}, len(topics)))
			})
		}
	})
}

func TestATopicThatWasCreatedAgainOutlivesALeftover(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{brokerOnly, brokerOnly, controllerOnly}, recoverable...)
	r, absent, present := c.runbook(), c.node(1), c.node(2)
	old, rotten := c.createTopic([]int32{1}), c.createTopic([]int32{1, 2})
	absent.write(old, acksAll, "old")
	absent.write(rotten, acksAll, "kept")
	r.follow("Backing up the metadata", present)
	absent.stop()
	present.deleteTopic(old.Name)
	again := c.spreadTopic(old.Name, 1, 1)
	present.write(again, acksAll, "new")
	c.killAll()
	// An id that has rotted into another is no topic that was created again.
	otherID := rotten.ID
	otherID[3] ^= 1
	idFile := filepath.Join(present.partitionDir(rotten, 0), "partition.metadata")
	must(t, os.WriteFile(idFile, fmt.Appendf(nil, "version: 0\ntopic_id: %s\n", base64.RawURLEncoding.EncodeToString(otherID[:])), 0o644))

	c.node(3).wipe()
	r.follow("From a backup", c.node(3))
	c.start(absent)
	c.start(present)
	c.await(again, ledBy(2))
	present.awaitServed(again, "new")
	await(t, func() error { return absent.hasLogged("set aside a folder") })
	absent.requireStrayWith(old, "old")
	c.node(c.await(rotten, inSync(1, 2)).LeaderID).awaitServed(rotten, "kept")
}

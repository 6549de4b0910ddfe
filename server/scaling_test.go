//go:build invariants

package server_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/sys/tally"
	"millrace/server"
)

// These tests count what a request costs in passing between threads, with more handlers than the machine needs to have CPUs.
// With -v they print the counts.

var handlerCounts = []int{1, 8, 64}

const (
	scalingPartitions = 64
	countedRequests   = 64

	// chores is what the broker's own timers may add to each request's counts.
	chores = 0.5
	// A message is written on both threads, and so are its slot in the ring, the ring's tail, the receiver's
	// sleeping flag and the lock of its wake-up. A partition's part of a request is written on both too.
	maxLinesPerMessage, maxLinesPerPart = 14, 8
)

// costs are those of one request.
type costs struct{ handOffs, posts, wakeUps, sharedLines float64 }

// countRequests repeats the count until a round is undisturbed by moves and within the limit, as a thread that seems busy takes no connection.
func countRequests(t *testing.T, name string, maxHandOffs, parts int, request func(i int)) {
	t.Helper()
	var c costs
	defer func() {
		t.Logf("%-34s %6.2f hand-offs %6.2f posts %6.2f wake-ups %7.1f shared lines", name, c.handOffs, c.posts, c.wakeUps, c.sharedLines)
	}()
	kafkatest.Eventually(t, fmt.Sprintf("%s takes at most %d hand-offs", name, maxHandOffs), func() bool {
		counts := tally.Record(func() {
			for i := range countedRequests {
				request(i)
			}
		})
		each := func(count int) float64 { return float64(count) / countedRequests }
		c = costs{each(counts.Events[tally.HandOff]), each(counts.Events[tally.Post]), each(counts.Events[tally.WakeUp]), each(counts.SharedLines)}
		hasMoved, isWithinLimit := counts.Events[tally.Move] > 0, c.handOffs <= float64(maxHandOffs)+chores
		if !hasMoved && !isWithinLimit {
			time.Sleep(time.Second) // The rounds themselves can keep the threads too busy.
		}
		return !hasMoved && isWithinLimit
	})
	messages := c.handOffs + c.posts
	if c.wakeUps > messages+chores {
		t.Errorf("%s has more wake-ups than messages", name)
	}
	if c.sharedLines > (messages+chores)*maxLinesPerMessage+float64(parts*maxLinesPerPart) {
		t.Errorf("%s writes to more shared cache lines than its messages explain", name)
	}
}

// hops returns the hand-offs of a request that goes to so many handlers and back.
func hops(handlers, involved int) int { return 2 * min(handlers-1, involved) }

func TestARequestTakesOneHopEachWay(t *testing.T) {
	for _, handlers := range handlerCounts {
		t.Run(fmt.Sprint(handlers, " handlers"), func(t *testing.T) {
			broker, batch := startWithHandlers(t, handlers), kafkatest.Sized(200)
			conn := kafkatest.Dial(t, broker.Addr())
			topic := conn.CreateTopic("t", scalingPartitions)

			countRequests(t, "Produce, same partition", 0, 0, func(int) { conn.Append(topic, 1, batch) })
			countRequests(t, "Produce, each partition in turn", hops(handlers, 1), 1, func(i int) { conn.Append(topic, int32(i%scalingPartitions), batch) })
			for _, parts := range []int{8, scalingPartitions} {
				request := produceToMany(topic, parts, batch)
				countRequests(t, fmt.Sprintf("Produce, %d partitions", parts), hops(handlers, parts), parts, func(int) {
					if code := produced(conn.Do(request)).ErrorCode; code != 0 {
						t.Fatalf("got code %d", code)
					}
				})
			}

			consumer := newSessionConsumer(t, broker, topic)
			deliver := func(partition int) { consumer.poll(func() { conn.Append(topic, int32(partition), batch) }) }
			countRequests(t, "Produce and Fetch, same partition", 0, 0, func(int) { deliver(2) })
			countRequests(t, "Produce and Fetch, each in turn", 2*hops(handlers, 1), 2, func(i int) { deliver(i % scalingPartitions) })
		})
	}
}

func TestAChangeOfMetadataWakesOnlyTheHandlersThatItConcerns(t *testing.T) {
	const handlers = 64
	conn := kafkatest.Dial(t, startWithHandlers(t, handlers).Addr())
	conn.CreateTopic("first", 1)
	counts := tally.Record(func() { conn.Do(kafkatest.CreateTopicsRequest(7, "t", 1)) })
	if posts := counts.Events[tally.Post]; posts == 0 || posts > handlers/4 {
		t.Errorf("creating one partition took %d posts", posts)
	}
}

func produceToMany(topic kafkatest.Topic, partitions int, batch kafkatest.Batch) *kmsg.ProduceRequest {
	request := kafkatest.ProduceRequest(9, topic, 0, batch.Bytes())
	for index := 1; index < partitions; index++ {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(index), Records: batch.Bytes()})
	}
	return request
}

// sessionConsumer follows the ends of all partitions of a topic, whose batches have one record each.
type sessionConsumer struct {
	t       *testing.T
	conn    *kafkatest.Conn
	request *kmsg.FetchRequest
}

func newSessionConsumer(t *testing.T, broker *server.Broker, topic kafkatest.Topic) *sessionConsumer {
	c := &sessionConsumer{t, kafkatest.Dial(t, broker.Addr()), kafkatest.FetchRequest(12, topic, 0, 0)}
	wanted := &c.request.Topics[0]
	wanted.Partitions = nil
	for index := range int32(scalingPartitions) {
		wanted.Partitions = append(wanted.Partitions, kafkatest.FetchPartition(index, c.conn.Offset(topic, index, kafkatest.Latest)))
	}
	c.request.SessionEpoch = 0
	c.request.SessionID = c.conn.Do(c.request).(*kmsg.FetchResponse).SessionID
	c.request.MinBytes, c.request.MaxWaitMillis, wanted.Partitions = 1, 3_600_000, nil
	return c
}

// poll waits for the one record that produce writes.
func (c *sessionConsumer) poll(produce func()) {
	c.request.SessionEpoch++
	c.conn.Send(c.request)
	produce()
	got := fetched(c.conn.Receive())
	if len(got.RecordBatches) == 0 {
		c.t.Fatalf("the Fetch got %+v", got)
	}
	c.request.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{kafkatest.FetchPartition(got.Partition, got.HighWatermark)}
}

func TestAReplicatedWriteTakesOneHopEachWay(t *testing.T) {
	const brokers, usedPartitions = 3, 4
	for _, handlers := range handlerCounts {
		t.Run(fmt.Sprint(handlers, " handlers"), func(t *testing.T) {
			cluster := startCluster(t, brokers, handlers)
			conn := kafkatest.Dial(t, cluster[0].Addr())
			topic, led := createReplicatedTopic(t, conn)
			write := func(partition int32) { conn.Append(topic, partition, kafkatest.Sized(200)) }

			// The followers' connections move to the leader's threads, so only the producer's requests can be left to hop.
			countRequests(t, "Replicated, same partition", 0, 0, func(int) { write(led[0]) })
			countRequests(t, "Replicated, 4 partitions in turn", hops(handlers, 1), 1, func(i int) { write(led[i%usedPartitions]) })

			connections, _ := scrape(t, cluster[0]).sum("connections{")
			fromFollowers := int(connections) - 1
			t.Logf("the leader of %d partitions has %d connections from followers", len(led), fromFollowers)
			if most := (brokers - 1) * min(handlers, len(led)); fromFollowers > most {
				t.Errorf("that is more than %d", most)
			}
		})
	}
}

// startCluster returns brokers with ids from 1, of which the first is the controller too.
func startCluster(t *testing.T, brokers, handlers int) []*server.Broker {
	controller := kafkatest.ClaimAddr(t)
	cluster, errs := make([]*server.Broker, brokers), make([]error, brokers)
	var starting sync.WaitGroup
	for i := range cluster {
		settings := []string{
			fmt.Sprint("node.id=", i+1), "process.roles=broker", "controller.quorum.voters=1@" + controller, "controller.listener.names=CONTROLLER",
			fmt.Sprint("default.replication.factor=", brokers), "controlled.shutdown.enable=false", withAdmin, "admin.token=" + adminToken,
		}
		if i == 0 {
			settings = append(settings, "process.roles=broker,controller", "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://"+controller)
		}
		config := configure(t, settings...)
		starting.Go(func() { cluster[i], errs[i] = server.StartWithHandlers(t.Context(), config, handlers) })
	}
	starting.Wait()
	for _, broker := range cluster {
		if broker != nil {
			t.Cleanup(func() { stop(t, broker) })
		}
	}
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return cluster
}

// createReplicatedTopic also returns the partitions that broker 1 leads, once their followers copy.
func createReplicatedTopic(t *testing.T, conn *kafkatest.Conn) (topic kafkatest.Topic, led []int32) {
	kafkatest.Eventually(t, "all brokers are known", func() bool {
		return len(conn.Do(kafkatest.MetadataRequest(12)).(*kmsg.MetadataResponse).Brokers) == 3
	})
	if created := conn.Do(kafkatest.CreateTopicsRequest(7, "t", scalingPartitions-1)).(*kmsg.CreateTopicsResponse).Topics[0]; created.ErrorCode != 0 {
		t.Fatalf("the topic's creation got code %d", created.ErrorCode)
	}
	described := conn.Do(kafkatest.MetadataRequest(12, "t")).(*kmsg.MetadataResponse).Topics[0]
	topic = kafkatest.Topic{Name: "t", ID: described.TopicID}
	for _, partition := range described.Partitions {
		if partition.Leader == 1 {
			conn.Append(topic, partition.Partition, kafkatest.Values("first"))
			led = append(led, partition.Partition)
		}
	}
	return topic, led
}

func TestMemoryGrowsNoFasterThanTheHandlers(t *testing.T) {
	const (
		clients, batchesEach, batchBytes = 64, 8, 32 << 10
		maxIdleHeapPerHandler            = 1 << 20
		maxLoadedHeapPerHandler          = 2 << 20
		maxFixedHeap                     = 64 << 20
	)
	large := kafkatest.Sized(batchBytes).Bytes()
	for _, handlers := range handlerCounts {
		t.Run(fmt.Sprint(handlers, " handlers"), func(t *testing.T) {
			heapBefore, residentBefore := memoryInUse(t)
			check := func(state string, maxHeapPerHandler int) {
				heap, resident := memoryInUse(t)
				t.Logf("%-6s %5.1f MiB of heap and stacks, %5.1f MiB resident", state, float64(heap-heapBefore)/(1<<20), float64(resident-residentBefore)/(1<<20))
				if most := maxFixedHeap + handlers*maxHeapPerHandler; heap-heapBefore > most {
					t.Errorf("that is more than %d MiB of heap", most>>20)
				}
			}
			broker := startWithHandlers(t, handlers)
			topic := kafkatest.Dial(t, broker.Addr()).CreateTopic("t", scalingPartitions)
			check("idle", maxIdleHeapPerHandler)

			toAll := produceToMany(topic, scalingPartitions, kafkatest.Sized(200))
			var conns []*kafkatest.Conn
			for client := range clients {
				conns = append(conns, kafkatest.Dial(t, broker.Addr()))
				for i := range batchesEach {
					conns[client].Send(kafkatest.ProduceRequest(9, topic, int32(client+i)%scalingPartitions, large))
				}
				conns[client].Send(toAll, kafkatest.FetchRequest(12, topic, int32(client), 0))
			}
			for _, conn := range conns {
				for range batchesEach + 2 {
					conn.Receive()
				}
			}
			check("loaded", maxLoadedHeapPerHandler)
		})
	}
}

// memoryInUse leaves the page cache out of what is resident.
func memoryInUse(t *testing.T) (heapBytes, residentBytes int) {
	runtime.GC() // The second collection below empties what this one leaves in sync.Pools.
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		t.Fatal(err)
	}
	_, anonymous, _ := strings.Cut(string(status), "RssAnon:")
	var residentKiB int
	if _, err := fmt.Sscan(anonymous, &residentKiB); err != nil {
		t.Fatal(err)
	}
	return int(stats.HeapAlloc + stats.StackInuse), residentKiB << 10
}

package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/test/internal/harness"
)

// A hang is a way in which a disk stops answering.
type hang struct {
	filesystem loopdisk.Filesystem
	inDevice   bool // rather than by fsfreeze
}

func (h hang) String() string {
	if h.inDevice {
		return "the device below " + string(h.filesystem)
	}
	return "frozen " + string(h.filesystem)
}

// hangs returns all of them in a long run.
func hangs() []hang {
	all := []hang{{loopdisk.Ext4, false}, {loopdisk.XFS, true}, {loopdisk.XFS, false}, {loopdisk.Ext4, true}}
	if *harness.Long {
		return all
	}
	return all[:1]
}

func (h hang) newDisk(t *testing.T) *loopdisk.Disk {
	return loopdisk.ForTest(t, loopdisk.NewOnDisk, h.filesystem, 1<<30)
}

// begin returns what ends the hang. That also happens when the test ends, before its processes are killed.
func (h hang) begin(t *testing.T, disk *loopdisk.Disk) (end func()) {
	if h.inDevice {
		disk = disk.Below()
	}
	must(t, disk.Freeze())
	end = func() { must(t, disk.Thaw()) }
	t.Cleanup(end)
	return end
}

// ask gets a path of the node's admin listener.
func (n *node) ask(path string) (status int, body string) {
	t := n.cluster.t
	t.Helper()
	response, err := (&http.Client{Timeout: kafkatest.Patience}).Get("http://" + n.process.AdminAddr + path)
	must(t, err)
	defer response.Body.Close() //nolint:errcheck // it is only read
	content, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(content)
}

func (n *node) awaitAnswer(path string, wantStatus int, wantText string) {
	n.cluster.t.Helper()
	await(n.cluster.t, func() error {
		if status, body := n.ask(path); status != wantStatus || !strings.Contains(body, wantText) {
			return fmt.Errorf("%s of %v answers %d without %q:\n%.500s", path, n, status, wantText, body)
		}
		return nil
	})
}

// acknowledgedOf counts those of one partition.
func (l *load) acknowledgedOf(partition int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.partitions[partition].written()
}

// awaitProgressOf waits until more is written to one partition than can have been under way, and is read.
func (l *load) awaitProgressOf(partition int) {
	l.cluster.t.Helper()
	goal := l.acknowledgedOf(partition) + 1
	for _, kind := range l.kinds {
		goal += kind.window
	}
	l.await(func(index int, seen traffic) error {
		if index == partition && len(seen.consumed) < goal {
			return fmt.Errorf("%d records are acknowledged and %d are read, of %d", seen.written(), len(seen.consumed), goal)
		}
		return nil
	})
}

// watchGap returns a function that ends the watch, and tells the longest time in which a count stood still.
func watchGap(count func() int) (longestGap func() time.Duration) {
	stop, result := make(chan struct{}), make(chan time.Duration, 1)
	go func() {
		var longest time.Duration
		for last, since := count(), time.Now(); ; {
			select {
			case <-stop:
				result <- longest.Round(10 * time.Millisecond)
				return
			case <-time.After(10 * time.Millisecond):
			}
			longest = max(longest, time.Since(since))
			if now := count(); now != last {
				last, since = now, time.Now()
			}
		}
	}()
	return func() time.Duration {
		close(stop)
		return <-result
	}
}

const withAdmin = "admin.listener=127.0.0.1:0"

// addDisk makes a disk the node's second folder. It takes the partitions with odd numbers of the first topic.
func (n *node) addDisk(disk *loopdisk.Disk) (folder string) {
	folder = filepath.Join(disk.Path, "data")
	n.settings = append(n.settings, "log.dirs="+n.dataDir()+","+folder, withAdmin)
	return folder
}

func TestABusyDiskThatHangsCostsOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	for _, h := range hangs() {
		for _, caching := range map[bool][]bool{false: {false}, true: {false, true}}[*harness.Long] {
			t.Run(fmt.Sprint(h, " with caching ", caching), func(t *testing.T) {
				disk, c := h.newDisk(t), newCluster(t, []roles{combined})
				n := c.node(1)
				folder := n.addDisk(disk)
				c.start(n)
				topic := c.spreadTopic("both", 2, 1, fmt.Sprint("write.caching=", caching), "flush.ms=500", "segment.bytes=1048576")
				l := c.startLoad(topic) // Its requests name both partitions.
				l.awaitProgress()

				longestGap := watchGap(func() int { return l.acknowledgedOf(0) })
				end := h.begin(t, disk)
				n.awaitAnswer("/metrics", http.StatusOK, fmt.Sprintf("millrace_disk_hung{dir=%q} 1", folder))
				n.awaitAnswer("/debug/pprof/heap?gc=1", http.StatusOK, "") // A collection waits for every thread.
				n.awaitAnswer("/readyz", http.StatusOK, "")
				l.awaitProgressOf(0)
				late := c.createTopic([]int32{1})
				n.write(late, acksAll, "late")
				l.awaitProgressOf(0)
				t.Logf("the longest gap between acknowledgements on the other disk was %v", longestGap())

				end()
				l.awaitProgress()
				l.finish()
				l.requireSound()
				n.kill()
				c.start(n)
				n.awaitServed(late, "late")
				requireEqual(t, "the records after a kill", c.countRecords(topic), l.acknowledgedOf(0)+l.acknowledgedOf(1))
			})
		}
	}
}

func (c *cluster) countRecords(topic kafkatest.Topic) (count int) {
	r := c.startReader(topic, kgo.ReadUncommitted())
	_, ends := c.ends(topic)
	r.awaitPositions(ends)
	for _, records := range r.records() {
		count += len(records)
	}
	return count
}

func TestMetadataIsAppliedWhileAnIdleDiskHangs(t *testing.T) {
	t.Parallel()
	for _, h := range hangs() {
		t.Run(h.String(), func(t *testing.T) {
			disk, c := h.newDisk(t), newCluster(t, []roles{combined})
			n := c.node(1)
			folder := n.addDisk(disk)
			c.start(n)
			var topics []kafkatest.Topic // on each disk in turn
			for range 5 {
				topics = append(topics, c.createTopic([]int32{1}))
				n.write(topics[len(topics)-1], acksAll, "before")
			}
			kept, deleted := topics[1], topics[3]

			end := h.begin(t, disk)
			began := time.Now()
			if h.inDevice { // Until a sync, such a disk shows no sign.
				n.deleteTopic(deleted.Name)
			}
			fresh := c.createTopic([]int32{1}) // The hung disk has the fewest partitions.
			n.write(fresh, acksAll, "fresh")
			t.Logf("the first new topic took a record after %v", time.Since(began).Round(10*time.Millisecond))
			if !h.inDevice {
				n.deleteTopic(deleted.Name)
			}
			namesake := c.spreadTopic(deleted.Name, 1, 1)
			n.write(namesake, acksAll, "namesake")
			c.await(kept, ledBy(noLeader), eligible(1))

			end()
			c.await(kept, ledBy(1))
			n.write(kept, acksAll, "after")
			kafkatest.Eventually(t, "the deleted topic's folder is gone", func() bool {
				left, _ := filepath.Glob(filepath.Join(folder, deleted.Name+"-*"))
				return len(left) == 0
			})
			n.stop()
			c.start(n)
			n.awaitServed(kept, "before", "after")
			n.awaitServed(fresh, "fresh")
			n.awaitServed(namesake, "namesake")
		})
	}
}

func TestTheReplicasOfAHungDiskMakeWayAndReturn(t *testing.T) {
	t.Parallel()
	for _, h := range hangs() {
		t.Run(h.String(), func(t *testing.T) {
			disk, c := h.newDisk(t), newCluster(t, threeBrokers, patient...)
			n := c.node(1)
			n.addDisk(disk)
			c.start(c.nodes...)
			var topics []kafkatest.Topic // on each disk in turn
			var loads []*load
			for _, replicas := range [][]int32{{1, 2, 3}, {1, 2, 3}, {2, 1, 3}, {2, 1, 3}} {
				topics = append(topics, c.createTopic(replicas))
				loads = append(loads, c.startLoadOf(topics[len(topics)-1], smallBatches))
			}
			var gaps []func() time.Duration
			for _, l := range loads {
				l.awaitProgress()
				gaps = append(gaps, watchGap(func() int { return l.acknowledgedOf(0) }))
			}

			end := h.begin(t, disk)
			c.await(topics[1], ledBy(2), inSync(2, 3))
			c.await(topics[3], ledBy(2), inSync(2, 3))
			for i, l := range loads {
				l.awaitProgress()
				t.Logf("the longest gap of topic %d was %v", i, gaps[i]())
			}
			c.await(topics[0], ledBy(1), allInSync)
			c.await(topics[2], allInSync)

			end()
			for i, l := range loads {
				c.await(topics[i], allInSync)
				l.finish()
				l.requireSound(c.node(2), c.node(3))
				n.conn().Do(kafkatest.ReassignRequest(1, topics[i].Name, 0, []int32{1}))
				c.await(topics[i], ledBy(1), placedOn(1))
				requireEqual(t, "the records on node 1", c.countRecords(topics[i]), l.acknowledgedOf(0))
			}
		})
	}
}

// startOnOwnDisk gives node 1 nothing but the disk.
func startOnOwnDisk(t *testing.T, disk *loopdisk.Disk, layout []roles) (*cluster, *node) {
	c := newCluster(t, layout)
	n := c.node(1)
	n.settings = []string{withAdmin}
	must(t, os.Symlink(disk.Path, n.dataDir()))
	c.start(c.nodes...)
	return c, n
}

func (n *node) collectGarbageUntil(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.process.AdminAddr+"/debug/pprof/heap?gc=1", nil)
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}
}

func (n *node) awaitTurningAway() {
	await(n.cluster.t, func() error {
		conn, err := net.Dial("tcp", n.addr())
		if err != nil {
			return err
		}
		defer conn.Close() //nolint:errcheck // nothing was written
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, err = conn.Read(make([]byte, 1))
		return differs("the end of a new connection", err, io.EOF)
	})
}

// A client with its default timeouts would wait for 20 s on a connection that stays open and silent.
func TestABrokerWhoseOnlyDiskHangsSendsItsClientsAway(t *testing.T) {
	t.Parallel()
	for _, h := range hangs() {
		t.Run(h.String(), func(t *testing.T) {
			disk := h.newDisk(t)
			c, n := startOnOwnDisk(t, disk, threeBrokers)
			topic := c.createTopic([]int32{1, 2, 3})
			l := c.startLoadOf(topic, smallBatches)
			l.awaitProgress()
			other := c.createTopic([]int32{1, 2, 3})
			stock, err := kgo.NewClient(kgo.SeedBrokers(n.addr(), c.node(2).addr()), kgo.DefaultProduceTopic(other.Name))
			must(t, err)
			defer stock.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 2*kafkatest.Patience)
			defer cancel()
			must(t, stock.ProduceSync(ctx, kgo.StringRecord("before")).FirstErr())

			end := h.begin(t, disk)
			began := time.Now()
			n.uninformed = true
			go n.collectGarbageUntil(ctx) // The first collection after a page fault stops the whole process.
			must(t, stock.ProduceSync(ctx, kgo.StringRecord("during")).FirstErr())
			t.Logf("a client with default settings waited for %v", time.Since(began).Round(10*time.Millisecond))
			if !h.inDevice { // Until the filesystem notices such a hang, the handlers answer for themselves.
				n.awaitTurningAway()
			}
			c.await(topic, ledBy(2), inSync(2, 3))
			l.awaitProgress()

			end()
			n.awaitAnswer("/readyz", http.StatusOK, "")
			c.await(topic, allInSync)
			n.uninformed, n.client = false, nil // Until it was back, it has closed its connections.
			c.await(other, allInSync)
			l.finish()
			l.requireSound(c.node(2), c.node(3))
			n.awaitStored(other, "before", "during")
		})
	}
}

func TestANodeWhoseOnlyDiskDiesGivesUpItsRoles(t *testing.T) {
	t.Parallel()
	for _, filesystem := range loopdisk.Filesystems {
		t.Run(string(filesystem), func(t *testing.T) {
			disk := loopdisk.ForTest(t, loopdisk.New, filesystem, loopdisk.LeastBytes)
			c, n := startOnOwnDisk(t, disk, threeCombined)
			l := c.startLoad(c.spreadTopic("spread", 3, 3))
			l.awaitProgress()

			must(t, disk.CutPower())
			n.uninformed = true
			n.awaitAnswer("/readyz", http.StatusServiceUnavailable, n.dataDir())
			c.awaitEachWitness(func(other *node) error {
				return differs("the brokers in service", len(other.metadata().Brokers), 2)
			})
			c.awaitQuorum(func(q quorumState) error { return differs("whether node 1 leads the quorum", q.LeaderID == 1, false) })
			l.awaitProgress()
			l.finish()
			l.requireSound(c.node(2), c.node(3))
		})
	}
}

func TestAFullLeaderPassesOnAllThatItHasAcknowledged(t *testing.T) {
	t.Parallel()
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 64<<20)
	c := newCluster(t, threeBrokers, slices.Concat(patient, []string{"replica.fetch.max.bytes=1"})...)
	cramped := c.node(1)
	must(t, os.Symlink(disk.Path, cramped.dataDir()))
	c.start(c.nodes...)
	topic := c.createTopic([]int32{1, 2, 3})
	kafkatest.Eventually(t, "the ballast is made", func() bool { return harness.Ballast(cramped.dataDir()) > 0 })

	c.node(2).pause()
	c.node(3).pause()
	var values []string
	for i := range 300 {
		values = append(values, fmt.Sprint(i))
		cramped.write(topic, acksLeader, values[i])
	}
	harness.Fillable(t, disk).Fill()
	kafkatest.Eventually(t, "the leader refuses a write", func() bool {
		refused := produced(cramped.conn().Do(produceRequest(topic, acksLeader, kafkatest.Values("last")))).ErrorCode != 0
		if !refused {
			values = append(values, "last")
		}
		return refused
	})
	c.node(2).resume()
	c.node(3).resume()
	c.await(topic, ledBy(2))
	c.node(2).awaitServed(topic, values...)
}

func TestALeaderOnAFullDiskMakesWay(t *testing.T) {
	t.Parallel()
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 64<<20)
	c := newCluster(t, threeBrokers, patient...)
	cramped := c.node(1)
	must(t, os.Symlink(disk.Path, cramped.dataDir()))
	c.start(c.nodes...)
	led, followed, alone := c.createTopic([]int32{1, 2, 3}), c.createTopic([]int32{2, 1, 3}), c.createTopic([]int32{1})
	cramped.write(alone, acksAll, "before")
	loads := []*load{c.startLoadOf(led, smallBatches), c.startLoadOf(followed, smallBatches)}
	kafkatest.Eventually(t, "the ballast is made", func() bool { return harness.Ballast(cramped.dataDir()) > 0 })

	space := harness.Fillable(t, disk)
	space.Fill()
	c.await(led, ledBy(2), inSync(2, 3)) // The followers may lag for five minutes, so only their word of being full explains it.
	c.await(followed, ledBy(2), inSync(2, 3))
	for _, l := range loads {
		l.awaitProgress()
	}
	refused := produced(cramped.conn().Do(produceRequest(alone, acksAll, kafkatest.Values("refused"))))
	requireCode(t, "a write to a sole replica", refused.ErrorCode, kerr.KafkaStorageError)
	cramped.awaitServed(alone, "before")

	space.Free()
	c.await(led, allInSync)
	c.await(followed, allInSync)
	for _, l := range loads {
		l.finish()
		l.requireSound(c.node(2), c.node(3))
	}
}

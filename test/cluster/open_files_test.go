package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
	"millrace/test/internal/harness"
)

const (
	fewOpenFiles   = 256
	widePartitions = 400
)

func startWithFewOpenFiles(t *testing.T, layout []roles, prepare func(*node), settings ...string) *cluster {
	c := newCluster(t, layout, append(settings, patient...)...)
	for _, n := range c.nodes {
		n.openFiles = fewOpenFiles
		prepare(n)
	}
	c.start(c.nodes...)
	return c
}

func withAdminListener(n *node) { n.settings = append(n.settings, withAdmin) }

func withTwoDisks(n *node) {
	n.settings = append(n.settings, "log.dirs="+n.dataDir()+","+filepath.Join(n.dir, "second"))
}

func TestOneBrokerServesMorePartitionsThanItMayOpenFiles(t *testing.T) {
	t.Parallel()
	c := startWithFewOpenFiles(t, []roles{combined}, withAdminListener, "log.cleaner.backoff.ms=50", "socket.listen.backlog.size=1024")
	n := c.nodes[0]
	stopWatching := watchPeaks(t, n, 20*time.Millisecond)
	wide := c.wideTopic("wide", widePartitions, 1)
	wide.write(-1, 40_000)
	wide.write(1, 10)
	wide.write(-1, 10)
	wide.requireAll(widePartitions)

	everyPartitionGetsItsTurn(t, n, wide)
	n.awaitOnAdminPage("/metrics", "\nmillrace_segment_evictions_total{")

	besiege(t, n, wide)
	const compactedPartitions = 10
	compacted := c.wideTopic("compacted", compactedPartitions, 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	n.conn().AwaitCoordinator("group")
	for round := range int64(4) {
		compacted.write(-1, 10)
		wide.write(-1, 10)
		reply := n.conn().Do(kafkatest.OffsetCommitRequest(8, "group", wide.Topic, 0, round)).(*kmsg.OffsetCommitResponse)
		requireCode(t, "commit", reply.Topics[0].Partitions[0].ErrorCode, nil)
	}
	await(t, func() error { return differs("records after compaction", compacted.read(), 2*compactedPartitions) })
	wide.requireAll(widePartitions)
	t.Logf("peaks: %+v", stopWatching())

	for _, end := range []func(){n.kill, n.stop} {
		wide.write(-1, 10)
		end()
		n.requireNoShortage()
		c.start(n)
		wide.requireAll(widePartitions)
	}
	n.conn().AwaitCoordinator("group")
	requireEqual(t, "committed offsets", n.conn().Committed("group", wide.Topic, 0), []int64{3})
	n.requireNoShortage()
}

// everyPartitionGetsItsTurn asks for the same again and again, as if all partitions had records without end.
func everyPartitionGetsItsTurn(t *testing.T, n *node, wide *wideTopic) {
	served, all := map[int32]bool{}, wide.byLeader()[n]
	for fetches := 0; len(served) < len(all); fetches++ {
		if fetches == 1000 {
			t.Fatalf("only %d partitions have had a turn", len(served))
		}
		for partition := range wide.fetch(n, all, nil) {
			served[partition] = true
		}
	}
}

// besiege leaves clients that ask for every partition and never read, and as many connections on each port as the node may open files.
func besiege(t *testing.T, n *node, wide *wideTopic) {
	for some := range slices.Chunk(wide.byLeader()[n], 20) {
		kafkatest.Dial(t, n.addr()).Send(slices.Repeat([]kmsg.Request{wide.fetchRequest(some, nil)}, 20)...)
	}
	for _, addr := range []string{n.addr(), n.bound[replicationListener], n.bound[controllerListener], n.process.AdminAddr} {
		for range fewOpenFiles {
			kafkatest.Dial(t, addr)
		}
	}
}

func TestThreeReplicasOfMorePartitionsThanABrokerMayOpenFiles(t *testing.T) {
	t.Parallel()
	c := startWithFewOpenFiles(t, threeCombined, func(n *node) {
		if n.id == 2 {
			withTwoDisks(n)
		}
	})
	wide := c.wideTopic("wide", widePartitions, 3)
	for _, paddingBytes := range []int{10, 20_000, 10} {
		wide.write(-1, paddingBytes)
	}
	wide.requireAll(widePartitions)

	victim := c.node(2)
	victim.kill()
	victim.requireNoShortage()
	c.await(wide.Topic, ledByOtherThan(victim.id), inSync(1, 3))
	wide.write(-1, 10)
	c.start(victim)
	c.await(wide.Topic, allInSync)
	wide.write(-1, 10)

	c.node(1).kill() // Now the one that has recovered must serve some partitions.
	c.await(wide.Topic, ledByOtherThan(1))
	wide.requireAll(widePartitions)
	c.stopTogether(victim, c.node(3))
	for _, n := range c.nodes {
		n.requireNoShortage()
	}
}

func TestOpenFilesFaultsADiskThatHangsLeavesTheOtherItsShare(t *testing.T) {
	onlyWhenLong(t)
	for _, h := range hangs()[:2] {
		t.Run(h.String(), func(t *testing.T) {
			disk, folder := h.newDisk(t), ""
			c := startWithFewOpenFiles(t, []roles{combined}, func(n *node) { folder = n.addDisk(disk) })
			n := c.nodes[0]
			both := c.wideTopic("both", widePartitions, 1)
			both.write(-1, 10)

			end := h.begin(t, disk)
			kafkatest.Dial(t, n.addr()).Send(both.produceRequest(both.byLeader()[n], -1, 20_000))
			n.awaitAnswer("/metrics", http.StatusOK, fmt.Sprintf("millrace_disk_hung{dir=%q} 1", folder))
			late := c.wideTopic("late", widePartitions, 1) // It goes to the other disk.
			late.write(-1, 10)
			late.write(-1, 20_000)
			late.requireAll(widePartitions)

			end()
			n.awaitAnswer("/metrics", http.StatusOK, fmt.Sprintf("millrace_disk_hung{dir=%q} 0", folder))
			c.await(both.Topic, ledBy(n.id))
			both.requireAll(widePartitions)
			n.requireNoShortage()
		})
	}
}

func TestOpenFilesFaultsClosedSegmentsSurviveAPowerCut(t *testing.T) {
	onlyWhenLong(t)
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, 1<<30)
	c := startWithFewOpenFiles(t, []roles{combined}, func(n *node) { must(t, os.Symlink(disk.Path, n.dataDir())) })
	n := c.nodes[0]
	wide := c.wideTopic("wide", widePartitions, 1)
	for range 3 {
		for _, paddingBytes := range []int{10, 5000, 10} {
			wide.write(-1, paddingBytes)
		}
		n.process.Signal(syscall.SIGKILL)
		must(t, disk.CutPower())
		n.process.AwaitExit()
		n.unplug()
		n.requireNoShortage()
		must(t, disk.PowerOn())
		must(t, loopdisk.FakeReboot(n.dataDir()))
		c.start(n)
		wide.requireAll(widePartitions)
	}
}

func TestTooFewOpenFilesStopTheStart(t *testing.T) {
	launch := harness.Standalone(t)
	launch.OpenFiles = 64
	if line := launch.Refused(t); !strings.Contains(line, "the limit on open files is 64") || !strings.Contains(line, "raise the hard limit to") {
		t.Errorf("got %q", line)
	}
}

func TestTwentyThousandActivePartitions(t *testing.T) {
	if !*harness.Long {
		t.Skip("it needs -long")
	}
	const topics, partitions, rounds = 10, 2000, 5
	c := newCluster(t, []roles{combined}, patient...)
	n := c.nodes[0]
	n.openFiles = 16_384
	withAdminListener(n)
	c.start(n)
	stopWatching := watchPeaks(t, n, time.Second)
	var all []*wideTopic
	for i := range topics {
		all = append(all, c.wideTopic(fmt.Sprint("wide", i), partitions, 1))
	}
	onAll := func(what string, step func(*wideTopic)) {
		began := time.Now()
		for _, wide := range all {
			step(wide)
		}
		t.Logf("%s: %v", what, time.Since(began).Round(time.Millisecond))
	}
	write, read := func(w *wideTopic) { w.write(-1, 100) }, func(w *wideTopic) { w.requireAll(partitions) }
	for range rounds {
		onAll("a record for each partition", write)
	}
	onAll("reading all", read)
	t.Logf("peaks before the kill: %+v", stopWatching())
	n.kill()
	n.requireNoShortage()

	n.spawn()
	stopWatching = watchPeaks(t, n, time.Second)
	awaitWithin(t, 10*time.Minute, func() error { return differs("ready", strings.Contains(n.process.Log(), "msg=ready"), true) })
	n.process.AwaitReady()
	onAll("a record for each partition", write)
	onAll("reading all", read)
	t.Logf("peaks after the restart: %+v", stopWatching())

	n.process.Signal(syscall.SIGTERM)
	awaitWithin(t, 10*time.Minute, func() error { return differs("ended", syscall.Kill(n.process.PID(), 0) != nil, true) })
	requireEqual(t, "exit status", n.process.AwaitExit(), 0)
	n.unplug()
	n.requireNoShortage()
}

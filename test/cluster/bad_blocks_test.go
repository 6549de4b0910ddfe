package cluster

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/launch/loopdisk"
)

// startWithBadBlocks starts a cluster whose node 1 is on a disk that can have them.
func startWithBadBlocks(t *testing.T) (*cluster, *loopdisk.BadBlocks) {
	disk := loopdisk.ForTest(t, loopdisk.New, loopdisk.Ext4, loopdisk.LeastBytes)
	bad, err := loopdisk.NewBadBlocks(disk)
	must(t, err)
	t.Cleanup(func() { must(t, bad.Close()) })
	c := newCluster(t, []roles{brokerOnly, combined}, scrubbingFast...)
	must(t, os.Symlink(disk.Path, c.node(1).dataDir()))
	c.start(c.nodes...)
	return c, bad
}

func (c *cluster) awaitBadBlock(r rotting, outcome string) (found finding) {
	c.t.Helper()
	const problem = "cannot read"
	await(c.t, func() error {
		for _, found = range c.findings(r.Name) {
			if found.Outcome == outcome && strings.Contains(found.Problem, problem) {
				return nil
			}
		}
		return differs("the last finding of "+r.Name, found, finding{Outcome: outcome, Problem: problem})
	})
	return found
}

func TestBlocksThatCannotBeReadAreRepaired(t *testing.T) {
	t.Parallel()
	c, bad := startWithBadBlocks(t)
	n := c.node(1)
	middle, end, active, index, unread := c.newRotting(1, 2), c.newRotting(1, 2), c.newRotting(1, 2), c.newRotting(1, 2), c.newRotting(1, 2)
	sole := c.newRotting(1)
	n.stop()
	for r, place := range map[*rotting]int{&middle: 9, &end: 13, &active: 29, &unread: 9, &sole: 9} {
		b := n.batches(r.Topic)[place]
		must(t, bad.Add(b.path, int64(b.position+b.size-1)))
	}
	must(t, bad.Add(strings.TrimSuffix(n.batches(index.Topic)[9].path, "log")+"index", 0))
	c.start(n)
	for _, r := range []rotting{middle, end, active, index} {
		c.await(r.Topic, allInSync)
		n.elect(r.Topic, 0)
		c.await(r.Topic, ledBy(1))
		c.requireAllRead(r)
		c.awaitBadBlock(r, "repaired")
		n.write(r.Topic, acksAll, "later")
	}
	c.scrub("--start", "--wait", "1")
	c.awaitBadBlock(unread, "repaired")
	n.awaitStored(unread.Topic, unread.values...)

	// The only copy is not given up for errors that pass.
	reader := c.startReader(sole.Topic, kgo.ReadUncommitted())
	c.awaitBadBlock(sole, "waiting")
	n.write(sole.Topic, acksAll, "later")
	must(t, bad.Mend())
	sole.values = append(sole.values, "later")
	requireEqual(t, "records", reader.valuesUpTo(61), sole.placed())
}

func TestDiskFaultsABadBlockInTheOnlyCopy(t *testing.T) {
	onlyWhenLong(t)
	c, bad := startWithBadBlocks(t)
	n, r := c.node(1), c.newRotting(1)
	n.stop()
	batches := n.batches(r.Topic)
	whole, err := os.ReadFile(batches[7].path)
	must(t, err)
	must(t, bad.Add(batches[7].path, 4096)) // which has parts of the next three batches
	c.start(n)
	c.startReader(r.Topic, kgo.ReadUncommitted())
	awaitWithin(t, 3*time.Minute, func() error {
		return differs("it has given up", strings.Contains(n.process.Log(), "records are unreadable"), true)
	})
	c.requireAllRead(r, 16, 17, 18, 19, 20, 21)
	must(t, bad.Mend())
	kept, err := os.ReadFile(c.awaitBadBlock(r, "unreadable").Kept)
	must(t, err)
	requireEqual(t, "the old segment is kept", string(kept) == string(whole), true)
}

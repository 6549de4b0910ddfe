package cluster

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALoneNodeRepairsItsMetadataWhileItRuns(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{combined}, "log.scrub.interval.ms=1000")
	n, topic := c.node(1), c.createTopic([]int32{1})
	n.write(topic, acksAll, "kept")
	file, err := os.OpenFile(filepath.Join(n.dataDir(), "metadata", "raft.log"), os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("rot"), 40)
	must(t, err)
	must(t, file.Close())
	await(t, func() error { return n.hasLogged("is written anew from memory") })
	n.kill()
	c.start(n)
	n.awaitServed(topic, "kept")
}

package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestALoneNodeIsRecoveredFromTheFirstReleaseAndFromABackup(t *testing.T) {
	t.Parallel()
	c := newCluster(t, []roles{combined})
	r, n := c.runbook(), c.node(1)
	n.binary = harness.FirstRelease(t)
	c.start(n)
	topic := c.createTopic([]int32{1})
	n.write(topic, acksAll, "first")
	r.requireRefused(n, "millrace cluster backup metadata.backup", "a release of millrace without backups")
	n.kill()
	n.binary = ""
	requireSays(t, r.follow("From a survivor", n), "The feature level rises to 2")
	n.write(topic, acksAll, "second")
	r.follow("Bringing the cluster back", n, "--give-up", "add-voter")

	later := c.createTopic([]int32{1})
	n.write(later, acksAll, "later")
	n.kill()
	log := filepath.Join(n.dataDir(), "metadata", "raft.log")
	must(t, os.WriteFile(log, []byte("rot"), 0o644))
	r.requireRefused(n, recoverCommand, "name a backup with --from")
	r.requireRefused(n, recoverCommand+" --from "+log, "it is not a backup")
	r.requireRefused(n, recoverCommand+" --from=", "--from is empty")

	// Killed at any moment, the command leaves the old files or the new ones.
	for delay := time.Duration(0); delay < 60*time.Millisecond; delay += 3 * time.Millisecond {
		process := harness.Command(t, append([]string{"recover", "--yes", "--from", r.backup}, n.settingsAsFlags()...)...)
		must(t, process.Start())
		time.Sleep(delay)
		_ = process.Process.Kill() // It may have ended.
		_ = process.Wait()
		if content, err := os.ReadFile(log); err != nil || string(content) != "rot" {
			r.do(n, recoverCommand+" --dry-run")
		}
	}
	r.follow("From a backup", n)
	n.awaitServed(topic, "first", "second")
	n.awaitServed(later, "later")
	var keptTheDamagedLog bool
	for _, path := range n.kept("metadata.replaced.*/raft.log") {
		content, _ := os.ReadFile(path)
		keptTheDamagedLog = keptTheDamagedLog || string(content) == "rot"
	}
	requireEqual(t, "the damaged log was kept", keptTheDamagedLog, true)

	other := startCluster(t, []roles{combined})
	foreign := other.runbook()
	foreign.follow("Backing up the metadata", other.node(1))
	n.stop()
	r.requireRefused(n, recoverCommand+" --from "+foreign.backup, "belongs to cluster")
}

func TestALoneNodeWithDamagedMetadataAndNoBackupGetsItsRecordsBack(t *testing.T) {
	t.Parallel()
	c := startCluster(t, []roles{combined}, recoverable...)
	r, n, topic := c.runbook(), c.node(1), c.createTopic([]int32{1})
	n.write(topic, acksAll, "before")
	c.commitOffsets(nil, []kafkatest.Topic{topic}, 1)
	n.kill()
	must(t, os.WriteFile(filepath.Join(n.dataDir(), "metadata", "raft.log"), []byte("rot"), 0o644))
	r.requireRefused(n, recoverCommand, "--from-brokers")
	requireSays(t, r.follow("Without any copy", n), "All users, ACLs, quotas and settings are lost")
	requireSays(t, r.do(n, "millrace cluster recovery"), "brokers 2,3") // The manual's example names them.
	r.do(n, "millrace cluster recovery --give-up 2,3")
	c.await(topic, ledBy(1))
	n.write(topic, acksAll, "after")
	n.awaitServed(topic, "before", "after")
	c.requireOffsets(nil, []kafkatest.Topic{topic}, 1)
}

func TestWithoutAnyCopyTheFullestReplicaLeads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, threeCombined, recoverable...)
	r, behind, topic := c.runbook(), c.node(1), c.createTopic([]int32{2, 3, 1})
	c.node(2).write(topic, acksAll, "on all")
	behind.stop()
	c.node(2).write(topic, acksAll, "on two")
	c.killAll()
	for _, n := range c.nodes {
		must(t, os.RemoveAll(filepath.Join(n.dataDir(), "metadata")))
	}
	r.follow("Without any copy", behind)
	c.await(topic, ledBy(noLeader))
	c.start(c.node(2), c.node(3))
	r.follow("Bringing the cluster back", behind, "--give-up")
	c.await(topic, inSync(1, 2, 3))
	behind.awaitStored(topic, "on all", "on two")
}

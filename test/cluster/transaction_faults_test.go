package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/test/internal/harness"
)

func TestFaultsLeaveTransactionsAtomic(t *testing.T) {
	tr := startTrial(t, 3, "log.scrub.interval.ms=1000", "log.scrub.bytes.per.second=50000000")
	load := tr.startTransactions(tr.topic)
	tr.load, tr.loadBlocks = load, true
	tr.strikeInTurn("kill -9", "SIGSTOP", "kill -9 with records that no follower has", "all links cut", "kill -9 of all nodes")
	if *harness.Long {
		for range rounds() {
			tr.round()
		}
	}
	tr.awaitSound()
	load.finish()
	requireNone := func(reader string, found findings) {
		t.Helper()
		for kind, example := range found {
			t.Errorf("%s, %s: %s", reader, kind, example)
		}
	}
	requireNone("during the faults", load.check(load.consumer))
	if found := load.check(tr.startReader(tr.topic, kgo.ReadUncommitted())); found[abortedRead] == "" {
		t.Errorf("the checker finds no aborted read by a consumer of uncommitted records, only %v", found)
	}
	// Each replica keeps its own index of aborted transactions, so other leaders must tell the same story.
	for _, n := range tr.nodes {
		tr.await(tr.topic, allInSync)
		n.stop()
		tr.await(tr.topic, ledByOtherThan(n.id))
		requireNone("without "+n.String(), load.check(tr.startReader(tr.topic, kgo.ReadCommitted())))
		tr.start(n)
	}
	// None of that may look like damage to the scrubber, which has run throughout.
	folders, _ := tr.scrub("--start", "--wait")
	for _, folder := range folders {
		requireEqual(t, "findings", folder.Findings, []finding{})
	}
	t.Logf("checked %v commits; the last errors were %v", load.commits, load.setbacks)
}

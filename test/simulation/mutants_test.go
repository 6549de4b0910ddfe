package simulation

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var runMutants = flag.Bool("sim.mutants", false, "rebuild with each safety rule removed, and expect the simulation to fail")

// mutant removes one safety rule from the source.
type mutant struct {
	name, file string
	rule, with string
	scenario   string // a test that must fail as well as the seeds, if there is one
}

// rareMutants do harm too seldom for ten thousand seeds to find, so only their scenarios must.
var rareMutants = []mutant{
	{
		"a newcomer's broker epoch is ignored", "../../internal/state/metadata/isr.go",
		"im.Eligible(m.ID, m.Epoch)", "im.Active(m.ID)",
		"TestLateRequestDoesNotAddARebootedEmptyReplica",
	},
}

var mutants = []mutant{
	{
		"a log that ends early passes for whole", "../../internal/state/replica/acknowledged.go",
		"if log.End() < end.Offset {\n\t\treturn false", "if log.End() < end.Offset {\n\t\treturn true",
		"TestLastLeaderReturnsWithoutItsFolder",
	},
	{
		"a follower answers for nothing", "../../internal/state/replica/acknowledged.go",
		"Acknowledged{End: endAt(log, log.End())}", "Acknowledged{}", "",
	},
	{
		"a follower copies on past purged tombstones", "../../internal/state/replica/purge.go",
		"return BeginAnew", "return CopyOn",
		"TestFollowerThatMissedPurgedTombstonesCopiesAnew",
	},
	{
		"a copy resumes from its first leader after records from another", "../../internal/state/replica/purge.go",
		"return ConfinePurge", "return CopyOn",
		"TestCopyDoesNotResumeAfterRecordsFromAnotherLeader",
	},
	{
		"an epoch that the leader lacks is no divergence", "../../internal/state/replica/replica.go",
		"epoch < lastFetchedEpoch || end < offset", "end < offset",
		"TestLogsConvergeAfterFastSuccessiveElections",
	},
	{
		"a joining follower is not waited for", "../../internal/state/replica/leader.go",
		"f.inISR || f.joining || keepsUp", "f.inISR || keepsUp",
		"TestElectionWhileAnISRChangeIsInFlight",
	},
	{
		"an unclean restart is trusted", "../../internal/state/metadata/brokers.go",
		"if stop != StopClean && !isSynced[id] {", "if wiped && !isSynced[id] {",
		"TestLastISRMemberReturnsWithoutItsPageCache",
	},
	{
		"a new leader reports its watermark at once", "../../internal/state/replica/leader.go",
		"if r.highWatermark < r.epochStart {", "if false {",
		"TestNewLeaderDoesNotReportALowerWatermark",
	},
	{
		"a diverged fetch counts as progress", "../../internal/state/replica/leader.go",
		"code != errcode.None || divergence.Exists()", "code != errcode.None",
		"TestDivergedFollowersFetchIsNotProgress",
	},
	{
		"cancelling a reassignment drops needed copies", "../../internal/state/metadata/reassignment.go",
		"len(left) < min(len(complete), r.minISR.Of(earlier),", "len(left) < min(len(complete), 0,",
		"TestCancelledReassignmentKeepsEnoughCopies",
	},
	{
		"the watermark moves below min ISR", "../../internal/state/replica/leader.go",
		"!r.Leads() || len(r.state.ISR) < r.quorum", "!r.Leads()", "",
	},
	{
		"a follower joins short of the leader's epoch", "../../internal/state/replica/leader.go",
		" && f.end >= r.epochStart", "", "",
	},
	{
		"a follower joins short of the watermark", "../../internal/state/replica/leader.go",
		"f.end >= r.highWatermark && ", "", "",
	},
	{
		"a follower takes stale responses", "../../internal/state/replica/follower.go",
		"following && position == asked", "following && position.Offset == asked.Offset", "",
	},
	{
		"an outdated ISR change is applied", "../../internal/state/metadata/isr.go",
		" && p.PartitionEpoch == change.PartitionEpoch", "", "",
	},
	{
		"the ELR is kept while records are committed without it", "../../internal/state/metadata/election.go",
		"if len(p.ISR) >= r.image.Quorum(p, r.minISR) {", "if false {", "",
	},
}

// engineMutants show that the simulation finds faults in the code that drives the state machines.
var engineMutants = []mutant{
	{
		"followers cut at their watermark", "../../engine/role.go",
		"p.log.DropEmptyEpoch()", "p.asStorage().planTruncation(truncation{offset: p.replica.HighWatermark()})",
		"TestFollowerKeepsRecordsAboveItsStaleWatermark",
	},
	{
		"the leader acknowledges before its sync", "../../engine/append.go",
		"Advance(p.answeredEnd(),", "Advance(p.storedEnd,",
		"TestAWriteWaitsForTheSyncOfEveryInSyncReplica",
	},
	{
		"a follower reports before its sync", "../../engine/follow.go",
		"return p.log.End() - p.answeredEnd()", "return 0",
		"TestAWriteWaitsForTheSyncOfEveryInSyncReplica",
	},
	{
		"a caching replica is listed as synced", "../../engine/journals.go",
		"whole[id] = entry.Durable && ", "whole[id] = ",
		"TestLastISRMemberReturnsWithoutItsPageCache",
	},
	{
		"a replica is listed as synced as soon as it stops caching", "../../engine/durability.go",
		" && p.log.Secured() >= p.cachedBelow", "",
		"TestAReplicaIsNotTrustedUntilItHasSyncedWhatItCached",
	},
	{
		"a staged record counts as stored", "../../engine/append.go",
		"reached = written", "reached = p.log.End()",
		"TestAStagedRecordIsNotAcknowledgedBeforeItIsWritten",
	},
	{
		"a cut is not noted in the inventory on disk", "../../engine/inventories.go",
		"p.slot.StoreDurably(entry); err != nil {\n\t\tdetached", "p.slot.Store(entry); err != nil {\n\t\tdetached",
		"TestATruncatedLogIsNotTakenForOneThatHasLostRecords",
	},
	{
		"a replica without a log passes for sound", "../../engine/partition.go",
		"owned.unavailable() == errcode.None && owned.loss.state == lossNone", "true",
		"TestAReplicaWhoseLogFailsDuringAHangIsNotResumed",
	},
	{
		"a full leader is distrusted", "../../internal/state/replica/full.go",
		"r.proposal.isr = append(r.proposal.isr, metadata.Member{ID: r.self, Epoch: metadata.StepsAside})", "",
		"TestAFullLeaderThatMakesWayStaysEligible",
	},
	{
		"a fetch from before a wipe counts", "../../internal/state/metadata/void_fetches.go",
		"p.LeaderEpoch++", "",
		"TestALateFetchDoesNotBringARefillingReplicaIntoTheISR",
	},
	{
		"the inventory does not follow the log", "../../engine/inventories.go",
		"p.replica.UpdateAcknowledged(&entry.Acknowledged, p.log)", "",
		"TestLastLeaderReturnsWithoutItsFolder",
	},
	{"a leader does not begin its epoch", "../../engine/role.go", "p.log.BeginEpoch(p.role.State.LeaderEpoch)", "", ""},
	{"acks=all does not wait for the ISR", "../../engine/append.go", "case awaitsISR:", "case awaitsISR && !p.replicated():", ""},
	{"a follower is sent staged records", "../../engine/fetch_follower.go", "return p.log.Written(), throttled", "return p.log.End(), throttled", ""},
	{"a consumer reads past the watermark", "../../engine/fetch.go", "return part.HighWatermark, false", "return p.log.Written(), false", ""},
	{"a replica caches before the inventory on disk says so", "../../engine/durability.go", "err = medium.SyncInventory()", "_ = medium", ""},
	{"the inventory counts staged records", "../../engine/inventories.go", "entry.End.Offset > p.log.Written()", "false", ""},
	{"a replica whose disk is back is not resumed", "../../internal/state/replica/sick.go", "return Resume", "return AwaitRecovery", "TestASoleReplicaLeadsAgainWhenItsDiskReturns"},
}

// durabilityMutants mostly change the model of the files. They show that the rules which it shares with package
// commitlog are needed, and that the checks would notice the loss of one.
var durabilityMutants = []mutant{
	{
		"the leader counts what a follower has yet to sync", "../../internal/state/replica/leader.go",
		"return f.Offset - f.Unsynced", "return f.Offset",
		"TestAFollowerWhoseDiskHangsIsLeftOut",
	},
	{
		"synced replicas are distrusted", "../../internal/state/metadata/brokers.go",
		"isSynced := setOf(synced)", "isSynced := setOf(synced[:0])",
		"TestAfterAnOutageThePartitionDoesNotWaitForItsLastLeader",
	},
	{
		"replay brings back what was truncated", "disk.go",
		"f == nil || e.key != f.key", "f == nil",
		"TestReplayDoesNotBringBackWhatWasTruncated",
	},
	{
		"a cut drops the key before the segment is synced", "log_open.go",
		"l.syncNow()\n\tl.key = noKey", "l.key = noKey",
		"TestReplayDoesNotBringBackWhatWasTruncated",
	},
	{
		"recovery trusts the page cache after a failed sync", "disk.go",
		"f != nil && f.rewriteTail()", "f != nil && false",
		"TestRecoveryWritesAgainWhatAFailedSyncLeftInThePageCache",
	},
	{"a sync after a failed one counts", "log_syncs.go", "if l.failure == nil {", "if true {", ""},
	{"the journal counts beyond a large append that is unsynced", "log_syncs.go", "e.offset == s.secured", "e.offset >= s.secured", ""},
	{"the journal is freed before the segments are synced", "journal.go", "e.offset >= f.synced", "e.offset >= f.End()", ""},
	{"recovery empties the journal before the segments are synced", "disk.go", "f.synced = f.End()", "", ""},
}

// transactionMutants are listed under the rule that each must be seen to break. One with a scenario is too
// rare for the seeds.
var transactionMutants = map[rule][]mutant{
	ruleAbortedRead: {
		{"an abort is not noted", "../../internal/state/producers/transactions.go", "return aborted, !marker.Commit", "return aborted, false", ""},
		{"readers pass an open transaction", "../../internal/state/producers/transactions.go", "end = min(end, t.open.first.openedAt)", "", ""},
		{"a snapshot lacks open transactions", "../../internal/state/producers/snapshot.go", "table.begin(p, openedAt[p])", "_ = p", ""},
	},
	ruleAtomicity: {
		{"markers go out before the decision is committed", "../../internal/coordinator/txn/txn.go", "m.shard.WhenCommitted(", "m.shard.Later(0, ", "TestNoMarkerGoesOutForAnUncommittedDecision"},
		{"a late marker ends the next transaction", "../../internal/state/producers/check.go", "case raisesEpoch &&", "case false && raisesEpoch &&", ""},
		{"a deposed coordinator's marker counts", "../../internal/state/producers/check.go", "marker.CoordinatorEpoch < p.coordinatorEpoch", "false", "TestDeposedCoordinatorsMarkerDoesNotEndTheNextTransaction"},
	},
	ruleLostCommit: {
		{"a commit after the timeout passes for a repeat", "../../internal/coordinator/txn/end.go", "request.Commit != (t.State == completeCommit)", "false", ""},
		{"a deposed coordinator acknowledges a repeat", "../../internal/coordinator/txn/end.go", "m.save(t.Status)", "", "TestDeposedCoordinatorDoesNotAcknowledgeTheNextTransaction"},
	},
	ruleLateWrite: {
		{"a partition outside the transaction is confirmed", "../../internal/coordinator/txn/requests.go", "code == errcode.None && !t.has(p)", "code == errcode.None && t.State == ongoing && !t.has(p)", ""},
		{"a marker does not void a verification", "../../internal/state/producers/check.go", "p.markedAt >= info.VerifiedSince", "false", ""},
		{"a partition takes an old epoch", "../../internal/state/producers/check.go", "p != nil && epoch < p.epoch", "p != nil && epoch < p.epoch && b.Control()", ""},
	},
	ruleHanging: {
		{"a deposed coordinator's word counts", "../../internal/state/producers/check.go", "info.DeposedAt > 0", "false", "TestDeposedCoordinatorDoesNotOpenATransaction"},
		{"a transaction never times out", "../../internal/coordinator/txn/txn.go", "func() { m.fence(t) }", "func() {}", ""},
	},
	ruleFencing: {
		{"a fenced producer gets a new epoch", "../../internal/coordinator/txn/requests.go", "known && request.Current != t.Producer && !repeat", "false", ""},
	},
	ruleProgress: {
		{"a new coordinator leaves decided transactions", "../../internal/coordinator/txn/txn.go", "if !t.idle() {", "if t.State == ongoing {", ""},
	},
}

// mutate returns the path of the mutant's file and the content that stands in for it.
func (m mutant) mutate(t *testing.T) (path, content string) {
	t.Helper()
	path, err := filepath.Abs(m.file)
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if count := strings.Count(string(source), m.rule); count != 1 {
		t.Fatalf("%s has %q %d times, not once; bring the mutant %q up to date", m.file, m.rule, count, m.name)
	}
	return path, strings.Replace(string(source), m.rule, m.with, 1)
}

// build returns this package's tests as a program, with the rule removed.
func (m mutant) build(t *testing.T) string {
	t.Helper()
	folder := t.TempDir()
	changed, overlay, program := filepath.Join(folder, "changed.go"), filepath.Join(folder, "overlay.json"), filepath.Join(folder, "mutant")
	path, content := m.mutate(t)
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{changed: []byte(content), overlay: replacements} {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("the mutant does not build: %v\n%s", err, output)
	}
	return program
}

var brokenRule = regexp.MustCompile(`(seed \d+: )?broken rule "[^"]*"`)

func expectBrokenRule(t *testing.T, program, test string, flags ...string) {
	t.Helper()
	flags = append(flags, "-test.run", "^"+test+"$", "-sim.seeds", "10000")
	output, err := exec.CommandContext(t.Context(), program, flags...).CombinedOutput()
	if err == nil || !brokenRule.Match(output) {
		t.Errorf("%s finds no broken rule: %v\n%s", test, err, output)
		return
	}
	t.Logf("%s: %s", test, brokenRule.Find(output))
}

func TestMutantsFitTheSource(t *testing.T) {
	for _, m := range slices.Concat(mutants, engineMutants, durabilityMutants, rareMutants) {
		m.mutate(t)
	}
	for _, group := range transactionMutants {
		for _, m := range group {
			m.mutate(t)
		}
	}
}

func TestMutantsAreCaught(t *testing.T) {
	if !*runMutants {
		t.Skip("it rebuilds for each mutant; run it with -sim.mutants")
	}
	for _, m := range slices.Concat(mutants, engineMutants, durabilityMutants) {
		t.Run(m.name, func(t *testing.T) {
			program := m.build(t)
			expectBrokenRule(t, program, "TestSeeds")
			if m.scenario != "" {
				expectBrokenRule(t, program, m.scenario)
			}
		})
	}
	for _, m := range rareMutants {
		t.Run(m.name, func(t *testing.T) { expectBrokenRule(t, m.build(t), m.scenario) })
	}
	for broken, group := range transactionMutants {
		for _, m := range group {
			t.Run(m.name, func(t *testing.T) {
				expectBrokenRule(t, m.build(t), cmp.Or(m.scenario, "TestSeeds"), "-sim.rule", string(broken))
			})
		}
	}
}

//go:build interop

package differential

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A comparison that overlooks things would pass for ever, so it is tested on replies with one known change.
func TestTheComparisonSeesEachChange(t *testing.T) {
	type partitionReply = kmsg.FetchResponseTopicPartition
	transcriptOf := func(edits ...func(*partitionReply)) transcript {
		partition := with(&partitionReply{RecordBatches: oneRecord}, edits...)
		n := normaliser{aliases: map[any]string{}}
		n.addReply("reply", &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Topic: "a", Partitions: []partitionReply{*partition}}}})
		return n.fields
	}
	for _, c := range []struct {
		edit func(*partitionReply)
		want string
	}{
		{func(r *partitionReply) { r.HighWatermark = 1 }, "HighWatermark"},
		{func(r *partitionReply) { r.DivergingEpoch.Epoch = 1 }, "DivergingEpoch.Epoch"},
		{func(r *partitionReply) {
			r.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		}, "AbortedTransactions"},
		{func(r *partitionReply) { r.RecordBatches = kafkatest.Values("two").Bytes() }, "RecordBatches[0].Records"},
		{func(r *partitionReply) { r.UnknownTags.Set(9, nil) }, "UnknownTags"},
	} {
		got := compare("", transcriptOf(), transcriptOf(c.edit))
		if len(got) != 1 || got[0].path != "reply.Topics[a].Partitions[0]."+c.want {
			t.Errorf("a change of %s gave %v", c.want, got)
		}
	}
	want := []mismatch{{path: "reply", kafka: present, ours: closed}}
	if got := compare("", transcriptOf(), transcript{{"reply", closed}}); !slices.Equal(got, want) {
		t.Errorf("a closed connection gave %v", got)
	}
}

func TestTheLedgerExcusesOnlyWhatIsListedAndReportsWhatIsStale(t *testing.T) {
	occurs := intendedDifference{scenario: "Fetch/*", path: "*.Offset|*.Epoch", kafka: "1", ours: "2", consequences: "*.Leader"}
	stale := intendedDifference{scenario: "Produce/*", path: "*", kafka: "*", ours: "*"}
	excused, other := mismatch{"Fetch/x", "v4.Epoch", "1", "2"}, mismatch{"Fetch/x", "v4.Epoch", "1", "22"}
	consequence := mismatch{"Fetch/x", "v4.Leader", "3", "4"}
	ledger := newLedger([]intendedDifference{occurs, stale})
	if got := ledger.unexplained([]mismatch{consequence, excused, other}); !slices.Equal(got, []mismatch{other}) {
		t.Errorf("unexplained: %v", got)
	}
	if got := ledger.unexplained([]mismatch{consequence}); len(got) != 1 {
		t.Error("a consequence was excused without its cause")
	}
	if got := ledger.unused(); !slices.Equal(got, []intendedDifference{stale}) {
		t.Errorf("unused: %v", got)
	}
}

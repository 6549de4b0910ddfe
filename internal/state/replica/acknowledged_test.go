package replica

import (
	"testing"

	"millrace/internal/state/metadata"
)

// Replica 1 led in the epochs 1 and 3. In between, replica 2 led and took a record that nobody copied. Replica 1 then
// committed its own older records without adding any, so the latest record is not in the log that has to lead.
func TestAfterARestorationTheLastLeaderOutranksALaterRecord(t *testing.T) {
	last, between := &pair{end: 6}, &pair{end: 6}
	last.history.Begin(1, 0)
	between.history.Begin(1, 0)
	between.history.Begin(2, 5)
	restored := &metadata.Partition{Leader: metadata.NoLeader, LeaderEpoch: 1_000_000, Recovery: &metadata.Recovery{Census: &metadata.Census{}}}
	ofLast := Acknowledged{End: metadata.LogEnd{Epoch: 1, Offset: 6}, CompleteIn: 4, Certainty: metadata.Exactly}
	ofBetween := Acknowledged{End: metadata.LogEnd{Epoch: 1, Offset: 5}, CompleteIn: 3, Certainty: metadata.Exactly}
	if better, worse := ofLast.Offer(restored, last, 0), ofBetween.Offer(restored, between, 0); better.Offer.End.Epoch <= worse.Offer.End.Epoch {
		t.Errorf("the last leader offers %+v, and the one before it %+v", better, worse)
	}
	if damaged := ofLast.Offer(restored, nil, 0); damaged.Committed != (metadata.Committed{Certainty: metadata.AtLeast, End: ofLast.End}) {
		t.Errorf("once it is damaged, it offers %+v", damaged)
	}
}

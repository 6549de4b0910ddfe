package replica

import (
	"slices"
	"testing"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

type atLevel metadata.Level

func (l atLevel) Level() metadata.Level    { return metadata.Level(l) }
func (atLevel) Eligible(int32, int64) bool { return true }

type tenRecords struct{ history epochs.History }

func (*tenRecords) Start() int64              { return 0 }
func (*tenRecords) End() int64                { return 10 }
func (l *tenRecords) Epochs() *epochs.History { return &l.history }

func TestAFullFollowerRejoinsOnlyIfThatCommitsRecords(t *testing.T) {
	for end, wantJoin := range map[int64]bool{8: false, 9: true, 10: true} {
		log, r := new(tenRecords), New(1, 1000, 8)
		log.history.Begin(0, 0)
		r.Update(metadata.Partition{Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1}}, 2, atLevel(2), 8, 0)
		r.ServeFollower(log, Fetch{Follower: 2, Full: true, Position: Position{Offset: end}}, 0)
		if r.Proposing() != wantJoin {
			t.Errorf("with the watermark at 8 and the follower at %d, the leader proposes: %v", end, r.Proposing())
		}
	}
}

func TestFullReplicasMakeWayOnlyForThoseWithRoom(t *testing.T) {
	all := []int32{1, 2, 3}
	for name, c := range map[string]struct {
		level     metadata.Level
		isr, full []int32
		endOf3    int64
		want      []int32 // nil for no proposal
	}{
		"a full leader":                       {2, all, []int32{1}, 10, []int32{2, 3}},
		"a full leader whose successor lags":  {2, all, []int32{1}, 9, nil},
		"a full leader at level 1":            {1, all, []int32{1}, 10, nil},
		"a full leader and a full follower":   {2, all, []int32{1, 2}, 10, []int32{3}},
		"all are full":                        {2, all, all, 9, nil},
		"a full follower that has everything": {2, all, []int32{3}, 10, nil},
		"a full follower that lacks a record": {2, all, []int32{3}, 9, []int32{1, 2}},
		"two full followers":                  {2, all, []int32{2, 3}, 9, nil},
		"a full outsider that is not needed":  {2, []int32{1, 2}, []int32{3}, 10, nil},
		"a full outsider that is needed":      {2, []int32{1}, []int32{2, 3}, 10, []int32{1, 2}},
	} {
		log, r := new(tenRecords), New(1, 1000, 9)
		log.history.Begin(0, 0)
		r.Update(metadata.Partition{Leader: 1, Replicas: all, ISR: c.isr}, 2, atLevel(c.level), 10, 0)
		r.SetFull(slices.Contains(c.full, 1), 10)
		for id, end := range []int64{2: 10, 3: c.endOf3}[2:] {
			follower := int32(id + 2)
			r.ServeFollower(log, Fetch{Follower: follower, Full: slices.Contains(c.full, follower), Position: Position{Offset: end}}, 0)
		}
		change, _ := r.Proposal(0)
		var got []int32
		for _, member := range change.ISR {
			if member.Epoch != metadata.StepsAside {
				got = append(got, member.ID)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the leader proposes %v, and not %v", name, got, c.want)
		}
	}
}

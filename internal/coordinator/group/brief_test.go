package group

import (
	"strconv"
	"testing"

	"millrace/internal/auth/access"
	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

// announce is apply for a change of which the machine has yet to be told.
func (r *rig) announce(command metadata.Command) {
	image, _ := r.Image().Apply(r.Image().Index()+1, command)
	r.SetImage(image, &access.Rules{})
}

func (r *rig) announceTopic(name string) {
	r.topicsMade++
	topic := &metadata.Topic{Name: name, ID: metadata.TopicID{r.topicsMade}, Partitions: newPartitions(1)}
	r.announce(metadata.CreateTopics{Topics: []*metadata.Topic{topic}})
}

// A Refresh goes through every group, and matches its regular expressions.
func TestABriefCommitDoesNotRefreshThoughTheMetadataChangesMeanwhile(t *testing.T) {
	run(t, func(r *rig) {
		c := r.commitOf("a", 0, 7)
		var wasBrief, refreshed bool
		code := call(r, func(m *Machine) errcode.Code {
			before := m.image
			defer func() { refreshed = m.image != before }()
			wasBrief = m.IsCommitBrief(c)
			r.announceTopic("b")
			return m.Commit(c)
		})
		expect(r, "the commit's code", code, errcode.None)
		expect(r, "whether it was brief", wasBrief, true)
		expect(r, "whether it refreshed", refreshed, false)
		r.expectOffset("a", 0, 7)
	})
}

func TestACommitToATopicThatIsNewToTheMachineIsNotBrief(t *testing.T) {
	run(t, func(r *rig) {
		r.expectOffset("a", 0, -1) // The machine has caught up after this.
		r.announceTopic("b")
		c := r.commitOf("b", 0, 7)
		expect(r, "whether it is brief", call(r, func(m *Machine) bool { return m.IsCommitBrief(c) }), false)
		r.commit(c, errcode.None)
		r.expectOffset("b", 0, 7)
	})
}

func TestACommitThatCrossesItsTopicsDeletionLeavesNoOffset(t *testing.T) {
	run(t, func(r *rig) {
		r.expectOffset("a", 0, -1) // The machine has caught up after this.
		c := r.commitOf("a", 0, 7)
		r.announce(metadata.DeleteTopics{IDs: []metadata.TopicID{c.Offsets[0].Topic.ID}})
		r.commit(c, errcode.None)
		r.createTopic("a", 6)
		r.expectOffset("a", 0, -1)
		expect(r, "the number of live records", r.liveRecords(), 0)
	})
}

func TestOnlyAHeartbeatThatCostsLittleIsBrief(t *testing.T) {
	manyNames := []string{"a"}
	for i := range 1000 {
		manyNames = append(manyNames, strconv.Itoa(i))
	}
	cases := map[string]struct {
		topics []string
		then   func(*rig)
		want   bool
	}{
		"a settled member":    {[]string{"a"}, func(*rig) {}, true},
		"the assignor is due": {[]string{"a"}, func(r *rig) { r.growTopic("a") }, false},
		"a long subscription": {manyNames, func(*rig) {}, false},
	}
	for name, c := range cases {
		run(t, func(r *rig) {
			joined := r.beat(consumerJoin("m", c.topics...), 6)
			c.then(r)
			h, err := r.ReadHeartbeat(Client{ID: "client"}, acl.Client{}, consumerBeat("m", joined.MemberEpoch))
			expect(r, "the error", err, nil)
			if got := call(r, func(m *Machine) bool { return m.IsConsumerHeartbeatBrief(h) }); got != c.want {
				r.Errorf("%s: brief is %v", name, got)
			}
		})
	}
}

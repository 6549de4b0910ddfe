package metadata

import (
	"slices"
	"testing"
)

func TestRatesFallBackOnTheClustersDefault(t *testing.T) {
	image := replay(SetThrottles{Rates: []Rate{{2, LeaderSide, 10}, {1, LeaderSide, 20}, {AllBrokers, FollowerSide, 30}, {1, FollowerSide, 40}}})
	cleared := replayOn(image, SetThrottles{Rates: []Rate{{1, LeaderSide, 0}, {1, FollowerSide, 0}, {3, LeaderSide, 0}}})
	for i, test := range []struct {
		image            *Image
		broker           int32
		leader, follower int64
	}{{image, 1, 20, 40}, {image, 2, 10, 30}, {image, 3, 0, 30}, {cleared, 1, 0, 30}, {cleared, 2, 10, 30}} {
		if leader, follower := test.image.Throttle(test.broker); leader != test.leader || follower != test.follower {
			t.Errorf("case %d: got %d and %d", i, leader, follower)
		}
	}
}

func TestThrottledReplicas(t *testing.T) {
	c := newCluster(t, 1, false, 1, 2, 3)
	for _, step := range []struct {
		edit Edit
		text string
		want []int32
	}{
		{Replace, "0:3, 1:2 ,0:1,0:3", []int32{1, 3}}, {Add, "0:2,0:1", []int32{1, 2, 3}}, {Subtract, "0:1,5:5", []int32{2, 3}},
		{Replace, " * ", []int32{1, 2, 3}}, {Replace, "", nil},
	} {
		set, err := ParseReplicaSet(step.text)
		if err != nil {
			t.Fatal(err)
		}
		c.do(SetThrottles{Edits: []ThrottleEdit{{thePartition.Topic, FollowerSide, step.edit, set}}})
		for id := int32(1); id <= 3; id++ {
			if asLeader, asFollower := c.image.Topic("t").Throttled(0, id); asLeader || asFollower != slices.Contains(step.want, id) {
				t.Errorf("after %q, broker %d is throttled: %v, %v", step.text, id, asLeader, asFollower)
			}
		}
	}
	for _, bad := range []string{"0", "0:", "a:1", "-1:-1", "0:1:2", "*,0:1", "0:2147483648"} {
		if _, err := ParseReplicaSet(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

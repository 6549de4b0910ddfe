package bench

import "testing"

func TestTopicChurnMeasuresAmongTheIdleTopics(t *testing.T) {
	s := embeddedSession(t)
	s.workload = topicChurn("topic-churn", OneBroker, 2)
	figures, err := twoRounds(t, s, s.workload.stage)
	wantGoalsMeasured(t, s.workload, figures, err)
	if !holdsTopic(s.target.DataDir, "millrace-perf-idle-20-") || holdsTopic(s.target.DataDir, "millrace-perf-idle-21-") {
		t.Error("there are not 20 idle topics")
	}
}

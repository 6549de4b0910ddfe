//go:build interop

package bench

import (
	"testing"

	"millrace/internal/launch/kafkadist"
)

func TestTheJavaClientsCarryAnEverydayLoadAndCheckIt(t *testing.T) {
	kafka, err := kafkadist.Obtain(t.Context(), kafkadist.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s, l := embeddedSession(t), tinyLoad(javaClient)
	s.kafka, s.workload = kafka, services(javaClient)
	figures, err := twoRounds(t, s, l.stage)
	wantGoalsMeasured(t, s.workload, figures, err)
	wantNoTopicOrGroup(t, s)

	l.Java = kafka.SteadyCommand
	wantARepeatSeen(t, s, l)
}

//go:build interop

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"millrace/test/internal/harness"
)

// A test of franz-go may skip only for want of a feature that we do not advertise.
var excusedSkip = regexp.MustCompile(`share groups|OAUTH|SCRAM|still takes produce v2`)

// TestFranzGoSuite runs the client's own integration tests, of the version in go.mod.
func TestFranzGoSuite(t *testing.T) {
	if !*harness.Long {
		t.Skip("needs -long")
	}
	for _, layout := range [][]roles{{combined}, threeCombined} {
		t.Run(fmt.Sprint(len(layout), " brokers"), func(t *testing.T) {
			count := fmt.Sprint(len(layout))
			c := startCluster(t, layout, slices.Concat(patient, []string{
				"offsets.topic.replication.factor=" + count, "transaction.state.log.replication.factor=" + count,
			})...)
			suite := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-timeout=25m", "github.com/twmb/franz-go/pkg/kgo")
			suite.Env = append(os.Environ(), "KGO_SEEDS="+c.nodes[0].process.Addr, "KGO_TEST_RF="+count, "KGO_TEST_RECORDS=50000")
			suite.Stderr = t.Output()
			events, err := suite.Output()
			outcomes := judgeSuite(t, events)
			t.Logf("%d passed, %d skipped, %d failed", outcomes["pass"], outcomes["skip"], outcomes["fail"])
			if err != nil || outcomes["pass"] == 0 {
				t.Errorf("the suite ended with %v", err)
			}
		})
	}
}

func judgeSuite(t *testing.T, events []byte) (outcomes map[string]int) {
	outcomes, running := map[string]int{}, map[string][]string{}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if json.Unmarshal(line, &event) != nil || event.Test == "" {
			continue
		}
		earlier := running[event.Test]
		running[event.Test] = append(slices.Clip(earlier[max(len(earlier)-29, 0):]), event.Output)
		if !slices.Contains([]string{"pass", "skip", "fail"}, event.Action) {
			continue
		}
		text := strings.Join(running[event.Test], "")
		if event.Action == "fail" || event.Action == "skip" && !excusedSkip.MatchString(text) {
			t.Errorf("%s: %s\n%s", event.Test, event.Action, text)
		} else if event.Action == "skip" {
			t.Logf("%s skipped: %s", event.Test, excusedSkip.FindString(text))
		}
		outcomes[event.Action]++
		delete(running, event.Test)
	}
	if len(running) > 0 {
		t.Errorf("these did not end: %v", slices.Sorted(maps.Keys(running)))
	}
	return outcomes
}

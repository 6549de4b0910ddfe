//go:build interop

package test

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

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// A test of franz-go may skip only for want of a feature that we do not advertise.
var excusedSkip = regexp.MustCompile(`share groups|OAUTH|still takes produce v2`)

// TestFranzGoSuite runs the client's own integration tests, of the version in go.mod.
func TestFranzGoSuite(t *testing.T) {
	if !*harness.Long {
		t.Skip("needs -long")
	}
	for _, count := range []int{1, 3} {
		t.Run(fmt.Sprint(count, " brokers"), func(t *testing.T) {
			open, withLogin := startForSuite(t, count)
			suite := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-timeout=15m", "github.com/twmb/franz-go/pkg/kgo")
			suite.Env = append(os.Environ(), "KGO_SEEDS="+open, fmt.Sprint("KGO_TEST_RF=", count), "KGO_TEST_RECORDS=50000", "KGO_LOG_LEVEL=none",
				"KGO_TEST_SCRAM_SEEDS="+withLogin, "KGO_TEST_SCRAM=alice:secret")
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

// startForSuite returns two addresses of the first broker.
func startForSuite(t *testing.T, count int) (open, withLogin string) {
	addrs := kafkatest.ClaimAddrs(t, 3*count)
	var voters []string
	for i := range count {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, addrs[3*i+2]))
	}
	var brokers []*harness.Broker
	for i := range count {
		brokers = append(brokers, harness.Standalone(t, fmt.Sprint("node.id=", i+1), "controller.quorum.voters="+strings.Join(voters, ","),
			fmt.Sprintf("listeners=PLAINTEXT://%s,SASL_PLAINTEXT://%s,CONTROLLER://%s", addrs[3*i], addrs[3*i+1], addrs[3*i+2]),
			"controller.listener.names=CONTROLLER", "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
			"sasl.enabled.mechanisms=SCRAM-SHA-256", "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config="+
				`org.apache.kafka.common.security.scram.ScramLoginModule required username="alice" password="secret";`,
			fmt.Sprint("offsets.topic.replication.factor=", count), fmt.Sprint("transaction.state.log.replication.factor=", count),
			"broker.session.timeout.ms=60000", // the suite starves the machine, and is no test of failover
		).Spawn(t))
	}
	for _, broker := range brokers {
		broker.AwaitReady()
	}
	return addrs[0], addrs[1]
}

func judgeSuite(t *testing.T, events []byte) (outcomes map[string]int) {
	outcomes, running := map[string]int{}, map[string][]string{}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if json.Unmarshal(line, &event) != nil || event.Test == "" {
			continue
		}
		running[event.Test] = append(running[event.Test], event.Output)
		if lines := running[event.Test]; len(lines) > 30 {
			running[event.Test] = lines[1:]
		}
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

//go:build interop

package test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestRoundTripWithKcat(t *testing.T) { testRoundTrips(t, kcatTrip, kafkatest.None) }

func TestRoundTripWithJava(t *testing.T) {
	harness.Kafka(t) // a first download must not count against a trip's time limit
	testRoundTrips(t, javaTrip, kafkatest.None)
}

func kcatTrip(ctx context.Context, t *testing.T, task trip) []delivery {
	produce := exec.CommandContext(ctx, "kcat", "-P", "-b", task.addr, "-t", task.topic, "-K", `\t`, "-H", headerKey+"="+headerValue)
	if task.codec != clientsDefault {
		produce.Args = append(produce.Args, "-z", task.codec.String())
	}
	run(t, produce, asLines(task.messages))
	consume := exec.CommandContext(ctx, "kcat", "-C", "-b", task.addr, "-t", task.topic,
		"-c", fmt.Sprint(len(task.messages)), "-f", `%p\t%o\t%h\t%k\t%s\n`)
	return parseDeliveries(t, run(t, consume, ""))
}

func javaTrip(ctx context.Context, t *testing.T, task trip) []delivery {
	program := harness.Kafka(t).Command(ctx, "testdata/RoundTrip.java", task.addr, task.topic, headerKey, headerValue)
	program.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1") // optimising costs more than so short a run gains
	if task.codec != clientsDefault {
		program.Args = append(program.Args, task.codec.String())
	}
	return parseDeliveries(t, run(t, program, asLines(task.messages)))
}

// run returns what a command prints to stdout.
func run(t *testing.T, cmd *exec.Cmd, input string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s (test/interop.sh installs missing programs): %v\n%s", cmd.Args[0], err, &stderr)
	}
	return string(output)
}

func asLines(messages []message) string {
	var lines strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&lines, "%s\t%s\n", m.key, m.value)
	}
	return lines.String()
}

func parseDeliveries(t *testing.T, output string) []delivery {
	t.Helper()
	var deliveries []delivery
	for line := range strings.Lines(output) {
		var d delivery
		if _, err := fmt.Sscanln(line, &d.partition, &d.offset, &d.headers, &d.key, &d.value); err != nil {
			t.Fatalf("cannot read the consumer's line %q: %v", line, err)
		}
		deliveries = append(deliveries, d)
	}
	return deliveries
}

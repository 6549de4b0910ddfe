//go:build interop

package test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestGroupsWithKcat(t *testing.T) {
	member := func(strategy string) groupClient {
		return commandMember("classic", func(ctx context.Context, addr string) *exec.Cmd {
			return exec.CommandContext(ctx, "kcat", "-b", addr, "-u", "-X", "auto.offset.reset=earliest",
				"-X", "partition.assignment.strategy="+strategy, "-G", groupID, groupTopic)
		})
	}
	eager, cooperative := member("range,roundrobin"), member("cooperative-sticky")
	t.Run("eager", func(t *testing.T) { testGroup(t, eager, eager) })
	t.Run("cooperative beside the consumer protocol", func(t *testing.T) { testGroup(t, cooperative, javaMember(t, "consumer")) })
}

func TestGroupsWithJava(t *testing.T) {
	classic, consumer := javaMember(t, "classic"), javaMember(t, "consumer")
	t.Run("classic", func(t *testing.T) { testGroup(t, classic, classic) })
	t.Run("consumer", func(t *testing.T) { testGroup(t, consumer, consumer) })
	t.Run("upgrade", func(t *testing.T) { testGroup(t, classic, consumer) })
	t.Run("downgrade", func(t *testing.T) { testGroup(t, consumer, classic) })
}

// javaTool prepares a class of org.apache.kafka.tools.
func javaTool(ctx context.Context, t *testing.T, class, addr string, args ...string) *exec.Cmd {
	tool := harness.Kafka(t).Command(ctx, "org.apache.kafka.tools."+class, append([]string{"--bootstrap-server", addr}, args...)...)
	tool.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1")
	return tool
}

func javaMember(t *testing.T, protocol string) groupClient {
	harness.Kafka(t) // a first download must not count against a member's time
	return commandMember(protocol, func(ctx context.Context, addr string) *exec.Cmd {
		return javaTool(ctx, t, "consumer.ConsoleConsumer", addr, "--group", groupID, "--topic", groupTopic, "--from-beginning",
			"--command-property", "group.protocol="+protocol)
	})
}

// commandMember is a program that prints each value on a line, and leaves its group on SIGTERM.
func commandMember(protocol string, prepare func(ctx context.Context, addr string) *exec.Cmd) groupClient {
	return groupClient{protocol, func(ctx context.Context, addr string, deliver func(string)) error {
		var stderr bytes.Buffer
		cmd := prepare(ctx, addr)
		cmd.Stderr, cmd.Cancel, cmd.WaitDelay = &stderr, func() error { return cmd.Process.Signal(syscall.SIGTERM) }, kafkatest.Patience
		stdout, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return err
		}
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if isWaveValue(lines.Text()) {
				deliver(lines.Text())
			}
		}
		return fmt.Errorf("%w\n%s", cmd.Wait(), &stderr)
	}}
}

var isWaveValue = regexp.MustCompile(`^\d+-\d+$`).MatchString

func TestKafkasToolsManageGroups(t *testing.T) {
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			r := newGroupRun(t)
			tool := func(args ...string) string {
				return run(t, javaTool(t.Context(), t, "consumer.group.ConsumerGroupCommand", r.broker.Addr, args...), "")
			}
			manage := func(pattern string, args ...string) {
				t.Helper()
				requireMatches(t, tool(append(args, "--group", groupID)...), pattern)
			}
			requireCommitted := func(want ...int64) {
				t.Helper()
				if got := r.conn.Committed(groupID, r.topic, groupPartitions...); !slices.Equal(got, want) {
					t.Fatalf("the group's offsets are %v, want %v", got, want)
				}
			}

			stop := r.start("only", javaMember(t, protocol))
			r.awaitShares(protocol, "only", "only", "only", "only")
			requireMatches(t, tool("--list", "--state", "stable", "--type", protocol), `(?i)readers +`+protocol+` +Stable`)
			manage(`readers +events +3 +1 +1 +0 +\S+ +/127.0.0.1 +console-consumer`, "--describe")
			manage(`console-consumer +4 .*events:0,1,2,3`, "--describe", "--members", "--verbose")
			manage(`can only be reset if the group 'readers' is inactive`, "--reset-offsets", "--to-earliest", "--all-topics", "--execute")
			manage(`GroupNotEmptyException`, "--delete")
			stop()

			manage(`readers +events +2 +0`, "--reset-offsets", "--to-earliest", "--topic", "events:1,2", "--execute")
			requireCommitted(1, 0, 0, 1)
			manage(`events +3 +Successful`, "--delete-offsets", "--topic", "events:3")
			requireCommitted(1, 0, 0, -1)
			manage(`was successful`, "--delete")
			requireCommitted(-1, -1, -1, -1)

			r.broker.Stop()
			requireDecodes(t, r.broker.Files("__consumer_offsets", 0, ".log")[0], protocol)
		})
	}
}

// requireDecodes has Kafka's own code read the records of a group that one member has been in.
func requireDecodes(t *testing.T, file, protocol string) {
	output := run(t, harness.Kafka(t).Command(t.Context(), "org.apache.kafka.tools.DumpLogSegments", "--offsets-decoder", "--files", file), "")
	patterns := map[string][]string{
		"classic": {`"protocol":"range".*"clientId":"console-consumer".*"topics":\["events"\]`},
		"consumer": {
			`"epoch":2`, `"assignmentEpoch":2`, `"subscribedTopicNames":\["events"\]`, `"topicPartitions":.*"partitions":\[0,1,2,3\]`,
			`"memberEpoch":2,.*"partitions":\[0,1,2,3\],"assignmentEpochs":\[2,2,2,2\]`,
		},
	}
	requireMatches(t, output, append(patterns[protocol], `"group":"readers","topic":"events","partition":3}.*"offset":1,`)...)
}

func requireMatches(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Fatalf("nothing matches %s in:\n%s", pattern, output)
		}
	}
}

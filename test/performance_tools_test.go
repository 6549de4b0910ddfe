//go:build interop

package test

import (
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestKafkasPerformanceToolsRun(t *testing.T) {
	broker := harness.Standalone(t, "group.initial.rebalance.delay.ms=0").Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	topic := conn.CreateTopic("measured", 1)
	tool := func(class string, args ...string) string {
		t.Helper()
		return run(t, javaTool(programContext(t), t, class, broker.Addr, append(args, "--topic", topic.Name)...), "")
	}
	produce := []string{"--num-records", "5000", "--record-size", "100", "--throughput", "-1"}
	requireMatches(t, tool("ProducerPerformance", produce...), `(?m)^5000 records sent, .* 99\.9th`)
	requireMatches(t, tool("ConsumerPerformance", "--num-records", "5000", "--timeout", "120000"), `, 0\.4768, [\d.]+, 5000, `) // MiB, rate, records
	requireMatches(t, tool("EndToEndLatency", "--num-records", "100", "--producer-acks", "all", "--record-size", "100"), `Percentiles: 50th = \d+`)
	if end := conn.Offset(topic, 0, kafkatest.Latest); end != 5100 {
		t.Errorf("the topic ends at %d, want 5100", end)
	}
}

//go:build interop

package test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// programPatience bounds one run of a client or a tool.
const programPatience = 3 * time.Minute

func programContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), programPatience)
	t.Cleanup(cancel)
	return ctx
}

// script prepares a Python or JavaScript program of testdata, with the clients that test/interop.sh has installed.
func script(t *testing.T, name string, args ...string) *exec.Cmd {
	cache, err := os.UserCacheDir()
	must(t, err)
	clients, interpreter := filepath.Join(cache, "millrace", "clients"), "node"
	if filepath.Ext(name) == ".py" {
		interpreter = filepath.Join(clients, "python", "bin", "python")
	}
	cmd := exec.CommandContext(programContext(t), interpreter, append([]string{filepath.Join("testdata", name)}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(clients, "node", "node_modules"))
	return cmd
}

// The broker has its default settings too, so each client meets a group coordinator that is yet to be created.
func TestScriptClientsProduceAndConsumeInAGroup(t *testing.T) {
	for _, name := range []string{"with_confluent_kafka.py", "with_kafka_python.py", "with_kafkajs.js"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := harness.Standalone(t).Start(t)
			conn := kafkatest.Dial(t, broker.Addr)
			topic, messages := conn.CreateTopic("events", roundTripPartitions), compressibleMessages()
			output := run(t, script(t, name, broker.Addr, topic.Name, headerKey, headerValue), asLines(messages))
			checkDeliveries(t, messages, parseDeliveries(t, output))
			for partition := range int32(roundTripPartitions) {
				committed, end := conn.Committed(topic.Name, topic, partition), conn.Offset(topic, partition, kafkatest.Latest)
				if len(committed) != 1 || committed[0] != end {
					t.Errorf("partition %d: the group has committed %v, want %d", partition, committed, end)
				}
			}
		})
	}
}

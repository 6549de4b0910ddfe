package test

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// listenAsSystemd returns the variable that names its socket, and a check of the next notification.
func listenAsSystemd(t *testing.T) (variable string, expect func(state string)) {
	name := fmt.Sprintf("@millrace-test-%d", time.Now().UnixNano())
	socket, err := net.ListenPacket("unixgram", name)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return "NOTIFY_SOCKET=" + name, func(state string) {
		t.Helper()
		must(t, socket.SetDeadline(time.Now().Add(kafkatest.Patience)))
		message := make([]byte, 256)
		n, _, err := socket.ReadFrom(message)
		if err != nil || string(message[:n]) != state {
			t.Fatalf("systemd was told %q (%v), want %q", message[:n], err, state)
		}
	}
}

func TestAServiceTellsSystemdAndLogsJSON(t *testing.T) {
	addr := kafkatest.ClaimAddr(t)
	variable, expect := listenAsSystemd(t)
	launch := harness.Standalone(t, "listeners=PLAINTEXT://"+addr)
	launch.Command, launch.Env = []string{"serve", "--log-format", "json"}, []string{variable}
	broker := launch.Spawn(t)

	expect("READY=1")
	broker.Addr = addr
	requireServes(t, broker)
	broker.Signal(syscall.SIGTERM)
	expect("STOPPING=1")
	if status := broker.AwaitExit(); status != 0 {
		t.Fatalf("the broker ended with status %d:\n%s", status, broker.Log())
	}

	var messages []string
	for line := range strings.Lines(broker.Log()) {
		var entry struct{ Msg string }
		must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg != "falling back to epoll" {
			messages = append(messages, entry.Msg)
		}
	}
	if got := strings.Join(messages, ","); got != "ready,stopped" {
		t.Errorf("a run without trouble logged more than its start and its stop:\n%s", broker.Log())
	}
}

func TestLogFlags(t *testing.T) {
	launch := harness.Standalone(t, "no.such.setting=1")
	for _, flag := range []string{"--log-level", "--log-format"} {
		launch.Command = []string{"serve", flag, "loud"}
		if line := launch.Refused(t); !strings.Contains(line, flag+` "loud" is not valid`) {
			t.Errorf("%s loud: %s", flag, line)
		}
	}

	variable, expect := listenAsSystemd(t)
	launch.Command, launch.Env = []string{"serve", "--log-level", "warn"}, []string{variable}
	broker := launch.Spawn(t)
	expect("READY=1")
	broker.Stop()
	if log := broker.Log(); !strings.Contains(log, "level=WARN") || strings.Contains(log, "level=INFO") {
		t.Errorf("want only the warning about the setting:\n%s", log)
	}
}

func TestTheProductionSettingsRunACluster(t *testing.T) {
	properties, err := filepath.Abs("../packaging/server.properties")
	must(t, err)
	addrs := kafkatest.ClaimAddrs(t, 6)
	voters := fmt.Sprintf("controller.quorum.voters=1@%s,2@%s,3@%s", addrs[3], addrs[4], addrs[5])
	var nodes []*harness.Broker
	for i := range 3 {
		listeners := fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", addrs[i], addrs[3+i])
		launch := harness.Standalone(t, fmt.Sprint("node.id=", i+1), voters, listeners, "advertised."+listeners)
		launch.Properties = properties
		nodes = append(nodes, launch.Spawn(t))
	}
	for _, node := range nodes {
		node.AwaitReady()
		if notice := regexp.MustCompile(`.*server\.properties.*|.*setting.*`).FindString(node.Log()); notice != "" {
			t.Errorf("the file drew a notice: %s", notice)
		}
	}
}

package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestKafkasOwnFilesStartIt(t *testing.T) {
	for _, c := range []struct{ name, file, quorum string }{
		{"stock", "stock.properties", "controller.quorum.bootstrap.servers="},
		{"bootstrap servers", "one-node.properties", "controller.quorum.bootstrap.servers="},
		{"voters", "one-node.properties", "controller.quorum.voters=1@"},
	} {
		t.Run(c.name, func(t *testing.T) {
			harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
				addrs := kafkatest.ClaimAddrs(t, 2)
				listeners := "listeners=PLAINTEXT://" + addrs[0] + ",CONTROLLER://" + addrs[1]
				launch := harness.Standalone(t, backend.Setting(), listeners, "advertised."+listeners, c.quorum+addrs[1])
				var err error
				launch.Properties, err = filepath.Abs(filepath.Join("testdata", c.file))
				must(t, err)
				broker := launch.Start(t)
				if broker.Addr != addrs[0] {
					t.Errorf("listens on %s, want %s", broker.Addr, addrs[0])
				}
				requireServes(t, broker)
				requireNoWarning(t, broker)
			})
		})
	}
}

func TestAnUntidyFileReadsLikeACleanOne(t *testing.T) {
	launch := withFile(t, harness.Standalone(t), "\ufeffnum.partitions = 4  \r\n"+
		"\r\n"+
		"  # a comment\r\n"+
		"\tauto.create.topics.enable=TRUE \r\n"+
		"delete.topic.enable\t=  False\r\n"+
		"broker.rack=top-shelf \r\n")
	broker := launch.Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	conn.Do(kafkatest.MetadataRequest(1, "made-on-demand"))
	conn.AwaitTopic("made-on-demand")
	metadata := conn.Do(kafkatest.MetadataRequest(12)).(*kmsg.MetadataResponse)
	if got := len(metadata.Topics[0].Partitions); got != 4 {
		t.Errorf("a new topic has %d partitions, want 4", got)
	}
	if got := rackOf(metadata); got != "top-shelf" {
		t.Errorf("the rack is %q, want top-shelf", got)
	}
	deletion := kmsg.NewPtrDeleteTopicsRequest()
	deletion.Version, deletion.TopicNames = 5, []string{"made-on-demand"}
	if got := conn.Do(deletion).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode; got != kerr.TopicDeletionDisabled.Code {
		t.Errorf("deleting a topic gave error %d, want TOPIC_DELETION_DISABLED", got)
	}
	requireNoWarning(t, broker)
}

func TestOverridesBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	launch := withFile(t, harness.Standalone(t), "broker.rack=file\n")
	requireRack := func(want string) {
		t.Helper()
		broker := launch.Start(t)
		defer broker.Stop()
		if got := rackOf(kafkatest.Dial(t, broker.Addr).Do(kafkatest.MetadataRequest(12)).(*kmsg.MetadataResponse)); got != want {
			t.Errorf("the rack is %q, want %q", got, want)
		}
	}
	requireRack("file")
	launch.Env = []string{"MILLRACE_BROKER_RACK=environment"}
	requireRack("environment")
	launch = launch.With("broker.rack=override")
	requireRack("override")
}

func TestDataGoesToTheWorkingFolderByDefault(t *testing.T) {
	launch := harness.Launch{Dir: t.TempDir()}.With("listeners=PLAINTEXT://"+harness.AnyPort, "admin.listener=")
	requireServes(t, launch.Start(t))
	_, err := os.Stat(filepath.Join(launch.Dir, "millrace-data", "probe-0"))
	must(t, err)
}

func TestAMisspeltKeyGetsAWarningWithTheNearestName(t *testing.T) {
	log := harness.Standalone(t, "num.partitons=3").Start(t).Log()
	requireMentions(t, log, "level=WARN", "num.partitons", "num.partitions")
}

func withFile(t *testing.T, launch harness.Launch, content string) harness.Launch {
	t.Helper()
	launch.Properties = filepath.Join(launch.Dir, "server.properties")
	must(t, os.WriteFile(launch.Properties, []byte(content), 0o644))
	return launch
}

func rackOf(metadata *kmsg.MetadataResponse) string {
	if rack := metadata.Brokers[0].Rack; rack != nil {
		return *rack
	}
	return ""
}

// harmless matches log lines that are no complaint about the file: notices, and the fall-back to epoll, which
// depends on the kernel.
var harmless = regexp.MustCompile(`level=INFO|io_uring`)

func requireNoWarning(t *testing.T, broker *harness.Broker) {
	t.Helper()
	for line := range strings.Lines(broker.Log()) {
		if !harmless.MatchString(line) {
			t.Errorf("the broker complains: %s", line)
		}
	}
}

func requireMentions(t *testing.T, output string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("no mention of %q in: %s", word, output)
		}
	}
}

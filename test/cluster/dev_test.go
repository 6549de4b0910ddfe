package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestDevRunsAClusterAndKeepsItsData(t *testing.T) {
	t.Parallel()
	launch := harness.Launch{Dir: t.TempDir(), Command: []string{"dev", "--brokers", "3", "--port", fmt.Sprint(freePortRun(t, 6))}}
	var topic kafkatest.Topic
	var values []string
	for run := range 2 {
		process := launch.Spawn(t)
		c := devCluster(t, process)
		c.awaitBrokers()
		c.awaitVoters(1, 2, 3)
		if run == 0 {
			created := c.node(2).conn().Do(kafkatest.CreateTopicsRequest(7, "with-defaults", 1)).(*kmsg.CreateTopicsResponse).Topics[0]
			requireCode(t, "create", created.ErrorCode, nil)
			topic = kafkatest.Topic{Name: created.Topic, ID: created.TopicID}
		}
		leader := c.node(c.await(topic, inSync(1, 2, 3), ledByPreferred).LeaderID)
		values = append(values, fmt.Sprint("run ", run))
		leader.write(topic, acksAll, values[run])
		must(t, leader.serves(fetchAll(topic), values...))

		process.Signal(syscall.SIGINT)
		requireEqual(t, "status after Ctrl-C", process.AwaitExit(), 0)
	}
}

func TestDevRefusesAClusterOfNone(t *testing.T) {
	refusal := harness.Launch{Dir: t.TempDir(), Command: []string{"dev", "--brokers", "0"}}.Refused(t)
	if !strings.Contains(refusal, "--brokers") {
		t.Errorf("the refusal does not name the flag: %s", refusal)
	}
}

var bootstrapLine = regexp.MustCompile(`(?m)^bootstrap\.servers=(.+)\n`)

// devCluster waits for the addresses that `millrace dev` prints. The nodes can be asked, but not harmed.
func devCluster(t *testing.T, process *harness.Broker) *cluster {
	t.Helper()
	kafkatest.Eventually(t, "the addresses are printed", func() bool { return bootstrapLine.MatchString(process.Log()) })
	c := newCluster(t, nil)
	for i, addr := range strings.Split(bootstrapLine.FindStringSubmatch(process.Log())[1], ",") {
		c.nodes = append(c.nodes, &node{id: int32(i + 1), roles: combined, cluster: c, running: true, advertised: map[string]string{clientListener: addr}})
	}
	return c
}

// freePortRun returns the first of some consecutive free ports, below those that Linux gives to outgoing connections.
func freePortRun(t *testing.T, count int) (first int) {
	t.Helper()
	await(t, func() error {
		first = 20000 + rand.IntN(10000)
		for port := first; port < first+count; port++ {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return err
			}
			_ = listener.Close()
		}
		return nil
	})
	return first
}

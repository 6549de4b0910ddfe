package bench

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"millrace/internal/brokerproc"
	"millrace/internal/kafkadist"
)

// Setup is what all contenders have in common.
type Setup struct {
	Settings map[string]string
	CPUs     []int
}

func (s Setup) with(more map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, more)
	maps.Copy(all, s.Settings)
	return all
}

// Kafka is Apache Kafka as a contender.
type Kafka struct {
	Setup
	Dist *kafkadist.Dist
}

// Name includes the version.
func (k Kafka) Name() string { return "Kafka " + k.Dist.Version }

// Start runs one node.
func (k Kafka) Start(ctx context.Context, dir string, more map[string]string) (*brokerproc.Process, error) {
	k.Settings = k.with(more)
	return k.Dist.StartBroker(ctx, k.options(dir))
}

// StartCluster runs several.
func (k Kafka) StartCluster(ctx context.Context, dir string, size int) (*brokerproc.Cluster, error) {
	return k.Dist.StartCluster(ctx, size, k.options(dir))
}

// options adds two settings to the common ones. Without them, a deleted topic would hold its disk for a minute.
func (k Kafka) options(dir string) kafkadist.BrokerOptions {
	settings := map[string]string{"log.segment.delete.delay.ms": "500", "log.initial.task.delay.ms": "500"}
	maps.Copy(settings, k.Settings)
	return kafkadist.BrokerOptions{Dir: dir, Settings: settings, CPUs: k.CPUs}
}

// Millrace is a millrace binary on one network back end as a contender.
type Millrace struct {
	Setup
	Binary  string
	Backend string

	chosenBackend string
}

// Name includes the back end, and once it is known, the one that "auto" stood for.
func (m *Millrace) Name() string { return "millrace (" + cmp.Or(m.chosenBackend, m.Backend) + ")" }

var readyLine = regexp.MustCompile(`msg=ready .*\bbackend=(\w+)`)

// Start runs the binary on the common settings.
func (m *Millrace) Start(ctx context.Context, dir string, more map[string]string) (*brokerproc.Process, error) {
	node, err := brokerproc.NewNode(dir, m.with(more))
	if err != nil {
		return nil, err
	}
	broker, err := node.Launch(ctx, m.CPUs, m.argv(node)...)
	if err != nil {
		return nil, err
	}
	m.learnBackend(broker)
	return broker, nil
}

// StartCluster runs it once for each node.
func (m *Millrace) StartCluster(ctx context.Context, dir string, size int) (*brokerproc.Cluster, error) {
	nodes, err := brokerproc.NewNodes(dir, size, m.Settings)
	if err != nil {
		return nil, err
	}
	cluster, err := brokerproc.LaunchCluster(ctx, nodes, m.CPUs, m.argv)
	if err != nil {
		return nil, err
	}
	for _, broker := range cluster.Running() {
		m.learnBackend(broker)
	}
	return cluster, nil
}

func (m *Millrace) argv(node brokerproc.Node) []string {
	return []string{
		m.Binary, "serve", node.Properties,
		"--override", "admin.listener=" + node.SpareAddr, "--override", "network.backend=" + m.Backend,
	}
}

func (m *Millrace) learnBackend(broker *brokerproc.Process) {
	log, _ := os.ReadFile(broker.LogFile) // only the column's name depends on it
	if match := readyLine.FindSubmatch(log); match != nil {
		m.chosenBackend = string(match[1])
	}
}

// BuildMillrace compiles the broker of the current checkout into dir and returns the binary's path.
func BuildMillrace(ctx context.Context, dir string) (string, error) {
	binary := filepath.Join(dir, "millrace")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "millrace/cmd/millrace")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build millrace here (%w); run this in its checkout, or name a binary\n%s", err, output)
	}
	return binary, nil
}

// DescribeMillrace tells a binary's version and compiler.
func DescribeMillrace(binary string) string {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "millrace of unknown version"
	}
	return fmt.Sprintf("millrace %s built with %s", info.Main.Version, info.GoVersion)
}

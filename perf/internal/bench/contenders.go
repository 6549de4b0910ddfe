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
	"slices"
	"strconv"
	"strings"

	"millrace/internal/launch/brokerproc"
	"millrace/internal/launch/kafkadist"
)

// Contender is a broker that can be started.
type Contender interface {
	// Start runs a new broker.
	Start(ctx context.Context, site Site) (*brokerproc.Process, error)
	// StartCluster runs a new cluster.
	StartCluster(ctx context.Context, site Site, size int) (*brokerproc.Cluster, error)
	// Name may be more exact after a start than before.
	Name() string
}

// Site is what one start of a contender is given.
type Site struct {
	Dir      string            // for all its files
	Settings map[string]string // the workload's, which yield to the user's
	Wrapper  []string          // a command that execs its arguments; may be empty
}

// Setup is what all contenders have in common.
type Setup struct {
	Settings map[string]string
	CPUs     []int
}

func (s Setup) over(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range append(layers, s.Settings) {
		maps.Copy(all, layer)
	}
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
func (k Kafka) Start(ctx context.Context, site Site) (*brokerproc.Process, error) {
	return k.Dist.StartBroker(ctx, k.options(site))
}

// StartCluster runs several.
func (k Kafka) StartCluster(ctx context.Context, site Site, size int) (*brokerproc.Cluster, error) {
	return k.Dist.StartCluster(ctx, size, k.options(site))
}

// options adds two settings to the common ones. Without them, a deleted topic would hold its disk for a minute.
func (k Kafka) options(site Site) kafkadist.BrokerOptions {
	promptDeletion := map[string]string{"log.segment.delete.delay.ms": "500", "log.initial.task.delay.ms": "500"}
	return kafkadist.BrokerOptions{Dir: site.Dir, Settings: k.over(promptDeletion, site.Settings), CPUs: k.CPUs, Wrapper: site.Wrapper}
}

// Millrace is a millrace binary on one network back end as a contender.
type Millrace struct {
	Setup
	Binary   string
	Backend  string
	Mode     Mode
	Handlers int    // on the last of the CPUs; 0 puts one on each
	Folders  int    // in log.dirs; 0 means one
	Label    string // tells it from other binaries; empty means "millrace"

	chosenBackend string
}

// Name includes the back end, and once it is known, the one that "auto" stood for.
func (m *Millrace) Name() string {
	traits := cmp.Or(m.chosenBackend, m.Backend)
	if m.Handlers == 1 {
		traits += ", 1 handler"
	} else if m.Handlers > 1 {
		traits += fmt.Sprintf(", %d handlers", m.Handlers)
	}
	if m.Folders > 1 {
		traits += fmt.Sprintf(", %d folders", m.Folders)
	}
	switch m.Mode {
	case Durable:
		traits += ", durable"
	case Caching:
		traits += ", write.caching=true"
	case AlwaysCaching:
	}
	return cmp.Or(m.Label, "millrace") + " (" + traits + ")"
}

func (m *Millrace) differsOnlyInMode(other *Millrace) bool {
	return m.Binary == other.Binary && m.Backend == other.Backend && m.Handlers == other.Handlers && m.Folders == other.Folders
}

// settings leaves a durable broker to its default.
func (m *Millrace) settings(site Site) map[string]string {
	settings := m.over(site.Settings)
	if m.Mode == Caching {
		settings[WriteCaching] = "true"
	}
	return settings
}

var readyLine = regexp.MustCompile(`msg=ready .*\bbackend=(\w+)`)

// Start runs the binary on the common settings.
func (m *Millrace) Start(ctx context.Context, site Site) (*brokerproc.Process, error) {
	node, err := brokerproc.NewNode(site.Dir, m.settings(site))
	if err != nil {
		return nil, err
	}
	broker, err := node.Launch(ctx, m.CPUs, m.argv(site, node)...)
	if err != nil {
		return nil, err
	}
	m.learnBackend(broker)
	return broker, nil
}

// StartCluster runs it once for each node.
func (m *Millrace) StartCluster(ctx context.Context, site Site, size int) (*brokerproc.Cluster, error) {
	nodes, err := brokerproc.NewNodes(site.Dir, size, m.settings(site))
	if err != nil {
		return nil, err
	}
	cluster, err := brokerproc.LaunchCluster(ctx, nodes, m.CPUs, func(node brokerproc.Node) []string { return m.argv(site, node) })
	if err != nil {
		return nil, err
	}
	for _, broker := range cluster.Running() {
		m.learnBackend(broker)
	}
	return cluster, nil
}

func (m *Millrace) argv(site Site, node brokerproc.Node) []string {
	argv := slices.Concat(site.Wrapper, []string{
		m.Binary, "serve", node.Properties,
		"--override", "admin.listener=" + node.SpareAddr, "--override", "network.backend=" + m.Backend,
	})
	if m.Folders > 1 {
		folders := []string{node.DataDir}
		for number := 2; number <= m.Folders; number++ {
			folders = append(folders, fmt.Sprint(node.DataDir, number))
		}
		argv = append(argv, "--override", "log.dirs="+strings.Join(folders, ","))
	}
	if m.Handlers == 0 {
		return argv
	}
	var cpus []string
	for _, cpu := range m.CPUs[len(m.CPUs)-m.Handlers:] {
		cpus = append(cpus, strconv.Itoa(cpu))
	}
	return append(argv, "--override", "engine.cpus="+strings.Join(cpus, ","))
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

// DescribeMillrace tells a binary's version and compiler. A commit, unless empty, stands for the version.
func DescribeMillrace(binary, commit string) string {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "millrace of unknown version"
	}
	return fmt.Sprintf("millrace %s built with %s", cmp.Or(commit, info.Main.Version), info.GoVersion)
}

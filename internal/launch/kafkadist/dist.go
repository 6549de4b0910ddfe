// Package kafkadist obtains Apache Kafka and runs its broker and tools, as the reference for tests and benchmarks.
package kafkadist

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

// Options says which Kafka to obtain.
type Options struct {
	Home     string    // an unpacked Kafka; empty means from Maven
	Version  string    // empty means the newest 4.x release
	Progress io.Writer // told of downloads; may be nil
}

// Dist is a set of Kafka's jars and a JVM to run them.
type Dist struct {
	Version     string
	JavaVersion string

	java      string
	libs      string
	extraLibs string // empty, or the folder of Kafka Streams
	logConfig string
	cache     cache
}

// Obtain finds a JDK and Kafka's jars. It downloads through the user's mvn, once, into the user's cache folder.
func Obtain(ctx context.Context, options Options) (*Dist, error) {
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	jdk, err := newestJDK(ctx, javaCandidates())
	if err != nil {
		return nil, err
	}
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("no cache folder for Kafka: %w", err)
	}
	jars := cache{dir: filepath.Join(cacheDir, "millrace", "kafka"), jdk: jdk, progress: options.Progress}
	dist := &Dist{JavaVersion: jdk.version, java: jdk.java, cache: jars}
	dist.logConfig, err = jars.logConfig()
	if err != nil {
		return nil, err
	}
	if options.Home == "" {
		dist.libs, err = jars.libs(ctx, options.Version)
	} else {
		dist.libs, err = filepath.Abs(filepath.Join(options.Home, "libs"))
	}
	if err != nil {
		return nil, err
	}
	dist.Version, err = versionIn(dist.libs)
	if err != nil {
		return nil, err
	}
	if options.Version != "" && options.Version != dist.Version {
		return nil, fmt.Errorf("%s holds Kafka %s, not %s; name only the folder or only the version",
			dist.libs, dist.Version, options.Version)
	}
	return dist, nil
}

// WithStreams returns a copy whose commands also have Kafka Streams, which is large and so a download of its own.
func (d *Dist) WithStreams(ctx context.Context) (*Dist, error) {
	unlock, err := d.cache.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	extended := *d
	extended.extraLibs, err = d.cache.download(ctx, "streams-"+d.Version, "Kafka Streams "+d.Version,
		[]artifact{{Group: "org.apache.kafka", Name: "kafka-streams", Version: d.Version}})
	return &extended, err
}

var brokerJar = regexp.MustCompile(`^kafka_2\.\d+-(\d.*?)(-sources|-javadoc|-test|-test-sources)?\.jar$`)

func versionIn(libs string) (string, error) {
	entries, _ := os.ReadDir(libs) // an unreadable folder has the same remedy as an empty one
	for _, entry := range entries {
		if match := brokerJar.FindStringSubmatch(entry.Name()); match != nil {
			return match[1], nil
		}
	}
	return "", fmt.Errorf("no kafka_2.13 jar in %s; name the folder of an unpacked binary release of Kafka", libs)
}

// performanceFlags are those of Kafka's kafka-run-class.sh.
var performanceFlags = []string{
	"-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
}

// Command prepares a client or tool class. It logs at WARN to stderr, and is killed if this process dies.
func (d *Dist) Command(ctx context.Context, class string, args ...string) *exec.Cmd {
	return tiedCommand(ctx, d.argv([]string{"-Xmx512M"}, "WARN", class, args...))
}

// steadyFlags suit clients that share one core and measure latency. The quick compiler alone is done in seconds, where
// the other would take the core for minutes, and the collector seldom runs and never beside the program.
var steadyFlags = []string{
	"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms1G", "-Xmx1G", "-Xmn768M", "-XX:+AlwaysPreTouch", "-XX:-UsePerfData",
}

// SteadyCommand is Command for a Java source file, in a JVM whose own work stays out of the program's timing.
func (d *Dist) SteadyCommand(ctx context.Context, source string) *exec.Cmd {
	return tiedCommand(ctx, slices.Concat([]string{d.java}, steadyFlags, d.libraryFlags("WARN"), []string{source}))
}

func tiedCommand(ctx context.Context, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (d *Dist) argv(jvmFlags []string, logLevel, class string, args ...string) []string {
	return slices.Concat([]string{d.java}, jvmFlags, performanceFlags, d.libraryFlags(logLevel), []string{class}, args)
}

func (d *Dist) libraryFlags(logLevel string) []string {
	classPath := filepath.Join(d.libs, "*")
	if d.extraLibs != "" {
		classPath += ":" + filepath.Join(d.extraLibs, "*")
	}
	return []string{"-Dlog4j2.configurationFile=" + d.logConfig, "-Dkafka.log.level=" + logLevel, "-cp", classPath}
}

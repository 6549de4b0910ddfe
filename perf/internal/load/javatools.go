package load

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// JavaTools runs Kafka's own performance tools with their default client settings.
type JavaTools struct {
	Command    func(ctx context.Context, class string, args ...string) *exec.Cmd
	Records    int64
	RecordSize int
}

// The last lines of the tools, with the count of records and their rate. The consumer's rate leaves out joining the group.
var (
	producerSummary = regexp.MustCompile(`(?m)^(\d+) records sent, ([\d.]+) records/sec .* 99\.9th`)
	consumerSummary = regexp.MustCompile(`(?m), (\d+), [\d.]+, -?\d+, \d+, [\d.]+, ([\d.]+)$`)
)

// Produce runs ProducerPerformance on an empty topic. The sample's times are those of the tool's whole life.
func (l JavaTools) Produce(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	sample, err := l.run(ctx, topic, window, producerSummary, "ProducerPerformance", "--record-size", strconv.Itoa(l.RecordSize), "--throughput", "-1")
	if err != nil {
		return Sample{}, err
	}
	ends, err := topic.listOffsets(ctx, latest)
	var stored int64
	for _, end := range ends {
		stored += end
	}
	if err == nil && stored != l.Records {
		err = fmt.Errorf("the topic holds %d records, but ProducerPerformance sent %d", stored, l.Records)
	}
	return sample, err
}

// Consume runs ConsumerPerformance, in a new group, on what Produce has written.
func (l JavaTools) Consume(ctx context.Context, topic *Topic, window Window) (Sample, error) {
	return l.run(ctx, topic, window, consumerSummary, "ConsumerPerformance",
		"--group", fmt.Sprint(topic.Name, "-", time.Now().UnixNano()), "--timeout", fmt.Sprint(patience.Milliseconds()))
}

func (l JavaTools) run(ctx context.Context, topic *Topic, window Window, summary *regexp.Regexp, class string, args ...string) (Sample, error) {
	tool := l.Command(ctx, "org.apache.kafka.tools."+class,
		append(args, "--bootstrap-server", topic.partitions[0].addr, "--topic", topic.Name, "--num-records", fmt.Sprint(l.Records))...)
	tool.Env = append(tool.Environ(), "LC_ALL=C") // for points in its numbers
	var output, log bytes.Buffer
	tool.Stdout, tool.Stderr = &output, &log
	sample, err := window.measure(func(time.Time) error { return tool.Run() })
	if err != nil {
		return Sample{}, fmt.Errorf("%s: %w\n%.2000s", class, err, log.Bytes())
	}
	match := summary.FindStringSubmatch(output.String())
	if match == nil || match[1] != fmt.Sprint(l.Records) {
		return Sample{}, fmt.Errorf("%s did not report %d records:\n%.2000s%.2000s", class, l.Records, output.Bytes(), log.Bytes())
	}
	rate, err := strconv.ParseFloat(match[2], 64)
	sample.Batches, sample.Bytes = l.Records, l.Records*int64(l.RecordSize)
	sample.GeneratorCPU = tool.ProcessState.UserTime() + tool.ProcessState.SystemTime()
	sample.ToolTime = time.Duration(float64(l.Records) / rate * float64(time.Second))
	return sample, err
}

package cluster

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// This file has the means by which the tests of scrubbing damage files, and see what has become of that.

// A field is a bit of a batch.
type field struct {
	name string
	at   int
	mask byte
}

var (
	payload     = field{"payload", 200, 0x04}
	offsetField = field{"offset", 7, 0x02}
	fields      = []field{
		payload, offsetField, {"high offset", 2, 0x01}, {"length", 11, 0x08}, {"high length", 9, 0x10},
		{"epoch", 15, 0x01}, {"high epoch", 13, 0x01}, {"magic", 16, 0x01}, {"checksum", 18, 0x40}, {"last offset", 26, 0x01},
	}
)

// A storedBatch is where a batch lies in a replica's files.
type storedBatch struct {
	path           string
	position, size int
	offset         int64
	records        int
}

// batchesIn is for files that are sound, and that nothing is being appended to.
func batchesIn(t *testing.T, dir string) (batches []storedBatch) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		for position := 0; position+kafkatest.BatchHeaderBytes <= len(content) && content[position+16] == 2; {
			b := content[position:]
			size := 12 + int(binary.BigEndian.Uint32(b[8:]))
			batches = append(batches, storedBatch{path, position, size, int64(binary.BigEndian.Uint64(b)), int(binary.BigEndian.Uint32(b[57:]))})
			position += size
		}
	}
	return batches
}

func (n *node) batches(topic kafkatest.Topic) []storedBatch {
	return batchesIn(n.cluster.t, n.partitionDir(topic, 0))
}

func (b storedBatch) flip(t *testing.T, f field) { flipBit(t, b.path, b.position+f.at, f.mask) }

func flipBit(t *testing.T, path string, position int, mask byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	overwrite(t, path, position, []byte{content[position] ^ mask})
}

func overwrite(t *testing.T, path string, position int, content []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt(content, int64(position))
	must(t, err)
	must(t, file.Close())
}

// endTailing outlasts the time after an append in which a broker serves those batches unchecked.
func endTailing() { time.Sleep(300 * time.Millisecond) }

// A rotting topic has 30 batches of two records, seven to a segment.
type rotting struct {
	kafkatest.Topic
	values []string
}

const rottingBatches = 30

var smallSegments = []string{"segment.ms=60000", "retention.ms=-1"}

// timed puts the records of a batch so far apart in time from others that every seventh batch begins a segment.
func timed(b kafkatest.Batch, number int) kafkatest.Batch {
	for i := range b.Records {
		b.Records[i].Timestamp = kafkatest.Timestamp + int64(number/7*120_000+number)
	}
	return b
}

func withPadding(title string) string { return title + "|" + string(kafkatest.Noise(1000)) }

func (c *cluster) newRotting(replicas ...int32) rotting {
	c.t.Helper()
	r := rotting{Topic: c.createTopic(replicas, smallSegments...)}
	for i := range rottingBatches {
		r.values = append(r.values, fmt.Sprint(2*i), fmt.Sprint(2*i+1))
		c.node(replicas[0]).append(r.Topic, timed(kafkatest.Values(withPadding(r.values[2*i]), withPadding(r.values[2*i+1])), i))
	}
	for _, id := range replicas {
		c.node(id).awaitStored(r.Topic, r.values...)
	}
	return r
}

func (n *node) append(topic kafkatest.Topic, b kafkatest.Batch) {
	n.cluster.t.Helper()
	requireCode(n.cluster.t, fmt.Sprint("produce to ", n), produced(n.conn().Do(produceRequest(topic, acksAll, b))).ErrorCode, nil)
}

// consumeUpTo reads partition 0 with a real client, which must meet no error. It returns "offset=value" for each record.
func (c *cluster) consumeUpTo(topic kafkatest.Topic, isolation kgo.IsolationLevel, end int64) []string {
	c.t.Helper()
	return c.startReader(topic, isolation).valuesUpTo(end)
}

func (r *reader) valuesUpTo(end int64) []string {
	r.cluster.t.Helper()
	r.awaitPositions([]int64{end})
	return collect(r.records()[0], func(record *kgo.Record) string { return fmt.Sprintf("%d=%s", record.Offset, record.Value) })
}

// placed returns the values as consumeUpTo does, without some offsets.
func (r rotting) placed(without ...int) (placed []string) {
	for offset, value := range r.values {
		if !slices.Contains(without, offset) {
			placed = append(placed, fmt.Sprintf("%d=%s", offset, value))
		}
	}
	return placed
}

func (c *cluster) requireAllRead(r rotting, without ...int) {
	c.t.Helper()
	requireEqual(c.t, "records of "+r.Name, c.consumeUpTo(r.Topic, kgo.ReadUncommitted(), int64(len(r.values))), r.placed(without...))
}

// awaitAlike waits until the replicas' files hold the same records, with the same offsets and epochs.
func (c *cluster) awaitAlike(topic kafkatest.Topic, want []entry, replicas ...int32) {
	c.t.Helper()
	for _, id := range replicas {
		await(c.t, func() error {
			stored, err := c.node(id).stored(topic, 0)
			if err != nil {
				return err
			}
			return differs(fmt.Sprint("files of node ", id), stored, want)
		})
	}
}

func (n *node) mustStored(topic kafkatest.Topic) []entry {
	n.cluster.t.Helper()
	stored, err := n.stored(topic, 0)
	must(n.cluster.t, err)
	return stored
}

type finding struct {
	Broker                     int32
	Topic, File, Outcome, Kept string
	Problem, Detail            string
	From, To                   int64
}

type scrubbedFolder struct {
	Broker        int32
	Running       bool
	Began, Ended  time.Time
	DoneBytes     int64 `json:"done_bytes"`
	ReadBytes     int64 `json:"read_bytes"`
	ComparedBytes int64 `json:"compared_bytes"`
	Findings      []finding
}

// scrub runs the command, and returns what it shows with its status.
func (c *cluster) scrub(args ...string) (folders []scrubbedFolder, status int) {
	c.t.Helper()
	out, messages, status := harness.Tool(c.t, append([]string{"cluster", "scrub", "--json", "-b", c.witnesses()[0].addr()}, args...)...)
	var shown struct{ Folders []scrubbedFolder }
	if err := json.Unmarshal([]byte(out), &shown); err != nil {
		c.t.Fatalf("cluster scrub %s printed %q and %q: %v", strings.Join(args, " "), out, messages, err)
	}
	return shown.Folders, status
}

func (c *cluster) findings(topic string, args ...string) (findings []finding) {
	c.t.Helper()
	folders, _ := c.scrub(args...)
	for _, folder := range folders {
		for _, f := range folder.Findings {
			if f.Broker = folder.Broker; f.Topic == topic {
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// awaitFindings takes each as "broker outcome from-to", in any order.
func (c *cluster) awaitFindings(topic string, want ...string) (findings []finding) {
	c.t.Helper()
	slices.Sort(want)
	await(c.t, func() error {
		findings = c.findings(topic)
		got := collect(findings, func(f finding) string { return fmt.Sprintf("%d %s %d-%d", f.Broker, f.Outcome, f.From, f.To) })
		slices.Sort(got)
		if err := differs("findings", got, want); err != nil {
			return fmt.Errorf("%w, in %+v", err, findings)
		}
		return nil
	})
	return findings
}

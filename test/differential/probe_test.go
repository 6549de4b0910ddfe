//go:build interop

package differential

import (
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A probe is one broker as a scenario sees it.
type probe struct {
	t     *testing.T
	addr  string
	setup *kafkatest.Conn // for requests that prepare the ground, whose replies are not compared
	conn  *kafkatest.Conn // for the others; nil after the broker has closed it

	normaliser
	labels map[string]bool
	topics int
}

// play runs a scenario against one broker.
func play(t *testing.T, s scenario, addr string) transcript {
	t.Helper()
	p := &probe{t: t, addr: addr, setup: kafkatest.Dial(t, addr), labels: map[string]bool{}}
	p.normaliser = normaliser{
		topicPrefix: fmt.Sprintf("%08x-", crc32.ChecksumIEEE([]byte(s.name))),
		brokerAddr:  addr,
		began:       time.Now(),
		aliases:     map[any]string{},
	}
	s.run(p)
	if len(p.fields) == 0 {
		t.Fatal("the scenario compares nothing")
	}
	return p.fields
}

// name returns a topic name that no other scenario uses.
func (p *probe) name(short string) string { return p.topicPrefix + short }

// topic creates a topic. A scenario's topics appear in transcripts as a, b, c and so on.
func (p *probe) topic(partitions int32, settings ...string) kafkatest.Topic {
	p.t.Helper()
	topic := p.setup.CreateTopic(p.name(strings.Repeat("z", p.topics/26)+string(rune('a'+p.topics%26))), partitions, settings...)
	p.topics++
	p.aliases[topic.ID] = p.shorten(topic.Name)
	return topic
}

// missingTopic has a name and an id that no topic has.
func (p *probe) missingTopic() kafkatest.Topic {
	topic := kafkatest.Topic{Name: p.name("missing"), ID: [16]byte([]byte("no such topic id"))}
	p.aliases[topic.ID] = "missing"
	return topic
}

// fill appends batches to a partition.
func (p *probe) fill(topic kafkatest.Topic, partition int32, batches ...kafkatest.Batch) {
	p.t.Helper()
	for _, batch := range batches {
		p.setup.Append(topic, partition, batch)
	}
}

// settle waits until every change of metadata so far has taken effect. Kafka confirms a change first and
// applies it later, but in order, so a topic that is created now marks the end of the queue.
func (p *probe) settle() {
	p.t.Helper()
	p.topic(1)
}

// connection returns the connection under test, a new one if the last was closed.
func (p *probe) connection() *kafkatest.Conn {
	if p.conn == nil {
		p.conn = kafkatest.Dial(p.t, p.addr)
	}
	return p.conn
}

// ask sends a request and writes down the reply. It returns nil if the connection was closed instead.
func (p *probe) ask(label string, req kmsg.Request) kmsg.Response {
	p.t.Helper()
	p.connection().Send(req)
	return p.listen(label)
}

// askAltered is ask with a change to the encoded frame.
func (p *probe) askAltered(label string, req kmsg.Request, alter func(frame []byte) []byte) {
	p.t.Helper()
	conn := p.connection()
	conn.SendRaw(alter(conn.Frame(req)))
	p.listen(label)
}

// listen writes down the next reply.
func (p *probe) listen(label string) kmsg.Response {
	p.t.Helper()
	if p.conn == nil {
		p.note(label, closed)
		return nil
	}
	response, err := p.conn.TryReceive()
	switch {
	case errors.Is(err, kafkatest.ErrClosed):
		p.conn = nil
		p.note(label, closed)
	case err != nil:
		p.t.Fatalf("%s, at %s: %v", label, p.addr, err)
	default:
		p.addReply(p.pathFor(label), response)
	}
	return response
}

// note writes down an observation that is not a reply.
func (p *probe) note(label string, value any) {
	p.t.Helper()
	p.add(p.pathFor(label), fmt.Sprint(value))
}

func (p *probe) pathFor(label string) string {
	p.t.Helper()
	if p.labels[label] {
		p.t.Fatalf("the scenario has two steps named %q", label)
	}
	p.labels[label] = true
	return label + ": reply"
}

// showLog writes down all that a partition holds.
func (p *probe) showLog(topic kafkatest.Topic, partition int32) {
	p.t.Helper()
	// millrace shows a record that was written under acks=0 or acks=1 only once it is synced. ListOffsets waits for that.
	p.connection().Do(kafkatest.ListOffsetsRequest(7, topic, partition, kafkatest.Latest))
	p.ask(fmt.Sprintf("log %s-%d", p.shorten(topic.Name), partition), kafkatest.FetchRequest(12, topic, partition, 0))
}

// versions yields each version from oldest to newest with a label for it.
func versions(oldest, newest int16) iter.Seq2[string, int16] {
	return func(yield func(string, int16) bool) {
		for version := oldest; version <= newest; version++ {
			if !yield(fmt.Sprint("v", version), version) {
				return
			}
		}
	}
}

// with applies edits to a value and returns it, which lets a table show only what is odd about a request.
func with[T any](value *T, edits ...func(*T)) *T {
	for _, edit := range edits {
		edit(value)
	}
	return value
}

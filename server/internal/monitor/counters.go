package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/admin"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/catalog"
)

// Counters are one pinned thread's own, so they need neither locks nor atomics. A report has the
// thread copy them. They allocate only when they meet something for the first time.
type Counters struct {
	latencies []admin.Latencies // by API key
	failures  map[failure]uint64
	traffic   []slotTraffic // by catalog.TrafficSlot.Index
	faults    uint64        // connections closed with a complaint
	moves     uint64        // connections that have come from another thread

	answered []answeredRequest // in this turn
}

type failure struct {
	key  kmsg.Key
	code errcode.Code
}

type answeredRequest struct {
	key   kmsg.Key
	began time.Duration
}

// CountAnswer notes a response. Its latency is taken at the end of the turn, which is when it leaves.
func (c *Counters) CountAnswer(key kmsg.Key, began time.Duration, code errcode.Code) {
	c.answered = append(c.answered, answeredRequest{key, began})
	if code != errcode.None {
		if c.failures == nil {
			c.failures = make(map[failure]uint64)
		}
		c.failures[failure{key, code}]++
	}
}

// CountFault notes a connection that is closed with a complaint.
func (c *Counters) CountFault() { c.faults++ }

// CountMove notes a connection that has come from another thread.
func (c *Counters) CountMove() { c.moves++ }

// EndTurn takes the latencies of a turn's responses, with one reading of the handler's clock.
func (c *Counters) EndTurn(handler *engine.Handler) {
	if len(c.answered) > 0 {
		c.timeAnswers(handler.Uptime())
	}
}

func (c *Counters) timeAnswers(now time.Duration) {
	for _, request := range c.answered {
		entryAt(&c.latencies, int(request.key)).Observe(now - request.began)
	}
	c.answered = c.answered[:0]
}

func (c *Counters) clone() Counters {
	return Counters{latencies: slices.Clone(c.latencies), failures: maps.Clone(c.failures), traffic: slices.Clone(c.traffic), faults: c.faults, moves: c.moves}
}

// entryAt lengthens a list as far as needed.
func entryAt[T any](list *[]T, index int) *T {
	if index >= len(*list) {
		*list = append(*list, make([]T, index+1-len(*list))...)
	}
	return &(*list)[index]
}

type slotTraffic struct {
	lease uint64
	admin.Traffic
}

// TrafficOf returns what this thread has counted for a topic.
func (c *Counters) TrafficOf(t *catalog.Topic) *admin.Traffic {
	entry := entryAt(&c.traffic, t.Slot.Index)
	if entry.lease < t.Slot.Lease {
		*entry = slotTraffic{lease: t.Slot.Lease}
	} else if entry.lease > t.Slot.Lease { // a request has outlived its topic
		return &c.traffic[0].Traffic
	}
	return &entry.Traffic
}

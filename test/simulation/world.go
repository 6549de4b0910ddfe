package simulation

import (
	"fmt"
	"io"
	"math/rand/v2"
)

// world is a cluster and its surroundings. All that happens in it is an event on one queue,
// and all chance comes from one generator.
type world struct {
	settings
	random *rand.Rand
	nowMs  int64
	queue  eventQueue

	network network
	quorum  quorum
	brokers []*broker // by id, from 1
	ledgers []*ledger // by partition
	storm   *storm    // nil while no random faults occur
	quiet   bool      // clients have stopped writing

	transactions transactions

	trace io.Writer
	tally Tally
}

func newWorld(s settings, random *rand.Rand, trace io.Writer) *world {
	w := &world{settings: s, random: random, trace: trace, tally: Tally{}}
	w.tracef("%+v", s)
	w.quorum.start(w)
	w.after(s.levelOneMs, w.raiseLevel)
	for id := range s.brokerCount {
		b := &broker{world: w, id: int32(id + 1)}
		w.brokers = append(w.brokers, b)
		b.replaceDisk()
		b.start()
	}
	return w
}

func (w *world) broker(id int32) *broker { return w.brokers[id-1] }

func (w *world) after(ms int64, happen func()) { w.schedule(ms, event{happen: happen}) }
func (w *world) schedule(ms int64, e event)    { w.queue.push(w.nowMs+ms, e) }

// repeat takes a step at uneven intervals until it returns false.
func (w *world) repeat(meanMs int64, step func() bool) {
	var again func()
	again = func() {
		if step() {
			w.after(w.around(meanMs), again)
		}
	}
	w.after(w.around(meanMs), again)
}

func (w *world) step() {
	var next event
	w.nowMs, next = w.queue.pop()
	if next.host != nil {
		next.host.run(next.happen)
	} else {
		next.happen()
	}
}

func (w *world) runFor(ms int64) {
	for end := w.nowMs + ms; w.nowMs < end; {
		w.step()
	}
}

// patienceMs is many times what any timeout of the cluster takes.
const patienceMs = 60_000

// await runs until a condition holds, which it must do in the end.
func (w *world) await(what string, holds func() bool) { w.awaitUnder(ruleProgress, what, holds) }

func (w *world) awaitUnder(promise rule, what string, holds func() bool) {
	for end := w.nowMs + patienceMs; !holds(); w.step() {
		if w.nowMs > end {
			w.fail(promise, "waited in vain until %s; the partitions are %+v", what, w.quorum.partitions())
		}
	}
}

func (w *world) chance(probability float64) bool { return w.random.Float64() < probability }
func (w *world) between(low, high int64) int64   { return low + w.random.Int64N(high-low+1) }
func (w *world) around(mean int64) int64         { return w.between(mean/2, mean*3/2) }

// span returns a length of time up to a limit. Short and long ones are about equally likely.
func (w *world) span(limitMs int64) int64 { return w.between(1, max(1, limitMs>>w.random.IntN(6))) }

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *world) tracef(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%7d  %s\n", w.nowMs, fmt.Sprintf(format, args...))
	}
}

// note counts and traces something that runs are meant to bring about.
func (w *world) note(what Occurrence, format string, args ...any) {
	w.tally[what]++
	if w.trace != nil {
		w.tracef("%s: %s", what, fmt.Sprintf(format, args...))
	}
}

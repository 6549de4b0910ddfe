package simulation

// event is something that happens in the world, or within a process if it names one.
type event struct {
	host   *process
	happen func()
}

// eventQueue orders events by their time, and then by their coming. A run spends much of its time here, so the
// heap is one of numbers, whose moves the garbage collector need not hear of.
type eventQueue struct {
	heap   []queued
	events []event
	free   []int32 // places in events
	serial uint32
}

type queued struct {
	atMs   int64
	serial uint32
	place  int32
}

func (a queued) precedes(b queued) bool {
	return a.atMs < b.atMs || a.atMs == b.atMs && a.serial < b.serial
}

func (q *eventQueue) push(atMs int64, e event) {
	if len(q.free) == 0 {
		q.free, q.events = append(q.free, int32(len(q.events))), append(q.events, event{})
	}
	q.serial++
	added := queued{atMs, q.serial, q.free[len(q.free)-1]}
	q.events[added.place], q.free = e, q.free[:len(q.free)-1]
	i := len(q.heap)
	q.heap = append(q.heap, added)
	for ; i > 0 && added.precedes(q.heap[(i-1)/2]); i = (i - 1) / 2 {
		q.heap[i] = q.heap[(i-1)/2]
	}
	q.heap[i] = added
}

func (q *eventQueue) pop() (atMs int64, e event) {
	first, count := q.heap[0], len(q.heap)-1
	last, i := q.heap[count], 0
	for child := 1; child < count; child = 2*i + 1 {
		if child+1 < count && q.heap[child+1].precedes(q.heap[child]) {
			child++
		}
		if last.precedes(q.heap[child]) {
			break
		}
		q.heap[i], i = q.heap[child], child
	}
	q.heap[i] = last
	q.heap, q.free = q.heap[:count], append(q.free, first.place)
	return first.atMs, q.events[first.place]
}

package bufpool

// Callers budget by Len, so a few leftover bytes must not keep a large buffer.
const (
	maxSparseBytes = 32 << 10
	maxSparseness  = 16
)

// Queue is a first-in, first-out run of bytes that holds no buffer while it is empty.
type Queue struct {
	buffer []byte
	head   int
}

// Len returns the number of queued bytes.
func (q *Queue) Len() int { return len(q.buffer) - q.head }

// Bytes returns the queued bytes. They are valid until the next Push or Pop.
func (q *Queue) Bytes() []byte { return q.buffer[q.head:] }

// Push adds a copy of data.
func (q *Queue) Push(pool *Pool, data []byte) {
	if len(data) > cap(q.buffer)-len(q.buffer) {
		q.move(pool, 2*q.Len()+len(data))
	}
	q.buffer = append(q.buffer, data...)
}

// Reserve makes room for count more bytes, which must then be pushed.
func (q *Queue) Reserve(pool *Pool, count int) {
	if count > cap(q.buffer)-len(q.buffer) {
		q.move(pool, q.Len()+count)
	}
}

// Pop drops the oldest count bytes.
func (q *Queue) Pop(pool *Pool, count int) {
	q.head += count
	switch {
	case q.Len() == 0:
		pool.Put(q.buffer)
		*q = Queue{}
	case cap(q.buffer) > maxSparseBytes && q.Len() < cap(q.buffer)/maxSparseness:
		q.move(pool, q.Len())
	}
}

func (q *Queue) move(pool *Pool, capacity int) {
	moved := append(pool.Get(capacity), q.Bytes()...)
	pool.Put(q.buffer)
	q.buffer, q.head = moved, 0
}

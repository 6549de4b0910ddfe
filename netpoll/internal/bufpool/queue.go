package bufpool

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
		grown := append(pool.Get(2*q.Len()+len(data)), q.Bytes()...)
		pool.Put(q.buffer)
		q.buffer, q.head = grown, 0
	}
	q.buffer = append(q.buffer, data...)
}

// Pop drops the oldest count bytes.
func (q *Queue) Pop(pool *Pool, count int) {
	if q.head += count; q.head == len(q.buffer) {
		pool.Put(q.buffer)
		*q = Queue{}
	}
}

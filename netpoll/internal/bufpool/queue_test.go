package bufpool

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestQueuesSharingAPoolKeepTheirBytes(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var pool Pool
	var queues [2]Queue
	var models [2]bytes.Buffer
	for step := range 2000 {
		q, model := &queues[step%2], &models[step%2]
		if size := random.IntN(1 << random.IntN(18)); random.IntN(2) == 0 {
			data := make([]byte, size)
			_, _ = source.Read(data)
			q.Push(&pool, data)
			model.Write(data)
		} else {
			q.Pop(&pool, len(model.Next(4*size)))
		}
		if q.Len() != model.Len() || !bytes.Equal(q.Bytes(), model.Bytes()) {
			t.Fatalf("step %d: the queue differs from its model", step)
		}
	}
}

func TestQueueLetsGoOfMemoryAsItEmpties(t *testing.T) {
	var pool Pool
	var q Queue
	q.Push(&pool, make([]byte, 1<<20))
	if q.Pop(&pool, q.Len()-3); cap(q.buffer) > maxSparseBytes {
		t.Errorf("three bytes hold a buffer of %d", cap(q.buffer))
	}
	if q.Pop(&pool, 3); q.buffer != nil {
		t.Error("an empty queue holds a buffer")
	}
}

package bufpool

import "testing"

func TestClassesAreDenseAndTight(t *testing.T) {
	size := 0
	for want := range classCount {
		index, capacity := classOf(size)
		if index != want || capacity < size || want > 0 && capacity-size > capacity/5 {
			t.Fatalf("size %d has class %d of %d bytes, want a tight class %d", size, index, capacity, want)
		}
		if index, _ := classOf(capacity); index != want {
			t.Fatalf("a buffer of class %d returns to class %d", want, index)
		}
		size = capacity + 1
	}
}

func TestBufferComesBackEmpty(t *testing.T) {
	var pool Pool
	if pool.Idle(1000) != nil {
		t.Fatal("an empty pool had a buffer")
	}
	used := append(pool.Get(1000), 1)
	pool.Put(used)
	if again := pool.Get(1001); len(again) != 0 || &again[:1][0] != &used[0] {
		t.Error("the buffer was not reused, empty")
	}
}

func TestIdleMemoryIsBounded(t *testing.T) {
	var pool Pool
	pool.Put(nil)
	pool.Put(pool.Get(1<<largestShift + 1))
	if pool.idleBytes != 0 {
		t.Errorf("kept %d bytes of nil and outsize buffers", pool.idleBytes)
	}
	for range MaxIdleBytes>>largestShift + 1 {
		pool.Put(make([]byte, 1<<largestShift))
	}
	if pool.idleBytes != MaxIdleBytes {
		t.Errorf("kept %d bytes, want %d", pool.idleBytes, MaxIdleBytes)
	}
}

func TestTrimKeepsOnlyWhatWasNeeded(t *testing.T) {
	const size = 1024
	var pool Pool
	for range 3 {
		pool.Put(make([]byte, size))
	}
	pool.Trim()
	pool.Put(pool.Get(size))
	for _, want := range []int{size, 0} {
		if pool.Trim(); pool.idleBytes != want {
			t.Errorf("kept %d bytes, want %d", pool.idleBytes, want)
		}
	}
}

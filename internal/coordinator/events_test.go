package coordinator_test

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"millrace/internal/coordinator"
	"millrace/internal/kafka/errcode"
)

// start begins a request that handle answers at once, and returns where its outcome will be.
func (r rig) start(ctx context.Context, isBrief bool, handle func(*table) errcode.Code) <-chan errcode.Code {
	outcome := make(chan errcode.Code, 2) // with room for a second, which would be a bug
	request := &coordinator.Request[*table, errcode.Code]{
		IsBrief: func(*table) bool { return isBrief },
		Handle:  func(m *table, reply func(errcode.Code)) { reply(handle(m)) },
		Then:    func(refusal, code errcode.Code) { outcome <- cmp.Or(code, refusal) },
	}
	request.Start(ctx, r.Service, "")
	return outcome
}

// appending adds to the value of the key "k".
func appending(text string) func(*table) errcode.Code {
	return func(m *table) errcode.Code {
		m.values["k"] += text
		return errcode.Of(m.shard.Write(coordinator.Record{Key: []byte("k"), Value: []byte(m.values["k"])}))
	}
}

// blockedUntil is an event that takes long.
func blockedUntil(released <-chan struct{}) func(*table) errcode.Code {
	return func(*table) errcode.Code {
		<-released
		return errcode.None
	}
}

func TestABriefRequestToAnIdleShardNeedsNoOtherGoroutine(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		synctest.Wait()
		if outcome := r.start(t.Context(), true, appending("a")); len(outcome) != 1 {
			t.Fatal("the request was not answered by the time that Start returned")
		}
		r.FailOver()
		r.expect("k", "a", errcode.None)
	})
}

func TestALongRequestHoldsUpNoCallerAndIsNotOvertaken(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		synctest.Wait()
		released := make(chan struct{})
		r.start(t.Context(), false, blockedUntil(released))
		r.start(t.Context(), false, appending("a"))
		last := r.start(t.Context(), true, appending("b"))
		synctest.Wait()
		if len(last) != 0 {
			t.Error("a brief request ran beside a long one")
		}
		close(released)
		r.expect("k", "ab", errcode.None)
	})
}

func TestABriefRequestEndsOnceHoweverItsWaitEnds(t *testing.T) {
	endings := map[string]struct {
		end  func(r rig, cancel func())
		want errcode.Code
	}{
		"commit":    {func(r rig, _ func()) { r.Release() }, errcode.None},
		"failover":  {func(r rig, _ func()) { r.FailOver() }, errcode.NotCoordinator},
		"stop":      {func(r rig, _ func()) { r.Close() }, errcode.NotCoordinator},
		"timeout":   {func(rig, func()) { time.Sleep(6 * time.Second) }, errcode.CoordinatorNotAvailable},
		"no client": {func(_ rig, cancel func()) { cancel() }, errcode.CoordinatorNotAvailable},
	}
	for name, ending := range endings {
		run(t, func(t *testing.T, r rig) {
			synctest.Wait()
			r.Hold()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			outcome := r.start(ctx, true, appending("a"))
			time.Sleep(time.Second)
			if len(outcome) != 0 {
				t.Fatalf("%s: the reply did not wait for the commit", name)
			}
			ending.end(r, cancel)
			synctest.Wait()
			if len(outcome) != 1 || <-outcome != ending.want {
				t.Fatalf("%s: the request did not end with %v", name, ending.want)
			}
			cancel()
			r.Release()
			time.Sleep(time.Minute)
			if len(outcome) != 0 {
				t.Errorf("%s: the request ended twice", name)
			}
		})
	}
}

func TestAnEventMayWriteSeveralBatches(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		synctest.Wait()
		keys := []string{"a", "b", "c", "d"}
		outcome := r.start(t.Context(), true, func(m *table) (code errcode.Code) {
			for _, key := range keys {
				code = cmp.Or(code, errcode.Of(m.shard.Write(coordinator.Record{Key: []byte(key), Value: make([]byte, 600<<10)})))
			}
			return code
		})
		code := <-outcome
		hasKey := func(record coordinator.Record, key string) bool { return string(record.Key) == key }
		if code != errcode.None || !slices.EqualFunc(r.Records(), keys, hasKey) {
			t.Errorf("got code %v, and %d records that are not those written", code, len(r.Records()))
		}
	})
}

func TestEventsOfManyThreadsRunOneAtATimeAndInTheirOrder(t *testing.T) {
	const threads, requests = 4, 100
	run(t, func(t *testing.T, r rig) {
		synctest.Wait()
		var posting sync.WaitGroup
		for thread := range threads {
			posting.Go(func() {
				for i := range requests {
					r.start(t.Context(), i%7 != thread, appending(strconv.Itoa(thread*requests+i)+" "))
				}
			})
		}
		posting.Wait()
		synctest.Wait()
		records := r.Records()
		var seen [threads]int
		for field := range strings.FieldsSeq(string(records[len(records)-1].Value)) {
			number, _ := strconv.Atoi(field)
			if thread := number / requests; number%requests == seen[thread] {
				seen[thread]++
			}
		}
		if len(records) != threads*requests || slices.Min(seen[:]) != requests {
			t.Errorf("%d records are stored, and of each thread's %d requests %v ran in order", len(records), requests, seen)
		}
	})
}

// The tombstones of a group each repeat its id, so together they can be hundreds of times as large as the group.
func TestALongEventKeepsOnlyOneBatchInMemory(t *testing.T) {
	run(t, func(t *testing.T, r rig) {
		synctest.Wait()
		r.start(t.Context(), true, appending("a")) // so that the last holder is a borrower
		code := <-r.start(t.Context(), false, func(m *table) (code errcode.Code) {
			for range 8 {
				code = cmp.Or(code, errcode.Of(m.shard.Write(coordinator.Record{Key: []byte("k"), Value: make([]byte, 300<<10)})))
				if unstored := int(m.shard.NextOffset()) - len(r.Records()); unstored > 1 {
					t.Errorf("%d full batches wait in memory", unstored)
				}
			}
			return code
		})
		if code != errcode.None {
			t.Error(code)
		}
	})
}

package lending

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	total   = 1 << 20
	threads = 64
)

func newShares() (shares []*Share, wakeUps []int) {
	pool, wakeUps := NewPool(total, threads), make([]int, threads)
	for i := range threads {
		shares = append(shares, pool.NewShare(func() { wakeUps[i]++ }))
	}
	return shares, wakeUps
}

func TestOneShareGetsWhatTheOthersNoLongerUse(t *testing.T) {
	shares, wakeUps := newShares()
	earlier, busy := shares[0], shares[1]
	earlier.Take(total / 3)
	earlier.Add(-total / 3)
	for busy.Take(100) {
		if wakeUps[0] > 0 {
			earlier.Repay()
		}
	}
	if used := busy.Used(); used < total/16*15-total/threads || used > total {
		t.Errorf("the share got %d of %d", used, total)
	}
	if wakeUps[0] != 1 || wakeUps[2] != 0 {
		t.Errorf("the borrower was woken %d times, and an idle share %d", wakeUps[0], wakeUps[2])
	}
}

func TestASteadyLoadLeavesThePoolAlone(t *testing.T) {
	shares, _ := newShares()
	request := func() {
		for _, s := range shares[:8] {
			s.Take(total / 32)
			s.Add(-total / 32)
			s.Repay()
			s.Excess()
		}
	}
	request()
	shares[0].pool.mu.Lock() // Whoever comes to the pool now waits for ever.
	done := make(chan struct{})
	go func() {
		request()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Error("a request took the pool's lock")
	}
}

func TestTheExcessFallsOnThoseWithMoreThanAnEvenPart(t *testing.T) {
	shares, wakeUps := newShares()
	greedy := shares[0]
	greedy.Add(total / 16 * 15)
	if excess := greedy.Excess(); excess > 0 {
		t.Errorf("an excess of %d within the budget", excess)
	}
	for _, s := range shares[1:] {
		s.Add(total / threads)
		if excess := s.Excess(); excess > 0 {
			t.Fatalf("an excess of %d within an even part", excess)
		}
	}
	if kept := greedy.Used() - greedy.Excess(); kept != total/threads || wakeUps[0] == 0 {
		t.Errorf("the borrower may keep %d, and was woken %d times", kept, wakeUps[0])
	}
}

func TestSharesPassOneThatWaitsButCannotStarveIt(t *testing.T) {
	const large, small = total / 8 * 5, total / 64
	shares, wakeUps := newShares()
	slow, waiter, others := shares[0], shares[1], shares[2:]
	if !slow.Take(total/8*3) || waiter.TakeInTurn(large, true) {
		t.Fatal("only the first should fit")
	}
	passed := 0
	for passed < len(others) && others[passed].TakeInTurn(small, true) {
		passed++
	}
	if passed*small < total/4 {
		t.Fatalf("only %d have passed", passed)
	}

	others[0].Add(-small)
	others[0].Repay()
	if wakeUps[2+passed] == 0 || !others[passed].TakeInTurn(small, true) {
		t.Error("the next was not woken to pass, or could not")
	}

	slow.Add(-slow.Used())
	slow.Repay()
	if wakeUps[1] == 0 || !waiter.TakeInTurn(large, true) {
		t.Error("those that have passed hold up the one that came before them")
	}
}

// Each thread sleeps until it is woken, so a lost wake-up hangs the test.
func TestThreadsThatTakeTurnsStayWithinTheBudget(t *testing.T) {
	const threads, oversized = 8, 2 * total
	pool := NewPool(total, threads)
	var inUse, oversizedInUse atomic.Int64
	var working, lasting sync.WaitGroup
	ended := make(chan struct{})
	for thread := range threads {
		woken := make(chan struct{}, 1)
		s := pool.NewShare(func() {
			select {
			case woken <- struct{}{}:
			default:
			}
		})
		working.Add(1)
		lasting.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(thread)))
			for range 2000 {
				amount, count, limit := 1+random.Int64N(total>>(1+random.IntN(8))), &inUse, int64(total)
				if random.IntN(50) == 0 {
					amount, count, limit = oversized, &oversizedInUse, oversized
				}
				for !s.Take(amount) && !s.TakeInTurn(amount, true) {
					<-woken
				}
				s.StopWaiting()
				if used := count.Add(amount); used > limit {
					t.Errorf("%d are in use", used)
				}
				count.Add(-amount)
				s.Add(-amount)
				s.Repay()
			}
			working.Done()
			for {
				select {
				case <-woken:
					s.Repay()
				case <-ended:
					return
				}
			}
		})
	}
	working.Wait()
	close(ended)
	lasting.Wait()
}

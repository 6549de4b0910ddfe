package slots

import "testing"

func TestOneHolderAfterAnotherLendsNearlyAllThatMayBeLent(t *testing.T) {
	const segments, threads = 4096, 64
	pool := NewPool(segments, 0)
	var holders []*Holder
	for range threads {
		holders = append(holders, pool.NewHolder(threads, func() {}))
	}
	for _, h := range holders[:2] {
		lent := 0
		for h.Loans.Take() {
			lent++
		}
		if most := segments / lentShare; lent < most/10*9 || lent > most {
			t.Errorf("a holder lent %d segments of %d", lent, most)
		}
		for range lent {
			h.Loans.Release()
		}
		if h.Due() {
			h.Serve(nil)
		}
	}
}

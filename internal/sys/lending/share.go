package lending

// Share is one thread's part of a Pool. Its methods are for that thread.
type Share struct {
	pool *Pool
	wake func()
	own  int64
	used int64

	// The thread changes these only under the pool's lock, and others read them only so.
	held      int64 // its own and what it has borrowed
	missing   int64 // what it waits for
	queued    bool
	hasPassed bool // it last borrowed ahead of one that waited
	woken     bool // for its turn in the queue; the pool sets it
}

// Used returns what has been taken or added.
func (s *Share) Used() int64 { return s.used }

// Own returns what the thread can use without borrowing.
func (s *Share) Own() int64 { return s.own }

// Borrows reports whether the share has more than its own.
func (s *Share) Borrows() bool { return s.held > s.own }

func (s *Share) debt() int64 { return s.held - s.own }

// Wanted reports whether any thread waits for the budget.
func (s *Share) Wanted() bool { return s.pool.wanted.Load() }

// Add counts an amount as used, whether or not there is room. A negative one is given back.
func (s *Share) Add(amount int64) { s.used += amount }

// Take counts an amount as used if there is room that no other thread waits for.
func (s *Share) Take(amount int64) bool {
	if !s.covers(amount) {
		s.pool.lock()
		defer s.pool.unlock(s)
		if !s.borrow(amount, false) {
			return false
		}
	}
	s.used += amount
	return true
}

// TakeInTurn is Take, but a share that fails queues for the pool, and is woken to try again. It stays in the queue until it
// succeeds or calls StopWaiting. With mayOverdraw, an amount for which there will never be room is granted once no other thread borrows.
func (s *Share) TakeInTurn(amount int64, mayOverdraw bool) bool {
	p := s.pool
	p.lock()
	defer p.unlock(s)
	if s.borrow(amount, mayOverdraw) {
		p.dequeue(s)
		s.used += amount
		return true
	}
	if !s.queued {
		s.queued, p.queue = true, append(p.queue, s)
	}
	s.missing, s.woken = s.used+amount-s.held, false
	return false
}

// StopWaiting leaves the queue.
func (s *Share) StopWaiting() {
	if s.queued {
		s.pool.lock()
		s.pool.dequeue(s)
		s.pool.unlock(s)
	}
}

// covers does not count on what is borrowed while others wait, or a busy thread would never let go of it.
func (s *Share) covers(amount int64) bool {
	needed := s.used + amount
	return needed <= s.own || needed <= s.held && !s.Wanted()
}

// borrow makes room for an amount. The caller holds the pool's lock.
func (s *Share) borrow(amount int64, mayOverdraw bool) bool {
	p, needed := s.pool, s.used+amount
	p.setHeld(s, min(s.held, max(s.used, s.own)))
	available := s.held + p.free
	isNext := len(p.queue) == 0 || p.queue[0] == s
	switch {
	case needed <= s.held:
		return true
	case isNext && needed <= available:
		p.setHeld(s, min(needed+s.spare(), available))
	case isNext && mayOverdraw && p.lendsOnlyTo(s):
		p.setHeld(s, needed)
	case !isNext && s.canPass(needed-s.held, p.roomToPass()):
		p.setHeld(s, needed)
	default:
		return false
	}
	s.hasPassed = !isNext
	return true
}

// canPass reports whether the share may borrow so much more out of turn. All of its debt then counts against the room, as
// a busy thread could otherwise renew for ever what it had borrowed in turn.
func (s *Share) canPass(more, room int64) bool {
	uncounted := more
	if !s.hasPassed {
		uncounted += s.debt()
	}
	return more <= s.pool.free && uncounted <= room
}

// spare is what a share borrows beyond its need, so that it does not come back for each request.
func (s *Share) spare() int64 {
	if s.pool.supply.Load() == exhausted {
		return 0
	}
	return s.pool.step
}

func (s *Share) holdsTooMuch() bool {
	return s.Borrows() && s.pool.IsLow() && s.held > s.used+2*s.spare()
}

// Repay gives back what the share has borrowed and does not use, if the pool needs it. It belongs at the end of each turn.
func (s *Share) Repay() {
	if s.holdsTooMuch() {
		s.pool.lock()
		s.pool.setHeld(s, min(s.held, max(s.used+s.spare(), s.own)))
		s.pool.unlock(s)
	}
}

// Excess returns by how much the thread is over the budget, after borrowing or repaying. It takes the place of Repay.
// A thread always gets its even part. If that overdraws the pool, those that have more than theirs find an excess.
func (s *Share) Excess() int64 {
	p := s.pool
	mayOwe := s.held > p.evenPart && p.supply.Load() == exhausted
	if s.used > s.held || mayOwe || s.holdsTooMuch() {
		s.settle()
	}
	return max(s.used-s.held, 0)
}

func (s *Share) settle() {
	p := s.pool
	p.lock()
	defer p.unlock(s)
	before := s.held
	wanted, allowed := max(s.used+s.spare(), s.own), max(s.held+p.free, p.evenPart)
	p.setHeld(s, min(wanted, allowed))
	if overdraws := p.free < 0 && s.held > before; overdraws {
		p.recall(s)
	}
}

// IsTight reports whether about half of the budget is gone, and this thread has used over half of its even part.
func (s *Share) IsTight() bool {
	if s.used <= s.pool.evenPart/2 {
		return false
	}
	return s.Excess() > 0 || s.pool.IsLow()
}

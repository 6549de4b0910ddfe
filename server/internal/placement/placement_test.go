package placement

import (
	"math/rand/v2"
	"testing"
	"time"
)

type rig struct {
	threads []Thread
	nowMs   int64
	moves   int
}

type client struct {
	Trail
	at int
}

func newRig(threads int) *rig {
	r, board := new(rig), NewBoard(threads)
	for number := range threads {
		r.threads = append(r.threads, board.Thread(number))
	}
	return r
}

func (r *rig) connect(at int) *client {
	c := &client{at: at}
	r.threads[at].Open(&c.Trail)
	return c
}

func (r *rig) request(c *client, owner, times int) {
	for range times {
		if to := r.threads[c.at].Note(&c.Trail, owner, r.nowMs); to != c.at {
			c.at = to
			r.threads[to].Settle(&c.Trail)
			r.moves++
		}
	}
}

// work lets a second pass, in which the threads have these loads.
func (r *rig) work(loads ...load) {
	r.nowMs += 1000
	for range 2 { // so that each has seen the others' new loads
		r.nowMs += 1000
		for number, l := range loads {
			t := &r.threads[number]
			t.Measure(t.usedCPU+time.Duration(l)*time.Duration(r.nowMs-t.measuredMs)*time.Microsecond, r.nowMs)
		}
	}
}

func TestOnlyTrafficThatMostlyGoesToOneThreadMovesAConnection(t *testing.T) {
	for percent, want := range map[int]int{100: 1, 90: 1, 40: 0, 0: 0} {
		r, random := newRig(4), rand.New(rand.NewPCG(1, 2))
		c := r.connect(0)
		for range 10_000 {
			r.nowMs += 10
			owner := []int{0, 1, 2, Several}[random.IntN(4)]
			if random.IntN(100) < percent {
				owner = 3
			}
			r.request(c, owner, 1)
		}
		if r.moves != want {
			t.Errorf("with %d%% of the requests for one thread, it moved %d times", percent, r.moves)
		}
	}
}

func TestAConnectionMovesOnceASecondAtMost(t *testing.T) {
	r := newRig(2)
	c := r.connect(0)
	for ; r.nowMs < 5000; r.nowMs++ {
		r.request(c, 1-c.at, 100)
	}
	if r.moves != 5 {
		t.Errorf("it moved %d times in five seconds", r.moves)
	}
}

func TestConnectionsDoNotPileUpOnOneThread(t *testing.T) {
	const threads, conns = 8, 800
	r, there := newRig(threads), 0
	var clients []*client
	for i := range conns {
		clients = append(clients, r.connect(i%threads))
	}
	for _, c := range clients {
		r.request(c, 0, 100)
		if c.at == 0 {
			there++
		}
	}
	if want := conns/threads/4*5 + extraConns; there != want {
		t.Errorf("the thread has %d connections, and should have %d", there, want)
	}
}

func TestAMoveMustNotMakeABottleneck(t *testing.T) {
	for name, test := range map[string]struct {
		own, other load
		neighbours int // that send as many requests
		moves      bool
	}{
		"both have time":            {300, 300, 0, true},
		"the two halves of a flood": {900, 600, 0, false},
		"a hot partition":           {300, 950, 50, false},
		"all are busy":              {950, 950, 50, true},
	} {
		r := newRig(2)
		c, neighbour := r.connect(0), r.connect(0)
		r.work(test.own, test.other)
		for range leadToMove {
			r.request(neighbour, Several, test.neighbours)
			r.request(c, 1, 1)
		}
		if moved := c.at == 1; moved != test.moves {
			t.Errorf("%s: moved is %t", name, moved)
		}
	}
}

func TestAnOverloadedThreadSendsGuestsAwayOneByOne(t *testing.T) {
	r := newRig(3)
	native, first, second := r.connect(0), r.connect(1), r.connect(1)
	all := func() {
		for _, c := range []*client{native, first, second} {
			r.request(c, 0, 100)
		}
	}
	all()
	r.work(1000, 400, 100)
	all()
	if native.at != 0 || first.at != 2 || second.at != 0 {
		t.Errorf("they are at %d, %d and %d", native.at, first.at, second.at)
	}
	r.work(100, 100, 100)
	if all(); first.at != 2 {
		t.Error("the guest came straight back")
	}
}

func TestNoGuestIsSentToAThreadThatIsStuck(t *testing.T) {
	r := newRig(3)
	guest := r.connect(1)
	r.request(guest, 0, 100)
	r.work(100, 400, 0)
	for range 2 {
		r.work(1000, 400) // The third has stopped measuring.
	}
	if r.request(guest, 0, 1); guest.at != 1 {
		t.Errorf("the guest is at %d", guest.at)
	}
}

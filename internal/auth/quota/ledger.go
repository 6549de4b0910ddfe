package quota

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/sys/tally"
)

const (
	// MaxAccounts bounds the accounts of one broker, at about 50 bytes each.
	MaxAccounts = 100_000
	// sharedAccounts take the clients that come while the ledger is full, each user's in one.
	sharedAccounts = 256
	// closingsPerOpening makes unused accounts go faster than new ones come.
	closingsPerOpening = 4

	// maxDebt is the most that a response can report.
	maxDebt = math.MaxInt32 * time.Millisecond
	closed  = math.MinInt64
)

// Ledger holds a broker's accounts. It is safe for concurrent use.
//
// Traffic is paid for in time, at the quota's rate. Unused time is saved up to the burst, and an account
// that has saved all of it is no different from a new one. So it can be closed, even while it is in use.
type Ledger struct {
	burst time.Duration
	seed  maphash.Seed

	mu       sync.Mutex
	accounts map[uint64]*account // by a hash, since a client id can be long
	shared   [sharedAccounts]account
}

// account is the time, in nanoseconds, until which the traffic so far takes to pay for.
type account struct{ paidUntil atomic.Int64 }

// NewLedger returns a ledger in which a client that has been idle may at once use its quota of the time burst.
func NewLedger(burst time.Duration) *Ledger {
	l := &Ledger{burst: burst, seed: maphash.MakeSeed(), accounts: make(map[uint64]*account)}
	for i := range l.shared {
		l.shared[i].paidUntil.Store(closed + 1)
	}
	return l
}

// Meter is one connection's way to its account. It is for one thread, and takes a lock only to find the account.
type Meter struct {
	ledger   *Ledger
	rate     int64
	key      uint64
	fallback *account
	account  *account // nil until it is needed
}

// Meter returns the meter for a limit. A new rate is a new account, so a change forgives the debt under the old one.
func (l *Ledger) Meter(limit Limit) Meter {
	if limit.Rate == 0 {
		return Meter{}
	}
	key := maphash.Comparable(l.seed, limit)
	limit.Sharers.ClientID = Part{}
	return Meter{ledger: l, rate: limit.Rate, key: key, fallback: &l.shared[maphash.Comparable(l.seed, limit)%sharedAccounts]}
}

// Limited reports whether there is a quota. Without one, the other methods must not be called.
func (m *Meter) Limited() bool { return m.rate > 0 }

// BurstBytes returns how much an idle client may use at once.
func (m *Meter) BurstBytes() int {
	return int(min(float64(m.rate)*m.ledger.burst.Seconds(), math.MaxInt32))
}

// Charge accounts for traffic, and returns how long the client must wait until all is paid for.
// now is on a clock that all threads share.
func (m *Meter) Charge(bytes int, now time.Duration) (debt time.Duration) {
	cost := time.Duration(min(bytes, math.MaxInt32)) * time.Second / time.Duration(m.rate)
	for {
		if m.account == nil {
			m.account = m.ledger.open(m.key, m.fallback, now)
		}
		before := m.account.paidUntil.Load()
		if before == closed {
			m.account = nil
			continue
		}
		after := min(max(time.Duration(before), now-m.ledger.burst)+cost, now+maxDebt)
		tally.Wrote(m.account)
		if m.account.paidUntil.CompareAndSwap(before, int64(after)) {
			if m.account == m.fallback {
				m.account = nil // there may be room next time
			}
			return max(after-now, 0)
		}
	}
}

func (l *Ledger) open(key uint64, fallback *account, now time.Duration) *account {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.accounts[key]; a != nil {
		return a
	}
	rested, tries := int64(now-l.burst), closingsPerOpening
	for other, a := range l.accounts { // from a random place
		if paid := a.paidUntil.Load(); paid < rested && a.paidUntil.CompareAndSwap(paid, closed) {
			delete(l.accounts, other)
		}
		tries--
		if tries == 0 {
			break
		}
	}
	if len(l.accounts) >= MaxAccounts {
		return fallback
	}
	a := new(account)
	a.paidUntil.Store(rested)
	l.accounts[key] = a
	return a
}

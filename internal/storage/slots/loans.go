package slots

import "sync/atomic"

// lentShare, as a divisor, is the most of a pool that responses may keep open.
const lentShare = 2

// Loans counts the segments of one holder that responses keep open. A client that never reads never ends its loans, so
// they must not take the whole pool. Each holder counts for itself, or every Fetch would write to memory that all threads share.
type Loans struct {
	limit   int64
	lent    atomic.Int64
	refused atomic.Int64
}

// Take counts one more segment, or reports false. It is for the holder's thread.
func (l *Loans) Take() bool {
	if l.lent.Load() >= l.limit {
		l.refused.Add(1)
		return false
	}
	l.lent.Add(1)
	return true
}

// Release undoes Take. Any goroutine may call it.
func (l *Loans) Release() { l.lent.Add(-1) }

package slots

import (
	"sync/atomic"

	"millrace/internal/sys/lending"
	"millrace/internal/sys/tally"
)

// lentShare, as a divisor, is the most of a pool that responses may keep open.
const lentShare = 2

// Loans counts the segments of one holder that responses keep open. A client that never reads never ends its loans, so
// they must not take the whole pool. Each holder counts for itself, or every Fetch would write to memory that all threads share.
// It borrows what the other holders do not use.
type Loans struct {
	holder  *Holder
	share   *lending.Share // the holder's thread's
	borrows atomic.Bool
	lent    atomic.Int64
	refused atomic.Int64
}

// Take counts one more segment, or reports false. It is for the holder's thread.
func (l *Loans) Take() bool {
	l.countReleases()
	if !l.share.Take(1) {
		l.refused.Add(1)
		return false
	}
	l.noteBorrowing()
	tally.Wrote(&l.lent)
	l.lent.Add(1)
	return true
}

func (l *Loans) countReleases() { l.share.Add(l.lent.Load() - l.share.Used()) }

func (l *Loans) noteBorrowing() {
	if borrows := l.share.Borrows(); borrows != l.borrows.Load() {
		l.borrows.Store(borrows)
	}
}

// repay is for the holder's thread.
func (l *Loans) repay() {
	l.countReleases()
	l.share.Repay()
	l.noteBorrowing()
}

// Release undoes Take. Any goroutine may call it.
func (l *Loans) Release() {
	tally.Wrote(&l.lent)
	l.lent.Add(-1)
	othersMayNeedIt := l.borrows.Load() && l.holder.pool.loans.IsLow()
	if othersMayNeedIt {
		l.holder.summon()
	}
}

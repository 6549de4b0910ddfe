//go:build invariants

package invariants

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Enabled says whether this build checks its invariants.
const Enabled = true

// Owner is the thread to which something belongs. The zero value has none.
type Owner struct{ thread atomic.Int64 }

// Claim makes the calling thread the owner. Its goroutine must be locked to it.
func (o *Owner) Claim() { o.thread.Store(int64(unix.Gettid())) }

// Release leaves no owner, so that any thread passes Check.
func (o *Owner) Release() { o.thread.Store(0) }

// Check panics if another thread than the caller's is the owner.
func (o *Owner) Check() {
	owner := o.thread.Load()
	if owner == 0 {
		return
	}
	if caller := int64(unix.Gettid()); owner != caller {
		Check(false, "thread %d has touched what belongs to thread %d", caller, owner)
	}
}

// Package nudge tells a goroutine that there is something to look at, without waiting for it.
package nudge

// Send leaves a signal in a channel that has room for one, unless one is there already.
// The receiver thus wakes at least once after the last of any number of calls.
func Send(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

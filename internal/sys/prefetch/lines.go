//go:build amd64 || arm64

package prefetch

// lines hints at each cache line that has an address from start up to end.
func lines(start, end uintptr)

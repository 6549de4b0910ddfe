// Package prefetch asks the CPU to bring memory into its cache, without waiting for it.
//
// A load that misses the cache holds up all that depends on it, so a chain of pointers costs a trip to memory for each link.
// Hints for many lines travel together. A hint reads nothing and cannot fault, so it may name what another thread
// is changing, or a page of a file that is not cached.
package prefetch

import "unsafe"

// Value hints at all of a value.
func Value[T any](value *T) {
	start := uintptr(unsafe.Pointer(value))
	lines(start, start+unsafe.Sizeof(*value))
}

// Fields hints at the fields of one struct from first up to end, which is left out.
func Fields[A, B any](first *A, end *B) {
	lines(uintptr(unsafe.Pointer(first)), uintptr(unsafe.Pointer(end)))
}

// Bytes hints at the content of a slice.
func Bytes(b []byte) {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	lines(start, start+uintptr(len(b)))
}

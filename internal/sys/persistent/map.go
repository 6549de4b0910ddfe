// Package persistent has a hash map whose versions share their memory. Making a new version costs what
// changes in it, and so does finding how two versions differ.
//
// The map is a trie over the digits of its keys' hashes. A change copies the branches on the way to its key,
// so a comparison can pass over every branch that two versions still share.
package persistent

import (
	"hash/maphash"
	"iter"
	"slices"
)

const (
	digitBits = 4
	hashBits  = 64
	fanOut    = 1 << digitBits
	// leafEntries is the size beyond which a leaf becomes a branch.
	leafEntries = 8
)

// seed is one for all maps, so that any two can be compared. It is secret, so that nobody can choose keys that collide.
var seed = maphash.MakeSeed()

// Map is one version of a map. The zero value is empty. A Map that has been cloned, or that another
// goroutine can see, must not be changed any more; any number of goroutines may then read and clone it.
type Map[K, V comparable] struct {
	root    node[K, V]
	size    int
	version uint64 // higher than that of any branch which it shares with another Map
}

// node is a leaf unless it has a branch. A leaf's entries are replaced, never written to.
type node[K, V comparable] struct {
	branch  *branch[K, V]
	entries []entry[K, V]
}

type branch[K, V comparable] struct {
	children [fanOut]node[K, V]
	version  uint64 // of the Map that made it, and may write to it
}

type entry[K, V comparable] struct {
	hash  uint64
	key   K
	value V
}

func digit(hash uint64, shift uint) uint64 { return hash >> shift % fanOut }

// Clone returns a map with the same entries, which may be changed. It copies nothing yet.
func (m *Map[K, V]) Clone() Map[K, V] { return Map[K, V]{m.root, m.size, m.version + 1} }

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return m.size }

// Get returns the value of a key, or the zero value. It does not allocate.
func (m *Map[K, V]) Get(key K) (value V) {
	hash, n := maphash.Comparable(seed, key), &m.root
	for rest := hash; n.branch != nil; rest >>= digitBits {
		n = &n.branch.children[rest%fanOut]
	}
	for i := range n.entries {
		if e := &n.entries[i]; e.hash == hash && e.key == key {
			return e.value
		}
	}
	return value
}

// Set gives a key a value. The zero value removes the key.
func (m *Map[K, V]) Set(key K, value V) {
	if m.Get(key) != value {
		m.set(&m.root, 0, entry[K, V]{maphash.Comparable(seed, key), key, value})
	}
}

// Delete removes a key, if the map has it.
func (m *Map[K, V]) Delete(key K) {
	var none V
	m.Set(key, none)
}

// set may write to n itself, which lies below that many bits of the hash.
func (m *Map[K, V]) set(n *node[K, V], shift uint, e entry[K, V]) {
	if n.branch == nil {
		m.setInLeaf(n, shift, e)
		return
	}
	if n.branch.version != m.version {
		n.branch = &branch[K, V]{n.branch.children, m.version}
	}
	m.set(&n.branch.children[digit(e.hash, shift)], shift+digitBits, e)
	if !slices.ContainsFunc(n.branch.children[:], node[K, V].hasEntries) {
		n.branch = nil
	}
}

func (n node[K, V]) hasEntries() bool { return n.branch != nil || len(n.entries) > 0 }

func (m *Map[K, V]) setInLeaf(n *node[K, V], shift uint, e entry[K, V]) {
	entries := make([]entry[K, V], 0, len(n.entries)+1)
	for _, other := range n.entries {
		if other.key != e.key {
			entries = append(entries, other)
		}
	}
	var none V
	if e.value != none {
		entries = append(entries, e)
	}
	m.size += len(entries) - len(n.entries)
	if len(entries) <= leafEntries || shift == hashBits {
		n.entries = entries
		return
	}
	*n = node[K, V]{branch: &branch[K, V]{version: m.version}}
	for _, moved := range entries {
		child := &n.branch.children[digit(moved.hash, shift)]
		child.entries = append(child.entries, moved)
	}
}

// Keys yields all keys, in an order that differs from one process to the next.
func (m *Map[K, V]) Keys(yield func(K) bool) {
	m.root.each(func(e *entry[K, V]) bool { return yield(e.key) })
}

// Values yields all values, in the order of Keys.
func (m *Map[K, V]) Values(yield func(V) bool) {
	m.root.each(func(e *entry[K, V]) bool { return yield(e.value) })
}

// each stops once visit returns false, and reports whether it reached the end.
func (n *node[K, V]) each(visit func(*entry[K, V]) bool) bool {
	for i := range n.entries {
		if !visit(&n.entries[i]) {
			return false
		}
	}
	if n.branch != nil {
		for i := range n.branch.children {
			if !n.branch.children[i].each(visit) {
				return false
			}
		}
	}
	return true
}

// ChangesSince yields the earlier and the present value of each key whose value differs, with the zero value for none,
// in no particular order. Between maps that share no ancestor, it visits every entry.
func (m *Map[K, V]) ChangesSince(earlier *Map[K, V]) iter.Seq2[V, V] {
	return func(yield func(before, after V) bool) {
		comparison[K, V]{earlier, m, yield}.compare(&earlier.root, &m.root)
	}
}

type comparison[K, V comparable] struct {
	before, after *Map[K, V]
	yield         func(before, after V) bool
}

// compare takes the nodes at one place of the two tries, and reports whether to go on.
func (c comparison[K, V]) compare(before, after *node[K, V]) bool {
	if before.isSharedWith(after) {
		return true
	}
	if before.branch == nil || after.branch == nil {
		return before.each(c.yieldIfChanged) && after.each(c.yieldIfNew)
	}
	for i := range fanOut {
		if !c.compare(&before.branch.children[i], &after.branch.children[i]) {
			return false
		}
	}
	return true
}

func (n *node[K, V]) isSharedWith(other *node[K, V]) bool {
	if n.branch != other.branch || len(n.entries) != len(other.entries) {
		return false
	}
	return len(n.entries) == 0 || &n.entries[0] == &other.entries[0]
}

func (c comparison[K, V]) yieldIfChanged(earlier *entry[K, V]) bool {
	present := c.after.Get(earlier.key)
	return present == earlier.value || c.yield(earlier.value, present)
}

func (c comparison[K, V]) yieldIfNew(present *entry[K, V]) bool {
	var none V
	return c.before.Get(present.key) != none || c.yield(none, present.value)
}

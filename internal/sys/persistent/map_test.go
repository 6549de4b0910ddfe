package persistent

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// version is a map beside a plain one. Each value is made from its key, so that a value tells whose it is.
type version struct {
	Map[int, int]
	want map[int]int
}

const keys = 3000

func (v *version) successor(random *rand.Rand) *version {
	next := &version{v.Clone(), maps.Clone(v.want)}
	deletes := []float64{0, 0.5, 1}[random.IntN(3)]
	for range 1 << random.IntN(16) {
		key := random.IntN(keys)
		if random.Float64() < deletes {
			next.Delete(key)
			delete(next.want, key)
		} else {
			next.want[key] = key + keys*(1+random.IntN(3))
			next.Set(key, next.want[key])
		}
	}
	return next
}

func TestEveryVersionKeepsItsEntriesAndKnowsItsChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	versions := []*version{{want: map[int]int{}}}
	for range 100 {
		versions = append(versions, versions[random.IntN(len(versions))].successor(random))
	}
	for i, v := range versions {
		if v.Len() != len(v.want) || !slices.Equal(slices.Sorted(v.Values), slices.Sorted(maps.Values(v.want))) {
			t.Fatalf("version %d has %d entries, which are not the %d wanted", i, v.Len(), len(v.want))
		}
		earlier := versions[random.IntN(len(versions))]
		patched := maps.Clone(earlier.want)
		for before, after := range v.ChangesSince(&earlier.Map) {
			key := max(before, after) % keys
			if before == after || patched[key] != before {
				t.Fatalf("version %d has a change from %d to %d of a key that had %d", i, before, after, patched[key])
			}
			patched[key] = after
		}
		for key := range keys {
			if v.Get(key) != v.want[key] || patched[key] != v.want[key] {
				t.Fatalf("version %d has %d for key %d, and its changes lead to %d; want %d", i, v.Get(key), key, patched[key], v.want[key])
			}
		}
	}
}

func TestAnEmptiedMapHoldsNoBranch(t *testing.T) {
	var m Map[int, bool]
	for _, present := range []bool{true, false} {
		for key := range keys {
			m.Set(key, present)
		}
	}
	if m.root.hasEntries() {
		t.Error("the root still has a branch or an entry")
	}
}

func TestALoopMayEndEarly(t *testing.T) {
	var empty, m Map[int, bool]
	for key := range keys {
		m.Set(key, true)
	}
	visits := 0
	for range m.Values {
		visits++
		break
	}
	for range m.ChangesSince(&empty) {
		visits++
		break
	}
	if visits != 2 {
		t.Errorf("there were %d visits", visits)
	}
}

// BenchmarkGet sets a lookup beside that in a built-in map.
func BenchmarkGet(b *testing.B) {
	for _, size := range []int{1, 100, 10_000} {
		var m Map[string, bool]
		builtIn, names := map[string]bool{}, make([]string, size)
		for i := range names {
			names[i] = fmt.Sprint("orders-", i)
			m.Set(names[i], true)
			builtIn[names[i]] = true
		}
		b.Run(fmt.Sprint("persistent/", size), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				m.Get(names[i%size])
			}
		})
		b.Run(fmt.Sprint("built-in/", size), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if !builtIn[names[i%size]] {
					b.Fatal("a name is missing")
				}
			}
		})
	}
}

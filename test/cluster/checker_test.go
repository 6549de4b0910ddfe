package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// A history is all that is known of one partition after a run in which every record was retried until acknowledged.
type history struct {
	acknowledged [][]acknowledgement // for each producer, in the order of sending
	copies       map[string][]entry  // what the consumer read, and what each replica's files hold
}

type acknowledgement struct {
	value  string // no two are the same
	offset int64
}

// An anomaly is a way in which a copy can be wrong.
type anomaly string

const (
	lost      anomaly = "lost"
	repeated  anomaly = "repeated"
	moved     anomaly = "moved"
	reordered anomaly = "reordered"
	invented  anomaly = "invented"
	gap       anomaly = "gap"
	diverged  anomaly = "diverged"
)

// findings holds the first example of each anomaly.
type findings map[anomaly]string

func (f findings) note(kind anomaly, format string, args ...any) {
	if f[kind] == "" {
		f[kind] = fmt.Sprintf(format, args...)
	}
}

func (h history) check() findings {
	found := findings{}
	names := slices.Sorted(maps.Keys(h.copies))
	for _, name := range names {
		h.checkCopy(name, found)
		first, other := h.copies[names[0]], h.copies[name]
		if !slices.Equal(first, other) {
			common := 0
			for common < min(len(first), len(other)) && first[common] == other[common] {
				common++
			}
			found.note(diverged, "after %d records, %s has %+v and %s has %+v", common,
				names[0], first[common:min(common+1, len(first))], name, other[common:min(common+1, len(other))])
		}
	}
	return found
}

func (h history) checkCopy(name string, found findings) {
	offsets := make(map[string]int64, len(h.copies[name]))
	next := int64(0)
	for _, e := range h.copies[name] {
		if e.offset != next {
			found.note(gap, "%s has offset %d in place of %d", name, e.offset, next)
		}
		next = e.offset + 1
		if earlier, seen := offsets[e.value]; seen {
			found.note(repeated, "%s has %q at %d and at %d", name, e.value, earlier, e.offset)
		} else {
			offsets[e.value] = e.offset
		}
	}
	for _, stream := range h.acknowledged {
		previous := int64(-1)
		for _, ack := range stream {
			offset, present := offsets[ack.value]
			if !present {
				found.note(lost, "%s lacks %q, acknowledged at %d", name, ack.value, ack.offset)
				continue
			}
			if offset != ack.offset {
				found.note(moved, "%s has %q at %d, acknowledged at %d", name, ack.value, offset, ack.offset)
			}
			if offset < previous {
				found.note(reordered, "%s has %q at %d, before its predecessor at %d", name, ack.value, offset, previous)
			}
			previous = offset
			delete(offsets, ack.value)
		}
	}
	for value, offset := range offsets {
		found.note(invented, "%s has %q at %d, which was never acknowledged", name, value, offset)
	}
}

func TestTheCheckerNamesEachAnomaly(t *testing.T) {
	logOf := func(values ...string) (entries []entry) {
		for offset, value := range values {
			entries = append(entries, entry{offset: int64(offset), value: value})
		}
		return entries
	}
	sound := logOf("a1", "b1", "a2")
	for name, c := range map[string]struct {
		consumer, replica []entry
		want              []anomaly
	}{
		"nothing wrong":              {sound, sound, nil},
		"the end is missing":         {sound[:2], sound[:2], []anomaly{lost}},
		"a retry was stored":         {logOf("a1", "b1", "a2", "a2"), logOf("a1", "b1", "a2", "a2"), []anomaly{repeated}},
		"two producers swapped":      {logOf("b1", "a1", "a2"), logOf("b1", "a1", "a2"), []anomaly{moved}},
		"one producer out of order":  {logOf("a2", "b1", "a1"), logOf("a2", "b1", "a1"), []anomaly{moved, reordered}},
		"the consumer read too far":  {logOf("a1", "b1", "a2", "x"), sound, []anomaly{diverged, invented}},
		"one replica has a hole":     {sound, []entry{sound[0], sound[2]}, []anomaly{diverged, gap, lost}},
		"one replica is empty":       {sound, nil, []anomaly{diverged, lost}},
		"one replica's epoch is off": {sound, []entry{sound[0], sound[1], {2, 1, "a2"}}, []anomaly{diverged}},
	} {
		found := history{
			acknowledged: [][]acknowledgement{{{"a1", 0}, {"a2", 2}}, {{"b1", 1}}},
			copies:       map[string][]entry{"the consumer": c.consumer, "node 1": c.replica},
		}.check()
		if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, c.want) {
			t.Errorf("%s: found %v, want %v", name, found, c.want)
		}
	}
}

package cluster

import (
	"maps"
	"slices"
	"testing"
)

// An outcome is what a producer knows of its transaction.
type outcome int

const (
	aborted outcome = iota // it never asked for a commit
	inDoubt                // it asked, and got no confirmation
	committed
)

// A transaction is what a producer tried to write.
type transaction struct {
	outcome outcome
	values  []string // no two in a run are the same
}

const (
	abortedRead anomaly = "aborted read"
	torn        anomaly = "torn transaction"
	lostCommit  anomaly = "lost commit"
	stuck       anomaly = "stuck last stable offset"
)

// A reading is what a consumer of committed records got from one partition, and where that ended.
type reading struct {
	values                   []string
	stableEnd, highWatermark int64
}

// checkTransactions compares each producer's transactions, in their order, with a reading of each partition.
func checkTransactions(producers [][]transaction, partitions []reading) findings {
	type place struct{ partition, position int }
	found, places := findings{}, map[string]place{}
	for partition, read := range partitions {
		if read.stableEnd != read.highWatermark {
			found.note(stuck, "partition %d is stable up to %d of %d", partition, read.stableEnd, read.highWatermark)
		}
		for position, value := range read.values {
			if _, seen := places[value]; seen {
				found.note(repeated, "%q was read twice", value)
				continue
			}
			places[value] = place{partition, position}
		}
	}
	for _, transactions := range producers {
		reached := make([]int, len(partitions))
		for _, txn := range transactions {
			var present []string
			for _, value := range txn.values {
				at, ok := places[value]
				if !ok {
					continue
				}
				if at.position < reached[at.partition] {
					found.note(reordered, "%q was read before a record that was sent earlier", value)
				}
				present, reached[at.partition] = append(present, value), at.position
				delete(places, value)
			}
			switch {
			case txn.outcome == aborted && len(present) > 0:
				found.note(abortedRead, "%q was read", present)
			case txn.outcome == committed && len(present) == 0:
				found.note(lostCommit, "none of %q was read", txn.values)
			case len(present) > 0 && len(present) < len(txn.values):
				found.note(torn, "of %q, only %q was read", txn.values, present)
			}
		}
	}
	for value := range places {
		found.note(invented, "%q was read, and never sent", value)
	}
	return found
}

func TestTheTransactionCheckerNamesEachAnomaly(t *testing.T) {
	producers := [][]transaction{{{committed, []string{"a0", "a1"}}, {aborted, []string{"b0", "b1"}}, {inDoubt, []string{"c0", "c1"}}}}
	of := func(values ...string) reading { return reading{values: values} }
	for name, c := range map[string]struct {
		first, second reading
		want          []anomaly
	}{
		"the doubtful one aborted":    {of("a0"), of("a1"), nil},
		"the doubtful one committed":  {of("a0", "c0"), of("a1", "c1"), nil},
		"half of the doubtful one":    {of("a0", "c0"), of("a1"), []anomaly{torn}},
		"half of the committed one":   {of("a0"), of(), []anomaly{torn}},
		"none of the committed one":   {of(), of(), []anomaly{lostCommit}},
		"part of the aborted one":     {of("a0"), of("a1", "b1"), []anomaly{abortedRead}},
		"a retry was stored":          {of("a0", "a0"), of("a1"), []anomaly{repeated}},
		"two transactions swapped":    {of("c0", "a0"), of("a1", "c1"), []anomaly{reordered}},
		"a record from nowhere":       {of("a0", "x"), of("a1"), []anomaly{invented}},
		"a transaction that is stuck": {of("a0"), reading{[]string{"a1"}, 2, 5}, []anomaly{stuck}},
	} {
		found := checkTransactions(producers, []reading{c.first, c.second})
		if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, c.want) {
			t.Errorf("%s: found %v, want %v", name, found, c.want)
		}
	}
}

package cluster

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"millrace/internal/launch/loopdisk"
)

var powerCuts = flag.Int("cuts", 0, "how many random power cuts TestPowerCuts makes in all; 0 makes a few fixed ones")

// fixedCuts has, for each filesystem, the cuts of a lone node and then those of three nodes. Together they have every variation.
var fixedCuts = map[loopdisk.Filesystem][2][]powerCut{
	loopdisk.Ext4: {
		{{reboot: true, smallJournal: true}, {after: aKill, writeBack: true, inRecovery: true}},
		{{victims: oneNode, reboot: true, writeBack: true}, {smallJournal: true}},
	},
	loopdisk.XFS: {
		{{writeBack: true, smallJournal: true}, {after: aCleanStop, reboot: true}},
		{{victims: oneThenTheRest, reboot: true, writeBack: true, smallJournal: true, inRecovery: true}},
	},
}

var loneNode = []roles{combined}

func TestPowerCutsBreakNoPromise(t *testing.T) {
	t.Parallel()
	layouts := [][]roles{loneNode, threeCombined}
	// Three nodes get two thirds of the cuts, as they lose power in more ways.
	left, sharesLeft := *powerCuts, 3*len(loopdisk.Filesystems)
	for _, filesystem := range loopdisk.Filesystems {
		for i, layout := range layouts {
			count := left * (i + 1) / sharesLeft
			left, sharesLeft = left-count, sharesLeft-(i+1)
			t.Run(fmt.Sprintf("%d on %s", len(layout), filesystem), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, layout, filesystem)
				cuts := fixedCuts[filesystem][i]
				if *powerCuts > 0 {
					cuts = randomCuts(s.random, len(layout), count)
				}
				for kind, example := range s.endure(cuts) {
					t.Errorf("%s: %s", kind, example)
				}
			})
		}
	}
}

// The test above is worth something only if it notices a broker that acknowledges from the page cache.
func TestPowerCutsLoseRecordsWithWriteCaching(t *testing.T) {
	t.Parallel()
	for filesystem, layout := range map[loopdisk.Filesystem][]roles{loopdisk.Ext4: loneNode, loopdisk.XFS: threeCombined} {
		t.Run(fmt.Sprintf("%d on %s", len(layout), filesystem), func(t *testing.T) {
			t.Parallel()
			found := newSite(t, layout, filesystem, "log.write.caching=true").endure([]powerCut{{reboot: true}})
			for _, kind := range []anomaly{lost, takenBack} {
				if found[kind] == "" {
					t.Errorf("no finding is %q, among %v", kind, found)
				}
			}
		})
	}
}

func randomCuts(random *rand.Rand, nodes, count int) []powerCut {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	cuts := make([]powerCut, count)
	for i := range cuts {
		cuts[i] = powerCut{
			after:  []prelude{steadyLoad, steadyLoad, steadyLoad, steadyLoad, aKill, aKill, aCleanStop}[random.IntN(7)],
			reboot: oneIn(2), writeBack: oneIn(2), smallJournal: oneIn(2), inRecovery: oneIn(3),
		}
		if nodes > 1 {
			cuts[i].victims = []victims{allNodes, oneNode, allNodes, oneThenTheRest, oneNode}[i%5]
		}
	}
	return cuts
}

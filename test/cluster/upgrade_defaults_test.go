//go:build interop

package cluster

import (
	"testing"

	"millrace/test/internal/harness"
)

func TestUpgradeRaisesTheMinimumOfExistingTopics(t *testing.T) {
	c := newCluster(t, threeBrokers, patient...)
	for _, n := range c.nodes {
		n.binary = harness.FirstRelease(t)
	}
	c.start(c.nodes...)
	upgradeRaisesTheMinimum(t, c, func(n *node) { n.binary = thisRelease })
}

func TestUpgradeOfTwoBrokersAsksTheFirstReleaseNothingNew(t *testing.T) {
	c := newCluster(t, []roles{combined, brokerOnly}, patient...)
	c.node(1).binary = harness.FirstRelease(t)
	c.start(c.nodes...)
	c.node(2).defaultTopic("t", 2)
}

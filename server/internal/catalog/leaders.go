package catalog

import "millrace/internal/state/metadata"

// countPreferredLeaders returns how many brokers are the first replica of some partition of a topic.
func countPreferredLeaders(t *metadata.Topic) int {
	leaders := make(map[int32]struct{})
	for i := range t.Partitions {
		if replicas := t.Partitions[i].Replicas; len(replicas) > 0 {
			leaders[replicas[0]] = struct{}{}
		}
	}
	return len(leaders)
}

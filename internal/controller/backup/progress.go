package backup

import (
	"slices"
	"time"

	"millrace/internal/state/metadata"
)

// Progress is how far a cluster has come since its quorum was last rebuilt.
type Progress struct {
	Recovered time.Time `json:"recovered,omitzero"` // zero if it never was
	Finished  bool      `json:"finished"`
	// Awaited are the brokers that must start, or be given up, before partitions get their leaders.
	Awaited []int32 `json:"awaited_brokers"`
	// Leaderless counts the partitions that have had no leader since.
	Leaderless int      `json:"partitions_without_leader"`
	Adopted    []string `json:"adopted_topics"`
	// Unheld are the topics with partitions that no broker has reported, once all have been heard.
	Unheld []Partitions `json:"topics_without_records"`
	// Incomplete are those with partitions whose latest records may be in a replica that is damaged, failed or given up.
	Incomplete []Partitions `json:"incomplete_topics"`
}

// Partitions are some of one topic's.
type Partitions struct {
	Topic   string  `json:"topic"`
	Indexes []int32 `json:"partitions"`
}

// ProgressOf returns what an image says of a recovery. It names only the topics that are visible.
func ProgressOf(image *metadata.Image, isVisible func(topic string) bool) Progress {
	restoration := image.Restoration()
	if restoration.Generation == 0 {
		return Progress{}
	}
	progress := Progress{Recovered: time.UnixMilli(restoration.Generation).UTC(), Finished: restoration.Finished}
	awaited := slices.Clone(restoration.Awaited)
	for _, t := range image.Topics() {
		unheld, incomplete := Partitions{Topic: t.Name}, Partitions{Topic: t.Name}
		for index := range t.Partitions {
			p := &t.Partitions[index]
			if p.Census() == nil {
				continue
			}
			progress.Leaderless++
			stopped := stoppedReplicas(image, p)
			awaited = append(awaited, stopped...)
			switch {
			case len(restoration.Awaited) > 0:
			case len(p.Census().Holders) == 0:
				unheld.Indexes = append(unheld.Indexes, int32(index))
			case len(stopped) == 0:
				incomplete.Indexes = append(incomplete.Indexes, int32(index))
			}
		}
		if len(unheld.Indexes) > 0 && isVisible(t.Name) {
			progress.Unheld = append(progress.Unheld, unheld)
		}
		if len(incomplete.Indexes) > 0 && isVisible(t.Name) {
			progress.Incomplete = append(progress.Incomplete, incomplete)
		}
	}
	slices.Sort(awaited)
	progress.Awaited = slices.Compact(awaited)
	for _, id := range restoration.Adopted {
		if t := image.TopicByID(id); t != nil && isVisible(t.Name) {
			progress.Adopted = append(progress.Adopted, t.Name)
		}
	}
	slices.Sort(progress.Adopted)
	return progress
}

// stoppedReplicas returns the brokers that have reported, but have to run for the partition's replicas to be compared.
func stoppedReplicas(image *metadata.Image, p *metadata.Partition) (stopped []int32) {
	for _, id := range p.Replicas {
		if image.Broker(id) != nil && !image.Active(id) {
			stopped = append(stopped, id)
		}
	}
	return stopped
}

package simulation

import (
	"math/rand/v2"
	"strconv"

	"millrace/internal/config"
	"millrace/internal/state/metadata"
)

const cachingSetting = "write.caching"

// mode is a partition's write.caching. Each partition stands for a topic of its own in this.
type mode int

const (
	caching mode = iota
	durable
	switching // by the topic's setting, which changes amid the faults
)

func (m mode) String() string { return [...]string{"caching", "durable", "switching"}[m] }

// drawModes has half of the runs durable throughout, and mixes the modes in the others.
func (s *settings) drawModes(random *rand.Rand) {
	allDurable := random.IntN(2) == 0
	for i := range s.partitionCount {
		s.modes[i] = durable
		if !allDurable {
			s.modes[i] = oneOf(random, caching, caching, durable, switching)
		}
	}
	s.journalSyncMs, s.journalRecords = oneOf[int64](random, 1, 10, 100), oneOf(random, 6, 40, 40)
	s.largeShare = oneOf(random, 0, 0.05, 0.5)
	s.flushMessages, s.flushMs = oneOf[int64](random, never, never, never, 1, 5), oneOf[int64](random, never, never, 300)
	if s.flushMessages != never { // A follower that waits for a sync after each small fetch may never catch up.
		s.fetchRecords = 1000
	}
}

// settingsIn returns the topic's settings, for a broker with some metadata.
func (l *ledger) settingsIn(image *metadata.Image) config.Topic {
	return config.Topic{WriteCaching: l.cachesIn(image), FlushMessages: l.world.flushMessages, FlushMs: l.world.flushMs}
}

// cachesIn says what a broker with some metadata takes the partition's setting to be.
func (l *ledger) cachesIn(image *metadata.Image) bool {
	switch m := l.world.modes[l.index]; {
	case image.Level() < metadata.Level2:
		return true
	case m == switching:
		return image.TopicByID(topicID).Config[cachingSetting] == "true"
	default:
		return m == caching
	}
}

// alwaysDurable reports whether no replica of the partition ever caches its writes.
func (l *ledger) alwaysDurable() bool {
	return l.world.modes[l.index] == durable && l.world.levelOneMs == 0
}

func (w *world) switchCaching() {
	before := w.quorum.image.TopicByID(topicID).Config
	after := map[string]string{cachingSetting: strconv.FormatBool(before[cachingSetting] != "true")}
	w.quorum.propose(metadata.Configure{Changes: []metadata.ConfigChange{{Scope: metadata.TopicScope, Topic: topicID, Before: before, After: after}}})
}

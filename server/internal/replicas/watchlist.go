package replicas

import (
	"iter"

	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// watchlist is the topics that a watcher has to look at: those that have changed, and those that it was not done with.
// So a change of one topic does not have it look at all. The zero value lists every topic. It belongs to one goroutine.
type watchlist struct {
	seen   *catalog.Snapshot
	listed map[metadata.TopicID]struct{}
}

// addAll is for news that may concern any replica.
func (w *watchlist) addAll() { w.seen = nil }

func (w *watchlist) add(id metadata.TopicID) {
	if w.listed == nil {
		w.listed = make(map[metadata.TopicID]struct{})
	}
	w.listed[id] = struct{}{}
}

// topicsIn lists what has changed up to a snapshot, and yields the listed topics as that has them.
func (w *watchlist) topicsIn(snapshot *catalog.Snapshot) iter.Seq[*catalog.Topic] {
	if w.seen != nil && snapshot.BrokersDiffer(w.seen) {
		w.addAll()
	}
	for _, after := range snapshot.ChangesSince(w.seen) {
		if after != nil {
			w.add(after.ID)
		}
	}
	w.seen = snapshot
	return func(yield func(*catalog.Topic) bool) {
		for id := range w.listed {
			if t := snapshot.ByID(id); t != nil && !yield(t) {
				return
			}
		}
	}
}

// review visits each topic of topicsIn, and keeps only those for which visit returns true.
func (w *watchlist) review(snapshot *catalog.Snapshot, visit func(*catalog.Topic) (keep bool)) {
	kept := watchlist{seen: snapshot} // A new map, because a loop over one costs the most that it has ever held.
	for t := range w.topicsIn(snapshot) {
		if visit(t) {
			kept.add(t.ID)
		}
	}
	*w = kept
}

package follower

import (
	"log/slog"
	"slices"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// Sources lists, for each handler that follows any partition, the leaders of those by their ids. Any thread may call it.
func Sources(snapshot *catalog.Snapshot, logger *slog.Logger) map[*engine.Handler]map[int32]*Source {
	sources := make(map[*engine.Handler]map[int32]*Source)
	unreachable := make(map[int32]bool)
	for t := range snapshot.Topics {
		for index, p := range t.LocalReplicas {
			state := &t.Partitions[index]
			if state.Leader == snapshot.Self || state.Leader == metadata.NoLeader {
				continue
			}
			if sources[p.Handler()] == nil {
				sources[p.Handler()] = make(map[int32]*Source)
			}
			source := sources[p.Handler()][state.Leader]
			if source == nil {
				address, found := snapshot.PeerAddress(state.Leader)
				if !found {
					unreachable[state.Leader] = true
					continue
				}
				source = &Source{Address: address}
				sources[p.Handler()][state.Leader] = source
			}
			_, throttled := t.Throttled(index, snapshot.Self)
			inSync := slices.Contains(state.ISR, snapshot.Self)
			source.Targets = append(source.Targets, Target{Partition: p, Name: t.Name, Topic: t.ID, Index: index, Throttled: throttled && !inSync})
		}
	}
	for leader := range unreachable {
		logger.Error("cannot follow a broker that lacks our inter.broker.listener.name", "broker", leader, "listener", snapshot.Settings.InterBrokerListener)
	}
	return sources
}

package server

import (
	"errors"
	"fmt"

	"millrace/engine"
	"millrace/internal/state/producers"
	"millrace/internal/storage/datadir"
	"millrace/netpoll"
	"millrace/server/internal/api"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/coordinators"
	"millrace/server/internal/monitor"
	"millrace/server/internal/replicas"
	"millrace/server/internal/scrub"
	"millrace/server/internal/tasks"
)

// Shares of the node's memory, as divisors.
const (
	producersMemoryShare = 16 // for the idempotent producers of all partitions
	outputMemoryShare    = 16 // for responses that are not being read
)

// assemble makes the parts of a broker, each from those before it. It starts no thread.
func (r *brokerRole) assemble() (err error) {
	node, s := r.node, r.node.settings
	r.isrChanges = replicas.NewISRChanges()
	r.engine, err = engine.New(r.engineOptions())
	if err != nil {
		return err
	}
	r.network, err = netpoll.NewGroup(netpoll.Options{
		Backend: netpoll.Backend(s.NetworkBackend), Loops: r.engine.HandlerCount(), MaxFrameBytes: s.SocketRequestMaxBytes,
		BudgetBytes: s.QueuedMaxRequestBytes, OutputBytes: s.MemoryBytes / outputMemoryShare, IdleTimeout: s.ConnectionsMaxIdle, Logger: node.logger,
		MaxAccepted: node.shares.Accepted, MaxHandshakes: node.shares.Handshakes,
	})
	if err != nil {
		return errors.Join(fmt.Errorf("network.backend: %w; allow it, or set network.backend=auto", err), r.engine.Abandon())
	}
	r.tasks = tasks.NewGroup()
	r.catalog = catalog.New(catalog.Options{
		Settings: s, Engine: r.engine, Logger: node.logger,
		Metadata: node.controller.Metadata, Session: node.controller.Session,
		RulesAfter: node.authorizer.RulesAfter, Prepare: r.beforeSnapshot, Published: r.afterSnapshot,
	})
	r.reporter = replicas.NewReporter(replicas.Options{
		NodeID: s.NodeID, Engine: r.engine, Folders: node.folders, Catalog: r.catalog, Logger: node.logger,
		Metadata: node.controller.Metadata, Session: node.controller.Session,
	})
	r.coordinators = coordinators.New(coordinators.Options{
		Settings: s, Catalog: r.catalog, Engine: r.engine, Tasks: r.tasks, Dialer: node.security.toBrokers, MaxCalls: node.shares.Calls, Logger: node.logger,
	})
	r.scrubber = scrub.New(scrub.Options{
		Settings: s.Scrub, Dirs: r.usableDirs(), Engine: r.engine, Catalog: r.catalog, Dialer: node.security.toBrokers, Logger: node.logger,
	})
	r.connections = conn.NewServer(conn.Options{
		Settings: s, Shares: node.shares, Threads: r.engine.HandlerCount(), Catalog: r.catalog, Authorizer: node.authorizer, Tasks: r.tasks, Logger: node.logger,
	})
	r.apis = api.NewService(api.Options{
		Settings: s, ClusterID: node.controller.ClusterID(), Engine: r.engine, Catalog: r.catalog,
		Metadata: node.controller.Metadata, Quorum: node.controller.Quorum, Admin: node.controller.Admin, ProducerIDs: node.controller.ProducerIDs,
		Authorizer: node.authorizer, Coordinators: r.coordinators, Scrubber: r.scrubber, Tasks: r.tasks, Logger: node.logger,
	})
	return nil
}

func (r *brokerRole) usableDirs() (dirs []string) {
	for _, dir := range r.node.folders.Usable {
		dirs = append(dirs, dir.Path)
	}
	return dirs
}

func (r *brokerRole) engineOptions() engine.Options {
	s, folders := r.node.settings, r.node.folders
	return engine.Options{
		Dirs: r.usableDirs(), Reserves: folders.Reserves(), LastRuns: r.folderLastRuns(), JournalBytes: s.JournalBytes, CPUs: s.EngineCPUs,
		Share: r.node.shares.Disk, Logger: r.node.logger,
		DiskTimeout: s.DiskTimeout, CheckpointInterval: s.CheckpointInterval, RetentionInterval: s.RetentionCheckInterval, Cleaner: s.Cleaner,
		ProducerExpiration: s.ProducerIDExpiration, MaxProducers: s.MaxProducersPerPartition, ProducerBudget: producers.NewBudget(s.MemoryBytes / producersMemoryShare),
		NodeID: s.NodeID, MaxLag: s.ReplicaLagTimeMax, WatermarkInterval: s.WatermarkCheckpointInterval, FollowerReads: s.RackAwareFetch,
		Propose: r.isrChanges.Propose,
	}
}

// folderLastRuns expects nothing of a folder that only an import has filled, since the first release's made no folders
// for empty partitions. An import registers its broker without a listener.
func (r *brokerRole) folderLastRuns() map[string]datadir.LastRun {
	last := r.node.controller.Metadata.Image().Broker(r.node.settings.NodeID)
	onlyImported := last != nil && len(last.Endpoints) == 0
	if onlyImported {
		return nil
	}
	return r.node.folders.LastRuns()
}

// monitoredParts returns what the metrics are taken from.
func (r *brokerRole) monitoredParts() monitor.Broker {
	parts := monitor.Broker{
		Engine: r.engine, Catalog: r.catalog, Groups: r.coordinators.Groups, Scrubber: r.scrubber, Tasks: r.tasks,
		Dialer: r.node.security.toBrokers, MaxCalls: r.node.shares.Calls, Connections: r.connections.Connections,
	}
	for _, p := range r.processors {
		parts.Threads = append(parts.Threads, monitor.Thread{Handler: p.handler, Pinned: p.pinned, Counters: &p.connections.Counters})
	}
	return parts
}

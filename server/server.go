// Package server is a Kafka-compatible broker that a Go program can embed.
//
// Each Kafka API has a file here. Produce and Fetch run on the engine's pinned threads and do not
// allocate; every other request is decoded and answered on a goroutine of its own.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"millrace/engine"
	"millrace/internal/admin"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/datadir"
	"millrace/internal/metadata"
	"millrace/netpoll"
	"millrace/server/internal/fetchsession"
)

// controllerTimeout bounds a change to the metadata.
const controllerTimeout = 30 * time.Second

// Config says where a broker's settings come from. They have Kafka's names, and a later field
// overrides an earlier one. With none, the broker listens on 127.0.0.1:9092 and keeps its data in
// ./millrace-data.
type Config struct {
	// File is the path of a server.properties file.
	File string
	// Environment is a list like os.Environ's, in which MILLRACE_LOG_DIRS sets log.dirs.
	Environment []string
	Settings    map[string]string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Broker is a running broker.
type Broker struct {
	settings *config.Broker
	logger   *slog.Logger

	clusterID  string
	listeners  []*listener
	admin      *admin.Server
	controller *controller.Controller
	engine     *engine.Engine
	catalog    catalog

	fetchSessions *fetchsession.Cache
	validators    validatorPool
	tasks         tasks
	// largeRequest is held while a large request is served off the fast path, where it takes many
	// times its size.
	largeRequest sync.Mutex

	closers   []func() error // run last to first
	closeOnce sync.Once
	closeErr  error
}

// Start opens the data folder and the listeners, and returns once clients are being served.
// Its error is one line that names the cause and the remedy.
//
// The broker pins one thread to each CPU of engine.cpus, and raises GOMAXPROCS if it must to leave
// room for other goroutines.
func Start(c Config) (*Broker, error) {
	settings, notices, err := config.Load(config.Sources{File: c.File, Environment: c.Environment, Overrides: c.Settings})
	if err != nil {
		return nil, err
	}
	b := &Broker{settings: settings, logger: c.Logger, fetchSessions: fetchsession.NewCache(settings.FetchSessionSlots)}
	if b.logger == nil {
		b.logger = slog.Default()
	}
	if err := b.start(notices); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Broker) start(notices []config.Notice) error {
	for _, step := range []func() error{b.claimFolders, b.listen, b.startAdmin, b.startController} {
		if err := step(); err != nil {
			return err
		}
	}
	network, processors, err := b.startEngine()
	if err != nil {
		return err
	}
	// The notices wait until here so that a start that fails prints its one line alone.
	for _, notice := range notices {
		b.logger.Log(context.Background(), notice.Level, notice.Message)
	}
	if err := b.openPartitions(); err != nil {
		return err
	}
	var addresses []string
	for _, l := range b.listeners {
		network.Serve(l.socket, func(loop int, conn *netpoll.Conn) netpoll.Session {
			return &connection{processor: processors[loop], socket: conn, listener: l.name}
		})
		addresses = append(addresses, l.name+"://"+l.socket.Addr().String())
	}
	b.logger.Info("ready", "listeners", strings.Join(addresses, ","), "admin", b.AdminAddr(), "backend", string(network.Backend()),
		"handlers", len(processors), "node", b.settings.NodeID, "data", b.settings.LogDir)
	return nil
}

func (b *Broker) claimFolders() error {
	for _, path := range slices.Compact([]string{b.settings.MetadataDir, b.settings.LogDir}) {
		dir, err := datadir.Open(path, b.settings.NodeID, b.clusterID)
		if err != nil {
			return err
		}
		b.clusterID = dir.ClusterID
		b.closers = append(b.closers, dir.Close)
	}
	return nil
}

func (b *Broker) startAdmin() (err error) {
	if b.settings.AdminListener == "" {
		return nil
	}
	b.admin, err = admin.Start(b.settings.AdminListener, b.logger)
	switch {
	case err == nil:
		b.closers = append(b.closers, b.admin.Close)
	case b.settings.AdminListenerIsDefault:
		b.logger.Warn("running without the admin listener; give admin.listener a free address to have it", "error", err.Error())
	default:
		return fmt.Errorf("admin.listener: %w; choose a free address of this host, or leave it empty", err)
	}
	return nil
}

func (b *Broker) startController() (err error) {
	b.controller, err = controller.Open(controller.Options{
		Dir: b.settings.MetadataDir, NodeID: b.settings.NodeID, Logger: b.logger,
		DefaultPartitions: b.settings.NumPartitions, DefaultReplicationFactor: b.settings.DefaultReplicationFactor,
		ValidateConfig: func(overrides map[string]string) error {
			_, err := b.settings.Topic(overrides)
			return err
		},
	})
	if err == nil {
		b.closers = append(b.closers, b.controller.Close)
	}
	return err
}

func (b *Broker) startEngine() (*netpoll.Group, []*processor, error) {
	s := b.settings
	var err error
	b.engine, err = engine.New(engine.Options{
		Dir: s.LogDir, CPUs: s.EngineCPUs, CheckpointInterval: s.CheckpointInterval, ProducerExpiration: s.ProducerIDExpiration, Logger: b.logger,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("engine.cpus: %w", err)
	}
	handlers := b.engine.Handlers()
	network, err := netpoll.NewGroup(netpoll.Options{
		Backend: netpoll.Backend(s.NetworkBackend), Loops: len(handlers), MaxFrameBytes: s.SocketRequestMaxBytes,
		BudgetBytes: s.QueuedMaxRequestBytes, IdleTimeout: s.ConnectionsMaxIdle, Logger: b.logger,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("network.backend: %w; allow it, or set network.backend=auto", err)
	}
	b.validators = newValidatorPool(len(handlers))
	processors, threads := make([]*processor, len(handlers)), make([]engine.Processor, len(handlers))
	for i, handler := range handlers {
		processors[i] = &processor{Loop: network.Loop(i), broker: b, handler: handler}
		threads[i] = processors[i]
	}
	b.engine.Start(threads)
	b.closers = append(b.closers, b.engine.Close, b.tasks.close)
	return network, processors, nil
}

// openPartitions registers first: until that is applied, the metadata may lack its latest changes.
func (b *Broker) openPartitions() error {
	self := metadata.Broker{ID: b.settings.NodeID, Rack: b.settings.Rack}
	for _, l := range b.listeners {
		self.Endpoints = append(self.Endpoints, l.advertised)
	}
	ctx, cancel := context.WithTimeout(context.Background(), controllerTimeout)
	defer cancel()
	if err := b.controller.Register(ctx, self); err != nil {
		return fmt.Errorf("cannot register with the metadata quorum: %w", err)
	}
	return b.refreshCatalog()
}

// Addr returns the host and port that the first listener advertises: the bootstrap address.
func (b *Broker) Addr() string { return b.listeners[0].advertisedAddress() }

// AdminAddr returns the address of the admin listener, or "" if there is none.
func (b *Broker) AdminAddr() string {
	if b.admin == nil {
		return ""
	}
	return b.admin.Addr()
}

// Close puts every record on disk, closes the connections and frees the ports and the data folder.
// It may be called more than once.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		for _, closer := range slices.Backward(b.closers) {
			b.closeErr = errors.Join(b.closeErr, closer())
		}
	})
	return b.closeErr
}

// Package server is a Kafka-compatible broker that a Go program can embed.
//
// It assembles a node from its parts, and stops it again. The parts are under internal: api answers
// the requests, conn keeps the connections, and catalog joins the metadata to the engine's partitions.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"millrace/internal/admin"
	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/storage/datadir"
	"millrace/internal/sys/capacity"
	"millrace/internal/sys/memory"
	"millrace/internal/sys/spool"
	"millrace/internal/transport/certs"
	"millrace/server/internal/authz"
	"millrace/server/internal/monitor"
)

// Config says where a broker's settings come from. They have Kafka's names, and a later field
// overrides an earlier one. With none, the broker listens on 127.0.0.1:9092 and keeps its data in
// ./millrace-data.
type Config struct {
	// File is the path of a server.properties file.
	File string
	// Environment is a list like os.Environ's, in which MILLRACE_LOG_DIRS, or else KAFKA_LOG_DIRS, sets log.dirs.
	Environment []string
	Settings    map[string]string
	// Logger defaults to slog.Default. If its handler blocks, the broker goes on, and only Close waits for it.
	Logger *slog.Logger
}

// Broker is a running node: a broker, a controller or both.
type Broker struct {
	settings *config.Broker
	logger   *slog.Logger
	monitor  *monitor.Monitor

	// The start fills these in, in this order.
	shares         capacity.Shares
	security       security
	authorizer     *authz.Authorizer
	folders        *datadir.Set
	listeners      []listener
	admin          *admin.Server
	controllerAddr string
	controller     *controller.Controller
	role           *brokerRole // nil on a node that is only a controller

	started   atomic.Bool
	stops     stopList
	closeOnce sync.Once
	closeErr  error
	done      chan struct{}
}

// stopList is what has to be undone. Each step of a start adds to it, and it runs from last to first.
type stopList []func() error

func (l *stopList) add(stop func() error) { *l = append(*l, stop) }

// addInfallible is add for a stop that cannot fail.
func (l *stopList) addInfallible(stop func()) {
	l.add(func() error {
		stop()
		return nil
	})
}

func (l *stopList) run() (err error) {
	for _, stop := range slices.Backward(*l) {
		err = errors.Join(err, stop())
	}
	return err
}

// Start opens the data folder and the listeners, and returns once clients are being served. In a
// cluster that needs the metadata quorum, for which it waits without limit; see StartContext.
// Its error has a line for each bad setting, or else one line. Each names the cause and the remedy.
//
// The broker pins one thread to each CPU of engine.cpus, and raises GOMAXPROCS if it must to leave
// room for other goroutines. Unless the process has a memory limit for the collector, it sets one.
// Close, or a start that fails, puts both back. The broker counts on all the open files and mappings that the process may have.
func Start(c Config) (*Broker, error) { return StartContext(context.Background(), c) }

// StartContext is Start with a way to end the wait for the quorum, in which case its error wraps
// ctx.Err(). Once it has returned, ctx has no effect.
func StartContext(ctx context.Context, c Config) (*Broker, error) {
	settings, notices, err := config.Load(config.Sources{File: c.File, Environment: c.Environment, Overrides: c.Settings, MemoryBytes: memory.Available()}, certs.Check)
	if err != nil {
		return nil, err
	}
	return startWith(ctx, settings, notices, cmp.Or(c.Logger, slog.Default()))
}

func startWith(ctx context.Context, settings *config.Broker, notices []config.Notice, output *slog.Logger) (*Broker, error) {
	logger, flushLog := spool.New(output)
	b := &Broker{settings: settings, logger: logger, monitor: monitor.New(settings), done: make(chan struct{})}
	b.stops.addInfallible(flushLog)
	b.stops.addInfallible(memory.Govern(settings.MemoryBytes))
	if err := b.start(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.started.Store(true)
	b.announceReady(ctx, notices)
	go func() {
		<-b.controller.Done()
		_ = b.Close() // Its next caller gets the error.
	}()
	return b, nil
}

func (b *Broker) start(ctx context.Context) error {
	for _, step := range []func() error{b.divideCapacity, b.prepareSecurity, b.openFolders, b.listen, b.startAdmin} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := b.startController(ctx); err != nil {
		return err
	}
	if !b.settings.IsBroker {
		return nil
	}
	b.role = &brokerRole{node: b, brokersChanged: make(chan struct{}, 1)}
	return b.role.start(ctx)
}

func (b *Broker) divideCapacity() (err error) {
	b.shares, err = capacity.Divide(capacity.Read(), b.settings.Needs())
	return err
}

func (b *Broker) openFolders() (err error) {
	var metadataPath string
	var logPaths []string
	if b.settings.IsController {
		metadataPath = b.settings.MetadataDir
	}
	if b.settings.IsBroker {
		logPaths = b.settings.LogDirs
	}
	b.folders, err = datadir.OpenSet(metadataPath, logPaths, b.settings.NodeID)
	if err != nil {
		return err
	}
	b.stops.add(b.folders.Close)
	b.stops.add(b.folders.KeepReserves(b.logger))
	return nil
}

// announceReady logs the notices too. They wait until here so that a start that fails prints its one line alone.
func (b *Broker) announceReady(ctx context.Context, notices []config.Notice) {
	for _, notice := range notices {
		b.logger.Log(ctx, notice.Level, notice.Message)
	}
	for _, failure := range b.folders.Failures {
		b.logger.Error("running without a data folder; its partitions are offline", "error", failure.Error())
	}
	facts := []any{"listeners", boundAddresses(b.listeners), "admin", b.AdminAddr()}
	if b.role != nil {
		facts = append(facts, "backend", string(b.role.network.Backend()), "handlers", len(b.role.processors))
	}
	if b.controllerAddr != "" {
		facts = append(facts, "controller", b.controllerAddr)
	}
	b.monitor.Serving()
	b.logger.Info("ready", append(facts, "node", b.settings.NodeID, "cluster", b.controller.ClusterID(), "data", strings.Join(b.settings.LogDirs, ","))...)
}

// Addr returns the host and port that the first listener advertises: the bootstrap address.
// It is "" on a node that is only a controller.
func (b *Broker) Addr() string {
	if len(b.listeners) == 0 {
		return ""
	}
	return hostPort(b.listeners[0].advertised.Host, int(b.listeners[0].advertised.Port))
}

// AdminAddr returns the address of the admin listener, or "" if there is none.
func (b *Broker) AdminAddr() string {
	if b.admin == nil {
		return ""
	}
	return b.admin.Addr()
}

// Done is closed once the node has stopped: by Close, or by itself because it cannot go on, as when
// it has been unregistered or another process has taken its id. Close then returns the reason.
func (b *Broker) Done() <-chan struct{} { return b.done }

// Close hands leadership to other nodes, puts every record on disk, closes the connections and frees
// the ports and the data folder. It may be called more than once.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		defer close(b.done)
		b.monitor.Stopping()
		if b.started.Load() {
			b.closeErr = b.controller.Err()
		}
		b.closeErr = errors.Join(b.closeErr, b.stops.run())
	})
	return b.closeErr
}

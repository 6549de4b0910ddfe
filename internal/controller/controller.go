// Package controller changes the cluster's metadata. It plans each change against the current image,
// commits it through Raft and applies it to the state machine of package metadata. The quorum is this node alone.
//
// Its files are in the folder "metadata": the log in raft.db, and images in snapshots/.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"

	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// folderName cannot be a partition's, as it does not end in a number.
const folderName = "metadata"

// Options configures a Controller.
type Options struct {
	Dir                      string // an existing folder that the caller has locked
	NodeID                   int32
	Logger                   *slog.Logger // nil for none
	DefaultPartitions        int32
	DefaultReplicationFactor int16
	ValidateConfig           func(map[string]string) error // judges a new topic's overrides; nil accepts all
}

// Controller is safe for concurrent use. A change whose context ends first is reported as timed out, but may still happen.
type Controller struct {
	options     Options
	machine     *stateMachine
	quorum      *quorum
	producerIDs producerIDs

	closing    sync.RWMutex // orders additions to background before Close
	closed     chan struct{}
	background sync.WaitGroup // all that waits for Raft, which abandons its futures at shutdown
}

// Open loads the metadata in options.Dir, or starts a new cluster there, and returns once this node leads.
// Image may lag behind the log until Register has returned.
func Open(options Options) (*Controller, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	c := &Controller{
		options:     options,
		machine:     newStateMachine(),
		producerIDs: producerIDs{turn: make(chan struct{}, 1)},
		closed:      make(chan struct{}),
	}
	var err error
	if c.quorum, err = openQuorum(c.folder(), options.NodeID, c.machine, options.Logger); err != nil {
		if failure := c.machine.failure(); failure != nil {
			err = failure
		}
		return nil, c.unreadable(err)
	}
	c.background.Go(c.takeSnapshots)
	return c, nil
}

func (c *Controller) folder() string { return filepath.Join(c.options.Dir, folderName) }

func (c *Controller) unreadable(cause error) error {
	remedy := "check the disk and the folder's permissions, or restore the folder from a backup"
	if errors.Is(cause, metadata.ErrNewerFormat) {
		remedy = "run a newer millrace"
	}
	return fmt.Errorf("cannot load %s: %w; %s", c.folder(), cause, remedy)
}

// Close waits for changes in progress and releases the files. Later changes are refused.
func (c *Controller) Close() error {
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.isClosed() {
		return nil
	}
	close(c.closed)
	c.background.Wait()
	return c.quorum.close()
}

func (c *Controller) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// Image returns the current metadata without taking a lock. It shows every change whose call has returned.
func (c *Controller) Image() *metadata.Image { return c.machine.image.Load() }

// Register records that a broker has started, and gives it a new epoch in place of broker.Epoch.
// It returns once that is applied, and so once all earlier entries are.
func (c *Controller) Register(ctx context.Context, broker metadata.Broker) error {
	_, err := c.propose(ctx, metadata.RegisterBroker{Broker: broker})
	return err
}

// propose commits a command and waits for its outcome. An error is an *errcode.Error.
func (c *Controller) propose(ctx context.Context, command metadata.Command) (applied, error) {
	if ctx.Err() != nil {
		return applied{}, timedOut(ctx)
	}
	entry := metadata.EncodeCommand(command)
	done := make(chan applied, 1)
	c.closing.RLock()
	if c.isClosed() {
		done <- applied{err: errcode.Errorf(errcode.NotController, "the controller has stopped")}
	} else {
		c.background.Go(func() { done <- c.commit(entry) })
	}
	c.closing.RUnlock()
	select {
	case result := <-done:
		return result, result.err
	case <-ctx.Done():
		return applied{}, timedOut(ctx)
	}
}

func (c *Controller) commit(entry []byte) applied {
	future := c.quorum.raft.Apply(entry, 0)
	switch err := future.Error(); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipLost):
		return applied{err: errcode.Errorf(errcode.NotController, "this node does not lead the metadata quorum at present")}
	case err != nil:
		return applied{err: errcode.Errorf(errcode.KafkaStorageError, "cannot write to %s: %v; check the disk", c.folder(), err)}
	}
	result := future.Response().(applied)
	if result.err != nil {
		result.err = errcode.Errorf(errcode.KafkaStorageError, "%v", c.unreadable(result.err))
	}
	return result
}

func timedOut(ctx context.Context) error {
	return errcode.Errorf(errcode.RequestTimedOut, "stopped waiting for the metadata log: %v", context.Cause(ctx))
}

// takeSnapshots acts on the log's growth. Raft's own timer would let a burst of changes, then a crash, slow the next start.
func (c *Controller) takeSnapshots() {
	for {
		select {
		case <-c.machine.snapshotDue:
			c.snapshot()
		case <-c.closed:
			if len(c.machine.snapshotDue) > 0 {
				c.snapshot()
			}
			return
		}
	}
}

func (c *Controller) snapshot() {
	// Raft logs a failure. The log is then kept whole, so nothing is lost.
	_ = c.quorum.raft.Snapshot().Error()
}

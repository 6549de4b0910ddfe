package controller

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"millrace/internal/config"
	"millrace/internal/controller/raftstore"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/reserve"
	"millrace/internal/transport"
	"millrace/internal/transport/peer"
)

// Options configures a Controller. The durations must be above zero.
type Options struct {
	Dir       string // an existing folder that the caller has locked
	NodeID    int32
	ClusterID string       // what the data folders say; empty if they are new
	Logger    *slog.Logger // nil for none
	// Generation is that of the latest quorum which the data folders know of. A log from before it is set aside.
	Generation int64

	BrokerOnly  bool
	DirectoryID [16]byte // of a broker-only node's data folder
	Controllers []config.Controller
	// Listener is the controller port, or nil. The controller closes it, even if Open fails.
	Listener     net.Listener
	ListenerName string
	Address      string           // under which others reach Listener
	Gate         transport.Gate   // guards Listener
	Dialer       transport.Dialer // calls controllers
	MaxCalls     int              // the proposals and reads that are forwarded at once; 0 for 64

	QuorumTimeout       time.Duration
	HeartbeatInterval   time.Duration
	SessionTimeout      time.Duration
	RebalanceInterval   time.Duration // 0 for never
	InterBrokerListener string        // the one that is probed, of a silent broker

	Reserve *reserve.Reserve // of Dir, or nil

	DefaultPartitions        int32
	DefaultReplicationFactor int16          // 0 to go by the number of brokers
	Settings                 *config.Broker // as loaded; judges those that are set at run time
}

func (o *Options) abilities() peer.Abilities {
	level := min(o.Settings.FeatureLevelLimit, int16(metadata.HighestLevel))
	return peer.Abilities{Level: level, MemoryBytes: o.Settings.MemoryBytes}
}

// FolderIn returns where a controller keeps its files, given its metadata.log.dir.
func FolderIn(dir string) string { return filepath.Join(dir, folderName) }

func (o *Options) folder() string { return FolderIn(o.Dir) }

func (o *Options) unreadable(cause error) error {
	source, remedy := o.folder(), "check the disk and the folder's permissions, or go back to a backup with millrace recover --from"
	if o.BrokerOnly {
		source, remedy = "the controllers' metadata", "see their logs"
	}
	if _, damaged := errors.AsType[*raftstore.DamageError](cause); damaged {
		remedy = "name the other controllers in controller.quorum.voters, and it is refilled from them; " +
			"if there are none, restore the metadata from a backup with millrace recover --from FILE, or see its --from-brokers"
	}
	if errors.Is(cause, metadata.ErrNewerFormat) {
		remedy = "run a newer millrace"
	}
	return fmt.Errorf("cannot load %s: %w; %s", source, cause, remedy)
}

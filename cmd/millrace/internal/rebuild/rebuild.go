// Package rebuild makes a new metadata quorum in the folder of a stopped controller, from its own log, from a backup or from nothing.
//
// The new quorum has that controller as its one voter, and a generation of its own, by which it shuts out the old one.
// What becomes of the partitions is decided once the brokers start: see metadata.Restoration.
package rebuild

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/config"
	"millrace/internal/controller"
	"millrace/internal/controller/quorum"
	"millrace/internal/controller/raftstore"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/datadir"
	"millrace/internal/sys/durable"
	"millrace/internal/transport/peer"
)

// Plan is a rebuilding that has yet to change the metadata. It holds the locks on the node's folders until Close.
type Plan struct {
	Source Source
	Node   int32
	// Folder is where the new quorum goes, and Kept where the files that are there now will be. Kept is "" if there are none.
	Folder, Kept string
	// Warnings are reasons to think again.
	Warnings []string

	settings   *config.Broker
	folders    *datadir.Set
	generation int64
}

// Prepare checks that the quorum can be rebuilt on the node with those settings.
func Prepare(ctx context.Context, settings *config.Broker, from Origin) (*Plan, error) {
	if !settings.IsController {
		return nil, fmt.Errorf("node %d is no controller; run this on a node that has controller in its process.roles", settings.NodeID)
	}
	if settings.FeatureLevelLimit < int16(metadata.Level2) {
		return nil, errors.New("a rebuilt quorum needs feature level 2; remove feature.level.limit")
	}
	p := &Plan{Node: settings.NodeID, Folder: controller.FolderIn(settings.MetadataDir), settings: settings}
	if err := p.prepare(ctx, from); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Plan) prepare(ctx context.Context, from Origin) (err error) {
	// What can be refused without the lock comes first, since taking that creates a folder which is missing.
	_, absence := os.Stat(p.Folder)
	switch {
	case from.Path != "":
		p.Source, err = readSource(from.Path)
	case absence != nil && len(from.Brokers) == 0:
		err = noLogIn(p.Folder)
	}
	if err != nil {
		return err
	}
	if err := p.lockFolders(); err != nil {
		return err
	}
	switch {
	case len(from.Brokers) > 0:
		p.Source, err = p.sourceWithoutCopy(from.Brokers)
	case from.Path == "":
		p.Source, err = readFolder(p.Folder)
	}
	if err != nil {
		return err
	}
	if own := p.folders.ClusterID; own != "" && own != p.Source.Cluster {
		return fmt.Errorf("%s is of cluster %q, but this node's data folder belongs to cluster %q; use the right backup, or an empty folder",
			p.Source.Path, p.Source.Cluster, own)
	}
	if absence == nil {
		p.Kept = quorum.ReplacedPath(p.Folder, time.Now())
	}
	return p.compareWithOthers(ctx)
}

func (p *Plan) lockFolders() (err error) {
	var stat unix.Stat_t
	if unix.Stat(p.settings.MetadataDir, &stat) == nil && int(stat.Uid) != os.Geteuid() && os.Geteuid() == 0 {
		return fmt.Errorf("%s belongs to user %d, who could not change files that root has written; run this as that user", p.settings.MetadataDir, stat.Uid)
	}
	var logDirs []string
	if p.settings.IsBroker {
		logDirs = p.settings.LogDirs
	}
	p.folders, err = datadir.OpenSet(p.settings.MetadataDir, logDirs, p.Node)
	return err
}

// Apply puts the new quorum in place, in one step. Until then the node's metadata is as it was.
func (p *Plan) Apply() error {
	if err := p.folders.Adopt(p.Source.Cluster); err != nil {
		return err
	}
	if err := p.folders.RaiseFormat(metadata.Level2); err != nil {
		return err
	}
	built := p.Folder + ".new" + durable.TempSuffix
	if err := p.build(built); err != nil {
		return fmt.Errorf("cannot write %s: %w", built, err)
	}
	if err := p.swapIn(built); err != nil {
		return fmt.Errorf("cannot replace %s: %w", p.Folder, err)
	}
	return durable.Sync(filepath.Dir(p.Folder))
}

func (p *Plan) build(folder string) error {
	if err := os.RemoveAll(folder); err != nil { // from a run that was interrupted
		return err
	}
	image := p.Source.Image.Restore(p.generation)
	owner := peer.Identity{Cluster: p.Source.Cluster, Node: p.Node, Directory: peer.NewID(), Generation: p.generation}
	options := raftstore.Options{Folder: folder, Reserve: p.folders.Reserves()[p.settings.MetadataDir]}
	store, err := raftstore.Create(options, quorum.Rebuilt(owner, image.Index(), metadata.EncodeSnapshot(image)))
	if err != nil {
		return err
	}
	return store.Close()
}

// swapIn never gives the old files the name of the new ones, which the next run would remove.
func (p *Plan) swapIn(built string) error {
	if p.Kept == "" {
		return os.Rename(built, p.Folder)
	}
	if err := os.Rename(built, p.Kept); err != nil {
		return err
	}
	return unix.Renameat2(unix.AT_FDCWD, p.Kept, unix.AT_FDCWD, p.Folder, unix.RENAME_EXCHANGE)
}

// Close releases the node's folders.
func (p *Plan) Close() error {
	if p.folders == nil {
		return nil
	}
	return p.folders.Close()
}

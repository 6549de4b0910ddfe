package rebuild

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/controller"
	"millrace/internal/controller/backup"
	"millrace/internal/controller/quorum"
	"millrace/internal/controller/raftstore"
	"millrace/internal/state/metadata"
)

// Origin says where the metadata is to come from. The zero value means the node's own log.
type Origin struct {
	Path    string  // a backup's file, or a copy of a controller's folder
	Brokers []int32 // no copy is left, and these hold the partitions
}

// Source is the metadata that a new quorum starts from.
type Source struct {
	Path    string // "" if no copy is left
	Cluster string
	Image   *metadata.Image
	// Saved is when the backup was taken, or the log was last written.
	Saved    time.Time
	IsBackup bool

	generation int64
	end        uint64 // the index of its last entry, which may be no command
}

func readSource(path string) (Source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Source{}, err
	}
	if info.IsDir() {
		inner := controller.FolderIn(path)
		if _, err := os.Stat(inner); err == nil { // It is a whole data folder.
			path = inner
		}
		return readFolder(path)
	}
	b, err := backup.Read(path)
	if err != nil {
		return Source{}, err
	}
	return Source{
		Path: path, Cluster: b.Cluster, Image: b.Image, Saved: b.Taken, IsBackup: true,
		generation: b.Image.Restoration().Generation, end: b.Image.Index(),
	}, nil
}

// sourceWithoutCopy adds the brokers that the node knows of to those that the operator has named.
func (p *Plan) sourceWithoutCopy(named []int32) (Source, error) {
	if p.folders.ClusterID == "" {
		return Source{}, fmt.Errorf("%s belongs to no cluster; run this on a node that still has its data folder", p.settings.MetadataDir)
	}
	if slices.Min(named) < 0 {
		return Source{}, fmt.Errorf("%d is no broker's id", slices.Min(named))
	}
	brokers := slices.Concat(named, p.folders.KnownBrokers())
	if p.settings.IsBroker {
		brokers = append(brokers, p.Node)
	}
	p.warn("All users, ACLs, quotas and settings are lost. Keep clients away until you have made them again.")
	return Source{Cluster: p.folders.ClusterID, Image: metadata.Lost(brokers), generation: p.folders.Generation()}, nil
}

func noLogIn(folder string) error {
	return fmt.Errorf("%s holds no metadata log; run this on a controller that has survived, or name a backup with --from", folder)
}

func readFolder(folder string) (Source, error) {
	contents, err := raftstore.Read(folder, nil)
	if errors.Is(err, raftstore.ErrNoLog) {
		return Source{}, noLogIn(folder)
	}
	var image *metadata.Image
	if err == nil {
		image, err = replay(contents)
	}
	if err != nil {
		return Source{}, fmt.Errorf("cannot read the metadata: %w; use another controller's, name a backup with --from, or see --from-brokers", err)
	}
	if image.Index() == 0 { // as on a wiped node that has waited for the quorum
		return Source{}, noLogIn(folder)
	}
	source := Source{Path: folder, Cluster: contents.Owner.Cluster, Image: image, generation: contents.Owner.Generation, end: quorum.PositionOf(contents).Index}
	info, err := os.Stat(filepath.Join(folder, string(contents.Format)))
	if err == nil {
		source.Saved = info.ModTime()
	}
	return source, err
}

// replay applies every entry. A log does not say which are committed, and the last ones may well have been.
func replay(contents *raftstore.Contents) (image *metadata.Image, err error) {
	image = &metadata.Image{}
	if contents.Snapshot != nil {
		if image, err = metadata.DecodeSnapshot(contents.Snapshot.Data); err != nil {
			return nil, fmt.Errorf("snapshot: %w", err)
		}
	}
	for _, entry := range contents.Entries {
		isInSnapshot := contents.Snapshot != nil && entry.Index <= contents.Snapshot.Index
		if entry.Type != raft.LogCommand || isInSnapshot || entry.Index <= image.Index() {
			continue
		}
		command, err := metadata.DecodeCommand(entry.Data)
		if err != nil {
			return nil, fmt.Errorf("log entry %d: %w", entry.Index, err)
		}
		image, _ = image.Apply(entry.Index, command)
	}
	return image, nil
}

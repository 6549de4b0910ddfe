package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"millrace/internal/storage/logformat"
	"millrace/internal/sys/durable"
	"millrace/internal/transport/peer"
)

const (
	identityFile   = "identity.json"
	partitionFiles = "*/" + logformat.TopicIDFile
)

var (
	// kafkaFiles are those that Apache Kafka leaves in a data folder and millrace never writes.
	kafkaFiles = []string{"meta.properties", "bootstrap.checkpoint", "__cluster_metadata-0/quorum-state"}
	// dataFiles show that a folder has been used, and so must have had an identity.
	dataFiles = []string{"metadata/raft.db", "metadata/raft.log", partitionFiles}
)

type identity struct {
	FormatVersion int              `json:"format_version"`
	ClusterID     string           `json:"cluster_id"`
	NodeID        int32            `json:"node_id"`
	DirectoryID   peer.DirectoryID `json:"directory_id"`
}

// checkIdentity checks the folder's identity, or gives a new folder one.
func checkIdentity(path string, nodeID int32, clusterID string) (identity, error) {
	if name := findAny(path, kafkaFiles); name != "" {
		return identity{}, fmt.Errorf("data folder %s was written by Apache Kafka (it holds %s), whose metadata millrace cannot read; "+
			"set log.dirs to another folder, which millrace import can fill", path, name)
	}
	if findAny(path, []string{ImportMarker}) != "" {
		return identity{}, fmt.Errorf("data folder %s holds an import that did not finish; empty the folder, and run millrace import again", path)
	}
	content, err := os.ReadFile(filepath.Join(path, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return writeIdentity(path, nodeID)
	}
	if err != nil {
		return identity{}, unusable(path, err)
	}
	found := identity{NodeID: -1}
	// A field of another type does not stop the decoding, so a newer format is still seen as such.
	err = json.Unmarshal(content, &found)
	isWellFormed := err == nil && found.FormatVersion >= 1 && found.NodeID >= 0 && found.DirectoryID != peer.DirectoryID{}
	hasDataButNoCluster := found.ClusterID == "" && findAny(path, []string{partitionFiles}) != ""
	switch {
	case found.FormatVersion > newestFormat:
		return identity{}, fmt.Errorf("data folder %s has format version %d, but this millrace reads only up to version %d; run a newer millrace",
			path, found.FormatVersion, newestFormat)
	case !isWellFormed, hasDataButNoCluster:
		return identity{}, fmt.Errorf("data folder %s has a damaged %s; restore that file, or set log.dirs to another folder", path, identityFile)
	case found.NodeID != nodeID:
		return identity{}, fmt.Errorf("data folder %s belongs to node %d, but node.id is %d; set node.id=%[2]d, or set log.dirs to another folder",
			path, found.NodeID, nodeID)
	}
	return found, found.checkCluster(path, clusterID)
}

func (id identity) checkCluster(path, clusterID string) error {
	bothAreKnown := id.ClusterID != "" && clusterID != ""
	if bothAreKnown && id.ClusterID != clusterID {
		return fmt.Errorf("data folder %s belongs to cluster %q, not to %q; set log.dirs and metadata.log.dir to folders of one cluster",
			path, id.ClusterID, clusterID)
	}
	return nil
}

func writeIdentity(path string, nodeID int32) (identity, error) {
	if name := findAny(path, dataFiles); name != "" {
		return identity{}, fmt.Errorf("data folder %s holds data (%s) but no %s to say whose; restore that file, or set log.dirs to another folder",
			path, name, identityFile)
	}
	id := identity{FormatVersion: firstFormat, NodeID: nodeID, DirectoryID: peer.NewID()}
	return id, writeJSON(path, identityFile, id)
}

func writeJSON(path, name string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		err = durable.WriteFile(filepath.Join(path, name), append(content, '\n'))
	}
	if err != nil {
		return unusable(path, err)
	}
	return nil
}

// findAny returns the first name in the folder that matches one of the patterns, or "".
func findAny(path string, patterns []string) string {
	for _, pattern := range patterns {
		// Glob fails only on a malformed pattern.
		if names, _ := fs.Glob(os.DirFS(path), pattern); len(names) > 0 {
			return names[0]
		}
	}
	return ""
}

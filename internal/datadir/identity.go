package datadir

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"millrace/internal/durable"
)

const (
	identityFile  = "identity.json"
	formatVersion = 1
)

var (
	// kafkaFiles are those that Apache Kafka leaves in a data folder and millrace never writes.
	kafkaFiles = []string{"meta.properties", "bootstrap.checkpoint", "__cluster_metadata-0/quorum-state"}
	// dataFiles show that a folder has been used, and so must have had an identity.
	dataFiles = []string{"metadata/raft.db", "*/partition.metadata"}
)

type identity struct {
	FormatVersion int    `json:"format_version"`
	ClusterID     string `json:"cluster_id"`
	NodeID        int32  `json:"node_id"`
}

// claim checks the folder's identity, or gives a new folder one, and returns its cluster id.
func claim(path string, nodeID int32, clusterID string) (string, error) {
	if name := findAny(path, kafkaFiles); name != "" {
		return "", fmt.Errorf("data folder %s was written by Apache Kafka (it holds %s), whose metadata millrace cannot read; "+
			"set log.dirs to another folder", path, name)
	}
	content, err := os.ReadFile(filepath.Join(path, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return writeIdentity(path, nodeID, clusterID)
	}
	if err != nil {
		return "", unusable(path, err)
	}
	found := identity{NodeID: -1}
	// A field of another type does not stop the decoding, so a newer format is still seen as such.
	err = json.Unmarshal(content, &found)
	switch {
	case found.FormatVersion > formatVersion:
		return "", fmt.Errorf("data folder %s has format version %d, but this millrace reads only version %d; run a newer millrace",
			path, found.FormatVersion, formatVersion)
	case err != nil || found.FormatVersion < 1 || found.ClusterID == "" || found.NodeID < 0:
		return "", fmt.Errorf("data folder %s has a damaged %s; restore that file, or set log.dirs to another folder", path, identityFile)
	case found.NodeID != nodeID:
		return "", fmt.Errorf("data folder %s belongs to node %d, but node.id is %d; set node.id=%[2]d, or set log.dirs to another folder",
			path, found.NodeID, nodeID)
	case clusterID != "" && found.ClusterID != clusterID:
		return "", fmt.Errorf("data folder %s belongs to cluster %q, not to %q; set log.dirs and metadata.log.dir to folders of one cluster",
			path, found.ClusterID, clusterID)
	}
	return found.ClusterID, nil
}

func writeIdentity(path string, nodeID int32, clusterID string) (string, error) {
	if name := findAny(path, dataFiles); name != "" {
		return "", fmt.Errorf("data folder %s holds data (%s) but no %s to say whose; restore that file, or set log.dirs to another folder",
			path, name, identityFile)
	}
	if clusterID == "" {
		clusterID = newClusterID()
	}
	content, err := json.MarshalIndent(identity{formatVersion, clusterID, nodeID}, "", "  ")
	if err == nil {
		err = durable.WriteFile(filepath.Join(path, identityFile), append(content, '\n'))
	}
	if err != nil {
		return "", unusable(path, err)
	}
	return clusterID, nil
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

// newClusterID has the form of Kafka's, and likewise never starts like a command-line option.
func newClusterID() string {
	for {
		var random [16]byte
		rand.Read(random[:])
		if id := base64.RawURLEncoding.EncodeToString(random[:]); id[0] != '-' {
			return id
		}
	}
}

package census

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
)

// folder is a partition's.
type folder struct {
	engine.PartitionSpec
	unreported bool // the quorum has yet to hear of its data folder
}

// scan lists the partitions in a data folder. One whose topic id is damaged is taken for that of the image's topic with its name.
func scan(dir string, image *metadata.Image, unreported bool) (found []folder, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		topic, index, isPartition := logformat.SplitFolderName(entry.Name())
		if !isPartition || entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		id, idErr := logformat.ReadTopicID(path)
		if errors.Is(idErr, fs.ErrNotExist) && !hasSegment(path) {
			continue
		}
		if namesake := image.Topic(topic); namesake != nil && (idErr != nil || areAlike(id, namesake.ID)) {
			id = namesake.ID
		}
		found = append(found, folder{engine.PartitionSpec{Topic: topic, TopicID: id, Index: index}, unreported})
	}
	return found, err
}

// areAlike reports whether two ids share more than random ones do. The id's file has no checksum, and one that has rotted
// must not pass for a topic that was created again.
func areAlike(a, b metadata.TopicID) bool {
	var shared int
	for i := range a {
		if a[i] == b[i] {
			shared++
		}
	}
	return shared >= len(a)*3/4
}

func hasSegment(path string) bool {
	names, _ := fs.Glob(os.DirFS(path), "*"+logformat.LogSuffix) // Glob fails only on a malformed pattern.
	return len(names) > 0
}

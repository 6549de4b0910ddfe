package commitlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"millrace/internal/durable"
	"millrace/internal/metadata"
)

const (
	topicIDFile    = "partition.metadata"
	topicIDPrefix  = "version: 0\ntopic_id: "
	epochsFile     = "leader-epoch-checkpoint"
	logSuffix      = ".log"
	snapshotSuffix = ".snapshot"
	offsetDigits   = 20
)

// ErrNoTopicID says that a folder's partition.metadata is there, but unreadable as one. A power cut
// can leave it so, because it is synced only with the first records.
var ErrNoTopicID = errors.New(topicIDFile + " holds no topic id")

// ReadTopicID returns the id of the topic that a partition's folder belongs to.
func ReadTopicID(dir string) (metadata.TopicID, error) {
	content, err := os.ReadFile(filepath.Join(dir, topicIDFile))
	if err != nil {
		return metadata.TopicID{}, err
	}
	text, ok := strings.CutPrefix(string(content), topicIDPrefix)
	id, err := metadata.ParseTopicID(strings.TrimSpace(text))
	if !ok || err != nil {
		return metadata.TopicID{}, ErrNoTopicID
	}
	return id, nil
}

// contents are the offsets that name a folder's files, in rising order.
type contents struct{ segments, snapshots []int64 }

// claimFolder makes sure that dir exists and is the topic's, and lists it.
func claimFolder(dir string, topicID metadata.TopicID) (contents, error) {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return contents{}, err
	}
	owner, err := ReadTopicID(dir)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, ErrNoTopicID) {
		err = os.WriteFile(filepath.Join(dir, topicIDFile), []byte(topicIDPrefix+topicID.String()), 0o644)
	} else if err == nil && owner != topicID {
		err = fmt.Errorf("%s belongs to the topic with id %s, not %s", dir, owner, topicID)
	}
	if err != nil {
		return contents{}, err
	}
	entries, err := os.ReadDir(dir)
	var found contents
	for _, entry := range entries {
		name := entry.Name()
		if offset, ok := parseOffset(name, logSuffix); ok {
			found.segments = append(found.segments, offset)
		} else if offset, ok := parseOffset(name, snapshotSuffix); ok {
			found.snapshots = append(found.snapshots, offset)
		} else if isUnfinished(name) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return found, err
}

func isUnfinished(name string) bool {
	_, snapshot := parseOffset(name, snapshotSuffix+durable.TempSuffix)
	_, log := parseOffset(name, logSuffix+durable.TempSuffix)
	return snapshot || log
}

func parseOffset(name, suffix string) (int64, bool) {
	digits, ok := strings.CutSuffix(name, suffix)
	offset, err := strconv.ParseUint(digits, 10, 63)
	return int64(offset), ok && err == nil && len(digits) == offsetDigits
}

package logformat

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"millrace/internal/state/metadata"
)

// TopicIDFile has Kafka's format: a line with the version, then the id behind its label.
const (
	topicIDVersion = "version: 0\n"
	topicIDLabel   = "topic_id: "
)

// ErrNoTopicID says that a folder's TopicIDFile is there, but unreadable as one. A power cut
// can leave it so, because it is synced only with the first records.
var ErrNoTopicID = errors.New(TopicIDFile + " holds no topic id")

// WriteTopicID marks a partition's folder as a topic's. It does not sync.
func WriteTopicID(dir string, id metadata.TopicID) error {
	return os.WriteFile(filepath.Join(dir, TopicIDFile), []byte(topicIDVersion+topicIDLabel+id.String()), 0o644)
}

// ReadTopicID returns the id of the topic that a partition's folder belongs to.
func ReadTopicID(dir string) (metadata.TopicID, error) {
	content, err := os.ReadFile(filepath.Join(dir, TopicIDFile))
	if err != nil {
		return metadata.TopicID{}, err
	}
	return ParseTopicID(content)
}

// ParseTopicID returns the id in a TopicIDFile.
func ParseTopicID(content []byte) (metadata.TopicID, error) {
	id, err := metadata.ParseTopicID(TopicIDText(content))
	if err != nil || !strings.HasPrefix(string(content), topicIDVersion+topicIDLabel) {
		return metadata.TopicID{}, ErrNoTopicID
	}
	return id, nil
}

// TopicIDText returns what stands for the id in a TopicIDFile, without judging it or the version.
func TopicIDText(content []byte) string {
	_, text, _ := strings.Cut(string(content), topicIDLabel)
	return strings.TrimSpace(text)
}

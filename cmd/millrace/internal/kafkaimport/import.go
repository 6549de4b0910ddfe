// Package kafkaimport makes a data folder from the log folders of a stopped Apache Kafka broker.
//
// Batches are copied as they are. All that Kafka derives from them (indexes, aborted transactions, producers
// and epochs) is derived again, and so cannot bring along what a crash has left behind.
package kafkaimport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/logformat"
)

// Options say what to import, and where to.
type Options struct {
	Sources     []string // one broker's folders
	Target      string
	KafkaConfig string   // path of the broker's server.properties; may be empty
	Topics      []string // none means all
	Partial     bool     // go on without what the sources lack
	NodeID      int32    // -1 keeps Kafka's
	// Copying, if not nil, is told of each partition before its turn.
	Copying func(partition string)
}

// Report says what was imported. Its notes name what was not, or was changed.
type Report struct {
	NodeID  int32         `json:"node_id"`
	Topics  []TopicReport `json:"topics"`
	Groups  int           `json:"groups"`
	Offsets int           `json:"offsets"`
	Notes   []string      `json:"notes"`
}

// TopicReport counts aborted records too, but no markers.
type TopicReport struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Records    int64  `json:"records"`
	Bytes      int64  `json:"bytes"`
}

// importer is the state of one Run.
type importer struct {
	Options
	ctx      context.Context
	nowMs    int64
	settings *config.Broker // millrace's defaults
	source   *source
	cluster  *cluster
	report   Report

	topics         map[string]*metadata.Topic
	committing     map[int64]bool // producers whose commit was decided, but may lack markers
	nextProducerID int64
}

// Run leaves a whole data folder, or else an empty one. If the process dies, it leaves one that no node will serve.
func Run(ctx context.Context, options Options) (Report, error) {
	im := &importer{Options: options, ctx: ctx, nowMs: time.Now().UnixMilli(), report: Report{Topics: []TopicReport{}}}
	err := im.run()
	if ctx.Err() != nil && err != nil {
		err = errors.New("interrupted; nothing was imported")
	}
	return im.report, err
}

func (im *importer) run() (err error) {
	if err := config.CheckExpanded(im.Target); err != nil {
		return fmt.Errorf("--to %s: %w", im.Target, err)
	}
	im.Target = filepath.Clean(im.Target) // as joining a name to it would
	if im.settings, _, err = config.Load(config.Sources{}); err != nil {
		return err
	}
	if im.source, err = openSource(im.Sources); err != nil {
		return err
	}
	if im.NodeID < 0 {
		im.NodeID = im.source.nodeID
	}
	im.report.NodeID = im.NodeID
	if err := checkTarget(im.Target, im.Sources); err != nil {
		return err
	}
	for _, step := range []func() error{im.readCluster, im.planTopics, im.readDecisions} {
		if err := step(); err != nil {
			return err
		}
	}
	im.noteJournalKeys()
	offsets, err := im.readOffsets()
	if err != nil {
		return err
	}
	t, err := claimTarget(im.Target, im.NodeID)
	if err != nil {
		return err
	}
	if err := im.fill(t, offsets); err != nil {
		return errors.Join(err, t.abandon())
	}
	im.note("ACLs, users, quotas, the settings of brokers and groups, group members, share groups and transactional ids are not carried")
	return t.close()
}

func (im *importer) fill(t *target, offsets committedOffsets) error {
	for _, name := range slices.Sorted(maps.Keys(im.topics)) {
		if err := im.copyTopic(im.topics[name]); err != nil {
			return err
		}
	}
	if err := im.writeOffsets(offsets); err != nil {
		return err
	}
	if err := im.writeEmptyPartitions(); err != nil {
		return err
	}
	if err := t.writeMetadata(im.ctx, im.settings, slices.Collect(maps.Values(im.topics)), im.nextProducerID); err != nil {
		return fmt.Errorf("cannot write the metadata: %w", err)
	}
	if err := im.source.checkUnchanged(); err != nil {
		return err
	}
	return t.finish()
}

// writeEmptyPartitions gives a folder to each partition that has none yet. A broker takes one that is missing for lost.
func (im *importer) writeEmptyPartitions() error {
	for _, topic := range im.topics {
		for index := range topic.Partitions {
			dir := filepath.Join(im.Target, logformat.FolderName(topic.Name, int32(index)))
			err := os.Mkdir(dir, 0o755)
			if err == nil {
				err = logformat.WriteTopicID(dir, topic.ID)
			}
			if err != nil && !errors.Is(err, os.ErrExist) {
				return err
			}
		}
	}
	return nil
}

func (im *importer) note(format string, args ...any) {
	im.report.Notes = append(im.report.Notes, fmt.Sprintf(format, args...))
}

// lack refuses to go on without something, unless the import is partial.
func (im *importer) lack(what, consequence string) error {
	if !im.Partial {
		return fmt.Errorf("%s; add --partial to go on, in which case %s", what, consequence)
	}
	im.note("%s; %s", what, consequence)
	return nil
}

// some names the first few of a list that may be long.
func some(names []string) string {
	const shown = 5
	text := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		text += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return text
}

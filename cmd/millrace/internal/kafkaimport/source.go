package kafkaimport

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/magiconair/properties"
	"golang.org/x/sys/unix"

	"millrace/cmd/millrace/internal/inspect"
	"millrace/internal/kafka/batch"
	"millrace/internal/storage/logformat"
)

const (
	metadataTopic     = "__cluster_metadata"
	offsetsTopic      = "__consumer_offsets"
	transactionsTopic = "__transaction_state"
)

// source is a broker's folders. They are only ever opened for reading.
type source struct {
	nodeID    int32
	clusterID string
	logs      map[string]map[int32]*inspect.Log // by topic
	starts    map[string]int64                  // by folder name
	modified  map[string]time.Time              // of each folder, at the start

	stoppedCleanly bool
}

func openSource(paths []string) (*source, error) {
	s := &source{nodeID: -1, logs: map[string]map[int32]*inspect.Log{}, starts: map[string]int64{}, modified: map[string]time.Time{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *source) add(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	s.modified[path] = info.ModTime()
	if err := checkNotMillraces(path); err != nil {
		return err
	}
	if err := checkStopped(path); err != nil {
		return err
	}
	if err := s.identify(path); err != nil {
		return err
	}
	// Kafka leaves this file in each of its log.dirs, but not in a folder that only has the metadata.
	if _, err := os.Stat(filepath.Join(path, ".kafka_cleanshutdown")); err == nil {
		s.stoppedCleanly = true
	}
	starts, err := inspect.ReadCheckpoint(filepath.Join(path, logformat.KafkaStartOffsetsFile))
	if err != nil {
		return err
	}
	folder := inspect.OpenFolder(path)
	names, err := folder.Partitions()
	if err != nil {
		return err
	}
	for _, name := range names {
		topic, index, _ := logformat.SplitFolderName(name)
		log, err := folder.Log(name)
		switch other := s.logs[topic][index]; {
		case err != nil:
			return err
		case other != nil:
			return fmt.Errorf("partition %s is in both %s and %s; name the folders of one broker, each once", name, filepath.Dir(other.Dir), path)
		case s.logs[topic] == nil:
			s.logs[topic] = map[int32]*inspect.Log{}
		}
		s.logs[topic][index], s.starts[name] = log, starts[name]
	}
	return nil
}

func readProperties(path string) (map[string]string, error) {
	loaded, err := (&properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}).LoadAll([]string{path})
	if err != nil {
		return nil, err
	}
	return loaded.Map(), nil
}

func (s *source) identify(path string) error {
	meta, err := readProperties(filepath.Join(path, "meta.properties"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not one of Kafka's log folders, as it has no meta.properties; give --from what Kafka has as log.dirs", path)
	} else if err != nil {
		return err
	}
	nodeID, err := strconv.ParseUint(cmp.Or(meta["node.id"], meta["broker.id"]), 10, 31)
	switch {
	case err != nil:
		return fmt.Errorf("the meta.properties in %s names no node", path)
	case s.nodeID >= 0 && (s.nodeID != int32(nodeID) || s.clusterID != meta["cluster.id"]):
		return fmt.Errorf("%s belongs to another broker than the folders before it; name the folders of one broker", path)
	}
	s.nodeID, s.clusterID = int32(nodeID), meta["cluster.id"]
	return nil
}

// checkStopped asks who holds the lock that Kafka takes, without taking it.
func checkStopped(path string) error {
	file, err := os.OpenFile(filepath.Join(path, ".lock"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return fmt.Errorf("cannot tell whether Kafka is running on %s: %w", path, err)
	}
	if lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a broker is running on %s; stop it first", path)
	}
	return nil
}

// checkUnchanged notices a broker that has started since, even if it has stopped again.
func (s *source) checkUnchanged() error {
	for path, modified := range s.modified {
		if info, err := os.Stat(path); err != nil || !info.ModTime().Equal(modified) {
			return fmt.Errorf("%s has changed during the import; keep Kafka stopped", path)
		}
		if err := checkStopped(path); err != nil {
			return err
		}
	}
	return nil
}

// visitor refuses damage, and leaves out a torn tail as Kafka's next start would.
func (im *importer) visitor(visit func(batch.Batch) error) inspect.Visitor {
	return inspect.Visitor{
		Batch: func(e inspect.Entry) error {
			if err := cmp.Or(im.ctx.Err(), visit(e.Batch)); err != nil {
				return fmt.Errorf("%s at byte %d: %w", e.File, e.Position, err)
			}
			return nil
		},
		Finding: func(f inspect.Finding) error {
			if f.Kind == inspect.Damage {
				return fmt.Errorf("damage in %s; import from another replica, or leave the topic out with --topic", f)
			}
			if f.Kind == inspect.Torn {
				im.note("%s", f)
			}
			return nil
		},
	}
}

// walk reads the segments that reach beyond an offset, and calls done, unless it is nil, after each.
func (im *importer) walk(log *inspect.Log, from int64, visit func(batch.Batch) error, done func(inspect.Segment) error) (end int64, err error) {
	if log.Swapping {
		return 0, fmt.Errorf("%s was left in the middle of a compaction; start Kafka and stop it cleanly", log.Dir)
	}
	walker := log.Walker(im.visitor(visit))
	for number, s := range log.Segments {
		if number+1 < len(log.Segments) && log.Segments[number+1].Base <= from {
			continue
		}
		err = walker.Walk(number)
		if err == nil && done != nil {
			err = done(s)
		}
		if err != nil {
			return 0, err
		}
	}
	return walker.Next(), nil
}

package inspect

import (
	"iter"
	"strconv"

	"millrace/internal/kafka/batch"
)

// BatchSummary is a batch's header and its place.
type BatchSummary struct {
	File          string   `json:"file"`
	Position      int      `json:"position"`
	Bytes         int      `json:"bytes"`
	BaseOffset    int64    `json:"base_offset"`
	LastOffset    int64    `json:"last_offset"`
	Records       int      `json:"records"`
	LeaderEpoch   int32    `json:"leader_epoch"`
	MaxTimestamp  int64    `json:"max_timestamp"`
	Codec         string   `json:"codec"`
	ProducerID    int64    `json:"producer_id"`
	ProducerEpoch int16    `json:"producer_epoch"`
	BaseSequence  int32    `json:"base_sequence"`
	Flags         []string `json:"flags"`
	// Partition is given only in the dump of a journal. For one that has no folder, the topic's id stands in for its name.
	Partition string `json:"partition,omitempty"`
}

// Record is lent for one call. A nil key or value is null.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           iter.Seq2[[]byte, []byte]
}

// Dumper is told the content of logs in the order of their files. Its first error ends the dump.
type Dumper struct {
	Batch   func(BatchSummary) error
	Record  func(Record) error // nil leaves the records unread
	Finding func(Finding) error
}

// Dump reads data folders, partitions, segments or files of a journal, and returns how much damage it came upon.
func (d Dumper) Dump(paths []string) (damaged int, err error) {
	targets, err := findTargets(paths)
	if err != nil {
		return 0, err
	}
	var reader batch.Reader
	var visitor Visitor
	visitor.Finding = func(f Finding) error {
		if f.Kind == Damage {
			damaged++
		}
		return d.Finding(f)
	}
	visitor.Batch = func(e Entry) error {
		err := d.Batch(summarize(e))
		if err != nil || d.Record == nil {
			return err
		}
		if malformed := eachRecord(&reader, e.Batch, func(r batch.Record) {
			if err == nil {
				err = d.Record(Record{r.Offset, r.Timestamp, r.Key, r.Value, func(yield func(key, value []byte) bool) { eachHeader(r.Headers, yield) }})
			}
		}); malformed != nil && err == nil {
			return visitor.Finding(recordsFinding(e, malformed))
		}
		return err
	}
	err = targets.visit(readers{
		log: func(s selection) error {
			return s.walk(s.Walker(visitor), func(_ Segment, walk func() error) error { return walk() })
		},
		journalFile: func(f journalFile) error { return targets.walkJournalFile(f, visitor) },
		finding:     visitor.Finding,
	})
	return damaged, err
}

var codecNames = [...]string{batch.None: "none", batch.Gzip: "gzip", batch.Snappy: "snappy", batch.LZ4: "lz4", batch.Zstd: "zstd"}

func summarize(e Entry) BatchSummary {
	s := BatchSummary{
		e.File, e.Position, e.StoredBytes, e.BaseOffset(), e.LastOffset(), e.Count(), e.LeaderEpoch(), e.MaxTimestamp(),
		strconv.Itoa(int(e.Codec())), e.ProducerID(), e.ProducerEpoch(), e.BaseSequence(), []string{}, e.Partition,
	}
	if int(e.Codec()) < len(codecNames) {
		s.Codec = codecNames[e.Codec()]
	}
	flag := func(set bool, name string) {
		if set {
			s.Flags = append(s.Flags, name)
		}
	}
	marker, isMarker := e.Marker()
	flag(e.Transactional(), "transactional")
	flag(e.Control(), "control")
	flag(isMarker && marker.Commit, "commit")
	flag(isMarker && !marker.Commit, "abort")
	flag(e.LogAppendTime(), "log-append-time")
	flag(e.FromOldFormat, "old-format")
	flag(e.Standing != "", string(e.Standing))
	return s
}

package logformat

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// These files of a data folder list an offset for each partition. All have Kafka's format: a version,
// a count, and then a topic, a partition and an offset on each line. Only Kafka writes the last two.
const (
	WatermarksFile          = "replication-offset-checkpoint"
	KafkaRecoveryPointsFile = "recovery-point-offset-checkpoint"
	KafkaStartOffsetsFile   = "log-start-offset-checkpoint"
)

// Watermark is a line of a WatermarksFile.
type Watermark struct {
	Topic     string
	Partition int32
	Offset    int64
}

// FormatWatermarks returns the content of a WatermarksFile, which does not depend on the order of the watermarks.
func FormatWatermarks(watermarks []Watermark) []byte {
	lines := make([]string, len(watermarks))
	for i, w := range watermarks {
		lines[i] = fmt.Sprintf("%s %d %d\n", w.Topic, w.Partition, w.Offset)
	}
	slices.Sort(lines)
	return fmt.Appendf(nil, "0\n%d\n%s", len(lines), strings.Join(lines, ""))
}

// FindWatermark returns where a partition's offset stands in what FormatWatermarks has returned, or 0 and 0.
func FindWatermark(content []byte, topic string, partition int32) (start, end int) {
	const headerLines = 2
	parts := bytes.SplitN(content, []byte("\n"), headerLines+1)
	lines, prefix := parts[len(parts)-1], fmt.Appendf(nil, "%s %d ", topic, partition)
	found := sort.Search(len(lines), func(i int) bool {
		lineStart := bytes.LastIndexByte(lines[:i], '\n') + 1
		return bytes.Compare(lines[lineStart:], prefix) >= 0
	})
	rest, listed := bytes.CutPrefix(lines[found:], prefix)
	if !listed {
		return 0, 0
	}
	start = len(content) - len(rest)
	return start, start + bytes.IndexByte(rest, '\n')
}

// ParseWatermarks returns the offsets of a WatermarksFile by FolderName. None is negative.
func ParseWatermarks(content []byte) (map[string]int64, error) {
	return parseOffsetList(content, func(text string) (int64, error) {
		offset, err := strconv.ParseUint(text, 10, 63)
		return int64(offset), err
	})
}

// ParseKafkaCheckpoint is ParseWatermarks for the lists that Kafka writes. It lets an offset be negative.
func ParseKafkaCheckpoint(content []byte) (map[string]int64, error) {
	return parseOffsetList(content, func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) })
}

func parseOffsetList(content []byte, parseOffset func(string) (int64, error)) (map[string]int64, error) {
	const headerFields, lineFields = 2, 3
	fields := strings.Fields(string(content))
	hasWholeLines := len(fields)%lineFields == headerFields
	if !hasWholeLines || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/lineFields) {
		return nil, errors.New("it is not a whole list of offsets in version 0")
	}
	offsets := make(map[string]int64)
	for line := range slices.Chunk(fields[headerFields:], lineFields) {
		offset, err := parseOffset(line[2])
		if err != nil {
			return nil, err
		}
		offsets[line[0]+"-"+line[1]] = offset
	}
	return offsets, nil
}

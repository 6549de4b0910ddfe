// Package scrubbing is how a broker's scrubber is asked, by the command line and by other brokers.
//
// Kafka has no such API. So a DescribeLogDirs request for no topic carries a private tagged field, which holds JSON, and
// so does the response. Kafka and the first release ignore the field, and answer without it.
package scrubbing

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Tag says what a request asks for.
type Tag uint32

// The tags.
const (
	// ShowTag and StartTag are answered with a list of Folder. StartTag also starts a pass.
	ShowTag  Tag = 10_000
	StartTag Tag = 10_001
	// CopyTag and DigestTag are for other brokers.
	CopyTag   Tag = 10_002
	DigestTag Tag = 10_003
)

// flexibleVersion has tagged fields, and an error code for the whole request.
const flexibleVersion = 4

// ErrUnsupported says that a broker has no scrubber.
var ErrUnsupported = errors.New("the broker has no scrubber")

// NewRequest returns a request that asks a question.
func NewRequest(tag Tag, question any) *kmsg.DescribeLogDirsRequest {
	request := &kmsg.DescribeLogDirsRequest{Version: flexibleVersion, Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	Set(&request.UnknownTags, tag, question)
	return request
}

// Set adds a question or an answer.
func Set(tags *kmsg.Tags, tag Tag, value any) {
	encoded, _ := json.Marshal(value) // it fails only for types that are not used here
	tags.Set(uint32(tag), encoded)
}

// Find returns the tag and the content of the question or the answer, if there is one.
func Find(tags *kmsg.Tags) (tag Tag, content []byte, found bool) {
	tags.Each(func(key uint32, value []byte) {
		if Tag(key) >= ShowTag && Tag(key) <= DigestTag {
			tag, content, found = Tag(key), value, true
		}
	})
	return tag, content, found
}

// ReadAnswer is for a response without an error code.
func ReadAnswer(response *kmsg.DescribeLogDirsResponse, answer any) error {
	_, content, found := Find(&response.UnknownTags)
	if !found {
		return ErrUnsupported
	}
	return json.Unmarshal(content, answer)
}

// Folder is the state of one data folder's scrubbing.
type Folder struct {
	Dir string `json:"dir"`
	Progress
	// The counters begin with the broker's start.
	ReadBytes     int64 `json:"read_bytes"`
	ComparedBytes int64 `json:"compared_bytes"`
	Found         int64 `json:"found"`
	Repaired      int64 `json:"repaired"`
	// These sum up the findings.
	Unrepaired        int   `json:"unrepaired"`
	UnreadableOffsets int64 `json:"unreadable_offsets"`
	// Findings are the latest last.
	Findings []Finding `json:"findings"`
}

// Progress is that of the passes through a data folder.
type Progress struct {
	Running bool `json:"running"`
	// Began is the start of the latest pass, and Ended the end of the latest that is complete.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// The latest pass has done DoneBytes of the TotalBytes that the folder had at its start.
	DoneBytes  int64 `json:"done_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

// Outcome is what has become of a finding.
type Outcome string

// The outcomes.
const (
	// Waiting is for damage whose repair is under way or is tried again.
	Waiting  Outcome = "waiting"
	Repaired Outcome = "repaired"
	// Unreadable is for records of which no replica has a sound copy.
	Unreadable Outcome = "unreadable"
	// Differs is for replicas that each pass their checks, and have no majority.
	Differs Outcome = "differs"
	// Gone is for damage that has left the log in another way, such as by retention.
	Gone Outcome = "gone"
)

// Finding is damage to one file.
type Finding struct {
	Time      time.Time `json:"time"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	File      string    `json:"file"`
	// The offsets from From up to To are affected. The two are equal for damage that touches no record.
	From    int64   `json:"from"`
	To      int64   `json:"to"`
	Problem string  `json:"problem"`
	Outcome Outcome `json:"outcome"`
	// Detail says how it was repaired, or why not.
	Detail string `json:"detail"`
	// Kept is the file that has the bytes which were taken out of the log, if any.
	Kept string `json:"kept,omitempty"`
}

// Offsets returns the first and the last that are affected, or "".
func (f *Finding) Offsets() string {
	if f.To <= f.From {
		return ""
	}
	return fmt.Sprintf("%d-%d", f.From, f.To-1)
}

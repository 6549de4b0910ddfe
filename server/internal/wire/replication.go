package wire

import (
	"bytes"
	"errors"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
)

// A follower's side of Fetch: writing the request and reading the response, in one version.
const (
	fetchKey        = 1
	FollowerVersion = 17
)

// Nudge is a whole frame, with which a follower ends the wait of its Fetch. Any request would do: this is ApiVersions v0,
// with the correlation id -1 and no client id. A leader of the first release answers it only after the Fetch has had its time.
var Nudge = []byte{0, 0, 0, 10, 0, 18, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// AnswersNudge reports whether a response, without its length, is that to a Nudge.
func AnswersNudge(response []byte) bool { return bytes.HasPrefix(response, Nudge[8:12]) }

// addTopic counts one more partition under the last topic, or under a new one.
func addTopic(topics []RequestTopic, id [16]byte) []RequestTopic {
	if len(topics) == 0 || topics[len(topics)-1].ID != id {
		topics = append(topics, RequestTopic{ID: id})
	}
	topics[len(topics)-1].Count++
	return topics
}

// Reset empties the lists of partitions.
func (m *FetchRequest) Reset() {
	m.Topics, m.Partitions, m.ForgottenTopics, m.ForgottenPartitions = m.Topics[:0], m.Partitions[:0], m.ForgottenTopics[:0], m.ForgottenPartitions[:0]
}

// Want adds a partition to fetch.
func (m *FetchRequest) Want(topic [16]byte, partition FetchPartition) {
	m.Topics, m.Partitions = addTopic(m.Topics, topic), append(m.Partitions, partition)
}

// Forget adds a partition to drop from the session.
func (m *FetchRequest) Forget(topic [16]byte, index int32) {
	m.ForgottenTopics, m.ForgottenPartitions = addTopic(m.ForgottenTopics, topic), append(m.ForgottenPartitions, index)
}

// EncodeAsFollower writes the whole frame into an empty buffer.
func (m *FetchRequest) EncodeAsFollower(buffer []byte, correlationID int32) []byte {
	w := writer{data: buffer}
	w.int32(0)
	w.int16(fetchKey)
	w.int16(FollowerVersion)
	w.int32(correlationID)
	w.string("millrace-follower")
	w.flexible = true
	w.noTags()
	w.int32(m.MaxWaitMs)
	w.int32(m.MinBytes)
	w.int32(m.MaxBytes)
	w.data = append(w.data, byte(m.IsolationLevel))
	w.int32(m.SessionID)
	w.int32(m.SessionEpoch)
	w.topics(m.Topics, func(i int) {
		p := &m.Partitions[i]
		w.int32(p.Index)
		w.int32(p.CurrentLeaderEpoch)
		w.int64(p.Offset)
		w.int32(p.LastFetchedEpoch)
		w.int64(p.LogStartOffset)
		w.int32(p.MaxBytes)
		w.tags(p.Unsynced > 0, p.Full)
		if p.Unsynced > 0 {
			w.tag(unsyncedTag, 8)
			w.int64(p.Unsynced)
		}
		if p.Full {
			w.tag(fullTag, 0)
		}
	})
	w.topics(m.ForgottenTopics, func(i int) { w.int32(m.ForgottenPartitions[i]) })
	w.string("") // rack
	w.tags(true)
	w.tag(replicaStateTag, 4+8+1)
	w.int32(m.ReplicaID)
	w.int64(m.ReplicaEpoch)
	w.noTags()
	return w.finish(0)
}

func (w *writer) topics(topics []RequestTopic, writePartition func(i int)) {
	w.length(len(topics))
	i := 0
	for _, topic := range topics {
		w.topic(&ResponseTopic{ID: topic.ID, Count: topic.Count}, true)
		for end := i + topic.Count; i < end; i++ {
			writePartition(i)
		}
		w.noTags()
	}
}

// LeaderResponse is a Fetch response as a follower reads it.
type LeaderResponse struct {
	Code       errcode.Code
	SessionID  int32
	Partitions []LeaderResult
}

// LeaderResult is the leader's answer for one partition.
type LeaderResult struct {
	Topic                         [16]byte
	Index                         int32
	Code                          errcode.Code
	HighWatermark, LogStartOffset int64
	DivergingEpoch                int32 // -1 for none
	DivergingOffset               int64
	Purge                         replica.Purge
	Forgotten                     producers.Forgotten
	Records                       []byte
}

// Decode reads a whole frame, which must answer the given request.
func (m *LeaderResponse) Decode(frame []byte, correlationID int32) error {
	r := reader{data: frame, flexible: true}
	if r.int32() != correlationID {
		return errors.New("the response answers another request")
	}
	r.skipTags()
	r.int32() // throttle time
	m.Code, m.SessionID, m.Partitions = errcode.Code(r.int16()), r.int32(), m.Partitions[:0]
	for range r.count(0) {
		topic := r.topic(true, len(m.Partitions))
		for range topic.Count {
			m.Partitions = append(m.Partitions, r.leaderResult(topic.ID))
		}
		r.skipTags()
	}
	r.skipTags()
	return r.err
}

func (r *reader) leaderResult(topic [16]byte) LeaderResult {
	result := LeaderResult{Topic: topic, Index: r.int32(), Code: errcode.Code(r.int16()), HighWatermark: r.int64(), DivergingEpoch: -1, DivergingOffset: -1}
	r.int64() // last stable offset
	result.LogStartOffset = r.int64()
	for aborted := r.length(); aborted > 0 && r.err == nil; aborted-- {
		r.fixed(8 + 8)
		r.skipTags()
	}
	r.int32() // preferred replica
	result.Records = r.span(r.length())
	for range r.tagCount() {
		number, value := r.tag()
		field := reader{data: value}
		switch number {
		case divergingEpochTag:
			result.DivergingEpoch, result.DivergingOffset = field.int32(), field.int64()
		case purgeTag:
			result.Purge = replica.Purge{Below: field.int64(), ID: uint64(field.int64())}
		case forgottenTag:
			result.Forgotten = producers.Forgotten{Below: field.int64(), AsOf: field.int64()}
		}
		if field.err != nil {
			r.fail(field.err)
		}
	}
	return result
}

package wire

import (
	"math"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
	"millrace/internal/state/replica"
)

// The versions of Fetch at which something changes.
const (
	fetchThrottle     = 1
	FetchTimestamps   = 2 // message format 1
	FetchMaxBytes     = 3
	FetchBatches      = 4 // in place of message sets, and with isolation levels
	fetchLogStart     = 5
	FetchStorageError = 6
	fetchSessions     = 7
	fetchLeaderEpoch  = 9
	fetchRack         = 11
	fetchFlexible     = 12
	FetchTopicIDs     = 13
	fetchReplicaState = 15
	FetchLeaderHint   = 16
)

const (
	replicaStateTag   = 1
	divergingEpochTag = 0
	currentLeaderTag  = 1
	// These are our own, and only followers get or send them. Their numbers are far above those that Kafka gives out.
	purgeTag     = 10_000
	forgottenTag = 10_001
	unsyncedTag  = 10_002
	fullTag      = 10_003
)

// FetchRequest is a Fetch request of version 0 to 18. Fields that a version lacks have their defaults.
type FetchRequest struct {
	ReplicaID                     int32
	ReplicaEpoch                  int64
	Rack                          []byte
	MaxWaitMs, MinBytes, MaxBytes int32
	IsolationLevel                int8
	SessionID, SessionEpoch       int32
	Topics                        []RequestTopic
	Partitions                    []FetchPartition
	ForgottenTopics               []RequestTopic
	ForgottenPartitions           []int32
}

// FetchPartition is what a client wants of one partition.
type FetchPartition struct {
	Index                                int32
	CurrentLeaderEpoch, LastFetchedEpoch int32
	Offset                               int64
	LogStartOffset                       int64 // a follower's own, or -1
	MaxBytes                             int32
	Unsynced                             int64 // how many offsets below Offset a follower has yet to sync
	Full                                 bool  // a follower's disk has no room for records
}

// Decode reads what follows the client id.
func (m *FetchRequest) Decode(data []byte, version int16) error {
	r := reader{data: data, flexible: version >= fetchFlexible}
	r.skipTags()
	*m = FetchRequest{
		ReplicaID: -1, ReplicaEpoch: -1, MaxBytes: math.MaxInt32, SessionEpoch: -1, Topics: m.Topics[:0], Partitions: m.Partitions[:0],
		ForgottenTopics: m.ForgottenTopics[:0], ForgottenPartitions: m.ForgottenPartitions[:0],
	}
	if version < fetchReplicaState {
		m.ReplicaID = r.int32()
	}
	m.MaxWaitMs, m.MinBytes = r.int32(), r.int32()
	if version >= FetchMaxBytes {
		m.MaxBytes = r.int32()
	}
	if version >= FetchBatches {
		m.IsolationLevel = r.int8()
	}
	if version >= fetchSessions {
		m.SessionID, m.SessionEpoch = r.int32(), r.int32()
	}
	for range r.count(0) {
		topic := r.topic(version >= FetchTopicIDs, len(m.Partitions))
		for range topic.Count {
			m.Partitions = append(m.Partitions, r.fetchPartition(version))
		}
		m.Topics = append(m.Topics, topic)
		r.skipTags()
	}
	if version >= fetchSessions {
		m.decodeForgotten(&r, version)
	}
	if version >= fetchRack {
		m.Rack = r.string()
	}
	for range r.tagCount() {
		if number, value := r.tag(); number == replicaStateTag && version >= fetchReplicaState {
			state := reader{data: value}
			m.ReplicaID, m.ReplicaEpoch = state.int32(), state.int64()
			if state.err != nil {
				r.fail(state.err)
			}
		}
	}
	return r.err
}

func (r *reader) fetchPartition(version int16) FetchPartition {
	p := FetchPartition{Index: r.int32(), CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, LogStartOffset: -1}
	if version >= fetchLeaderEpoch {
		p.CurrentLeaderEpoch = r.int32()
	}
	p.Offset = r.int64()
	if version >= fetchFlexible {
		p.LastFetchedEpoch = r.int32()
	}
	if version >= fetchLogStart {
		p.LogStartOffset = r.int64()
	}
	p.MaxBytes = r.int32()
	for range r.tagCount() {
		switch number, value := r.tag(); number {
		case unsyncedTag:
			field := reader{data: value}
			if p.Unsynced = field.int64(); field.err != nil {
				r.fail(field.err)
			}
		case fullTag:
			p.Full = true
		}
	}
	return p
}

func (m *FetchRequest) decodeForgotten(r *reader, version int16) {
	for range r.count(0) {
		topic := r.topic(version >= FetchTopicIDs, len(m.ForgottenPartitions))
		for range topic.Count {
			m.ForgottenPartitions = append(m.ForgottenPartitions, r.int32())
		}
		m.ForgottenTopics = append(m.ForgottenTopics, topic)
		r.skipTags()
	}
}

// FetchResponse is a Fetch response of version 0 to 18, without its records.
type FetchResponse struct {
	ThrottleMs int32
	Code       errcode.Code
	SessionID  int32
	Topics     []ResponseTopic
	Partitions []FetchResult
	Endpoints  []Endpoint // empty below FetchLeaderHint
}

// FetchResult is the answer for one partition.
type FetchResult struct {
	Index                                           int32
	Code                                            errcode.Code
	HighWatermark, LastStableOffset, LogStartOffset int64
	DivergingEpoch                                  int32 // -1 for none
	DivergingOffset                                 int64
	PreferredReplica                                int32               // -1 for none
	Leader                                          Leader              // unknown below FetchLeaderHint
	Purge                                           replica.Purge       // the zero value is left out
	Forgotten                                       producers.Forgotten // likewise
	// ListsAborted sends Aborted, rather than null.
	ListsAborted bool
	Aborted      []producers.Aborted
	RecordBytes  int
	// RecordsAt is set by Encode to the position in the frame where the records belong.
	RecordsAt int
}

// Add appends a partition's result, under the last topic if that is the same.
func (m *FetchResponse) Add(name string, id [16]byte, result FetchResult) {
	if last := len(m.Topics) - 1; last < 0 || m.Topics[last].Name != name || m.Topics[last].ID != id {
		m.Topics = append(m.Topics, ResponseTopic{Name: name, ID: id})
	}
	m.Topics[len(m.Topics)-1].Count++
	m.Partitions = append(m.Partitions, result)
}

// Encode writes the frame, but for the records, into an empty buffer.
func (m *FetchResponse) Encode(buffer []byte, header Header) []byte {
	version, results, recordBytes := header.Version, m.Partitions, 0
	w := startResponse(buffer, header.CorrelationID, version >= fetchFlexible)
	if version >= fetchThrottle {
		w.int32(m.ThrottleMs)
	}
	if version >= fetchSessions {
		w.int16(int16(m.Code))
		w.int32(m.SessionID)
	}
	w.length(len(m.Topics))
	for i := range m.Topics {
		w.topic(&m.Topics[i], version >= FetchTopicIDs)
		for j := range m.Topics[i].Count {
			w.fetchResult(&results[j], version)
			recordBytes += results[j].RecordBytes
		}
		results = results[m.Topics[i].Count:]
		w.noTags()
	}
	w.endpointTags(m.Endpoints)
	return w.finish(recordBytes)
}

func (w *writer) fetchResult(result *FetchResult, version int16) {
	w.int32(result.Index)
	w.int16(int16(result.Code))
	w.int64(result.HighWatermark)
	if version < FetchBatches {
		w.length(result.RecordBytes)
		result.RecordsAt = len(w.data)
		return
	}
	w.int64(result.LastStableOffset)
	if version >= fetchLogStart {
		w.int64(result.LogStartOffset)
	}
	if result.ListsAborted {
		w.length(len(result.Aborted))
		for i := range result.Aborted {
			w.int64(result.Aborted[i].ProducerID)
			w.int64(result.Aborted[i].FirstOffset)
			w.noTags()
		}
	} else {
		w.length(-1)
	}
	if version >= fetchRack {
		w.int32(result.PreferredReplica)
	}
	w.length(result.RecordBytes)
	result.RecordsAt = len(w.data)
	diverges := result.DivergingEpoch != -1 && w.flexible
	purged := result.Purge.Below > 0 && w.flexible
	forgot := result.Forgotten.Below > 0 && w.flexible
	w.tags(diverges, result.Leader.Known, purged, forgot)
	if diverges {
		w.tag(divergingEpochTag, 4+8+1)
		w.int32(result.DivergingEpoch)
		w.int64(result.DivergingOffset)
		w.noTags()
	}
	if result.Leader.Known {
		w.leaderTag(currentLeaderTag, result.Leader)
	}
	if purged {
		w.tag(purgeTag, 8+8)
		w.int64(result.Purge.Below)
		w.int64(int64(result.Purge.ID))
	}
	if forgot {
		w.tag(forgottenTag, 8+8)
		w.int64(result.Forgotten.Below)
		w.int64(result.Forgotten.AsOf)
	}
}

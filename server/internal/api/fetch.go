package api

import (
	"fmt"
	"math"
	"slices"
	"weak"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/auth/quota"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/sys/mapped"
	"millrace/segment"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/fetchsession"
	"millrace/server/internal/wire"
)

// A Fetch request goes through this file from top to bottom: its partitions are gathered and routed, the engine
// reads them, and the response is sent. Clients from before Kafka 0.11 also need fetch_conversion.go.

// Version 4 brings batches, 7 sessions, 9 the leader epoch, 12 the last fetched epoch and 13 topic ids.
var fetchAPI = api{
	key: kmsg.Fetch, minVersion: 0, maxVersion: 18, start: startFetch,
	rule: needs(authz.ReadTopic).noting("A follower needs ClusterAction instead, on the inter-broker listener."),
}

// Session epochs with a meaning of their own. Both ask for a full response.
const (
	epochNoSession  = -1
	epochNewSession = 0
)

// Isolation levels.
const (
	readUncommitted = 0
	readCommitted   = 1
)

const (
	// From this version on, a client that is told a throttle time waits by itself. Older ones get their response late.
	fetchSelfThrottling = 8

	// Up to this size, copying records out of the mapping costs less than a sendfile call of their own.
	maxCopiedSliceBytes = 32 << 10
	// This bounds what a consumer that never reads can make us hold.
	maxCopiedResponseBytes = 256 << 10
)

// fetchExchange is a Fetch request. Entry i of entries, topics and work.Parts is about the same partition.
type fetchExchange struct {
	conn.Exchange
	session      *session
	header       wire.Header
	request      wire.FetchRequest
	fetchSession *fetchsession.Session // held until the response; nil without one
	incremental  bool
	sessionless  []fetchsession.Entry // what entries point to, without a fetch session
	entries      []*fetchsession.Entry
	topics       []*catalog.Topic
	follower     metadata.Member
	aclVersion   uint64       // under which the partitions were allowed
	meter        *quota.Meter // nil without a quota
	throttleMs   int32
	work         engine.Fetch
	response     wire.FetchResponse
	answered     []*engine.FetchPart // the part behind each of response.Partitions
	conversion   *fetchConversion    // nil unless the client reads message sets
}

func newFetchExchange() *fetchExchange {
	x := new(fetchExchange)
	x.work.Done, x.Hurry, x.Respond = x.afterRead, x.work.Hurry, x.reply
	return x
}

func startFetch(s *session, raw conn.Request) error {
	x := s.idleFetches.take(newFetchExchange)
	if err := x.decode(raw); err != nil {
		return err
	}
	x.session, x.header = s, raw.Header
	s.conn.Begin(&x.Exchange, kmsg.Fetch)
	s.conn.BlockBehind(&x.Exchange)

	request, snapshot := &x.request, s.Catalog.Current()
	x.response.Code = x.gather(snapshot)
	x.route(snapshot)
	isConsumer, needsConversion := x.work.Follower == nil, raw.Version < wire.FetchBatches
	if isConsumer {
		x.Hold((len(x.entries) + len(request.Topics) + len(request.ForgottenTopics) + len(request.ForgottenPartitions)/8) * bytesPerPart)
	}
	x.meter, x.throttleMs = nil, 0
	if isConsumer || needsConversion {
		x.meter = s.conn.Meter(snapshot, quota.Fetch, raw.ClientID)
	}

	// The request may wait for long, so it gives its frame back now.
	clear(request.Topics)
	clear(request.ForgottenTopics)
	request.Rack = nil
	raw.Release()

	x.work.MaxBytes = int(min(request.MaxBytes, s.Settings.FetchMaxBytes))
	if x.meter != nil {
		x.work.MaxBytes = min(x.work.MaxBytes, max(x.meter.BurstBytes(), 1))
	}
	x.work.MinBytes = min(int(request.MinBytes), x.work.MaxBytes)
	if needsConversion {
		x.beginConversion()
	}
	s.pinned.Fetch(&x.work)
	return nil
}

func (x *fetchExchange) decode(raw conn.Request) error {
	request := &x.request
	if err := request.Decode(raw.Body, raw.Version); err != nil {
		return err
	}
	if request.IsolationLevel != readUncommitted && request.IsolationLevel != readCommitted {
		return fmt.Errorf("there is no isolation level %d", request.IsolationLevel)
	}
	// No topic has a longer name, and a fetch session must not keep one.
	if slices.ContainsFunc(request.Topics, func(t wire.RequestTopic) bool { return len(t.Name) > metadata.MaxTopicNameLength }) {
		return fmt.Errorf("a topic's name is longer than %d bytes", metadata.MaxTopicNameLength)
	}
	return nil
}

func (x *fetchExchange) namesTopicsByID() bool { return x.header.Version >= wire.FetchTopicIDs }

// gather sets entries to the partitions to be read: those of the request's fetch session, or else its own.
func (x *fetchExchange) gather(snapshot *catalog.Snapshot) errcode.Code {
	x.entries = x.entries[:0]
	if code := x.findFetchSession(); code != errcode.None {
		return code
	}
	if x.fetchSession != nil {
		x.updateFetchSession(snapshot)
		fits := x.session.fetchSessions.Commit(x.fetchSession)
		if fits {
			if x.session.fetchSession.Value() != x.fetchSession {
				x.session.fetchSession = weak.Make(x.fetchSession)
			}
			x.entries = append(x.entries, x.fetchSession.Entries()...)
			return errcode.None
		}
		outgrown := x.incremental && len(x.fetchSession.Entries()) > 0
		x.fetchSession, x.incremental = nil, false
		if outgrown {
			return errcode.FetchSessionIDNotFound
		}
	}
	x.sessionless = x.sessionless[:0]
	x.eachPartition(snapshot, x.request.Topics, func(topic fetchsession.Topic, i int) {
		x.sessionless = append(x.sessionless, fetchsession.Entry{Topic: topic, FetchPartition: x.request.Partitions[i]})
	})
	for i := range x.sessionless {
		x.entries = append(x.entries, &x.sessionless[i])
	}
	return errcode.None
}

// findFetchSession continues, ends or begins a fetch session, as the request's epoch says.
func (x *fetchExchange) findFetchSession() (code errcode.Code) {
	s, request := x.session, &x.request
	owner := s.conn.Access.Identity.Client
	x.fetchSession = nil
	x.incremental = request.SessionEpoch != epochNoSession && request.SessionEpoch != epochNewSession
	if x.incremental {
		x.fetchSession, code = s.fetchSessions.Acquire(s.fetchSession.Value(), owner, request.SessionID, request.SessionEpoch, x.namesTopicsByID())
		return code
	}
	if request.SessionID != 0 {
		s.fetchSessions.Remove(owner, request.SessionID)
	}
	if request.SessionEpoch == epochNewSession {
		x.fetchSession = s.fetchSessions.Create(owner, x.namesTopicsByID(), s.pinned.NowMs())
	}
	return errcode.None
}

func (x *fetchExchange) updateFetchSession(snapshot *catalog.Snapshot) {
	request := &x.request
	x.eachPartition(snapshot, request.Topics, func(topic fetchsession.Topic, i int) { x.fetchSession.Want(topic, request.Partitions[i]) })
	if x.incremental {
		x.eachPartition(snapshot, request.ForgottenTopics, func(topic fetchsession.Topic, i int) {
			x.fetchSession.Forget(topic, request.ForgottenPartitions[i])
		})
	}
}

// eachPartition visits each place in a request's flat list of partitions, with its topic.
func (x *fetchExchange) eachPartition(snapshot *catalog.Snapshot, topics []wire.RequestTopic, visit func(fetchsession.Topic, int)) {
	i := 0
	for _, named := range topics {
		_, resolved := snapshot.Resolve(named, x.namesTopicsByID())
		for end := i + named.Count; i < end; i++ {
			visit(fetchsession.Topic{Name: resolved.Name, ID: resolved.ID}, i)
		}
	}
}

// route makes the engine's request. Partitions that cannot be read get their error here.
func (x *fetchExchange) route(snapshot *catalog.Snapshot) {
	request, work, byID := &x.request, &x.work, x.namesTopicsByID()
	work.Parts, x.topics = work.Parts[:0], x.topics[:0]
	work.MaxWaitMs, work.Follower = int64(request.MaxWaitMs), nil
	isFollower := request.ReplicaID >= 0
	if isFollower {
		x.follower = metadata.Member{ID: request.ReplicaID, Epoch: request.ReplicaEpoch}
		work.Follower = &x.follower
	}
	work.ReadCommitted = !isFollower && request.IsolationLevel == readCommitted
	work.AnyReplica = !isFollower && len(request.Rack) > 0 && x.session.Settings.RackAwareFetch
	x.aclVersion = snapshot.ACLVersion

	var t *catalog.Topic
	routed, allowed := 0, false
	for i, entry := range x.entries {
		if i == 0 || entry.Topic != x.entries[i-1].Topic {
			if byID {
				t = snapshot.ByID(entry.Topic.ID)
			} else {
				t = snapshot.ByName(entry.Topic.Name)
			}
			if i == 0 || !isFollower { // a follower's right is to all topics or none
				allowed = x.mayRead(snapshot, t, entry.Topic.Name)
			}
		}
		part := engine.FetchPart{
			Offset: entry.Offset, MaxBytes: int(entry.MaxBytes),
			CurrentLeaderEpoch: max(entry.CurrentLeaderEpoch, -1), LastFetchedEpoch: max(entry.LastFetchedEpoch, -1),
			KnownWatermark: math.MaxInt64, KnownStart: math.MaxInt64, FollowerStart: entry.LogStartOffset, Unsynced: entry.Unsynced, FollowerIsFull: entry.Full,
			NearbyReplica: -1, HighWatermark: -1, LastStableOffset: -1, LogStartOffset: -1, Divergence: replica.NoDivergence(),
		}
		part.Partition, part.Code = t.Replica(entry.Index, byID)
		switch {
		case !allowed:
			part.Partition, part.Code = nil, errcode.TopicAuthorizationFailed
		case part.Code == errcode.NotLeaderOrFollower, part.Code != errcode.None && isFollower:
			work.MaxWaitMs = 0 // the client has to look elsewhere, or to ask again in a moment
		case part.Code == errcode.None && work.AnyReplica:
			part.NearbyReplica = snapshot.NearbyReplica(&t.Partitions[entry.Index], request.Rack)
		}
		if x.fetchSession != nil {
			part.KnownWatermark, part.KnownStart = entry.Known()
		}
		if part.Partition != nil {
			routed++
		}
		work.Parts, x.topics = append(work.Parts, part), append(x.topics, t)
	}
	if routed > snapshot.Image.PartitionCount() {
		work.MaxWaitMs = 0 // it repeats partitions, and every append would pay for each repeat
	}
}

func (x *fetchExchange) mayRead(snapshot *catalog.Snapshot, t *catalog.Topic, name string) bool {
	access := &x.session.conn.Access
	if x.work.Follower != nil {
		return access.MayReplicate(snapshot)
	}
	return access.MayUseTopic(snapshot, authz.ReadTopic, t, name, x.namesTopicsByID())
}

// afterRead is called by the engine once it has enough records, or has waited long enough.
func (x *fetchExchange) afterRead() {
	if x.conversion != nil {
		x.continueConversion()
		return
	}
	x.complete()
}

func (x *fetchExchange) complete() {
	if x.meter != nil {
		x.chargeForRecords()
	}
	x.Finish()
}

// chargeForRecords gives a Fetch none while earlier ones are not paid for, so a new connection is no way round a pause.
func (x *fetchExchange) chargeForRecords() {
	delayResponse := x.header.Version < fetchSelfThrottling
	x.throttleMs = x.Charge(x.meter, 0, delayResponse)
	bytes := 0
	for i := range x.work.Parts {
		if x.throttleMs > 0 {
			x.dropRecords(i)
		}
		bytes += x.recordBytesOf(i)
	}
	if bytes > 0 {
		x.throttleMs = x.Charge(x.meter, bytes, delayResponse)
	}
}

func (x *fetchExchange) recordBytesOf(i int) int {
	if x.conversion != nil {
		return len(x.conversion.parts[i].messages)
	}
	return x.work.Parts[i].Records.Length
}

func (x *fetchExchange) dropRecords(i int) {
	x.work.Parts[i].Records.Release()
	if x.conversion != nil {
		x.conversion.parts[i].messages = nil
	}
}

// reply writes the response, in the request's turn.
func (x *fetchExchange) reply() (firstError errcode.Code) {
	s, response := x.session, &x.response
	*response = wire.FetchResponse{ThrottleMs: x.throttleMs, Code: response.Code, Topics: response.Topics[:0], Partitions: response.Partitions[:0]}
	x.answered = x.answered[:0]
	if snapshot := s.Catalog.Current(); snapshot.ACLVersion != x.aclVersion {
		x.withholdRevoked(snapshot)
	}
	firstError = response.Code
	for i, entry := range x.entries {
		result := x.result(i)
		if firstError == errcode.None {
			firstError = result.Code
		}
		if result.RecordBytes > 0 {
			x.countSent(x.topics[i], result.RecordBytes)
		}
		isNews := entry.Report(&result)
		if isNews || !x.incremental {
			response.Add(entry.Topic.Name, entry.Topic.ID, result)
			x.answered = append(x.answered, &x.work.Parts[i])
		}
	}
	if x.work.Follower != nil {
		response.Endpoints = nil // a broker has its own metadata
	}
	if x.fetchSession != nil {
		response.SessionID = x.fetchSession.ID()
		x.fetchSession.Release(x.incremental, s.pinned.NowMs())
	}
	frame := response.Encode(s.scratch, x.header)
	if err := x.send(frame); err != nil {
		s.conn.Abort(err)
		for _, part := range x.answered {
			part.Records.Release()
		}
	}
	s.keepScratch(frame)
	x.recycle()
	return firstError
}

// withholdRevoked keeps a request that has waited from reading what came after its right ended.
func (x *fetchExchange) withholdRevoked(snapshot *catalog.Snapshot) {
	for i, entry := range x.entries {
		if x.mayRead(snapshot, x.topics[i], entry.Topic.Name) {
			continue
		}
		x.dropRecords(i)
		x.work.Parts[i] = engine.FetchPart{
			Code:          errcode.TopicAuthorizationFailed,
			NearbyReplica: -1, HighWatermark: -1, LastStableOffset: -1, LogStartOffset: -1, Divergence: replica.NoDivergence(),
		}
	}
}

func (x *fetchExchange) result(i int) wire.FetchResult {
	part, version := &x.work.Parts[i], x.header.Version
	result := wire.FetchResult{
		Index: x.entries[i].Index, Code: storageErrorFor(part.Code, version >= wire.FetchStorageError),
		HighWatermark: part.HighWatermark, LastStableOffset: part.LastStableOffset, LogStartOffset: part.LogStartOffset, Aborted: part.Aborted,
		PreferredReplica: part.NearbyReplica, Purge: part.Purge, Forgotten: part.Forgotten,
		DivergingEpoch: part.Divergence.Epoch, DivergingOffset: part.Divergence.End, RecordBytes: x.recordBytesOf(i),
		ListsAborted: x.request.IsolationLevel == readCommitted && part.Code == errcode.None,
	}
	switch part.Code {
	case errcode.UnknownTopicOrPartition, errcode.UnknownTopicID, errcode.TopicAuthorizationFailed:
		result.ListsAborted = true
	case errcode.NotLeaderOrFollower, errcode.FencedLeaderEpoch:
		if version >= wire.FetchLeaderHint {
			result.Leader = x.session.leaderHint(x.topics[i], result.Index, &x.response.Endpoints)
		}
	default:
	}
	return result
}

func (x *fetchExchange) countSent(t *catalog.Topic, bytes int) {
	traffic := x.session.conn.Traffic(t)
	if x.work.Follower == nil {
		traffic.BytesOut += uint64(bytes)
	} else {
		traffic.ReplicationOut += uint64(bytes)
	}
}

// send queues an encoded response, with each partition's records spliced in at their place.
// It hands on or releases the records that it has dealt with. It fails on a fault in a mapping.
func (x *fetchExchange) send(frame []byte) (err error) {
	defer mapped.Catch(mapped.Guard(), &err)
	socket, sent, copied := x.session.conn.Socket, 0, 0
	for i, part := range x.answered {
		records := &part.Records
		if x.response.Partitions[i].RecordBytes == 0 {
			continue
		}
		at := x.response.Partitions[i].RecordsAt
		socket.Write(frame[sent:at])
		sent = at
		worthCopying := records.Length <= maxCopiedSliceBytes && copied < maxCopiedResponseBytes
		switch {
		case x.conversion != nil:
			socket.Write(x.conversion.parts[i].messages)
		case records.Copy != nil, worthCopying && !socket.OutputShort():
			copied += records.Length
			socket.Write(records.Bytes())
			records.Release()
		default:
			socket.WriteFile(records.Segment, int64(records.Position), records.Length)
			*records = segment.Slice{}
		}
	}
	socket.Write(frame[sent:])
	return nil
}

// recycle keeps the exchange for another request. Meanwhile it must not keep a fetch session or a deleted topic alive.
func (x *fetchExchange) recycle() {
	request := &x.request
	clear(x.response.Partitions)
	clear(x.entries)
	clear(x.topics)
	clear(x.work.Parts)
	parts := max(cap(x.entries), cap(request.Partitions), cap(request.Topics), cap(request.ForgottenTopics), cap(request.ForgottenPartitions))
	x.session.idleFetches.keep(x, parts)
	x.session, x.fetchSession, x.conversion = nil, nil, nil
}

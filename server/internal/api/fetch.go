package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/auth/quota"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/mapped"
	"millrace/segment"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/fetchsession"
	"millrace/server/internal/wire"
)

// A Fetch request goes through this file from top to bottom: its partitions are gathered and routed, the engine
// reads them, and the response is sent. A fetch session keeps its partitions routed, which is in fetch_session.go.
// Clients from before Kafka 0.11 also need fetch_conversion.go.

// Version 4 brings batches, 7 sessions, 9 the leader epoch, 12 the last fetched epoch and 13 topic ids.
var fetchAPI = api{
	key: kmsg.Fetch, minVersion: 0, maxVersion: 18, start: startFetch,
	rule: needs(authz.ReadTopic).noting("A follower needs ClusterAction instead, on the inter-broker listener."),
}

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

// fetchExchange is a Fetch request.
type fetchExchange struct {
	conn.Exchange
	session      *session
	header       wire.Header
	request      wire.FetchRequest
	fetchSession *fetchsession.Session // held until the response; nil without one
	incremental  bool
	// entries are first the partitions that the request names, and then those that the engine has looked at.
	entries  []*fetchsession.Entry
	work     *engine.Fetch // the fetch session's, or ownWork
	workDone func()

	// These serve a request without a fetch session.
	ownEntries []fetchsession.Entry
	ownWork    engine.Fetch
	follower   metadata.Member

	aclVersion uint64       // under which the partitions were allowed
	meter      *quota.Meter // nil without a quota
	throttleMs int32
	response   wire.FetchResponse
	answered   []*engine.FetchPart // the part behind each of response.Partitions
	conversion *fetchConversion    // nil unless the client reads message sets
}

func newFetchExchange() *fetchExchange {
	x := new(fetchExchange)
	x.workDone, x.Hurry, x.Respond = x.afterRead, func() { x.work.Hurry() }, x.reply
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
	x.aclVersion, x.entries = snapshot.ACLVersion, x.entries[:0]
	x.response.Code = x.updateFetchSession(snapshot)
	if x.fetchSession != nil {
		x.routeFetchSession(snapshot)
	} else {
		x.routeOwnParts(snapshot)
	}
	isConsumer, needsConversion := !x.isFollower(), raw.Version < wire.FetchBatches
	if isConsumer {
		x.Hold((len(request.Partitions) + len(request.Topics) + len(request.ForgottenTopics) + len(request.ForgottenPartitions)/8) * bytesPerPart)
	} else if x.fetchSession != nil {
		x.EndWaitAtNextRequest() // which is how a follower makes room for new partitions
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

	x.work.Done = x.workDone
	x.work.MaxBytes = int(min(request.MaxBytes, s.Settings.FetchMaxBytes))
	if x.meter != nil {
		x.work.MaxBytes = min(x.work.MaxBytes, max(x.meter.BurstBytes(), 1))
	}
	x.work.MinBytes = min(int(request.MinBytes), x.work.MaxBytes)
	if needsConversion {
		x.beginConversion()
	}
	s.pinned.Fetch(x.work)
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

func (x *fetchExchange) isFollower() bool { return x.request.ReplicaID >= 0 }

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

// reader returns what holds for all partitions of the request.
func (x *fetchExchange) reader() (r fetchsession.Reader) {
	request := &x.request
	r.Listener, r.IsFollower = x.session.conn.Listener.Name, x.isFollower()
	if r.IsFollower {
		r.Follower = metadata.Member{ID: request.ReplicaID, Epoch: request.ReplicaEpoch}
		return r
	}
	r.ReadCommitted = request.IsolationLevel == readCommitted
	r.AnyReplica = len(request.Rack) > 0 && x.session.Settings.RackAwareFetch
	return r
}

// routeOwnParts makes the engine's request from the partitions that the request names, unless it has failed as a whole.
func (x *fetchExchange) routeOwnParts(snapshot *catalog.Snapshot) {
	request, work, reader := &x.request, &x.ownWork, x.reader()
	x.work, x.follower = work, reader.Follower
	work.MaxWaitMs, work.Follower, work.ReadCommitted, work.AnyReplica = int64(request.MaxWaitMs), nil, reader.ReadCommitted, reader.AnyReplica
	if reader.IsFollower {
		work.Follower = &x.follower
	}
	if x.response.Code != errcode.None {
		return
	}
	x.eachPartition(snapshot, request.Topics, func(topic fetchsession.Topic, i int) {
		x.ownEntries = append(x.ownEntries, fetchsession.Entry{Topic: topic, FetchPartition: request.Partitions[i]})
		work.Parts = append(work.Parts, engine.FetchPart{})
	})
	router, routed := fetchRouter{x: x, snapshot: snapshot}, 0
	for i := range x.ownEntries {
		entry := &x.ownEntries[i]
		partition, code := router.find(entry)
		entry.Part = &work.Parts[i]
		entry.Part.Partition = partition
		router.fill(entry, code)
		if partition != nil {
			routed++
		}
		x.entries = append(x.entries, entry)
	}
	if routed > snapshot.Image.PartitionCount() {
		work.MaxWaitMs = 0 // it repeats partitions, and every append would pay for each repeat
	}
}

// fetchRouter finds the replicas for a request's entries. It looks a topic up once for each run of its entries.
type fetchRouter struct {
	x        *fetchExchange
	snapshot *catalog.Snapshot

	hasTopic, allowed bool
	named             fetchsession.Topic
	topic             *catalog.Topic
}

// find notes an entry's topic, and returns its replica or why it cannot be read.
func (r *fetchRouter) find(entry *fetchsession.Entry) (*engine.Partition, errcode.Code) {
	byID := r.x.namesTopicsByID()
	if !r.hasTopic || entry.Topic != r.named {
		if byID {
			r.topic = r.snapshot.ByID(entry.Topic.ID)
		} else {
			r.topic = r.snapshot.ByName(entry.Topic.Name)
		}
		if !r.hasTopic || !r.x.isFollower() { // a follower's right is to all topics or none
			r.allowed = r.x.mayRead(r.snapshot, r.topic, entry.Topic.Name)
		}
		r.hasTopic, r.named = true, entry.Topic
	}
	entry.Routed = r.topic
	if !r.allowed {
		return nil, errcode.TopicAuthorizationFailed
	}
	return r.topic.Replica(entry.Index, byID)
}

// fill tells an entry's part what the client wants, or gives it the error that find has returned.
func (r *fetchRouter) fill(entry *fetchsession.Entry, code errcode.Code) {
	x, part := r.x, entry.Part
	part.Offset, part.MaxBytes = entry.Offset, int(entry.MaxBytes)
	part.CurrentLeaderEpoch, part.LastFetchedEpoch = max(entry.CurrentLeaderEpoch, -1), max(entry.LastFetchedEpoch, -1)
	part.FollowerStart, part.Unsynced, part.FollowerIsFull = entry.LogStartOffset, entry.Unsynced, entry.Full
	part.KnownWatermark, part.KnownStart = entry.Known()
	part.NearbyReplica = -1
	switch {
	case code != errcode.None:
		part.Refuse(code)
		part.Urgent = code == errcode.NotLeaderOrFollower || x.isFollower() // it has to look elsewhere, or to ask again in a moment
	case x.work.AnyReplica:
		part.NearbyReplica = r.snapshot.NearbyReplica(&entry.Routed.Partitions[entry.Index], x.request.Rack)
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
	if x.fetchSession != nil {
		clear(x.entries)
		x.entries = x.fetchSession.AppendAnswered(x.entries[:0])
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
	for i := range x.entries {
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
	return x.entries[i].Part.Records.Length
}

func (x *fetchExchange) dropRecords(i int) {
	x.entries[i].Part.Records.Release()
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
			x.countSent(entry.Routed, result.RecordBytes)
		}
		isNews := x.fetchSession != nil && x.fetchSession.Report(entry, &result, x.incremental)
		if isNews || !x.incremental {
			response.Add(entry.Topic.Name, entry.Topic.ID, result)
			x.answered = append(x.answered, entry.Part)
		}
	}
	if x.work.Follower != nil {
		response.Endpoints = nil // a broker has its own metadata
	}
	if x.fetchSession != nil {
		response.SessionID = x.fetchSession.ID()
	}
	x.noteOwners()
	frame := response.Encode(s.scratch, x.header)
	if err := x.send(frame); err != nil {
		s.conn.Abort(err)
		for _, part := range x.answered {
			part.Records.Release()
		}
	}
	if x.fetchSession != nil {
		x.fetchSession.Release(s.pinned, s.pinned.NowMs())
	}
	s.keepScratch(frame)
	x.recycle()
	return firstError
}

// withholdRevoked keeps a request that has waited from reading what came after its right ended.
func (x *fetchExchange) withholdRevoked(snapshot *catalog.Snapshot) {
	for i, entry := range x.entries {
		if !x.mayRead(snapshot, entry.Routed, entry.Topic.Name) {
			x.dropRecords(i)
			entry.Part.Refuse(errcode.TopicAuthorizationFailed)
		}
	}
}

func (x *fetchExchange) result(i int) wire.FetchResult {
	part, version := x.entries[i].Part, x.header.Version
	result := wire.FetchResult{
		Index: x.entries[i].Index, Code: storageErrorFor(part.Code, version >= wire.FetchStorageError),
		HighWatermark: part.HighWatermark, LastStableOffset: part.LastStableOffset, LogStartOffset: part.LogStartOffset, Aborted: part.Aborted,
		PreferredReplica: -1, Purge: part.Purge, Forgotten: part.Forgotten,
		DivergingEpoch: part.Divergence.Epoch, DivergingOffset: part.Divergence.End, RecordBytes: x.recordBytesOf(i),
		ListsAborted: x.request.IsolationLevel == readCommitted && part.Code == errcode.None,
	}
	if part.Redirected {
		result.PreferredReplica = part.NearbyReplica
	}
	switch part.Code {
	case errcode.UnknownTopicOrPartition, errcode.UnknownTopicID, errcode.TopicAuthorizationFailed:
		result.ListsAborted = true
	case errcode.NotLeaderOrFollower, errcode.FencedLeaderEpoch:
		if version >= wire.FetchLeaderHint {
			result.Leader = x.session.leaderHint(x.entries[i].Routed, result.Index, &x.response.Endpoints)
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
	clear(x.answered)
	clear(x.ownEntries)
	clear(x.ownWork.Parts)
	x.ownEntries, x.ownWork.Parts = x.ownEntries[:0], x.ownWork.Parts[:0]
	parts := max(cap(x.entries), cap(request.Partitions), cap(request.Topics), cap(request.ForgottenTopics), cap(request.ForgottenPartitions))
	x.session.idleFetches.keep(x, parts)
	x.session, x.fetchSession, x.work, x.conversion = nil, nil, nil, nil
}

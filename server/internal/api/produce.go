package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/auth/quota"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/legacy"
	"millrace/internal/state/producers"
	"millrace/netpoll"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
	"millrace/server/internal/conn"
	"millrace/server/internal/wire"
)

// A Produce request goes through this file from top to bottom: it is routed, validated, submitted to the engine,
// and answered. The rare cases leave for produce_slow.go, produce_rewrite.go and produce_transactions.go.

// Version 3 brings batches, 7 allows zstd, 8 explains errors, 9 is flexible, 12 adds
// partitions to transactions by itself and 13 names topics by id.
var produceAPI = api{
	key: kmsg.Produce, minVersion: 0, maxVersion: 13, start: startProduce,
	rule: needs(authz.WriteTopic, authz.WriteTransaction).noting("The id counts only for a transactional batch."),
}

const (
	// From this version on, a client that is told a throttle time waits by itself. Older ones get their response late.
	produceSelfThrottling = 6

	// A request that is larger, or that inflates to more, is validated off the pinned thread.
	maxPinnedRequestBytes = 2 << 20
	maxPinnedInflateBytes = 256 << 10

	// A larger request gives its frame back as soon as it is stored, as its buffer is worth more than a message.
	maxLingeringBytes = 64 << 10

	// maxRecordErrors keeps a request of tiny bad records from earning a huge response.
	maxRecordErrors = 1000
)

// produceExchange is a Produce request. Entry i of each of its lists is about the same partition.
type produceExchange struct {
	conn.Exchange
	session      *session
	header       wire.Header
	frame        *netpoll.Frame // until the batches are stored
	request      wire.ProduceRequest
	topics       []*catalog.Topic
	work         engine.Append
	response     wire.ProduceResponse
	validated    int // how many partitions have been
	recordErrors int // how many records the response names
	rewritten    rewrittenBatches
}

func newProduceExchange() *produceExchange {
	x := new(produceExchange)
	x.work.Stored, x.work.Done, x.Respond = x.releaseFrame, x.Finish, x.reply
	return x
}

func startProduce(s *session, raw conn.Request) error {
	x := s.idleProduces.take(newProduceExchange)
	if err := x.request.Decode(raw.Body, raw.Version); err != nil {
		return err
	}
	x.session, x.header, x.frame = s, raw.Header, raw.Frame
	x.validated, x.recordErrors, x.work.StoredMayWait = 0, 0, false
	x.work.AcksAll, x.work.TimeoutMs = x.request.Acks == -1, int64(x.request.TimeoutMs)
	s.conn.Begin(&x.Exchange, kmsg.Produce)
	snapshot := s.Catalog.Current()
	x.route(snapshot)
	x.noteOwners()

	// The charge comes now and not with the response, or the requests behind this one would slip through.
	x.response.ThrottleMs = 0
	if meter := s.conn.Meter(snapshot, quota.Produce, raw.ClientID); meter != nil {
		x.response.ThrottleMs = x.Charge(meter, len(raw.Frame.Bytes()), raw.Version < produceSelfThrottling)
	}
	x.CountParts(len(x.topics))
	x.Hold((len(x.topics) + len(x.request.Topics)) * bytesPerPart)
	x.validate()
	return nil
}

// route finds each partition and its one batch. What fails here never reaches the engine.
func (x *produceExchange) route(snapshot *catalog.Snapshot) {
	access, byID := &x.session.conn.Access, x.header.Version >= wire.ProduceTopicIDs
	x.topics, x.work.Parts = x.topics[:0], x.work.Parts[:0]
	x.response.Topics, x.response.Partitions = x.response.Topics[:0], x.response.Partitions[:0]
	transactional := false
	for _, named := range x.request.Topics {
		if named.Count == 0 {
			continue
		}
		t, answered := snapshot.Resolve(named, byID)
		x.response.Topics = append(x.response.Topics, answered)
		allowed := access.MayUseTopic(snapshot, authz.WriteTopic, t, answered.Name, byID)
		for range named.Count {
			i := len(x.topics)
			sent := &x.request.Partitions[i]
			x.topics, x.work.Parts = append(x.topics, t), append(x.work.Parts, engine.AppendPart{})
			x.response.Partitions = append(x.response.Partitions, wire.ProduceResult{Index: sent.Index})
			if allowed {
				x.admit(i, byID)
			} else {
				x.refuse(i, errcode.TopicAuthorizationFailed, "")
			}
			transactional = transactional || batch.ClaimsTransaction(sent.Records)
		}
	}
	if transactional && !access.MayTransact(snapshot, x.request.TransactionalID) {
		for i := range x.topics {
			x.refuse(i, errcode.TransactionalIDAuthorizationFailed, "")
		}
	}
}

// admit makes the checks that need no look at the records, in Kafka's order.
func (x *produceExchange) admit(i int, byID bool) {
	sent, acks := &x.request.Partitions[i], x.request.Acks
	partition, code := x.topics[i].Replica(sent.Index, byID)
	if code != errcode.None && code != errcode.NotLeaderOrFollower {
		x.refuse(i, code, "")
		return
	}
	b, refusal := x.batchOf(sent.Records)
	switch {
	case refusal != nil:
		x.refuse(i, refusal.Code, refusal.Message)
	case batch.ClaimsTransaction(b) && len(b) >= batch.HeaderBytes && batch.Batch(b).ProducerID() < 0:
		x.refuse(i, errcode.InvalidRecord, "the batch is transactional, and has no producer id")
	case acks < -1 || acks > 1:
		x.refuse(i, errcode.InvalidRequiredAcks, "")
	case x.topics[i].Internal:
		x.refuse(i, errcode.InvalidTopic, "only brokers write to an internal topic")
	case partition == nil:
		x.refuse(i, code, "")
	default:
		partition.Prefetch()
		x.work.Parts[i] = engine.AppendPart{Partition: partition, Batch: b}
	}
}

// batchOf returns a partition's one batch, or the message set that validation will make into one.
func (x *produceExchange) batchOf(records []byte) ([]byte, *batch.Refusal) {
	if x.header.Version < wire.ProduceBatches && legacy.IsMessageSet(records) {
		return records, nil
	}
	return batch.Only(records, x.header.Version >= wire.ProduceZstd)
}

func (x *produceExchange) refuse(i int, code errcode.Code, message string) {
	x.work.Parts[i] = refusedPart(code, message)
}

func refusedPart(code errcode.Code, message string) engine.AppendPart {
	return engine.AppendPart{Code: code, Message: message, BaseOffset: -1, LogAppendTime: -1, LogStartOffset: -1}
}

// validate checks the batches while their bytes are in this thread's cache, and then submits the request.
// At the first batch that would hold the thread for long, another goroutine takes over.
func (x *produceExchange) validate() {
	s := x.session
	s.validator.InflateAllowance = maxPinnedInflateBytes
	small := len(x.frame.Bytes()) <= maxPinnedRequestBytes
	for ; x.validated < len(x.topics); x.validated++ {
		refusal := batch.OverAllowance
		if small && !x.nextNeedsRewrite() {
			refusal = x.checkNext(&s.validator, s.pinned.NowMs())
		}
		if refusal == batch.OverAllowance {
			x.validateElsewhere()
			return
		}
		x.settleNext(refusal)
	}
	if len(x.frame.Bytes()) <= maxLingeringBytes {
		x.work.StoredMayWait = x.frame.Linger()
	}
	x.submit()
}

// nextNeedsRewrite reports whether the next batch cannot be stored as it was sent.
func (x *produceExchange) nextNeedsRewrite() bool {
	part := &x.work.Parts[x.validated]
	if part.Partition == nil {
		return false
	}
	wanted := x.topics[x.validated].Compression
	return legacy.IsMessageSet(part.Batch) || wanted.Forced && wanted.Codec != batch.Batch(part.Batch).Codec()
}

// checkNext validates the next batch, unless that is refused already.
func (x *produceExchange) checkNext(validator *batch.Validator, nowMs int64) *batch.Refusal {
	part := &x.work.Parts[x.validated]
	if part.Partition == nil {
		return nil
	}
	return validator.Validate(part.Batch, x.topics[x.validated].Rules, nowMs)
}

// settleNext applies the verdict on the next batch, which is nil for one that is valid.
func (x *produceExchange) settleNext(refusal *batch.Refusal) {
	part := &x.work.Parts[x.validated]
	if refusal == nil || part.Partition == nil {
		return
	}
	logStart := part.Partition.StartOffset()
	x.refuse(x.validated, refusal.Code, refusal.Message)
	if refusal.Code == errcode.InvalidRecord || refusal.Code == errcode.InvalidTimestamp {
		part.LogStartOffset = logStart
	}
	if x.recordErrors < maxRecordErrors {
		x.recordErrors += len(refusal.Records)
		x.response.Partitions[x.validated].RecordErrors = refusal.Records
	}
}

// submit hands a validated request to the engine, which calls releaseFrame and then Finish.
func (x *produceExchange) submit() {
	x.markBatchesBehindRefusals()
	if x.request.TransactionalID != nil {
		x.submitTransactional()
		return
	}
	x.session.pinned.Append(&x.work)
}

// markBatchesBehindRefusals tells the engine which batches come behind one that was refused before it got
// there, such as for a topic that this broker had yet to hear of. They might overtake that one's retry.
func (x *produceExchange) markBatchesBehindRefusals() {
	s := x.session
	nowMs := s.pinned.NowMs()
	followsRefusal := nowMs < s.refusalMattersUntilMs
	for i := range x.work.Parts {
		part, records := &x.work.Parts[i], x.request.Partitions[i].Records
		part.Info.FollowsRefusal = followsRefusal
		refused := part.Partition == nil
		if refused && len(records) >= batch.HeaderBytes && batch.Batch(records).ProducerID() >= 0 {
			s.refusalMattersUntilMs = nowMs + producers.RetryHorizonMs
		}
	}
}

func (x *produceExchange) releaseFrame() {
	x.frame.Release()
	x.frame = nil
	x.rewritten.release()
}

// reply writes the response, in the request's turn.
func (x *produceExchange) reply() (firstError errcode.Code) {
	s := x.session
	x.response.Endpoints = nil
	for i := range x.work.Parts {
		part, result := &x.work.Parts[i], &x.response.Partitions[i]
		result.Code, result.Message = storageErrorFor(part.Code, x.header.Version >= wire.ProduceStorageError), part.Message
		result.BaseOffset, result.LogAppendTime, result.LogStartOffset = part.BaseOffset, part.LogAppendTime, part.LogStartOffset
		if part.Code == errcode.None {
			traffic := s.conn.Traffic(x.topics[i])
			traffic.BytesIn += uint64(len(part.Batch))
			traffic.RecordsIn += uint64(part.Records())
		} else if firstError == errcode.None {
			firstError = result.Code
		}
		if part.Code == errcode.NotLeaderOrFollower && x.header.Version >= wire.ProduceLeaderHint {
			result.Leader = s.leaderHint(x.topics[i], result.Index, &x.response.Endpoints)
		}
	}
	if x.request.Acks != 0 {
		frame := x.response.Encode(s.scratch, x.header)
		s.conn.Socket.Write(frame)
		s.keepScratch(frame)
	} else if firstError != errcode.None {
		s.conn.Refuse(fmt.Errorf("a Produce request with acks=0 failed with %v", firstError))
	}
	x.recycle()
	return firstError
}

// recycle keeps the exchange for another request. Meanwhile it must not keep a frame's buffer or a deleted topic alive.
func (x *produceExchange) recycle() {
	x.request.TransactionalID = nil
	clear(x.request.Topics)
	clear(x.request.Partitions)
	clear(x.topics)
	clear(x.work.Parts)
	clear(x.response.Topics)
	clear(x.response.Partitions)
	x.session.idleProduces.keep(x, max(cap(x.topics), cap(x.request.Topics)))
	x.session = nil
}

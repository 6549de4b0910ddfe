package server

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/batch"
	"millrace/internal/errcode"
	"millrace/netpoll"
	"millrace/server/internal/wire"
)

// Version 7 allows zstd, 8 explains errors, 9 is flexible and 13 names topics by id.
// librdkafka compresses only if version 0 is advertised.
var produceAPI = api{key: kmsg.Produce, minVersion: 3, maxVersion: 13, advertisedFromZero: true, pipelined: true, start: startProduce}

// A request that is larger, or that inflates to more, is validated off the pinned thread.
const (
	maxPinnedRequestBytes = 2 << 20
	maxPinnedInflateBytes = 256 << 10
)

// produceExchange is a Produce request. Entry i of each of its lists is about the same partition.
type produceExchange struct {
	exchange
	header   wire.Header
	frame    *netpoll.Frame // until the batches are stored
	request  wire.ProduceRequest
	topics   []*topic
	work     engine.Append
	response wire.ProduceResponse
	checked  int // how many partitions have been validated
}

func newProduceExchange() *produceExchange {
	x := new(produceExchange)
	x.respond, x.work.Stored, x.work.Done = x.reply, x.releaseFrame, x.finish
	return x
}

func startProduce(c *connection, raw rawRequest) error {
	p := c.processor
	x := p.idleProduces.take(newProduceExchange)
	if err := x.request.Decode(raw.rest, raw.Version); err != nil {
		return err
	}
	x.header, x.frame, x.checked = raw.Header, raw.frame, 0
	x.work.AcksAll, x.work.TimeoutMs = x.request.Acks == -1, int64(x.request.TimeoutMs)
	x.route(p.broker.catalog.current.Load())
	c.begin(&x.exchange)
	if len(raw.rest) <= maxPinnedRequestBytes {
		p.validator.InflateAllowance = maxPinnedInflateBytes
		if x.validate(&p.validator, p.handler.NowMs(), 0) {
			p.handler.Append(&x.work)
			return nil
		}
	}
	x.validateElsewhere()
	return nil
}

// route finds each partition and its one batch. What fails here never reaches the engine.
func (x *produceExchange) route(catalog *snapshot) {
	byID := x.header.Version >= wire.ProduceTopicIDs
	x.topics, x.work.Parts = x.topics[:0], x.work.Parts[:0]
	x.response.Topics, x.response.Partitions = x.response.Topics[:0], x.response.Partitions[:0]
	strayTransaction := false
	for _, named := range x.request.Topics {
		t, answered := catalog.resolve(named, byID)
		if named.Count > 0 {
			x.response.Topics = append(x.response.Topics, answered)
		}
		for range named.Count {
			i := len(x.topics)
			sent := &x.request.Partitions[i]
			x.topics, x.work.Parts = append(x.topics, t), append(x.work.Parts, engine.AppendPart{})
			x.response.Partitions = append(x.response.Partitions, wire.ProduceResult{Index: sent.Index})
			x.admit(i, byID)
			strayTransaction = strayTransaction || !x.request.HasTransactionalID && batch.ClaimsTransaction(sent.Records)
		}
	}
	if strayTransaction {
		for i := range x.topics {
			x.refuse(i, errcode.TransactionalIDAuthorizationFailed, "")
		}
	}
}

// admit makes the checks that need no look at the records, in Kafka's order.
func (x *produceExchange) admit(i int, byID bool) {
	sent, acks := &x.request.Partitions[i], x.request.Acks
	partition, code := x.topics[i].partition(sent.Index, byID)
	if code != errcode.None && code != errcode.NotLeaderOrFollower {
		x.refuse(i, code, "")
		return
	}
	switch b, refusal := batch.Only(sent.Records, x.header.Version >= wire.ProduceZstd); {
	case refusal != nil:
		x.refuse(i, refusal.Code, refusal.Message)
	case batch.ClaimsTransaction(b):
		x.refuse(i, errcode.InvalidTxnState, "this broker does not support transactions")
	case acks < -1 || acks > 1:
		x.refuse(i, errcode.InvalidRequiredAcks, "")
	case x.topics[i].internal:
		x.refuse(i, errcode.InvalidTopic, "only brokers write to an internal topic")
	case partition == nil:
		x.refuse(i, code, "")
	default:
		x.work.Parts[i] = engine.AppendPart{Partition: partition, Batch: b}
	}
}

func (x *produceExchange) refuse(i int, code errcode.Code, message string) {
	x.work.Parts[i] = engine.AppendPart{Code: code, Message: message, BaseOffset: -1, LogAppendTime: -1, LogStartOffset: -1}
}

// validate checks the remaining batches. Off the pinned thread, each may inflate to perBatch bytes.
// On it, perBatch is 0, and validate reports false when the validator's allowance runs out.
func (x *produceExchange) validate(validator *batch.Validator, nowMs int64, perBatch int) bool {
	for ; x.checked < len(x.topics); x.checked++ {
		part := &x.work.Parts[x.checked]
		if part.Partition == nil {
			continue
		}
		validator.InflateAllowance = max(validator.InflateAllowance, perBatch)
		switch refusal := validator.Validate(part.Batch, x.topics[x.checked].rules, nowMs); {
		case refusal == batch.OverAllowance && perBatch == 0:
			return false
		case refusal != nil:
			logStart := part.Partition.StartOffset()
			x.refuse(x.checked, refusal.Code, refusal.Message)
			if refusal.Code == errcode.InvalidRecord || refusal.Code == errcode.InvalidTimestamp {
				part.LogStartOffset = logStart
			}
			x.response.Partitions[x.checked].RecordErrors = refusal.Records
		}
	}
	return true
}

// validateElsewhere holds up the connection meanwhile, so that its batches keep their order.
func (x *produceExchange) validateElsewhere() {
	c := x.conn
	b, handler, nowMs := c.processor.broker, c.processor.handler, c.processor.handler.NowMs()
	if !b.tasks.start(kmsg.Produce.Name(), func(context.Context) {
		b.validators.use(func(v *batch.Validator) { x.validate(v, nowMs, b.settings.SocketRequestMaxBytes) })
		handler.Post(func() {
			c.exclusive = nil
			handler.Append(&x.work)
			c.regulate()
		})
	}) {
		for i := range x.topics {
			x.refuse(i, errcode.NotLeaderOrFollower, errStopping.Error())
		}
		handler.Append(&x.work)
		return
	}
	c.exclusive = &x.exchange
}

func (x *produceExchange) releaseFrame() {
	x.frame.Release()
	x.frame = nil
}

func (x *produceExchange) reply() {
	c, failure := x.conn, errcode.None
	x.response.Endpoints = nil
	for i := range x.work.Parts {
		part, result := &x.work.Parts[i], &x.response.Partitions[i]
		result.Code, result.Message = storageErrorFor(part.Code, x.header.Version >= wire.ProduceStorageError), part.Message
		result.BaseOffset, result.LogAppendTime, result.LogStartOffset = part.BaseOffset, part.LogAppendTime, part.LogStartOffset
		if part.Code != errcode.None {
			failure = part.Code
		}
		if part.Code == errcode.NotLeaderOrFollower && x.header.Version >= wire.ProduceLeaderHint {
			result.Leader = c.leaderHint(x.topics[i], result.Index, &x.response.Endpoints)
		}
	}
	p := c.processor
	if x.request.Acks != 0 {
		frame := x.response.Encode(p.scratch, x.header)
		c.socket.Write(frame)
		p.keepScratch(frame)
	} else if failure != errcode.None {
		c.refuse(fmt.Errorf("a Produce request with acks=0 failed with error code %d", failure))
	}
	// An idle exchange must not keep a frame's buffer or a deleted topic alive.
	clear(x.request.Topics)
	clear(x.request.Partitions)
	clear(x.topics)
	clear(x.work.Parts)
	x.conn = nil
	p.idleProduces.keep(x, max(len(x.topics), len(x.request.Topics)))
}

// storageErrorFor gives a client that is too old to know KAFKA_STORAGE_ERROR one that it retries.
func storageErrorFor(code errcode.Code, known bool) errcode.Code {
	if code == errcode.KafkaStorageError && !known {
		return errcode.NotLeaderOrFollower
	}
	return code
}

// validatorPool bounds the threads, and so the memory, that large decompressions take.
type validatorPool chan *batch.Validator

const maxKeptInflateBytes = 8 << 20

func newValidatorPool(size int) validatorPool {
	pool := make(validatorPool, size)
	for range size {
		pool <- new(batch.Validator)
	}
	return pool
}

func (pool validatorPool) use(work func(*batch.Validator)) {
	validator := <-pool
	work(validator)
	validator.Shrink(maxKeptInflateBytes)
	pool <- validator
}

package simulation

import (
	"fmt"

	"millrace/engine"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
)

// partition is one of the engine's replicas, with what the server keeps beside it.
type partition struct {
	world  *world
	host   *process
	index  int32
	ledger *ledger
	handle *engine.Partition
	log    *openLog // nil while the engine has none

	fetcher fetcher
	shard   *shard // of its latest leadership, if it is the state partition
}

func partitionID(index int32) metadata.PartitionID {
	return metadata.PartitionID{Topic: topicID, Partition: index}
}

func (p *process) open(index int32, state *metadata.Partition) {
	w := p.world
	part := &partition{world: w, host: p, index: index, ledger: w.ledgers[index]}
	p.partitions[index] = part
	part.handle = p.engine.Open(engine.PartitionSpec{
		Topic: topicName, TopicID: topicID, Index: index, Config: part.ledger.settingsIn(p.image),
		Essential: part.isEssential(), CountedOn: state.CountsOn(p.id),
	}, p.disk.watermarks[index])
	part.fetcher.start(part)
}

func (p *partition) String() string {
	return fmt.Sprintf("partition %d on broker %d", p.index, p.host.id)
}

func (p *partition) isEssential() bool {
	return p.index == statePartition && p.world.applicationCount > 0
}

func (p *partition) replica() *replica.Replica { return p.host.engine.Replica(p.handle) }
func (p *partition) usable() bool              { return p.host.engine.Available(p.handle) }

// write is a producer's record, on its way through a leader.
type write struct {
	id           uint64
	offset       int64 // -1 until it is stored
	acknowledged bool
}

// produceRequest is kept for another write when it is done.
type produceRequest struct {
	engine.Append
	partition *partition
	write     *write
	batch     batch.Batch
}

// produce hands the engine a record. The caller takes a turn.
func (p *partition) produce(acksAll bool) *write {
	r := p.host.produceRequests.take()
	if r.batch == nil {
		r.batch, r.Parts = plainBatch(), make([]engine.AppendPart, 1)
		r.Stored, r.Done = r.stored, r.done
	}
	w := &write{id: p.ledger.newID(), offset: -1}
	r.partition, r.write, r.AcksAll, r.TimeoutMs = p, w, acksAll, p.world.writeTimeoutMs
	r.batch.Place(int64(w.id), 0)
	r.Parts[0] = engine.AppendPart{Partition: p.handle, Batch: r.batch, VerifiedInEpoch: -1}
	p.host.engine.Thread().Append(&r.Append)
	return w
}

func (r *produceRequest) stored() { r.write.offset = r.Parts[0].BaseOffset }

func (r *produceRequest) done() {
	p := r.partition
	if r.Parts[0].Code == errcode.None {
		r.write.acknowledged = true
		p.ledger.checkAcknowledged(p, r.write, r.AcksAll)
	}
	p.host.produceRequests.put(r)
}

func plainBatch() batch.Batch { return batchOf(batch.Plain()) }

func batchOf(header batch.Header) batch.Batch {
	var builder batch.Builder
	builder.Begin(header)
	builder.Add(batch.Record{})
	return builder.Finish()
}

// consumerRecords is the most that one fetch gets.
const consumerRecords = 1000

// fetchRequest is kept for another read when it is done.
type fetchRequest struct {
	engine.Fetch
	partition *partition
	reader    reader
}

// reader takes the outcome of a fetch, within the engine's turn.
type reader interface {
	answered(from *partition, part *engine.FetchPart)
}

// newFetch returns a request that waits for nothing, for the caller to complete and start.
func (p *partition) newFetch(offset int64, leaderEpoch, lastFetchedEpoch int32, to reader) *fetchRequest {
	r := p.host.fetchRequests.take()
	if r.Parts == nil {
		r.Parts, r.Done = make([]engine.FetchPart, 1), r.done
	}
	const maxBytes = consumerRecords * sentRecordBytes
	r.partition, r.reader = p, to
	r.MinBytes, r.MaxBytes, r.MaxWaitMs, r.Follower, r.AnyReplica, r.ReadCommitted = 1, maxBytes, 0, nil, true, false
	r.Parts[0] = engine.FetchPart{
		Partition: p.handle, Offset: offset, MaxBytes: maxBytes,
		CurrentLeaderEpoch: leaderEpoch, LastFetchedEpoch: lastFetchedEpoch, NearbyReplica: -1,
	}
	return r
}

// start leaves it to the caller to take a turn.
func (r *fetchRequest) start() { r.partition.host.engine.Thread().Fetch(&r.Fetch) }

func (r *fetchRequest) done() {
	r.reader.answered(r.partition, &r.Parts[0])
	r.partition.host.fetchRequests.put(r)
}

// spares are requests that can be used again. An engine's requests cannot go to another.
type spares[T any] []*T

func (s *spares[T]) put(spare *T) { *s = append(*s, spare) }

func (s *spares[T]) take() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	spare := (*s)[last]
	*s = (*s)[:last]
	return spare
}

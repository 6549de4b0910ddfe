package coordinator

import (
	"context"
	"fmt"
	"time"

	"millrace/internal/kafka/batch"
)

// Shard is a machine's way to its partition and to time. Its methods are for its events,
// except those that say otherwise.
type Shard struct {
	lead    Leadership
	host    *host
	machine Machine

	ctx    context.Context
	cancel context.CancelCauseFunc
	loaded chan struct{}

	mailbox
	writer
}

func newShard(ctx context.Context, h *host, lead Leadership) *Shard {
	s := &Shard{lead: lead, host: h, loaded: make(chan struct{})}
	s.held, s.handedOver = true, make(chan struct{}, 1) // its goroutine holds it first, to load it
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s
}

// Index returns the partition's number. Any goroutine may call it.
func (s *Shard) Index() int32 { return s.lead.Index }

// Partitions returns how many partitions the topic has. Any goroutine may call it.
func (s *Shard) Partitions() int { return s.lead.Partitions }

// Epoch returns the partition's leader epoch. Any goroutine may call it.
func (s *Shard) Epoch() int32 { return s.lead.LeaderEpoch }

// Context ends when the machine is thrown away. Any goroutine may call it.
func (s *Shard) Context() context.Context { return s.ctx }

// NowMs returns the wall clock in Unix milliseconds.
func (*Shard) NowMs() int64 { return time.Now().UnixMilli() }

// Writable reports whether enough replicas are in sync to commit a write. One that is made
// nonetheless holds up every reply until they are, so a request that can be refused should be.
func (s *Shard) Writable() bool { return s.host.writable.Load() }

// run loads the machine and serves it. It returns why it had to stop.
func (s *Shard) run() error {
	s.loadOrEnd()
	for s.ctx.Err() == nil {
		s.serveOnOwnGoroutine()
		s.awaitHandOver()
	}
	return context.Cause(s.ctx)
}

func (s *Shard) loadOrEnd() {
	defer s.endOnPanic()
	if err := s.load(); err != nil {
		s.cancel(err)
	}
}

func (s *Shard) isLoaded() bool {
	select {
	case <-s.loaded:
		return true
	default:
		return false
	}
}

func (s *Shard) load() (err error) {
	var reader batch.Reader
	s.next, err = s.lead.Log.Scan(s.ctx, func(b batch.Batch) error { return s.replay(&reader, b) })
	if err != nil {
		return err
	}
	s.latest = new(commit)
	s.store(nil, Guard{}, s.latest) // an earlier leader's last records may not be committed yet
	s.machine.Loaded()
	close(s.loaded)
	return nil
}

func (s *Shard) replay(reader *batch.Reader, b batch.Batch) error {
	entry := Entry{Offset: b.BaseOffset(), TimestampMs: b.MaxTimestamp(), ProducerID: NoProducer}
	if b.Transactional() {
		entry.ProducerID = b.ProducerID()
	}
	if b.Control() {
		marker, ok := b.Marker()
		if !ok {
			return nil
		}
		entry.Marker = &marker
		return s.machine.Replay(entry)
	}
	return reader.Each(b, func(r batch.Record) error {
		entry.Record, entry.Offset, entry.TimestampMs = Record{r.Key, r.Value}, r.Offset, r.Timestamp
		if err := s.machine.Replay(entry); err != nil {
			return fmt.Errorf("the record at offset %d: %w", r.Offset, err)
		}
		return nil
	})
}

package scrub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/damage"
)

// This file has both ends of what brokers ask each other. Any replica answers, whether it leads or not.

const (
	// copyBytes ends an answer with batches, which has at least one.
	copyBytes = 4 << 20
	// Consumers may be waiting for a copy. A digest is read at the other broker's rate.
	copyTimeout, digestTimeout = 10 * time.Second, time.Minute
)

// question is about the offsets from From up to To.
type question struct {
	metadata.PartitionID
	From, To int64
}

// piece is the answer to a request for a copy. It covers the offsets from the question's From up to its own To.
type piece struct {
	To int64
	// Lacking says that the replica has no sound copy of them. Otherwise, what Batches leave out has been compacted away.
	Lacking bool
	Batches []byte
	// Mendable says that it lacks them only until it has put them right by itself.
	Mendable bool
	// Damaged is the replica's own bytes, if just the question's offsets are damaged there too.
	Damaged []byte

	// These are the replica's.
	LastEpoch            int32 // that of the offset before To
	Gaps                 bool
	Cleaned, PurgedBelow int64
}

func timeoutOf(tag scrubbing.Tag) time.Duration {
	if tag == scrubbing.DigestTag {
		return digestTimeout
	}
	return copyTimeout
}

func (s *Scrubber) ask(ctx context.Context, broker int32, tag scrubbing.Tag, q question, answer any) error {
	snapshot := s.Catalog.Current()
	if err := snapshot.Image.Require(metadata.Level2, "a repair from another replica"); err != nil {
		return err
	}
	address, found := snapshot.PeerAddress(broker)
	if !found {
		return fmt.Errorf("broker %d is not registered", broker)
	}
	ctx, cancel := context.WithTimeout(ctx, timeoutOf(tag))
	defer cancel()
	response, err := s.peers.Do(ctx, address, scrubbing.NewRequest(tag, q))
	if err != nil {
		return fmt.Errorf("broker %d does not answer", broker) // without the cause, which differs from try to try
	}
	described := response.(*kmsg.DescribeLogDirsResponse)
	if code := errcode.Code(described.ErrorCode); code != errcode.None {
		return fmt.Errorf("broker %d answers %v", broker, code)
	}
	return scrubbing.ReadAnswer(described, answer)
}

// Answer serves a request with scrubbing.CopyTag or DigestTag, of a client that may act as a broker.
func (s *Scrubber) Answer(ctx context.Context, tag scrubbing.Tag, content []byte) (answer any, code errcode.Code) {
	var q question
	if err := json.Unmarshal(content, &q); err != nil || q.From < 0 || q.To <= q.From {
		return nil, errcode.InvalidRequest
	}
	p, code := s.Catalog.Current().ByID(q.Topic).Replica(q.Partition, true)
	if p == nil {
		return nil, code
	}
	f := s.folderOf(p)
	if f == nil {
		return nil, errcode.KafkaStorageError
	}
	ctx, cancel := context.WithTimeout(ctx, timeoutOf(tag))
	defer cancel()
	answer, err := f.await(ctx, func() (any, error) {
		if tag == scrubbing.DigestTag {
			return f.readDigest(ctx, p, q)
		}
		return f.readPiece(ctx, p, q)
	})
	if err != nil {
		return nil, errcode.KafkaStorageError
	}
	return answer, errcode.None
}

// await leaves a read behind if the disk hangs.
func (f *folder) await(ctx context.Context, read func() (any, error)) (any, error) {
	select {
	case f.answering <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var answer any
	done := make(chan error, 1)
	go func() {
		defer func() { <-f.answering }()
		var err error
		answer, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// errEnough ends a visit without an error.
var errEnough = errors.New("enough has been read")

// visitFrom lends visit those of a file's batches and stretches that reach an offset.
func (f *folder) visitFrom(p *engine.Partition, file *engine.File, from int64, source damage.Source, pace func(int) error,
	visit func(*damage.Reader, batch.Batch, *damage.Stretch) error,
) error {
	reader, err := damage.OpenNear(file.Segment, from, source, pace)
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil {
		var b batch.Batch
		var stretch *damage.Stretch
		b, stretch, err = reader.Next()
		if stretch != nil {
			f.queue.add(suspect{partition: p, base: file.Base, metByReader: source == damage.Cache})
		}
		reaches := b != nil && b.LastOffset() >= from || stretch != nil && stretch.To > from
		if reaches {
			err = visit(reader, b, stretch)
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, errEnough) {
		err = nil
	}
	if err != nil {
		return err
	}
	return file.Current()
}

func (f *folder) readDigest(ctx context.Context, p *engine.Partition, q question) (d digest, _ error) {
	for offset := q.From; offset < q.To; {
		file, err := p.FileFrom(offset)
		if file == nil || file.Base > offset || file.Committed < q.To {
			return digest{}, err
		}
		err = f.visitFrom(p, file, offset, pastCache(file), f.paced(ctx), func(_ *damage.Reader, b batch.Batch, _ *damage.Stretch) error {
			if b == nil || b.BaseOffset() >= q.To {
				return errEnough
			}
			d.add(b)
			return nil
		})
		if err != nil {
			return digest{}, err
		}
		offset = file.End
	}
	return d, nil
}

func (f *folder) readPiece(ctx context.Context, p *engine.Partition, q question) (piece, error) {
	file, err := p.FileFrom(q.From)
	switch {
	case file == nil:
		return piece{To: q.To, Lacking: true}, err
	case file.Base > q.From:
		return piece{To: min(file.Base, q.To), Lacking: true}, nil
	}
	answer := piece{To: min(file.End, q.To), Gaps: file.Gaps, Cleaned: file.Cleaned, PurgedBelow: file.PurgedBelow}
	// endAt ends the piece before offsets that this replica lacks, or else makes it the piece of those.
	endAt := func(from, to int64) error {
		answer.Lacking = from <= q.From
		if answer.Lacking {
			from = to
		}
		answer.To = min(answer.To, from)
		return errEnough
	}
	err = f.visitFrom(p, file, q.From, damage.Cache, unpaced(ctx), func(reader *damage.Reader, b batch.Batch, stretch *damage.Stretch) (err error) {
		switch {
		case stretch != nil && stretch.From <= q.From && reader.HasBadBlock(*stretch) && f.badBlocks.mayPass(p, file.Base):
			return errBadBlocks
		case stretch != nil:
			if stretch.From <= q.From && stretch.Bytes <= damage.MaxMendedBytes {
				err = answer.describeDamage(reader, *stretch, q)
			}
			return cmp.Or(err, endAt(stretch.From, stretch.To))
		case damage.IsStandIn(b):
			return endAt(b.BaseOffset(), b.LastOffset()+1)
		case b.LastOffset() >= q.To:
			return errEnough
		case b.BaseOffset() < q.From:
			return nil
		}
		answer.Batches = append(answer.Batches, b...)
		if len(answer.Batches) >= copyBytes || b.LastOffset()+1 == q.To {
			answer.To = b.LastOffset() + 1
			return errEnough
		}
		return nil
	})
	answer.LastEpoch = file.EpochAt(answer.To - 1)
	return answer, err
}

func (p *piece) describeDamage(reader *damage.Reader, stretch damage.Stretch, q question) error {
	damaged, err := reader.Read(stretch)
	if err != nil {
		return err
	}
	if stretch.From == q.From && stretch.To == q.To && stretch.Bytes <= copyBytes {
		p.Damaged = damaged
	}
	mended, err := reader.Mend(stretch, damaged)
	p.Mendable = len(mended) > 0
	return err
}

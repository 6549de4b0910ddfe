package scrub

import (
	"context"
	"fmt"
	"slices"

	"millrace/engine"
	"millrace/internal/kafka/batch"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
)

// A batch can pass every check and still be the wrong one, as when a disk writes a block in another's place. So each replica
// compares its committed batches with those of the next one in sync, a range at a time. The other reads at its own folder's rate.

// rangeBytes is how much one digest covers.
const rangeBytes = 8 << 20

// digest sums up the batches of a range of offsets.
type digest struct {
	Sum uint64
	// Records counts those of the batches that compaction has left as they were.
	Records int64
}

func (d *digest) add(b batch.Batch) {
	const prime = 1099511628211 // FNV's
	for _, word := range [...]uint64{uint64(b.BaseOffset()), uint64(uint32(b.LeaderEpoch())), uint64(b.Checksum())} {
		d.Sum = (d.Sum ^ word) * prime
	}
	if _, rewritten := b.DeleteHorizon(); !rewritten {
		d.Records += int64(b.Count())
	}
}

// covers reports whether the digest is of a range that is whole. Replicas compact on their own, so any other may differ.
func (d digest) covers(s damage.Stretch) bool { return d.Records == s.To-s.From }

// comparison holds the batches of one segment against another replica.
type comparison struct {
	*folder
	ctx       context.Context
	partition *engine.Partition
	file      *engine.File

	current   damage.Stretch
	digest    digest
	differing []difference
}

type difference struct {
	damage.Stretch
	ours digest
}

func (c *comparison) add(b batch.Batch, position int) error {
	if b.LastOffset() >= c.file.Committed {
		return nil
	}
	if c.current.Bytes == 0 {
		c.current = damage.Stretch{Position: position, From: b.BaseOffset(), Fault: damage.Outvoted}
	}
	c.current.Bytes, c.current.To = position+len(b)-c.current.Position, b.LastOffset()+1
	c.digest.add(b)
	if c.current.Bytes >= rangeBytes {
		c.compareCurrent()
	}
	return nil
}

func (c *comparison) compareCurrent() {
	stretch, ours := c.current, c.digest
	c.current, c.digest = damage.Stretch{}, digest{}
	others := c.othersOf(c.partition)
	if stretch.Bytes == 0 || !ours.covers(stretch) || len(others.inSync) == 0 {
		return
	}
	theirs, answered := c.digestOf(others.inSync[0], stretch)
	if !answered {
		return
	}
	c.comparedBytes.Add(int64(stretch.Bytes))
	if theirs != ours {
		c.differing = append(c.differing, difference{stretch, ours})
	}
}

func (c *comparison) digestOf(broker int32, s damage.Stretch) (theirs digest, answered bool) {
	err := c.ask(c.ctx, broker, scrubbing.DigestTag, question{c.partition.ID(), s.From, s.To}, &theirs)
	return theirs, err == nil && theirs.covers(s)
}

// finish is for a segment that has turned out sound. It has the replicas vote on each difference.
func (c *comparison) finish() error {
	c.compareCurrent()
	var lost []outvoted
	for _, d := range c.differing {
		others := c.othersOf(c.partition)
		votes := map[digest][]int32{d.ours: {c.Catalog.Current().Self}}
		for _, broker := range others.inSync {
			if theirs, answered := c.digestOf(broker, d.Stretch); answered {
				votes[theirs] = append(votes[theirs], broker)
			}
		}
		winner, decided := majority(votes, len(others.all)+1)
		switch {
		case !decided && len(votes) > 1:
			finding := newFinding(c.partition, logformat.Name(c.file.Base, logformat.LogSuffix), d.From, d.To, d.Fault.String())
			c.note(finding, scrubbing.Differs, fmt.Sprintf("only brokers %v have what this one has", votes[d.ours]))
		case decided && winner != d.ours:
			lost = append(lost, outvoted{d.Stretch, votes[winner]})
		}
	}
	if len(lost) > 0 {
		c.overrule(c.ctx, c.partition, c.file, lost)
	}
	return c.ctx.Err()
}

func majority(votes map[digest][]int32, replicas int) (digest, bool) {
	for d, brokers := range votes {
		if 2*len(brokers) > replicas {
			return d, true
		}
	}
	return digest{}, false
}

// others are the other replicas of a partition. Each list begins with the next after this broker, so that all get their share.
type others struct {
	all    []int32 // those in sync first
	inSync []int32
}

func (s *Scrubber) othersOf(p *engine.Partition) (o others) {
	snapshot := s.Catalog.Current()
	var state metadata.Partition
	if t := snapshot.ByID(p.ID().Topic); t != nil {
		state = t.Partitions[p.ID().Partition]
	}
	var lagging []int32
	own := slices.Index(state.Replicas, snapshot.Self)
	for _, broker := range slices.Concat(state.Replicas[own+1:], state.Replicas[:max(own, 0)]) {
		if slices.Contains(state.ISR, broker) {
			o.inSync = append(o.inSync, broker)
		} else {
			lagging = append(lagging, broker)
		}
	}
	o.all = slices.Concat(o.inSync, lagging)
	return o
}

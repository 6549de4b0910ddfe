package compact

import (
	"container/heap"
	"encoding/binary"
	"errors"
	"io"

	"millrace/internal/kafka/batch"
	"millrace/internal/sys/mapped"
)

// This file finds the overridden records of a log whose dirty keys do not fit in memory, in three steps:
//
//  1. Each record's digest and offset go to one of many buckets in a scratch file. The digest chooses the bucket,
//     so all the records of a key meet in one.
//  2. One bucket at a time is loaded into the map, and its overridden offsets go to a second scratch file.
//  3. Those lists are in the order of the log. They are merged while the sieve goes through it.
//
// Each step gives its memory back before the next takes any.

const (
	// Even where fewer buckets would do, smaller ones keep the map in the processor's cache.
	usualBuckets            = 256
	fewestBuckets           = 4
	mostBuckets             = 4096
	smallestUsualBlockBytes = 4 << 10
	largestBlockBytes       = 256 << 10
)

// An entry of a bucket is a digest and an offset.
const entryBytes = digestBytes + offsetBytes

// planBuckets divides the memory into a block for each bucket.
func (r *Round) planBuckets() (buckets, blockBytes int) {
	keysPerBucket := max(r.MapBytes/slotBytes/2, 1)
	wanted := min(max(r.dirtyOffsets()/keysPerBucket, usualBuckets), mostBuckets)
	count := max(min(wanted, r.MapBytes/smallestUsualBlockBytes), fewestBuckets)
	entries := max((min(r.MapBytes/count, largestBlockBytes)-blockHeaderBytes)/entryBytes, 1)
	return int(count), int(blockHeaderBytes + entries*entryBytes)
}

// spillKeys finds the overridden records, and returns the offset below which it knows them all. That is the
// backlog's end, unless even one bucket has too many keys for the map. The caller closes the overrides.
func (r *Round) spillKeys() (_ *spilledKeys, reached int64, err error) {
	count, blockBytes := r.planBuckets()
	entries, err := r.newScratch(blockBytes)
	if err != nil {
		return nil, 0, err
	}
	defer entries.close() //nolint:errcheck // nothing in it is needed any more
	buckets, err := r.fillBuckets(entries, count)
	if err != nil {
		return nil, 0, err
	}
	offsets, err := r.newScratch(blockBytes)
	if err != nil {
		return nil, 0, err
	}
	spilled := &spilledKeys{scratch: offsets}
	lists, reached, err := r.listOverridden(buckets, offsets)
	if err == nil {
		err = spilled.merge(lists)
	}
	if err != nil {
		return nil, 0, errors.Join(err, spilled.close())
	}
	return spilled, reached, nil
}

// bucket holds the entries of some of the keys, in the order of the log.
type bucket struct {
	chain
	dirtyEntries int64
}

func (r *Round) fillBuckets(file *scratch, count int) (buckets []bucket, err error) {
	memory, err := mapped.Anonymous(count * file.blockBytes)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, mapped.Unmap(memory)) }()
	buckets = make([]bucket, count)
	writers := make([]chainWriter, count)
	for i := range writers {
		writers[i] = file.newChain(memory[i*file.blockBytes:])
	}
	digester := newDigester()
	if err := r.eachKey(r.Backlog.Files[0].Base, func(key []byte, offset int64) error {
		sum := digester.of(key)
		i := binary.LittleEndian.Uint64(sum[digestBytes/2:]) % uint64(count) // The map goes by the other half.
		if offset >= r.Backlog.Cleaned {
			buckets[i].dirtyEntries++
		}
		var entry [entryBytes]byte
		copy(entry[:], sum[:])
		binary.LittleEndian.PutUint64(entry[digestBytes:], uint64(offset))
		return writers[i].write(entry[:])
	}); err != nil {
		return nil, err
	}
	for i := range writers {
		if buckets[i].chain, err = writers[i].finish(); err != nil {
			return nil, err
		}
	}
	return buckets, nil
}

// each reads the entries through a block of memory.
func (b bucket) each(block []byte, visit func(key digest, offset int64) error) error {
	reader := b.newReader(block)
	for {
		entry, err := reader.read(entryBytes)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := visit(digest(entry), int64(binary.LittleEndian.Uint64(entry[digestBytes:]))); err != nil {
			return err
		}
	}
}

// listOverridden writes a rising list of offsets for each bucket.
func (r *Round) listOverridden(buckets []bucket, file *scratch) (lists []chain, reached int64, err error) {
	keys, err := newKeyMap(r.dirtyOffsets(), r.MapBytes)
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, keys.close()) }()
	keys.resize(0) // or the first reset would touch all its memory
	input, output := make([]byte, file.blockBytes), make([]byte, file.blockBytes)
	reached = r.end()
	for _, b := range buckets {
		keys.reset(b.dirtyEntries)
		err := b.each(input, func(key digest, offset int64) error {
			if offset < r.Backlog.Cleaned || offset >= reached {
				return nil
			}
			if stored := keys.put(key, offset); !stored {
				reached = offset
			}
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
		list, err := b.writeOverridden(keys, input, file.newChain(output))
		if err != nil {
			return nil, 0, err
		}
		lists = append(lists, list)
	}
	return lists, reached, nil
}

func (b bucket) writeOverridden(keys *keyMap, block []byte, list chainWriter) (chain, error) {
	if err := b.each(block, func(key digest, offset int64) error {
		if keys.latest(key) <= offset {
			return nil
		}
		var entry [offsetBytes]byte
		binary.LittleEndian.PutUint64(entry[:], uint64(offset))
		return list.write(entry[:])
	}); err != nil {
		return chain{}, err
	}
	return list.finish()
}

// spilledKeys are the overrides of a round whose keys have gone through scratch files.
type spilledKeys struct {
	scratch *scratch
	memory  []byte // a block for each list
	lists   offsetLists
}

func (s *spilledKeys) merge(lists []chain) (err error) {
	blockBytes := s.scratch.blockBytes
	if s.memory, err = mapped.Anonymous(len(lists) * blockBytes); err != nil {
		return err
	}
	for i, list := range lists {
		reader := list.newReader(s.memory[i*blockBytes:])
		s.lists = append(s.lists, offsetList{head: -1, rest: &reader})
	}
	return s.skipTo(0)
}

func (s *spilledKeys) close() error { return errors.Join(mapped.Unmap(s.memory), s.scratch.close()) }

func (s *spilledKeys) overridden(r batch.Record) (bool, error) {
	if err := s.skipTo(r.Offset); err != nil {
		return false, err
	}
	listed := s.knownBelow(r.Offset + 1)
	if !listed {
		return false, nil
	}
	return true, s.skipTo(r.Offset + 1)
}

func (s *spilledKeys) knownBelow(offset int64) bool {
	return len(s.lists) > 0 && s.lists[0].head < offset
}

// skipTo forgets the offsets below one.
func (s *spilledKeys) skipTo(offset int64) error {
	for s.knownBelow(offset) {
		entry, err := s.lists[0].rest.read(offsetBytes)
		switch {
		case errors.Is(err, io.EOF):
			heap.Pop(&s.lists)
		case err != nil:
			return err
		default:
			s.lists[0].head = int64(binary.LittleEndian.Uint64(entry))
			heap.Fix(&s.lists, 0)
		}
	}
	return nil
}

// offsetList is what is left of a bucket's overridden offsets.
type offsetList struct {
	head int64
	rest *chainReader
}

// offsetLists is a heap with the lowest head first.
type offsetLists []offsetList

func (l *offsetLists) Len() int           { return len(*l) }
func (l *offsetLists) Less(i, j int) bool { return (*l)[i].head < (*l)[j].head }
func (l *offsetLists) Swap(i, j int)      { (*l)[i], (*l)[j] = (*l)[j], (*l)[i] }
func (l *offsetLists) Push(list any)      { *l = append(*l, list.(offsetList)) }

func (l *offsetLists) Pop() any {
	last := (*l)[len(*l)-1]
	*l = (*l)[:len(*l)-1]
	return last
}

package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
)

// bbolt cannot be trusted with a damaged file. It goes back a transaction, without a word, if the newer of its two meta pages
// is bad, and a wrong page number can make it panic or loop. So its pages are read here. Numbers are in the machine's byte order.
//
//	page            number (8) | kind (2) | count of elements (2) | further pages (4) | elements, or the meta
//	meta            magic (4) | version (4) | page size (4) | flags (4) | root bucket (16) | free list (8) | pages (8) | transaction (8) | FNV-1a (8)
//	branch element  distance to the key (4) | key length (4) | child page (8)
//	leaf element    flags (4) | distance to the key (4) | key length (4) | value length (4)
//	bucket          root page (8) | sequence (8) | the page itself, if its number is 0
const (
	pageHeaderBytes = 16
	elementBytes    = 16
	bucketBytes     = 16
	metaBytes       = 64

	branchPage = 1
	leafPage   = 2
)

var (
	native           = binary.NativeEndian
	errMalformedPage = errors.New("one of its pages is malformed")
)

// boltPair is a key and its value, as parts of the file's bytes.
type boltPair struct{ key, value []byte }

type boltMeta struct{ pageBytes, root, transaction uint64 }

// readBoltPages returns the pairs of each bucket, and the number of the last transaction.
func readBoltPages(data []byte) (buckets map[string][]boltPair, transaction uint64, err error) {
	meta, err := readBoltMeta(data, 0)
	if err != nil {
		return nil, 0, err
	}
	second, err := readBoltMeta(data, meta.pageBytes)
	if err != nil {
		return nil, 0, err
	}
	if second.transaction > meta.transaction {
		meta = second
	}
	r := boltReader{data: data, pageBytes: meta.pageBytes, visited: map[uint64]bool{}}
	roots, err := r.pairsBelow(meta.root)
	if err != nil {
		return nil, 0, err
	}
	buckets = map[string][]boltPair{}
	for _, root := range roots {
		buckets[string(root.key)], err = r.pairsOfBucket(root.value)
		if err != nil {
			return nil, 0, err
		}
	}
	return buckets, meta.transaction, nil
}

func readBoltMeta(data []byte, at uint64) (boltMeta, error) {
	meta, found := part(data, at+pageHeaderBytes, metaBytes)
	if !found {
		return boltMeta{}, fmt.Errorf("it has only %d bytes", len(data))
	}
	hash := fnv.New64a()
	hash.Write(meta[:metaBytes-8])
	pageBytes := uint64(native.Uint32(meta[8:]))
	if hash.Sum64() != native.Uint64(meta[metaBytes-8:]) || pageBytes < pageHeaderBytes+metaBytes {
		return boltMeta{}, fmt.Errorf("its header at byte %d has a wrong checksum", at)
	}
	return boltMeta{pageBytes, native.Uint64(meta[16:]), native.Uint64(meta[48:])}, nil
}

func part(data []byte, at, length uint64) (_ []byte, found bool) {
	if at > uint64(len(data)) || length > uint64(len(data))-at {
		return nil, false
	}
	return data[at : at+length], true
}

type boltReader struct {
	data      []byte
	pageBytes uint64
	visited   map[uint64]bool
}

func (r *boltReader) pairsOfBucket(bucket []byte) ([]boltPair, error) {
	if len(bucket) < bucketBytes {
		return nil, errMalformedPage
	}
	if root := native.Uint64(bucket); root != 0 {
		return r.pairsBelow(root)
	}
	return r.pairsOfPage(bucket[bucketBytes:])
}

func (r *boltReader) pairsBelow(number uint64) ([]boltPair, error) {
	if number >= uint64(len(r.data))/r.pageBytes || r.visited[number] {
		return nil, errMalformedPage
	}
	r.visited[number] = true
	page := r.data[number*r.pageBytes:]
	if native.Uint64(page) != number {
		return nil, errMalformedPage
	}
	return r.pairsOfPage(page)
}

// pairsOfPage insists that keys and values follow the elements without a gap, as bbolt writes them. That shows a wrong count or length.
func (r *boltReader) pairsOfPage(page []byte) (pairs []boltPair, err error) {
	if len(page) < pageHeaderBytes {
		return nil, errMalformedPage
	}
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	next := pageHeaderBytes + count*elementBytes
	if next > uint64(len(page)) || kind != branchPage && kind != leafPage {
		return nil, errMalformedPage
	}
	for i := range count {
		at := pageHeaderBytes + i*elementBytes
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		distance, keyBytes, valueBytes := field(1), field(2), field(3)
		if kind == branchPage {
			distance, keyBytes, valueBytes = field(0), field(1), 0
		}
		both, found := part(page, next, keyBytes+valueBytes)
		if !found || at+distance != next {
			return nil, errMalformedPage
		}
		next += keyBytes + valueBytes
		if kind == leafPage {
			pairs = append(pairs, boltPair{both[:keyBytes], both[keyBytes:]})
			continue
		}
		below, err := r.pairsBelow(native.Uint64(page[at+8:]))
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, below...)
	}
	return pairs, nil
}

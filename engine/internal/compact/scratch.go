package compact

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"

	"millrace/engine/internal/commitlog"
)

// A scratch file holds many chains of blocks, which grow side by side. A block is, in little-endian order:
//
//	4 bytes   a CRC-32C of the rest, begun from the block's number and the file's salt
//	8 bytes   the number of the chain's next block
//	          entries; only the last block of a chain is not full
//
// A wrong entry could remove a live record, so the checksum also catches a block that is sound but out of place,
// or is left on the disk from an earlier file.
const (
	checksumBytes    = 4
	blockHeaderBytes = checksumBytes + 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errScratchDamaged = errors.New("the disk has returned wrong bytes from a scratch file")
)

type scratch struct {
	file       *commitlog.Scratch
	pace       func(bytes int) error
	salt       uint32
	blockBytes int
	blocks     int64 // that have been given to chains
}

func (r *Round) newScratch(blockBytes int) (*scratch, error) {
	file, err := r.Log.Folder.NewScratch()
	if err != nil {
		return nil, err
	}
	return &scratch{file: file, pace: r.Pace, salt: rand.Uint32(), blockBytes: blockBytes}, nil
}

func (s *scratch) close() error { return s.file.Close() }

func (s *scratch) takeBlock() int64 {
	s.blocks++
	return s.blocks - 1
}

func (s *scratch) checksum(block []byte, number int64) uint32 {
	return crc32.Update(s.salt+uint32(number), castagnoli, block[checksumBytes:])
}

func (s *scratch) writeBlock(block []byte, number, next int64) error {
	binary.LittleEndian.PutUint64(block[checksumBytes:], uint64(next))
	binary.LittleEndian.PutUint32(block, s.checksum(block, number))
	if err := s.pace(len(block)); err != nil {
		return err
	}
	return s.file.Write(block, number*int64(s.blockBytes))
}

func (s *scratch) readBlock(block []byte, number int64) (next int64, err error) {
	if err := s.pace(len(block)); err != nil {
		return 0, err
	}
	if err := s.file.Read(block, number*int64(s.blockBytes)); err != nil {
		return 0, err
	}
	if binary.LittleEndian.Uint32(block) != s.checksum(block, number) {
		return 0, errScratchDamaged
	}
	return int64(binary.LittleEndian.Uint64(block[checksumBytes:])), nil
}

// chain is a list of entries of one length, which divides the room in a block.
type chain struct {
	scratch *scratch
	first   int64 // the number of a block
	bytes   int64 // of its entries
}

type chainWriter struct {
	written chain
	block   []byte
	number  int64
}

// newChain borrows a block's worth of memory until the chain is finished.
func (s *scratch) newChain(memory []byte) chainWriter {
	first := s.takeBlock()
	return chainWriter{written: chain{scratch: s, first: first}, block: memory[:blockHeaderBytes:s.blockBytes], number: first}
}

func (w *chainWriter) write(entry []byte) error {
	if len(w.block) == cap(w.block) {
		next := w.written.scratch.takeBlock()
		if err := w.written.scratch.writeBlock(w.block, w.number, next); err != nil {
			return err
		}
		w.block, w.number = w.block[:blockHeaderBytes], next
	}
	w.block = append(w.block, entry...)
	w.written.bytes += int64(len(entry))
	return nil
}

func (w *chainWriter) finish() (chain, error) {
	return w.written, w.written.scratch.writeBlock(w.block, w.number, 0)
}

type chainReader struct {
	unread  chain
	block   []byte
	entries []byte // what is left of the block
}

// newReader borrows a block's worth of memory.
func (c chain) newReader(memory []byte) chainReader {
	return chainReader{unread: c, block: memory[:c.scratch.blockBytes]}
}

// read lends the next entry until the next call. After the last, it returns io.EOF.
func (r *chainReader) read(length int) (entry []byte, err error) {
	if len(r.entries) == 0 {
		if r.unread.bytes == 0 {
			return nil, io.EOF
		}
		block := r.block[:min(int64(len(r.block)), blockHeaderBytes+r.unread.bytes)]
		if r.unread.first, err = r.unread.scratch.readBlock(block, r.unread.first); err != nil {
			return nil, err
		}
		r.entries = block[blockHeaderBytes:]
		r.unread.bytes -= int64(len(r.entries))
	}
	entry, r.entries = r.entries[:length], r.entries[length:]
	return entry, nil
}

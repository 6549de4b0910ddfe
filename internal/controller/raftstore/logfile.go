package raftstore

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"
)

// raft.log is a header and then records. Numbers are big-endian, and checksums are CRC-32C.
//
//	header  "millraft" | synced length (8) | checksum of the last synced record (4) | checksum of these 20 bytes (4)
//	record  length of the body (4) | checksum of the body, continued from that of the record before (4) | body
//	body    'S' | State as JSON
//	        'E' | index (8) | term (8) | type (1) | data
//	        'D' | first index (8) | last index (8)      these entries are dropped
//
// A write appends records, syncs, and only then moves the header's length up. So a bad record below that length
// is damage, and one beyond it is a write that a crash interrupted. The header lies in one sector, which a disk writes whole.
const (
	logMagic          = "millraft"
	logHeaderBytes    = 24
	recordHeaderBytes = 8
	entryHeaderBytes  = 17

	stateRecord = 'S'
	entryRecord = 'E'
	dropRecord  = 'D'

	// spareLogBytes of dropped entries are not worth a new file.
	spareLogBytes = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// logEnd is the place after a record.
type logEnd struct {
	length   uint64
	checksum uint32
}

func (end logEnd) header() []byte {
	header := binary.BigEndian.AppendUint64([]byte(logMagic), end.length)
	header = binary.BigEndian.AppendUint32(header, end.checksum)
	return binary.BigEndian.AppendUint32(header, crc32.Checksum(header, castagnoli))
}

// after returns the end of a record that begins here.
func (end logEnd) after(body []byte) logEnd {
	return logEnd{end.length + recordHeaderBytes + uint64(len(body)), crc32.Update(end.checksum, castagnoli, body)}
}

// encode returns the records of a change that begins here, and where they end.
func (end logEnd) encode(c change) (records []byte, _ logEnd, _ error) {
	add := func(body []byte) {
		end = end.after(body)
		records = binary.BigEndian.AppendUint32(records, uint32(len(body)))
		records = binary.BigEndian.AppendUint32(records, end.checksum)
		records = append(records, body...)
	}
	twoNumbers := func(kind byte, first, second uint64) []byte {
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{kind}, first), second)
	}
	if c.state != nil {
		state, err := json.Marshal(c.state)
		if err != nil {
			return nil, end, err
		}
		add(append([]byte{stateRecord}, state...))
	}
	if c.drop != nil {
		add(twoNumbers(dropRecord, c.drop.first, c.drop.last))
	}
	for _, entry := range c.entries {
		add(append(append(twoNumbers(entryRecord, entry.Index, entry.Term), byte(entry.Type)), entry.Data...))
	}
	return records, end, nil
}

func parseLogFile(data []byte) (*Contents, error) {
	if len(data) < logHeaderBytes {
		return nil, fmt.Errorf("it has only %d bytes", len(data))
	}
	synced := syncedEnd(data)
	if string(data[:logHeaderBytes]) != string(synced.header()) {
		return nil, errors.New("its header has a wrong checksum")
	}
	c := &Contents{}
	end, reachedSynced := logEnd{length: logHeaderBytes}, false
	for {
		body, sound := end.nextRecord(data)
		if !sound {
			break
		}
		change, err := decodeRecord(body)
		if err == nil {
			err = c.apply(change)
		}
		if err != nil {
			return nil, fmt.Errorf("the record at byte %d: %w", end.length, err)
		}
		end = end.after(body)
		reachedSynced = reachedSynced || end == synced
	}
	if !reachedSynced {
		return nil, fmt.Errorf("%d bytes were synced, but the record at byte %d is cut short or has a wrong checksum", synced.length, end.length)
	}
	// What lies beyond the synced length may be in the page cache alone, so it has to be written again.
	c.appendable = uint64(len(data)) == synced.length
	return c, nil
}

// nextRecord returns the body of the record that begins here, as a part of data.
func (end logEnd) nextRecord(data []byte) (body []byte, sound bool) {
	rest := data[end.length:]
	if len(rest) < recordHeaderBytes {
		return nil, false
	}
	length, checksum := uint64(binary.BigEndian.Uint32(rest)), binary.BigEndian.Uint32(rest[4:])
	rest = rest[recordHeaderBytes:]
	if length == 0 || length > uint64(len(rest)) {
		return nil, false
	}
	body = rest[:length:length]
	return body, end.after(body).checksum == checksum
}

func decodeRecord(body []byte) (change, error) {
	kind, fields := body[0], body[1:]
	switch {
	case kind == stateRecord:
		var state State
		err := json.Unmarshal(fields, &state)
		return change{state: &state}, err
	case kind == dropRecord && len(fields) == 16:
		return change{drop: &indexRange{binary.BigEndian.Uint64(fields), binary.BigEndian.Uint64(fields[8:])}}, nil
	case kind == entryRecord && len(fields) >= entryHeaderBytes:
		entry := &raft.Log{
			Index: binary.BigEndian.Uint64(fields), Term: binary.BigEndian.Uint64(fields[8:]),
			Type: raft.LogType(fields[16]), Data: slices.Clone(fields[entryHeaderBytes:]),
		}
		return change{entries: []*raft.Log{entry}}, nil
	}
	return change{}, errors.New("it is of no known kind")
}

// logFile is an open raft.log.
type logFile struct {
	file *os.File
	end  logEnd
}

// createLogFile writes and syncs a whole file.
func createLogFile(path string, whole change) error {
	records, end, err := logEnd{length: logHeaderBytes}.encode(whole)
	if err != nil {
		return err
	}
	return writeSynced(path, append(end.header(), records...))
}

func openLogFile(path string) (*logFile, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	var header [logHeaderBytes]byte
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &logFile{file, syncedEnd(header[:])}, nil
}

func syncedEnd(header []byte) logEnd {
	return logEnd{binary.BigEndian.Uint64(header[8:]), binary.BigEndian.Uint32(header[16:])}
}

func (f *logFile) write(c change) error {
	records, end, err := f.end.encode(c)
	if err != nil {
		return err
	}
	at := int64(f.end.length)
	if len(records) == 0 {
		records, at = end.header(), 0 // A sync with nothing to write would not try the disk.
	}
	if _, err := f.file.WriteAt(records, at); err != nil {
		return err
	}
	if err := unix.Fdatasync(int(f.file.Fd())); err != nil {
		return &os.PathError{Op: "fdatasync", Path: f.file.Name(), Err: err}
	}
	if end == f.end {
		return nil
	}
	// The records are safe without the header, so it is sent on its way but not waited for.
	if _, err := f.file.WriteAt(end.header(), 0); err != nil {
		return err
	}
	_ = unix.SyncFileRange(int(f.file.Fd()), 0, logHeaderBytes, unix.SYNC_FILE_RANGE_WRITE) // The next sync makes up for a failure.
	f.end = end
	return nil
}

func (f *logFile) isMostlyDropped(live []*raft.Log) bool {
	var liveBytes uint64
	for _, entry := range live {
		liveBytes += recordHeaderBytes + entryHeaderBytes + uint64(len(entry.Data))
	}
	return f.end.length > 2*liveBytes+spareLogBytes
}

func (f *logFile) close() error { return f.file.Close() }

func writeSynced(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

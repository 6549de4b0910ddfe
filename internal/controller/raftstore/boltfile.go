package raftstore

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"millrace/internal/sys/durable"
)

// raft.db is a bbolt database as hashicorp/raft-boltdb lays it out, which the first release uses. That release ignores one
// further key, the seal: the number of the transaction that wrote it, and the sum of the checksums of all other keys and values.
// A seal of an earlier transaction thus shows that the first release has had the file since.
const (
	entriesBucket = "logs"
	stateBucket   = "conf"

	termKey     = "CurrentTerm"
	voteTermKey = "LastVoteTerm"
	votedForKey = "LastVoteCand"
	ownerKey    = "millrace.identity"
	sealKey     = "millrace.seal"
)

func entryCodec() *codec.MsgpackHandle {
	handle := &codec.MsgpackHandle{}
	handle.TimeNotBuiltin = true
	return handle
}

func encodeNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func pairChecksum(key, value []byte) uint64 {
	return uint64(crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value))
}

func parseBoltFile(data []byte, checkCommand func([]byte) error) (*Contents, error) {
	buckets, transaction, err := readBoltPages(data)
	if err != nil {
		return nil, err
	}
	entries, hasEntries := buckets[entriesBucket]
	if !hasEntries {
		return nil, errors.New("its list of entries is missing")
	}
	var sum uint64
	values := map[string][]byte{}
	for _, p := range buckets[stateBucket] {
		values[string(p.key)] = p.value
		if string(p.key) != sealKey {
			sum += pairChecksum(p.key, p.value)
		}
	}
	for _, p := range entries {
		sum += pairChecksum(p.key, p.value)
	}
	seal := values[sealKey]
	if isSealed := len(seal) == 16 && binary.BigEndian.Uint64(seal) == transaction; isSealed {
		if binary.BigEndian.Uint64(seal[8:]) != sum {
			return nil, errors.New("it has a wrong checksum")
		}
		checkCommand = nil
	}
	c := &Contents{}
	c.State, err = decodeBoltState(values)
	if err != nil {
		return nil, err
	}
	for _, p := range entries {
		entry, err := decodeBoltEntry(p, c.Term, checkCommand)
		if err == nil {
			err = c.apply(change{entries: []*raft.Log{entry}})
		}
		if err != nil {
			return nil, fmt.Errorf("the entry after number %d: %w", c.lastIndex(), err)
		}
	}
	return c, nil
}

func decodeBoltState(values map[string][]byte) (state State, err error) {
	for key, number := range map[string]*uint64{termKey: &state.Term, voteTermKey: &state.VoteTerm} {
		switch value := values[key]; len(value) {
		case 0:
		case 8:
			*number = binary.BigEndian.Uint64(value)
		default:
			return state, fmt.Errorf("its %s is malformed", key)
		}
	}
	state.VotedFor = append([]byte(nil), values[votedForKey]...)
	if err := json.Unmarshal(values[ownerKey], &state.Owner); err != nil {
		return state, fmt.Errorf("its identity is malformed: %w", err)
	}
	return state, nil
}

func decodeBoltEntry(p boltPair, currentTerm uint64, checkCommand func([]byte) error) (entry *raft.Log, err error) {
	defer recoverInto(&err) // DecodeConfiguration panics.
	entry = &raft.Log{}
	if err := codec.NewDecoderBytes(p.value, entryCodec()).Decode(entry); err != nil {
		return nil, err
	}
	isPlausible := string(p.key) == string(encodeNumber(entry.Index)) && entry.Term > 0 && entry.Term <= currentTerm && entry.Type <= raft.LogConfiguration
	switch {
	case !isPlausible:
		return nil, errors.New("its index, term or type is wrong")
	case entry.Type == raft.LogConfiguration:
		raft.DecodeConfiguration(entry.Data)
	case entry.Type == raft.LogCommand && checkCommand != nil:
		err = checkCommand(entry.Data)
	}
	return essence(entry), err
}

func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

// boltFile is an open raft.db. It is always one that this process has created, since bbolt trusts what it reads.
type boltFile struct {
	db  *bbolt.DB
	sum uint64
}

// createBoltFile writes and syncs a whole file. The result stays valid when that is renamed.
func createBoltFile(path string, whole change) (*boltFile, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, NoSync: true, NoGrowSync: true})
	if err != nil {
		return nil, err
	}
	f := &boltFile{db: db}
	err = f.write(whole)
	if err == nil {
		err = durable.Sync(path)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	db.NoSync = false // Growth needs no sync of its own, since fdatasync stores a file's length too.
	return f, nil
}

func (f *boltFile) write(c change) (err error) {
	// bbolt reads through a mapping, which faults on a dead disk.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverInto(&err)
	t := boltTransaction{sum: f.sum}
	if err := f.db.Update(func(tx *bbolt.Tx) error { return t.write(tx, c) }); err != nil {
		return err
	}
	f.sum = t.sum
	return nil
}

func (f *boltFile) isMostlyDropped([]*raft.Log) bool { return false } // bbolt uses its pages again

func (f *boltFile) close() error { return f.db.Close() }

// boltTransaction keeps the sum of the checksums up to date. After an error it does nothing more.
type boltTransaction struct {
	sum uint64
	err error
}

func (t *boltTransaction) write(tx *bbolt.Tx, c change) error {
	entries, err := tx.CreateBucketIfNotExists([]byte(entriesBucket))
	if err != nil {
		return err
	}
	values, err := tx.CreateBucketIfNotExists([]byte(stateBucket))
	if err != nil {
		return err
	}
	if c.state != nil {
		owner, err := json.Marshal(c.state.Owner)
		if err != nil {
			return err
		}
		t.set(values, []byte(ownerKey), owner)
		t.set(values, []byte(termKey), encodeNumber(c.state.Term))
		t.set(values, []byte(voteTermKey), encodeNumber(c.state.VoteTerm))
		t.set(values, []byte(votedForKey), c.state.VotedFor)
	}
	for c.drop != nil && t.err == nil {
		key, _ := entries.Cursor().Seek(encodeNumber(c.drop.first))
		if key == nil || binary.BigEndian.Uint64(key) > c.drop.last {
			break
		}
		t.set(entries, key, nil)
	}
	for _, entry := range c.entries {
		var encoded []byte
		if err := codec.NewEncoderBytes(&encoded, entryCodec()).Encode(entry); err != nil {
			return err
		}
		t.set(entries, encodeNumber(entry.Index), encoded)
	}
	if t.err != nil {
		return t.err
	}
	return values.Put([]byte(sealKey), binary.BigEndian.AppendUint64(encodeNumber(uint64(tx.ID())), t.sum))
}

// set removes the key if the value is nil.
func (t *boltTransaction) set(bucket *bbolt.Bucket, key, value []byte) {
	if t.err != nil {
		return
	}
	if previous := bucket.Get(key); previous != nil {
		t.sum -= pairChecksum(key, previous)
	}
	if value == nil {
		t.err = bucket.Delete(key)
		return
	}
	t.sum += pairChecksum(key, value)
	t.err = bucket.Put(key, value)
}

package quorum

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"millrace/internal/storage/reserve"
)

// drawingLog goes on writing on a full disk, where Raft would step down or panic.
// Each write is a transaction, so one that has failed can be made again.
type drawingLog struct {
	*raftboltdb.BoltStore
	reserve *reserve.Reserve
}

func (l drawingLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l drawingLog) StoreLogs(entries []*raft.Log) error {
	return l.reserve.Draw(func() error { return l.BoltStore.StoreLogs(entries) })
}

func (l drawingLog) DeleteRange(first, last uint64) error {
	return l.reserve.Draw(func() error { return l.BoltStore.DeleteRange(first, last) })
}

func (l drawingLog) Set(key, value []byte) error {
	return l.reserve.Draw(func() error { return l.BoltStore.Set(key, value) })
}

func (l drawingLog) SetUint64(key []byte, value uint64) error {
	return l.reserve.Draw(func() error { return l.BoltStore.SetUint64(key, value) })
}

// withLackOfRoom gives an error of Raft's snapshot store its cause back if that is a full disk, since the store keeps
// only the text. Opening the store creates a file, and on a full XFS even an empty one finds no room.
func withLackOfRoom(err error) error {
	for _, cause := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		if text, found := strings.CutSuffix(err.Error(), cause.Error()); found {
			return fmt.Errorf("%s%w", text, cause)
		}
	}
	return err
}

package engine

import (
	"errors"

	"millrace/internal/kafka/errcode"
	"millrace/segment"
)

// This file has the ways in which a read leaves the common path of fetch.go.

// readFailed has cold pages brought in. At damage the part has no records, as at the log's end, since some clients pass any
// error on to their application; the repair wakes the request. After any other error it refuses the part.
func (task *fetchTask) readFailed(p *ownedPartition, part *FetchPart, read segment.Read, err error) (cold bool) {
	switch {
	case segment.IsDamage(err):
	case !errors.Is(err, segment.ErrCold):
		task.refuse(part, errcode.KafkaStorageError)
	case task.hasOpenedForLong(p):
		task.cutShort()
	default:
		p.log.Warm(read, task.awaitWarmth())
		return true
	}
	return false
}

// awaitWarmth holds up the pass until the function that it returns is called.
func (task *fetchTask) awaitWarmth() func(error) {
	task.warmth = warming
	task.park()
	number := task.warmUps
	return func(err error) {
		if task.warmUps == number {
			task.warmth, task.warmErr = warmed, err
			task.enqueue()
		}
	}
}

var errHung = errors.New("the disk hangs")

// giveUpWarming lets the pass go on if it waits for a disk that hangs, and reports whether it did.
func (task *fetchTask) giveUpWarming() bool {
	if cold := task.parts[task.pass.next]; !cold.Partition.OnHungDisk() {
		cold.startWatching() // for a later hang
		return false
	}
	task.warmUps++
	task.warmth, task.warmErr = warmed, errHung
	return true
}

func (task *fetchTask) refuse(part *FetchPart, code errcode.Code) {
	part.Refuse(code)
	task.pass.urgent = true
}

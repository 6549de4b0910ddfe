package engine

import (
	"context"
	"sync/atomic"
	"time"

	"millrace/internal/kafka/errcode"
)

// In Kafka, a producer that has written to a sole in-sync replica under acks=1 finds its records below the high watermark.
// Here they get there a sync later, so a question about the log's end first waits for that sync.

// These bound the waiting on a disk that hangs. A question then gets the watermark as it is.
const (
	longestQuestionWait = 5 * time.Second
	maxQuestions        = 256
)

// question waits for the records below an offset to be secured.
type question struct {
	offset  int64
	release func()
}

// AwaitAcknowledged returns once the partitions show the records that they had acknowledged before the call. They share their syncs.
func AwaitAcknowledged(ctx context.Context, partitions []*Partition) {
	if len(partitions) == 0 {
		return
	}
	var waiting atomic.Int64
	waiting.Store(int64(len(partitions)))
	finished := make(chan struct{})
	release := func() {
		if waiting.Add(-1) == 0 {
			close(finished)
		}
	}
	for _, p := range partitions {
		p.handler.Post(func() { p.onThread().holdQuestion(release) })
	}
	select {
	case <-finished:
	case <-ctx.Done():
	case <-time.After(longestQuestionWait):
	}
}

func (p *ownedPartition) holdQuestion(release func()) {
	if !p.holdsBack(p.earlyEnd) || len(p.questions) == maxQuestions {
		release()
		return
	}
	p.questions = append(p.questions, question{p.earlyEnd, release})
	p.hurrySync()
}

// holdsBack reports whether only this replica's sync keeps the high watermark from an offset.
func (p *ownedPartition) holdsBack(offset int64) bool {
	return p.unavailable() == errcode.None && p.answeredEnd() < offset && len(p.replica.State().ISR) == 1 && !p.log.SyncStalled()
}

func (p *ownedPartition) releaseQuestions() {
	for len(p.questions) > 0 && !p.holdsBack(p.questions[0].offset) {
		p.questions[0].release()
		p.questions[0], p.questions = question{}, p.questions[1:]
	}
}

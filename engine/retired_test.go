package engine

import (
	"sync"
	"testing"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

// The race detector is what shows a look at the log every time. Without it, only an unlucky one panics.
func TestALateAppendLeavesARetiredLogToItsDiskJob(t *testing.T) {
	e := startEngine(t, t.TempDir(), time.Hour)
	partitions := e.lead(specs("t", 4, nil))
	batch := kafkatest.Values("v")
	for _, p := range partitions {
		appendBatch(t, p, batch)
	}
	var deletion sync.WaitGroup
	defer deletion.Wait()
	deleted := make(chan struct{})
	deletion.Go(func() {
		defer close(deleted)
		e.Delete(partitions, errcode.UnknownTopicOrPartition)
	})
	results := make(chan AppendPart, len(partitions))
	for isDeleted := false; !isDeleted; {
		select {
		case <-deleted:
			isDeleted = true
		default:
		}
		origin := e.handlers[0]
		origin.Post(func() {
			for _, p := range partitions {
				origin.onThread().Append(newAppend(p, batch.Bytes(), results))
			}
		})
		for range partitions {
			if part := receive(t, results); isDeleted && part.Code != errcode.UnknownTopicOrPartition {
				t.Errorf("an append to a deleted partition got code %d", part.Code)
			}
		}
	}
}

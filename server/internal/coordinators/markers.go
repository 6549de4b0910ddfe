package coordinators

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/controller"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/producers"
)

const (
	firstMarkerBackoff   = 5 * time.Millisecond
	longestMarkerBackoff = 250 * time.Millisecond
	// reportedMarkerDelay is how long a transaction's markers may fail before that is logged.
	reportedMarkerDelay = time.Minute
)

// startMarking is txn.Options.Mark. A few markers for this broker's own partitions need no goroutine, unless one fails.
func (t *Transactions) startMarking(ctx context.Context, marking txn.Marking, done func()) {
	work := t.localMarkers(marking)
	if work == nil {
		t.keepMarking(ctx, marking, done)
		return
	}
	t.options.Engine.StartAppend(work, func() {
		remaining := marking
		remaining.Partitions = nil
		for i, p := range marking.Partitions {
			if !isMarked(work.Parts[i].Code) {
				remaining.Partitions = append(remaining.Partitions, p)
			}
		}
		if len(remaining.Partitions) == 0 {
			done()
		} else {
			t.keepMarking(ctx, remaining, done)
		}
	})
}

// localMarkers returns nil unless the partitions are few, and this broker leads them all, and none is a coordinator's.
func (t *Transactions) localMarkers(marking txn.Marking) *engine.Append {
	if len(marking.Partitions) > txn.MaxBriefPartitions {
		return nil
	}
	snapshot, work, marker := t.options.Catalog.Current(), newMarkerAppend(marking), marking.Batch(time.Now().UnixMilli())
	for i, p := range marking.Partitions {
		topic := snapshot.ByName(p.Topic)
		partition, _ := topic.Replica(p.Index, false)
		if partition == nil || topic.Internal || topic.Partitions[p.Index].Leader != snapshot.Self {
			return nil
		}
		work.Parts[i] = markerPart(partition, marker, marking)
	}
	return work
}

func newMarkerAppend(marking txn.Marking) *engine.Append {
	return &engine.Append{AcksAll: true, TimeoutMs: TransactionTimeout.Milliseconds(), Parts: make([]engine.AppendPart, len(marking.Partitions))}
}

func markerPart(partition *engine.Partition, marker []byte, marking txn.Marking) engine.AppendPart {
	return engine.AppendPart{Partition: partition, Batch: slices.Clone(marker), Info: producers.BatchInfo{EpochPerTransaction: marking.EpochPerTransaction}}
}

// isMarked reads the answer to a marker. A partition whose producer has moved on has had it already.
func isMarked(code errcode.Code) bool {
	return code == errcode.None || code == errcode.InvalidProducerEpoch
}

// keepMarking tries on a goroutine until every partition has the marker. A broker that is stopping leaves that to the next coordinator.
func (t *Transactions) keepMarking(ctx context.Context, marking txn.Marking, done func()) {
	_ = t.options.Tasks.Go(kmsg.WriteTxnMarkers.Name(), func(context.Context) {
		reportAt := time.Now().Add(reportedMarkerDelay)
		for backoff := firstMarkerBackoff; ; backoff = min(2*backoff, longestMarkerBackoff) {
			marking.Partitions = t.sendMarkers(ctx, marking)
			if len(marking.Partitions) == 0 {
				done()
				return
			}
			if first := marking.Partitions[0]; !reportAt.IsZero() && time.Now().After(reportAt) {
				reportAt = time.Time{}
				t.options.Logger.Warn("cannot write a transaction's marker; still trying", "producer", marking.ProducerID, "topic", first.Topic, "partition", first.Index)
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(backoff):
			}
		}
	})
}

// sendMarkers makes one try, and returns the partitions that need another.
func (t *Transactions) sendMarkers(ctx context.Context, marking txn.Marking) (remaining []txn.Partition) {
	snapshot, byLeader := t.options.Catalog.Current(), make(map[int32][]txn.Partition)
	for _, p := range marking.Partitions {
		// A topic that is missing has been deleted: it was created before this broker came to lead.
		if topic := snapshot.ByName(p.Topic); topic != nil && int(p.Index) < len(topic.Partitions) {
			leader := topic.Partitions[p.Index].Leader
			byLeader[leader] = append(byLeader[leader], p)
		}
	}
	var mu sync.Mutex
	var jobs []func()
	for leader, partitions := range byLeader {
		jobs = append(jobs, func() {
			share := marking
			share.Partitions = partitions
			codes := t.sendMarkersTo(ctx, leader, share)
			mu.Lock()
			defer mu.Unlock()
			for i, code := range codes {
				if !isMarked(code) {
					remaining = append(remaining, partitions[i])
				}
			}
		})
	}
	together(jobs)
	slices.SortFunc(remaining, txn.Partition.Compare)
	return remaining
}

// together runs jobs at once, and returns when all have ended.
func together(jobs []func()) {
	var running sync.WaitGroup
	for i, job := range jobs {
		if i < len(jobs)-1 {
			running.Go(job)
		} else {
			job()
		}
	}
	running.Wait()
}

func (t *Transactions) sendMarkersTo(ctx context.Context, leader int32, marking txn.Marking) []errcode.Code {
	if leader == t.options.Settings.NodeID {
		return t.WriteMarkers(ctx, marking)
	}
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: marking.ProducerID, ProducerEpoch: marking.ProducerEpoch, Committed: marking.Commit, CoordinatorEpoch: marking.CoordinatorEpoch,
	}
	if marking.EpochPerTransaction {
		marker.TransactionVersion = txn.BumpingVersion
	}
	for topic, indexes := range txn.ByTopic(marking.Partitions) {
		marker.Topics = append(marker.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: indexes})
	}
	request := &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}
	var codes []errcode.Code
	response, answered := t.markerPeers.Ask(ctx, t.options.Catalog.Current(), leader, request).(*kmsg.WriteTxnMarkersResponse)
	if answered && len(response.Markers) == 1 {
		for _, topic := range response.Markers[0].Topics {
			for _, p := range topic.Partitions {
				codes = append(codes, errcode.Code(p.ErrorCode))
			}
		}
	}
	if len(codes) != len(marking.Partitions) {
		return RepeatCode(errcode.NetworkException, len(marking.Partitions))
	}
	return codes
}

// WriteMarkers writes a marker to partitions that this broker leads, and returns when their replicas have it.
func (t *Transactions) WriteMarkers(ctx context.Context, marking txn.Marking) []errcode.Code {
	snapshot, codes := t.options.Catalog.Current(), make([]errcode.Code, len(marking.Partitions))
	work, marker := newMarkerAppend(marking), marking.Batch(time.Now().UnixMilli())
	var jobs []func()
	for i, p := range marking.Partitions {
		topic := snapshot.ByName(p.Topic)
		switch partition, code := topic.Replica(p.Index, false); {
		case partition == nil:
			codes[i] = code
		case topic.Name == controller.OffsetsTopic:
			jobs = append(jobs, func() {
				codes[i] = t.groups.Mark(ctx, p.Index, marking.Marker, marking.EpochPerTransaction)
				if IsAway(codes[i]) {
					codes[i] = errcode.NotLeaderOrFollower
				}
			})
		case topic.Internal:
			codes[i] = errcode.InvalidTopic
		default:
			work.Parts[i] = markerPart(partition, marker, marking)
		}
	}
	together(append(jobs, func() { t.options.Engine.Submit(work) }))
	for i := range work.Parts {
		if part := &work.Parts[i]; part.Partition != nil {
			codes[i] = part.Code
		}
	}
	return codes
}

package replica

import (
	"slices"

	"millrace/internal/state/epochs"
	"millrace/internal/state/metadata"
)

// Acknowledged is what a replica has answered for. A driver keeps it apart from the log, and up to date before it
// acknowledges or fetches. A log that does not reach it has lost records, and the driver must:
//
//  1. Call NoteComplete, and give the replica up with the commands of Report, before the broker is unfenced.
//     If the broker is past that, the command of Withdraw goes first.
//  2. Leave what remains untouched until the partition has a leader.
//
// Any driver, damaged or not, sends what Offer returns for as long as the partition has no leader.
type Acknowledged struct {
	End metadata.LogEnd
	// CompleteIn is a leader epoch. If the partition has no leader in it, then End is where its committed records end.
	CompleteIn int32
	Certainty  metadata.Certainty // of that
}

func endAt(log Log, offset int64) metadata.LogEnd {
	return metadata.LogEnd{Epoch: log.Epochs().At(offset - 1), Offset: offset}
}

// Reaches reports whether a log has the records up to a point, or has deleted them.
func Reaches(log Log, end metadata.LogEnd) bool {
	if log.End() < end.Offset {
		return false
	}
	return end.Epoch == epochs.None || end.Offset <= log.Start() || endAt(log, end.Offset) == end
}

// UpdateAcknowledged brings a up to date. A follower cannot tell which of its records are committed, and so
// answers for them all, synced or not: the driver lowers End after a power cut. A leader answers for those
// that it or an earlier leader may have committed.
func (r *Replica) UpdateAcknowledged(a *Acknowledged, log Log) {
	switch {
	case r.Leads():
		*a = Acknowledged{endAt(log, max(r.highWatermark, r.epochStart)), r.state.LeaderEpoch + 1, metadata.Exactly}
	case r.state.Leader != metadata.NoLeader:
		*a = Acknowledged{End: endAt(log, log.End())}
	}
}

// NoteComplete keeps what the cluster is about to forget: that this replica held every committed record.
func (a *Acknowledged) NoteComplete(self int32, state *metadata.Partition, certainty metadata.Certainty) {
	if state.Leader != metadata.NoLeader || !state.CountsOn(self) {
		return
	}
	if !slices.Contains(state.ELR, self) && !slices.Contains(state.Cached, self) {
		certainty = metadata.AtLeast
	}
	a.CompleteIn, a.Certainty = state.LeaderEpoch, certainty
}

// NoteMissed has a data folder that the cluster has missed speak for the committed records again. lastRun is its last registration.
func (a *Acknowledged) NoteMissed(lastRun metadata.Member, state *metadata.Partition) {
	missed := state.Recovery != nil && slices.Contains(state.Recovery.Missed, lastRun)
	if missed && !a.completeIn(state) {
		a.CompleteIn, a.Certainty = state.LeaderEpoch, metadata.AtLeast
	}
}

func (a *Acknowledged) completeIn(state *metadata.Partition) bool {
	return a.Certainty != metadata.Unknown && a.CompleteIn == state.LeaderEpoch
}

// Withdraw returns the command with which a running broker takes back the fetches of replicas that have lost records.
// The image must be as new as any that they have followed. The command is empty if there is nothing to do.
func Withdraw(image *metadata.Image, self int32, lost []metadata.PartitionID) (command metadata.VoidFetches) {
	if image.Level() < metadata.Level2 {
		return command
	}
	for _, id := range lost {
		topic := image.TopicByID(id.Topic)
		if topic == nil {
			continue
		}
		if state := &topic.Partitions[id.Partition]; state.Leader != self && state.Leader != metadata.NoLeader {
			command.Partitions = append(command.Partitions, metadata.FetchedEpoch{PartitionID: id, LeaderEpoch: state.LeaderEpoch})
		}
	}
	return command
}

// Report returns the commands with which a broker gives up replicas that have lost records. Each is first marked
// as failed, unless it is the last that is not, so that an unclean election turns to the others.
func Report(image *metadata.Image, self metadata.Member, lost []metadata.PartitionID) []metadata.LoseReplicas {
	failed := metadata.LoseReplicas{Broker: self.ID, BrokerEpoch: self.Epoch}
	wiped := metadata.LoseReplicas{Broker: self.ID, BrokerEpoch: self.Epoch, Wiped: true, Partitions: lost}
	for _, id := range lost {
		state := &image.TopicByID(id.Topic).Partitions[id.Partition]
		mayBeSound := func(other int32) bool { return other != self.ID && !slices.Contains(state.Failed, other) }
		if slices.ContainsFunc(state.Replicas, mayBeSound) {
			failed.Partitions = append(failed.Partitions, id)
		}
	}
	return []metadata.LoseReplicas{failed, wiped}
}

// Offer says what a replica has of a partition without a leader. log is nil if it is damaged, and bytes is what
// there is of it either way. The driver fills in which partition and which broker it is for.
func (a *Acknowledged) Offer(state *metadata.Partition, log Log, bytes int64) metadata.ReplicaOffer {
	o := metadata.ReplicaOffer{LeaderEpoch: state.LeaderEpoch, Offer: metadata.Offer{Damaged: log == nil, Bytes: bytes}}
	if a.completeIn(state) {
		o.Committed = metadata.Committed{Certainty: a.Certainty, End: a.End}
	}
	// Restored metadata has forgotten the epochs in which this replica was known to be complete.
	speaksForCensus := state.Census() != nil && a.Certainty != metadata.Unknown
	if speaksForCensus {
		o.Committed = metadata.Committed{Certainty: metadata.AtLeast, End: a.End}
	}
	if log == nil {
		return o
	}
	committed := o.Committed
	if state.Recovery != nil && !committed.Outweighs(state.Recovery.Committed) {
		committed = state.Recovery.Committed
	}
	o.Offer.End = endAt(log, log.End())
	if speaksForCensus && a.Certainty == metadata.Exactly {
		// A leader may have committed older records without adding any, over the later ones of a replica that led before it.
		o.Offer.End.Epoch = max(o.Offer.End.Epoch, a.CompleteIn-1)
	}
	if Reaches(log, committed.End) {
		o.Offer.Covers = committed.End
	}
	return o
}

package simulation

import (
	"slices"
	"testing"
)

// playDurable is play for a partition that does not cache its writes. No checkpoint frees the journal.
func playDurable(t *testing.T, replicas []int32, script func(s stage)) {
	t.Helper()
	playIn(t, durable, replicas, script)
}

// blackOut cuts the power of every machine, and leaves nothing that was not synced.
func (s stage) blackOut() {
	s.cutAllPower(1, func(b *broker) { b.cutPower(nothingUnsynced) })
}

func (s stage) start(ids ...int32) {
	for _, id := range ids {
		s.broker(id).start()
	}
}

func TestAWriteWaitsForTheSyncOfEveryInSyncReplica(t *testing.T) {
	for _, slow := range []int32{1, 2} {
		playDurable(t, []int32{1, 2, 3}, func(s stage) {
			hangDisk(s.broker(slow), stageLagMs/2)
			first := s.write()
			s.runFor(stageLagMs / 8)
			second := s.write()
			s.runFor(stageLagMs / 8)
			s.expect(s.holds(2, second) && s.holds(3, second), "replication goes on during the sync")
			s.expect(!first.acknowledged && s.leader().replica().HighWatermark() == first.offset, "the write is neither acknowledged nor shown")
			s.await("the writes are acknowledged", func() bool { return first.acknowledged && second.acknowledged })
		})
	}
}

func TestAFollowerWhoseDiskHangsIsLeftOut(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		hangDisk(s.broker(3), 3*stageLagMs)
		record := s.commit()
		s.expect(s.holds(3, record) && !slices.Contains(s.state().ISR, 3), "the write is committed without the follower that only has it cached")
	})
}

func TestAfterAnOutageThePartitionDoesNotWaitForItsLastLeader(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		s.blackOut()
		s.expect(!s.holds(2, record) && !s.holds(3, record), "only the journals have the record")
		s.start(2, 3)
		s.await("the two can commit", func() bool { return s.leader() != nil && len(s.leader().replica().State().ISR) == 2 })
		s.commit()
		s.expect(s.holds(2, record) && s.holds(3, record), "the record has been replayed")
	})
}

// The controller cannot match the second registrations with the first, and so trusts no replica.
func TestASecondOutageDuringTheStartLosesNothing(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		s.blackOut()
		s.interruptStarts(1, 2, 3)
		s.start(1, 2, 3)
		s.await("there is a new leader", func() bool { return s.leader() != nil })
		s.expect(s.tally[electionOfLastResort] == 1 && s.holds(s.state().Leader, record), "the last leader has the record")
	})
}

// interruptStarts starts brokers, and cuts their power when the controller has their registrations but they do not.
func (s stage) interruptStarts(ids ...int32) {
	for _, id := range ids {
		b := s.broker(id)
		s.block(metadataUpdates, controllerNode, id, forever)
		b.start()
		s.await("the broker is registered", func() bool { return s.quorum.image.Broker(id).Incarnation == b.disk.incarnation })
		b.cutPower(nothingUnsynced)
		s.block(metadataUpdates, controllerNode, id, 0)
	}
}

// The setting has changed, but what the replica acknowledged under the old one is not on its disk yet.
func TestAReplicaIsNotTrustedUntilItHasSyncedWhatItCached(t *testing.T) {
	playIn(t, switching, []int32{1, 2}, func(s stage) {
		s.switchCaching()
		s.await("the replicas cache", func() bool {
			return !s.replicaOn(1).fetcher.follower.Durable() && !s.replicaOn(2).fetcher.follower.Durable()
		})
		record := s.commit()
		hangDisk(s.broker(1), stageLagMs)
		s.switchCaching()
		s.await("the follower has synced", func() bool { return s.broker(2).disk.inventory[0].cached.Durable })
		s.broker(1).writeBack()
		s.broker(2).writeBack()

		s.blackOut()
		s.start(1)
		s.awaitUnfenced(1)
		s.runFor(stageLagMs)
		s.expect(!s.holds(1, record) && s.leaderless(), "the partition waits for the replica that has synced")
		s.start(2)
		s.awaitLeader(2)
	})
}

func TestReplayDoesNotBringBackWhatWasTruncated(t *testing.T) {
	playDurable(t, []int32{1, 2}, func(s stage) {
		kept := s.commit()
		s.sever(1, 2, forever)
		orphan := s.write()
		s.handTo(2)
		s.mendNetwork()
		s.await("the old leader has cut its log", func() bool { return !s.holds(1, orphan) })

		s.blackOut()
		s.start(1)
		s.expect(s.holds(1, kept) && !s.holds(1, orphan), "the log ends at the cut")
	})
}

// The restart finds the record in the page cache. Later syncs succeed, but do not write it.
func TestRecoveryWritesAgainWhatAFailedSyncLeftInThePageCache(t *testing.T) {
	playDurable(t, []int32{1}, func(s stage) {
		doubtful := s.write()
		s.leader().log.failSync(doubtful.offset)
		s.broker(1).kill()
		s.start(1)
		s.awaitLeader(1)
		later := s.commit()

		s.blackOut()
		s.start(1)
		s.expect(s.holds(1, doubtful) && s.holds(1, later), "the log has all that was committed")
	})
}

package simulation

import (
	"slices"
	"testing"

	"millrace/internal/kafka/errcode"
)

// The first seven tests are ways in which Apache Kafka once lost data.

// KIP-101. A follower learns of a commit one fetch late, so a cut at its own watermark removes acknowledged records.
func TestFollowerKeepsRecordsAboveItsStaleWatermark(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commitBehindFollowersBacks()

		s.block(fetchResponses, 2, 3, forever) // whatever 3 cuts, it cannot fetch again
		s.broker(1).kill()
		s.awaitLeader(2)
		s.await("3 follows 2", func() bool { return s.broker(3).running(0).replica().State().Leader == 2 })

		s.broker(2).kill()
		s.awaitLeader(3)
		s.expect(s.holds(3, record), "the second successor has the acknowledged record")
	})
}

// KIP-279. After two quick elections a follower's last epoch is one that its leader never saw. Comparing only
// where epochs end leaves the two with different records at one offset.
func TestLogsConvergeAfterFastSuccessiveElections(t *testing.T) {
	play(t, []int32{1, 2}, func(s stage) {
		s.sever(1, 2, forever)
		kept := s.write()
		s.handTo(2)
		rival := s.write()
		s.handTo(1)
		s.expect(rival.offset == kept.offset && s.holds(1, kept) && s.holds(2, rival), "the logs differ at one offset")

		s.mendNetwork()
		s.commit()
		s.expect(s.holds(2, kept) && !rival.acknowledged, "the follower has replaced its record with the leader's")
	})
}

// KIP-497. The controller may elect a follower as soon as it has committed its joining, which is before the leader knows.
func TestElectionWhileAnISRChangeIsInFlight(t *testing.T) {
	play(t, []int32{1, 3, 2}, func(s stage) {
		s.dropFromISR(3)
		s.mendNetwork()
		s.block(metadataUpdates, controllerNode, 1, forever)
		s.awaitISR(1, 2, 3)
		s.sever(1, 3, forever)
		s.expect(!s.leader().replica().InSync(3), "the leader has not heard that 3 is in the ISR")

		record := s.write()
		s.runFor(2 * stageLagMs)
		s.expect(s.holds(2, record) && !record.acknowledged, "the old ISR alone cannot commit")

		s.broker(1).kill()
		s.awaitLeader(3)
		s.expect(s.heldBy(s.broker(3)), "the newcomer leads with all that is committed")
	})
}

// KIP-903. A request to add a follower arrives after that follower has come back with an empty disk.
func TestLateRequestDoesNotAddARebootedEmptyReplica(t *testing.T) {
	play(t, []int32{1, 3, 2}, func(s stage) {
		s.dropFromISR(3)
		s.mendNetwork()
		s.block(isrChanges, 1, controllerNode, forever)
		s.await("the leader asks to add 3", s.leader().replica().Proposing)

		s.sever(1, 3, forever)
		s.broker(3).wipe()
		s.broker(3).start()
		s.awaitUnfenced(3)
		s.expect(s.leader().replica().Proposing(), "the request is still under way")

		s.block(isrChanges, 1, controllerNode, 0)
		s.await("the request has arrived", func() bool { return !s.leader().replica().Proposing() })
		s.expect(!slices.Contains(s.state().ISR, 3), "the empty replica stays out of the ISR")

		s.broker(1).kill()
		s.awaitLeader(2)
	})
}

// KIP-966. The last member of the ISR loses power. If it led again, the others would cut their logs to match its own.
func TestLastISRMemberReturnsWithoutItsPageCache(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		isolate(s.broker(3), forever)
		s.awaitISR(1, 2)
		record := s.commit()
		isolate(s.broker(2), forever)
		s.awaitISR(1)

		s.broker(1).cutPower(nothingUnsynced)
		s.await("the leader is fenced", s.leaderless)
		s.broker(1).start()
		s.awaitUnfenced(1)
		s.expect(!s.holds(1, record) && s.leaderless(), "the partition waits for a replica that has the record")

		s.mendNetwork()
		s.awaitLeader(2)
		s.awaitISR(1, 2, 3)
		s.expect(s.holds(1, record) && s.holds(3, record), "the others have the record from the eligible replica")
	})
}

// KIP-207. A new leader starts from a follower's watermark, which is below the one that clients were last told.
func TestNewLeaderDoesNotReportALowerWatermark(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commitBehindFollowersBacks()
		before, _ := s.listOffsets(s.leader())
		s.expect(before == record.offset+1, "the old leader reports the record")

		s.sever(2, 3, forever)
		s.broker(1).kill()
		s.awaitLeader(2)
		_, code := s.listOffsets(s.leader())
		s.expect(code == errcode.OffsetNotAvailable, "the new leader withholds its watermark")

		s.mendNetwork()
		s.await("the new leader answers", func() bool {
			after, code := s.listOffsets(s.leader())
			return code == errcode.None && after == before
		})
	})
}

// A deposed leader's log is as long as its successor's, but with other records. Its fetch offset proves nothing.
func TestDivergedFollowersFetchIsNotProgress(t *testing.T) {
	play(t, []int32{1, 2}, func(s stage) {
		s.sever(1, 2, forever)
		orphan := s.write()
		s.handTo(2)
		record := s.write()

		s.block(fetchRequests, 1, 2, 0) // its fetches arrive, but it is not told to cut
		s.runFor(stageLagMs / 2)
		s.expect(s.holds(1, orphan) && orphan.offset == record.offset, "the follower still has its own record")
		s.expect(!record.acknowledged, "a record on one replica is not acknowledged")

		s.mendNetwork()
		s.await("the write is acknowledged", func() bool { return record.acknowledged })
		s.expect(s.holds(1, record), "the follower has the acknowledged record")
	})
}

// A newcomer stands in for a lagging replica. Without it, one power cut would lose an acknowledged record.
func TestCancelledReassignmentKeepsEnoughCopies(t *testing.T) {
	play(t, []int32{1, 2}, func(s stage) {
		isolate(s.broker(4), forever)
		s.reassign(0, []int32{1, 3, 4})
		s.awaitISR(1, 2, 3)
		s.dropFromISR(2)
		record := s.commit()

		s.reassign(0, nil)
		s.runFor(heartbeatMs)
		s.broker(1).cutPower(nothingUnsynced)
		s.awaitLeader(3)
		s.expect(s.holds(3, record), "the newcomer has kept the acknowledged record")
	})
}

package simulation

import (
	"math"
	"slices"
	"testing"
)

const stageDiskTimeoutMs = 300

// playSick is play on brokers that stage their writes, and notice a disk that hangs.
func playSick(t *testing.T, m mode, replicas []int32, script func(s stage)) {
	t.Helper()
	given := stageSettings()
	given.modes[0], given.stagedBrokers, given.diskTimeoutMs = m, math.MaxUint32, stageDiskTimeoutMs
	playWith(t, given, replicas, script)
}

func (s stage) isSuspended(id int32) bool { return slices.Contains(s.state().Failed, id) }

// spoil has a replica's copy of a record rot, and leaves it to a reader to find that out.
func (s stage) spoil(id int32, w *write, inPlace bool) {
	s.broker(id).disk.folders[0].rot = &rot{offset: w.offset, inPlace: inPlace}
}

func TestALeaderWhoseDiskHangsMakesWayAndReturns(t *testing.T) {
	playSick(t, durable, []int32{1, 2, 3}, func(s stage) {
		beganMs := s.nowMs
		hangDisk(s.broker(1), stageLagMs)
		stuck := s.write()
		s.awaitLeader(2)
		s.commit()
		s.expect(s.nowMs-beganMs < 2*stageDiskTimeoutMs && !stuck.acknowledged, "writes go on soon after the timeout")
		s.awaitISR(1, 2, 3)
		s.expect(!s.holds(1, stuck) && s.broker(1).disk.incarnation == 1, "the replica is back without a restart, and without its own last record")
	})
}

func TestASoleReplicaLeadsAgainWhenItsDiskReturns(t *testing.T) {
	playSick(t, durable, []int32{1}, func(s stage) {
		hangDisk(s.broker(1), stageLagMs)
		s.await("the replica is suspended", s.leaderless)
		s.awaitLeader(1)
		s.expect(s.tally[electionFromELR] == 1, "it has stayed eligible")
	})
}

func TestAStagedRecordIsNotAcknowledgedBeforeItIsWritten(t *testing.T) {
	playSick(t, caching, []int32{1}, func(s stage) {
		hangDisk(s.broker(1), stageDiskTimeoutMs/2)
		record := s.leader().produce(false)
		s.leader().host.turn()
		s.runFor(stageDiskTimeoutMs / 4)
		s.expect(s.holds(1, record) && !record.acknowledged, "the record is staged, and its producer waits")
		s.await("the write is acknowledged", func() bool { return record.acknowledged })
	})
}

func TestAReplicaWhoseLogFailsDuringAHangIsNotResumed(t *testing.T) {
	playSick(t, durable, []int32{1, 2, 3}, func(s stage) {
		log := s.replicaOn(3).log
		hangDisk(s.broker(3), stageLagMs)
		s.await("the replica is suspended", func() bool { return s.isSuspended(3) })
		log.fail()
		s.runFor(2 * stageLagMs)
		s.expect(s.isSuspended(3), "it stays out of service")
		s.broker(3).kill()
	})
}

// The leader has lost nothing. If it were distrusted, one power cut would leave no replica to count on, and elect the one that it hit.
func TestAFullLeaderThatMakesWayStaysEligible(t *testing.T) {
	play(t, []int32{1, 2}, func(s stage) {
		record := s.commit()
		fillDisk(s.broker(1), 2*stageLagMs)
		s.block(fetchRequests, 1, 2, forever)
		s.awaitLeader(2)

		s.broker(2).cutPower(nothingUnsynced)
		s.start(2)
		s.awaitLeader(1)
		s.expect(s.holds(1, record), "the full replica has the acknowledged record")
	})
}

func TestAFollowerWaitsAtRotUntilItIsRepaired(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		s.broker(3).kill()
		record := s.commit()
		s.spoil(1, record, true)
		s.block(fetchRequests, 1, 2, forever)
		s.start(3)
		s.runFor(stageLagMs)
		s.expect(s.tally[rotMet] > 0 && s.replicaOn(3).log.End() == record.offset, "the follower has the records before the damage")

		s.mendNetwork()
		s.awaitISR(1, 2, 3)
		s.expect(s.holds(3, record) && s.tally[rotRepaired] == 1, "it has the repaired record")
	})
}

func TestALeaderThatCannotRepairItsRotIsRefilled(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		s.spoil(1, record, false)
		s.consume(s.leader())
		s.leader().host.turn()
		s.consume(s.leader())
		s.awaitLeader(2)
		s.awaitISR(1, 2, 3)
		s.expect(s.holds(1, record) && s.tally[replicaRefilled] == 1, "the former leader has copied the record")
	})
}

// A power cut may leave the inventory as it was before the truncation.
func TestATruncatedLogIsNotTakenForOneThatHasLostRecords(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		s.sever(1, 3, forever)
		orphan := s.write()
		s.await("2 has synced the record", func() bool { return s.broker(2).disk.inventory[0].cached.Synced > orphan.offset })
		s.broker(2).writeBack()
		s.handTo(3)
		s.await("2 has cut its log", func() bool { return !s.holds(2, orphan) })
		s.blackOut()
	})
}

// The replica is emptied without a restart, so its broker's epoch does not tell the fetch from a later one.
func TestALateFetchDoesNotBringARefillingReplicaIntoTheISR(t *testing.T) {
	playDurable(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		s.runFor(fetchWaitMs)
		late := s.replicaOn(3).fetcher.asking
		s.block(fetchRequests, 3, 1, forever)
		s.spoil(3, record, false)
		s.replicaOn(3).abandon()
		s.await("the replica has been emptied", func() bool { return s.tally[replicaRefilled] == 1 })

		leader := s.broker(1).process
		leader.run(func() { late.arrive(leader) })
		s.runFor(heartbeatMs)
		s.expect(!slices.Contains(s.state().ISR, 3), "the empty replica stays out of the ISR")
	})
}

// The gaps have another leader epoch than the lost records, which the inventory on disk must no longer name.
func TestASalvagedReplicaIsNotFoundDamagedAgain(t *testing.T) {
	given := stageSettings()
	given.unclean = true
	playWith(t, given, []int32{1}, func(s stage) {
		s.stopCleanly(1)
		s.start(1)
		s.awaitLeader(1)
		record := s.commit()
		s.stopCleanly(1)
		s.broker(1).loseFolder(0, record.offset)
		s.start(1)
		s.awaitLeader(1)
		s.blackOut()
		s.start(1)
		s.awaitLeader(1)
		s.expect(s.tally[lossFound] == 1 && s.tally[replicaSalvaged] == 1, "the loss is found and dealt with once")
	})
}

// The replica never sees itself in the ISR with a disk that works. It is whole all the same, and the only one that can lead.
func TestAReplicaThatIsSuspendedAsItsRefillEndsIsResumed(t *testing.T) {
	playSick(t, durable, []int32{1, 2}, func(s stage) {
		s.spoil(2, s.commit(), false)
		s.replicaOn(2).abandon()
		s.await("the replica has been emptied", func() bool { return s.tally[replicaRefilled] == 1 })
		s.block(metadataUpdates, controllerNode, 2, forever)
		s.awaitISR(1, 2)
		hangDisk(s.broker(2), stageLagMs)
		s.await("the disk is declared hung", s.replicaOn(2).handle.OnHungDisk)
		s.mendNetwork()
		s.awaitISR(1)

		s.broker(1).kill()
		s.awaitLeader(2)
	})
}

// The file of watermarks may be too high once committed records have been lost. A restart must not make it certain.
func TestAStaleSavedWatermarkDoesNotDisproveALeader(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		s.sever(1, 2, forever)
		s.sever(1, 3, forever)
		orphan := s.write()
		s.broker(1).disk.watermarks[0] = orphan.offset + 1
		s.broker(1).cutPower(func(unsynced int64) int64 { return unsynced })
		s.awaitLeader(2)
		s.start(1)
		s.awaitUnfenced(1)
		s.broker(1).kill()
		s.broker(3).kill()
		s.awaitISR(2)

		s.mendNetwork()
		s.start(1)
		s.await("the follower has cut its log", func() bool { return !s.holds(1, orphan) })
	})
}

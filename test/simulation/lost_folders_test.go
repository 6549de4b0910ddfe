package simulation

import "testing"

func (s stage) stopCleanly(id int32) {
	s.broker(id).process.stop()
	s.await("the broker has stopped", func() bool { return s.broker(id).process == nil && s.quorum.image.Broker(id).Fenced })
}

// A clean stop makes the last leader the first choice, whatever has become of its folder since.
func TestLastLeaderReturnsWithoutItsFolder(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		for _, id := range []int32{3, 2, 1} {
			s.stopCleanly(id)
		}
		s.broker(1).loseFolder(0, 0)
		s.broker(1).start()
		s.awaitUnfenced(1)
		s.expect(s.leaderless(), "the empty replica does not lead")

		s.broker(2).start()
		s.awaitLeader(2)
		s.await("the empty replica has copied the record", func() bool { return s.holds(1, record) })
	})
}

// This is more damage than the bound allows. The replica that had left the ISR first is not eligible, but has every record.
func TestAReplicaThatIsShownToBeCompleteLeadsWhenAllEligibleOnesAreLost(t *testing.T) {
	play(t, []int32{1, 2, 3}, func(s stage) {
		record := s.commit()
		for _, id := range []int32{3, 2, 1} {
			s.stopCleanly(id)
		}
		s.broker(1).loseFolder(0, 0)
		s.broker(2).loseFolder(0, 1)
		for _, b := range s.brokers {
			b.start()
		}
		s.awaitLeader(3)
		s.expect(s.holds(3, record), "the new leader has the acknowledged record")
	})
}

// The controller still takes the wiped broker for its old self when the outage leaves it no other choice.
func TestAWipeDuringAnOutageLeavesACachingPartitionToTheOperator(t *testing.T) {
	play(t, []int32{1, 2}, func(s stage) {
		s.broker(2).kill()
		s.await("the leader is alone", func() bool { return len(s.state().ISR) == 1 })
		s.broker(1).cutPower(nothingUnsynced)
		s.start(1)
		s.await("the last leader is back, and distrusted", func() bool { return s.leaderless() && s.quorum.image.Active(1) })
		s.broker(1).wipe()
		s.blackOut()
		s.start(2)
		s.await("the wiped broker is elected", func() bool { return s.state().Leader == 1 })
		s.start(1)
		s.await("the operator steps in", func() bool { return s.tally[operatorElected] > 0 })
	})
}

package metadata

import (
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// ledger knows what the metadata can only infer: which brokers hold every committed record.
type ledger struct {
	*cluster
	holders []int32
}

// step runs one command, and then lets the leader commit a record if it may.
func (l *ledger) step(mayLose bool, command func()) {
	before := l.partition()
	command()
	p := l.partition()
	if p.Leader != NoLeader && !slices.Contains(l.holders, p.Leader) {
		trusted := slices.Concat(before.ISR, before.ELR, before.Cached)
		if left := without(trusted, without(trusted, l.holders...)...); len(left) > 0 && !mayLose {
			l.t.Fatalf("%s lost records that %v hold, after %s", summary(p), left, summary(before))
		}
		l.holders = []int32{p.Leader}
	}
	if lacking := without(slices.Concat(p.ISR, p.ELR, p.Cached), l.holders...); len(lacking) > 0 {
		l.t.Fatalf("%s trusts %v, which lack records, after %s", summary(p), lacking, summary(before))
	}
	if len(p.ISR) >= l.image.Quorum(&p, l.image.MinISR(l.image.Topic("t"))) {
		l.holders = p.ISR
	}
	l.holders = without(l.holders, without(l.holders, p.Replicas...)...)
	l.checkShape(p)
	l.checkEpochs(before, p)
}

func (l *ledger) checkShape(p Partition) {
	members := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	inactive := without(p.ISR, keep(p.ISR, l.image.Active)...)
	for rule, holds := range map[string]bool{
		"the leader is in the ISR":      slices.Contains(p.ISR, p.Leader) || p.Leader == NoLeader && len(p.ISR) == 0,
		"only replicas are listed":      len(without(slices.Concat(members, p.Failed, p.Adding, p.Removing), p.Replicas...)) == 0,
		"no replica is listed twice":    len(with(nil, members...)) == len(members) && len(with(nil, p.Replicas...)) == len(p.Replicas),
		"the cached are last known":     len(without(p.Cached, p.LastKnownELR...)) == 0,
		"the ISR is active":             len(inactive) == 0 || len(p.ISR) == 1 && !l.image.Broker(p.Leader).Fenced,
		"an active ELR member leads":    p.Leader != NoLeader || !slices.ContainsFunc(p.ELR, l.image.Active),
		"a cancellation has a way back": len(p.Adding) < len(p.Replicas),
	} {
		if !holds {
			l.t.Fatalf("%s on %v breaks the rule that %s", summary(p), p.Replicas, rule)
		}
	}
}

func (l *ledger) checkEpochs(before, p Partition) {
	changed := summary(p) != summary(before) || !slices.Equal(p.Replicas, before.Replicas)
	newEra := p.Leader != before.Leader || len(without(before.Replicas, p.Replicas...)) > 0
	if changed && p.PartitionEpoch != before.PartitionEpoch+1 || newEra != (p.LeaderEpoch > before.LeaderEpoch) {
		l.t.Fatalf("wrong epochs from %+v to %+v", before, p)
	}
}

func TestNoHistoryElectsAReplicaThatLacksRecords(t *testing.T) {
	brokers := rapid.Int32Range(1, 5)
	replicaLists := rapid.SliceOfNDistinct(brokers, 1, 4, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		unclean, replicas := rapid.IntRange(0, 4).Draw(t, "unclean") == 4, replicaLists.Draw(t, "replicas")
		l := &ledger{newCluster(t, rapid.IntRange(1, 3).Draw(t, "minISR"), unclean, replicas...), replicas}
		onBroker := func(command func(int32)) func(*rapid.T) {
			return func(t *rapid.T) { l.step(unclean, func() { command(brokers.Draw(t, "broker")) }) }
		}
		lose := func(id int32) { l.holders = without(l.holders, id) }
		t.Repeat(map[string]func(*rapid.T){
			"fence":                     onBroker(l.fence),
			"level 2":                   func(*rapid.T) { l.step(unclean, func() { l.do(RaiseLevel{Level2}) }) },
			"unfence":                   onBroker(l.unfence),
			"shut down":                 onBroker(l.shutDown),
			"restart":                   onBroker(func(id int32) { l.restart(id, StopClean) }),
			"kill":                      onBroker(func(id int32) { l.restart(id, StopKilled) }),
			"power cut":                 onBroker(func(id int32) { lose(id); l.restart(id, StopUnknown) }),
			"power cut with all synced": onBroker(func(id int32) { l.restart(id, StopUnknown, thePartition) }),
			"wipe": func(t *rapid.T) {
				id := brokers.Draw(t, "broker")
				l.step(unclean, func() { l.fence(id) })
				l.step(unclean, func() { lose(id); l.wipe(id) })
			},
			"fail a disk": onBroker(func(id int32) { lose(id); l.loseReplica(id, false) }),
			"replace a disk": func(t *rapid.T) {
				id := brokers.Draw(t, "broker")
				l.step(unclean, func() { l.restart(id, StopClean) })
				l.step(unclean, func() { lose(id); l.loseReplica(id, true) })
			},
			"unfence all": func(*rapid.T) {
				for id := int32(1); id <= 5; id++ {
					l.step(unclean, func() { l.unfence(id) })
				}
			},
			"change ISR": func(t *rapid.T) {
				p, isr := l.partition(), replicaLists.Draw(t, "isr")
				if p.Leader == NoLeader {
					t.Skip()
				}
				if l.holders = with(l.holders, isr...); rapid.IntRange(0, 4).Draw(t, "resign") < 4 {
					isr = with(isr, p.Leader)
				} else if !slices.Contains(isr, p.Leader) {
					lose(p.Leader)
				}
				l.step(unclean, func() { l.setISR(isr...) })
			},
			"move": func(t *rapid.T) { l.step(unclean, func() { l.move(replicaLists.Draw(t, "target")...) }) },
			"change min ISR": func(t *rapid.T) {
				l.step(unclean, func() { l.setOnTopic(minISRSetting, strconv.Itoa(rapid.IntRange(1, 4).Draw(t, "minISR"))) })
			},
			"default min ISR": func(*rapid.T) { l.step(unclean, func() { l.setOnTopic(minISRSetting, "") }) },
			"cancel":          func(*rapid.T) { l.step(unclean, func() { l.move() }) },
			"elect": func(t *rapid.T) {
				forced := rapid.Bool().Draw(t, "forced")
				l.step(unclean || forced, func() { l.elect(forced) })
			},
		})
	})
}

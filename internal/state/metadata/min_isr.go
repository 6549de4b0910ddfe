package metadata

import "strconv"

// What a topic gets where nobody has said otherwise. With these, one dead disk loses no record and stops no write.
const (
	SafeReplicas = 3
	safeMinISR   = 2
)

// MinISR is a topic's min.insync.replicas. Its default depends on the replica count, which partitions need not share.
type MinISR struct {
	thin, safe int // for fewer than SafeReplicas, and for the others
}

// Of returns the value for a partition with that many replicas. It may exceed their count: see Image.Quorum.
func (m MinISR) Of(replicas int) int {
	if replicas < SafeReplicas {
		return m.thin
	}
	return m.safe
}

// DefaultMinISR returns what holds where min.insync.replicas is set nowhere. Nodes of level 1 take 1 for it,
// and all nodes must agree on when a record is committed.
func (im *Image) DefaultMinISR() MinISR {
	if im.Level() < Level2 {
		return MinISR{thin: 1, safe: 1}
	}
	return MinISR{thin: 1, safe: safeMinISR}
}

// MinISR returns the topic's min.insync.replicas, or else the cluster's, or else the highest among the
// registered brokers. A broker whose settings have none counts with the default.
func (im *Image) MinISR(t *Topic) MinISR {
	if text, set := firstSet(minISRSetting, t.Config, im.BrokerConfig(AllBrokers)); set {
		if n, err := strconv.Atoi(text); err == nil {
			return MinISR{thin: max(n, 1), safe: max(n, 1)}
		}
	}
	highest := MinISR{thin: 1, safe: 1}
	for i := range im.brokers {
		own := im.DefaultMinISR()
		if given := int(im.brokers[i].MinISR); given > 0 {
			own = MinISR{thin: given, safe: given}
		}
		highest = MinISR{thin: max(highest.thin, own.thin), safe: max(highest.safe, own.safe)}
	}
	return highest
}

// Quorum returns the size of ISR that committing a record takes. It is never more than the partition has replicas.
func (im *Image) Quorum(p *Partition, minISR MinISR) int {
	replicas := im.ReplicaCount(p)
	return min(minISR.Of(replicas), replicas)
}

// ReplicaCount returns how many replicas count toward a partition's Quorum. From level 2 on, those that a reassignment brings
// count only once it is complete: they cannot be in the ISR before they have copied the log, and writes would stop until then.
func (im *Image) ReplicaCount(p *Partition) int {
	if im.Level() < Level2 {
		return len(p.Replicas)
	}
	return len(p.Replicas) - len(p.Adding)
}

// DefaultReplicas returns the replica count of a new topic for which none is given. A broker that is down counts,
// so that an outage leaves no thin topics behind.
func (im *Image) DefaultReplicas() int {
	return max(min(SafeReplicas, len(im.UncordonedBrokers())), 1)
}

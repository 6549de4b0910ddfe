package controller

import (
	"slices"

	"millrace/internal/errcode"
	"millrace/internal/metadata"
)

// placer deals partitions to the brokers in turn, going on from topic to topic so that small topics spread too.
type placer struct {
	brokers []metadata.Broker
	turn    int
}

func newPlacer(image *metadata.Image) *placer {
	return &placer{brokers: image.Brokers(), turn: image.PartitionCount()}
}

func (p *placer) place(partitionCount int32, replicationFactor int16) ([]metadata.Partition, error) {
	switch {
	case replicationFactor < 1:
		return nil, errcode.Errorf(errcode.InvalidReplicationFactor,
			"the replication factor is %d; ask for at least 1, or -1 for the default", replicationFactor)
	case partitionCount < 1:
		return nil, errcode.Errorf(errcode.InvalidPartitions,
			"the partition count is %d; ask for at least 1, or -1 for the default", partitionCount)
	case int(replicationFactor) > len(p.brokers):
		return nil, errcode.Errorf(errcode.InvalidReplicationFactor,
			"the replication factor is %d, but the number of brokers is %d", replicationFactor, len(p.brokers))
	}
	partitions := make([]metadata.Partition, partitionCount)
	for i := range partitions {
		replicas := make([]int32, replicationFactor)
		for j := range replicas {
			replicas[j] = p.brokers[(p.turn+j)%len(p.brokers)].ID
		}
		partitions[i] = newPartition(replicas)
		p.turn++
	}
	return partitions, nil
}

func newPartition(replicas []int32) metadata.Partition {
	return metadata.Partition{Leader: replicas[0], Replicas: replicas, ISR: replicas}
}

func placeByHand(image *metadata.Image, spec TopicSpec) ([]metadata.Partition, error) {
	if spec.ReplicationFactor != useDefault || spec.Partitions != useDefault {
		return nil, errcode.Errorf(errcode.InvalidRequest, "with an assignment, the partition count and the replication factor must both be -1")
	}
	partitions := make([]metadata.Partition, len(spec.Assignments))
	for _, a := range spec.Assignments {
		switch first := spec.Assignments[0]; {
		case a.Partition < 0 || int(a.Partition) >= len(partitions):
			return nil, badAssignment("partition %d is assigned, but the numbers must run from 0 to %d", a.Partition, len(partitions)-1)
		case partitions[a.Partition].Replicas != nil:
			return nil, badAssignment("partition %d is assigned twice", a.Partition)
		case len(a.Replicas) == 0:
			return nil, badAssignment("partition %d has no replicas", a.Partition)
		case len(a.Replicas) != len(first.Replicas):
			return nil, badAssignment("partitions %d and %d differ in their number of replicas", first.Partition, a.Partition)
		}
		for i, id := range a.Replicas {
			if image.Broker(id) == nil {
				return nil, badAssignment("partition %d is assigned to broker %d, which is not registered", a.Partition, id)
			}
			if slices.Contains(a.Replicas[:i], id) {
				return nil, badAssignment("partition %d is assigned to broker %d twice", a.Partition, id)
			}
		}
		partitions[a.Partition] = newPartition(slices.Clone(a.Replicas))
	}
	return partitions, nil
}

func badAssignment(format string, args ...any) error {
	return errcode.Errorf(errcode.InvalidReplicaAssignment, format, args...)
}

package controller

import (
	"context"

	"millrace/internal/state/metadata"
)

// SuspendReplicas takes some of this broker's replicas out of service or, with resume, puts them back. It returns once the
// cache shows that. It needs feature level 2.
func (s *Session) SuspendReplicas(ctx context.Context, partitions []metadata.PartitionID, resume bool) error {
	self := metadata.Member{ID: s.options.NodeID, Epoch: s.Epoch()}
	return proposeInChunks(ctx, s.quorum, partitions, maxReplicasPerCommand, func(some []metadata.PartitionID) metadata.Command {
		return metadata.SuspendReplicas{Broker: self, Resume: resume, Partitions: some}
	})
}

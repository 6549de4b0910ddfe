package controller

import (
	"context"
	"slices"

	"millrace/internal/state/metadata"
)

// SuspendReplicas takes some of this broker's replicas out of service or, with resume, puts them back. It returns once the
// cache shows that. It needs feature level 2.
func (s *Session) SuspendReplicas(ctx context.Context, partitions []metadata.PartitionID, resume bool) error {
	const maxPerCommand = 10_000
	self := metadata.Member{ID: s.options.NodeID, Epoch: s.Epoch()}
	for some := range slices.Chunk(partitions, maxPerCommand) {
		if _, err := s.quorum.propose(ctx, metadata.SuspendReplicas{Broker: self, Resume: resume, Partitions: some}); err != nil {
			return err
		}
	}
	return nil
}

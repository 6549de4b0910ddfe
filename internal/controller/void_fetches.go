package controller

import (
	"context"
	"slices"

	"millrace/internal/state/metadata"
)

// VoidFetches proposes that command, in parts if it is large, and returns once the cache shows it. It needs feature level 2.
func (s *Session) VoidFetches(ctx context.Context, command metadata.VoidFetches) error {
	const maxPerCommand = 10_000
	for some := range slices.Chunk(command.Partitions, maxPerCommand) {
		if _, err := s.quorum.propose(ctx, metadata.VoidFetches{Partitions: some}); err != nil {
			return err
		}
	}
	return nil
}

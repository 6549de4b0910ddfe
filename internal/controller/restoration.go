package controller

import (
	"context"

	"millrace/internal/state/metadata"
)

// ReportHoldings says which replicas this broker had when the quorum was rebuilt, and returns once the cache shows it.
// peers are the brokers that it knew of.
func (s *Session) ReportHoldings(ctx context.Context, peers []int32, topics []metadata.Holding) error {
	report := metadata.ReportHoldings{Broker: metadata.Member{ID: s.options.NodeID, Epoch: s.Epoch()}, Peers: peers, Topics: topics}
	return s.quorum.waitFor(ctx, func(ctx context.Context) error {
		_, err := s.quorum.propose(ctx, report)
		return err
	})
}

// AwaitImage returns the first image that meets a condition. An error says that ctx has ended.
func (m *MetadataCache) AwaitImage(ctx context.Context, condition func(*metadata.Image) bool) (*metadata.Image, error) {
	s, err := m.await(ctx, condition)
	return s.image, err
}

// FinishRestoration lets retention and compaction go on after the quorum was rebuilt. An error is an *errcode.Error.
func (a *Admin) FinishRestoration(ctx context.Context, validateOnly bool) error {
	if validateOnly {
		image := a.metadata.Image()
		_, outcome := image.Apply(image.Index(), metadata.FinishRestoration{})
		return outcome.Errors[0]
	}
	result, err := a.quorum.propose(ctx, metadata.FinishRestoration{})
	if err != nil {
		return err
	}
	return result.Errors[0]
}

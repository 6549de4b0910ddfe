package api

import "millrace/server/internal/catalog"

// FollowSizeLimits lets through the largest batch that a topic of the next snapshot allows, and returns the size of request
// that this takes. The limits are the same for all connections, since a request's topics are unknown until it has arrived.
func (s *Service) FollowSizeLimits(previous, next *catalog.Snapshot) (maxRequestBytes int) {
	for before, after := range next.ChangesSince(previous) {
		hasNewLimit := after != nil && (before == nil || before.Settings.MaxMessageBytes != after.Settings.MaxMessageBytes)
		if hasNewLimit {
			s.warnIfBatchesCannotFit(after)
		}
	}
	limits := s.Settings.SizeLimits(next.LargestBytes())
	s.codecs.maxInflatedBytes.Store(int64(limits.InflatedBytes))
	return limits.RequestBytes
}

// warnIfBatchesCannotFit does not stop the node, as a stored limit can only be lowered while it runs.
func (s *Service) warnIfBatchesCannotFit(t *catalog.Topic) {
	if err := s.Settings.CheckTopicFits(&t.Settings); err != nil {
		s.Logger.Warn("this node cannot take the largest batches that a topic allows", "topic", t.Name, "max.message.bytes", err.Error())
	}
}

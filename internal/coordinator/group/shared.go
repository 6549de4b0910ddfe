package group

import (
	"log/slog"
	"sync/atomic"

	"millrace/internal/auth/access"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
)

// Shared is what the machines of one broker share. It is safe for concurrent use.
type Shared struct {
	settings config.Groups
	logger   *slog.Logger
	latest   atomic.Pointer[view]
	budget   budget
}

// view is the metadata, with counters that tell a machine which work it can skip.
type view struct {
	*metadata.Image
	rules          *access.Rules // decide which topics a regular expression may match
	topicChanges   int           // rises when a topic comes, goes or grows, or the rules change
	topicDeletions int
}

// NewShared returns a Shared that knows of no topic yet.
func NewShared(settings config.Groups, logger *slog.Logger) *Shared {
	c := &Shared{settings: settings, logger: logger}
	c.budget.limits = amounts{settings.MaxGroups, settings.MaxMemberBytes, settings.MaxOffsetBytes}
	c.latest.Store(&view{Image: &metadata.Image{}, rules: &access.Rules{}})
	return c
}

// SetImage takes new metadata, which each machine sees at its next Refresh. Calls must not overlap.
// A machine drops the offsets of topics that it does not know, so this must come before the
// leaderships of the same image are taken up.
func (c *Shared) SetImage(image *metadata.Image, rules *access.Rules) {
	next := *c.latest.Load()
	changed, deleted := rules != next.rules, false
	for before, after := range image.TopicsChangedSince(next.Image) {
		deleted = deleted || after == nil
		changed = changed || deleted || before == nil || len(after.Partitions) != len(before.Partitions)
	}
	if changed {
		next.topicChanges++
	}
	if deleted {
		next.topicDeletions++
	}
	next.Image, next.rules = image, rules
	c.latest.Store(&next)
}

// Image returns the metadata that was set last.
func (c *Shared) Image() *metadata.Image { return c.latest.Load().Image }

package controller

import (
	"context"
	"sync/atomic"

	"millrace/internal/controller/quorum"
	"millrace/internal/state/metadata"
	"millrace/internal/sys/nudge"
)

// MetadataCache is this node's copy of the cluster's metadata. Any goroutine may read it, and only the stateMachine changes it.
type MetadataCache struct {
	current atomic.Pointer[state]
	changed chan struct{}
}

func newMetadataCache() *MetadataCache {
	m := &MetadataCache{changed: make(chan struct{}, 1)}
	m.current.Store(&state{image: &metadata.Image{}, replaced: make(chan struct{})})
	return m
}

// Image returns the metadata without taking a lock. It shows every change whose call on this node has returned.
func (m *MetadataCache) Image() *metadata.Image { return m.current.Load().image }

// Changed is signalled after each new image. It has one consumer.
func (m *MetadataCache) Changed() <-chan struct{} { return m.changed }

// AwaitLevel returns once the cluster has reached a level. An error says that ctx has ended.
func (m *MetadataCache) AwaitLevel(ctx context.Context, level metadata.Level) error {
	_, err := m.await(ctx, func(image *metadata.Image) bool { return image.Level() >= level })
	return err
}

func (m *MetadataCache) publish(next state) {
	next.replaced = make(chan struct{})
	close(m.current.Swap(&next).replaced)
	nudge.Send(m.changed)
}

// await returns the first state whose image meets the condition.
func (m *MetadataCache) await(ctx context.Context, condition func(*metadata.Image) bool) (*state, error) {
	for {
		s := m.current.Load()
		if condition(s.image) {
			return s, nil
		}
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return s, quorum.TimedOut(ctx)
		}
	}
}

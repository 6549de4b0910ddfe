package server

import (
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"millrace/internal/config"
	"millrace/internal/sys/memory"
	"millrace/internal/transport/certs"
)

// StartWithHandlers is Start with any number of pinned threads, which share the CPUs that there are.
func StartWithHandlers(ctx context.Context, c Config, handlers int) (*Broker, error) {
	settings, notices, err := config.Load(config.Sources{Overrides: c.Settings, MemoryBytes: memory.Available()}, certs.Check)
	if err != nil {
		return nil, err
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	for cpu := 0; len(settings.EngineCPUs) < handlers; cpu = (cpu + 1) % 1024 {
		if allowed.IsSet(cpu) {
			settings.EngineCPUs = append(settings.EngineCPUs, cpu)
		}
	}
	return startWith(ctx, settings, notices, c.Logger)
}

// Jam stops a pinned thread and fills its ring, until resume.
func (b *Broker) Jam(number int) (resume func()) {
	handler, stopped, resumed := b.role.processors[number].handler, make(chan struct{}), make(chan struct{})
	handler.Post(func() {
		close(stopped)
		<-resumed
	})
	<-stopped
	var isOver atomic.Bool
	go func() {
		for !isOver.Load() {
			handler.Post(func() {})
		}
	}()
	return func() {
		isOver.Store(true)
		close(resumed)
	}
}

// IsCongested reports whether a pinned thread has found another's ring full.
func (b *Broker) IsCongested(number int) bool {
	p, answer := b.role.processors[number], make(chan bool, 1)
	p.handler.Post(func() { answer <- p.pinned.Congested() })
	return <-answer
}

// HandlerOf returns the number of the thread that owns a partition.
func (b *Broker) HandlerOf(topic string, index int32) int {
	partition, _ := b.role.catalog.Current().ByName(topic).Replica(index, false)
	return partition.Handler().Number()
}

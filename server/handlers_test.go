package server

import (
	"context"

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

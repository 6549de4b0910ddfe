package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A chore is work whose later steps would hide the loss of an earlier one. So it rests from a power cut until its audit.
type chore interface {
	// step makes one change. After an error, the change may or may not have been made.
	step(ctx context.Context, client *kgo.Client) error
	// audit compares what the cluster serves with what the steps were told.
	audit(c *cluster, found findings)
	// finish requires that the work has had its effect on the disks.
	finish(c *cluster)
}

// A shift does each chore on a goroutine and a client of its own. Until its end, nothing else may touch the chores.
type shift struct {
	cluster *cluster
	chores  []chore
	end     func() // may be called again

	mu       sync.Mutex
	steps    []int   // that succeeded, by chore
	setbacks []error // the latest of each chore
}

func (c *cluster) startShift(chores []chore) *shift {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	var workers sync.WaitGroup
	s := &shift{cluster: c, chores: chores, steps: make([]int, len(chores)), setbacks: make([]error, len(chores))}
	s.end = func() {
		cancel()
		workers.Wait()
	}
	for i := range chores {
		client, err := kgo.NewClient(append(c.clientOptions(),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(time.Second))...)
		must(c.t, err)
		workers.Go(func() { s.work(ctx, i, client) })
		workers.Go(func() {
			<-ctx.Done()
			client.Close() // Nothing else makes it give up a record that it has sent.
		})
	}
	return s
}

func (s *shift) work(ctx context.Context, chore int, client *kgo.Client) {
	for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
		err := s.chores[chore].step(ctx, client)
		s.mu.Lock()
		if err == nil {
			s.steps[chore]++
		} else {
			s.setbacks[chore] = err
		}
		s.mu.Unlock()
	}
}

// awaitProgress waits until each chore has made more steps.
func (s *shift) awaitProgress() {
	s.cluster.t.Helper()
	s.mu.Lock()
	wanted := collect(s.steps, func(steps int) int { return steps + 3 })
	s.mu.Unlock()
	await(s.cluster.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for i, steps := range s.steps {
			if steps < wanted[i] {
				return fmt.Errorf("%T is stuck after %d steps; its last error was %w", s.chores[i], steps, s.setbacks[i])
			}
		}
		return nil
	})
}

package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/internal/kafka/scrubbing"
)

// WhileScrubbing starts a pass of millrace's scrubber for the time of some work. It returns how much was read meanwhile,
// once the pass has ended, and fails if that was before the work.
func (c *Cluster) WhileScrubbing(ctx context.Context, work func() error) (readBytes int64, err error) {
	before, _, err := c.askScrubbers(ctx, scrubbing.StartTag)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, running, err := c.askScrubbers(ctx, scrubbing.ShowTag)
	if err == nil && !running {
		return 0, errors.New("the scrubber ran out of data before the round had ended")
	}
	for running && err == nil {
		if err = sleep(ctx, 100*time.Millisecond); err == nil {
			_, running, err = c.askScrubbers(ctx, scrubbing.ShowTag)
		}
	}
	return after - before, err
}

func (c *Cluster) askScrubbers(ctx context.Context, tag scrubbing.Tag) (readBytes int64, running bool, _ error) {
	ids, err := c.brokerIDs(ctx)
	if err != nil {
		return 0, false, err
	}
	for _, id := range ids {
		var folders []scrubbing.Folder
		response, err := scrubbing.NewRequest(tag, nil).RequestWith(ctx, c.client.Broker(int(id)))
		if err == nil {
			err = errors.Join(kerr.ErrorForCode(response.ErrorCode), scrubbing.ReadAnswer(response, &folders))
		}
		if err != nil {
			return 0, false, fmt.Errorf("ask the scrubber of broker %d: %w", id, err)
		}
		for _, f := range folders {
			readBytes, running = readBytes+f.ReadBytes, running || f.Running
		}
	}
	return readBytes, running, nil
}

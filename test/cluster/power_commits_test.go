package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
)

// commits is the chore of committing and deleting the offsets of many groups in one partition.
type commits struct {
	topic   string
	offsets registers // by group
	last    int64
}

func newCommits(topic kafkatest.Topic) *commits {
	return &commits{topic: topic.Name, offsets: registers{}}
}

func (c *commits) step(ctx context.Context, client *kgo.Client) (err error) {
	group := fmt.Sprint("group-", rand.IntN(30))
	if rand.IntN(5) == 0 {
		err = c.remove(ctx, kadm.NewClient(client), group)
	} else {
		err = c.commit(ctx, kadm.NewClient(client), group)
	}
	if err == nil {
		c.offsets.confirm(group)
	}
	return err
}

func (c *commits) commit(ctx context.Context, admin *kadm.Client, group string) error {
	c.last++
	c.offsets.attempt(group, fmt.Sprint(c.last))
	var offsets kadm.Offsets
	// The metadata fills segments, so that the offsets topic is compacted too.
	offsets.Add(kadm.Offset{Topic: c.topic, At: c.last, LeaderEpoch: -1, Metadata: strings.Repeat("m", 4000)})
	return admin.CommitAllOffsets(ctx, group, offsets)
}

func (c *commits) remove(ctx context.Context, admin *kadm.Client, group string) error {
	c.offsets.attempt(group, deleted)
	results, err := admin.DeleteOffsets(ctx, group, kadm.TopicsSet{c.topic: {0: {}}})
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil
	}
	return cmp.Or(err, results.Error())
}

func (c *commits) audit(cl *cluster, found findings) {
	cl.t.Helper()
	client := cl.newClient()
	defer client.Close()
	present := map[string]string{}
	await(cl.t, func() error {
		clear(present)
		for group, result := range kadm.NewClient(client).FetchManyOffsets(cl.t.Context(), slices.Collect(maps.Keys(c.offsets))...) {
			if err := cmp.Or(result.Err, result.Fetched.Error()); err != nil {
				return fmt.Errorf("offsets of %s: %w", group, err)
			}
			if offset, ok := result.Fetched.Lookup(c.topic, 0); ok {
				present[group] = fmt.Sprint(offset.At)
			}
		}
		return nil
	})
	c.offsets.audit(present, lostOffset, found)
}

func (*commits) finish(*cluster) {}

package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/perf/internal/host"
)

var errRebalanced = errors.New("a group rebalanced after it had been stable")

// goClients are franz-go clients in this process.
type goClients struct {
	app       *RunningApplication
	producers []*kgo.Client
	consumers []*kgo.Client
	polling   sync.WaitGroup
	alarm     alarm

	failed context.Context // its cause is the first thing that went wrong
	fail   context.CancelCauseFunc

	mutex    sync.Mutex // guards the rest
	owned    []int      // how many partitions each consumer has
	isStable bool       // from then on a rebalance is a failure
	script   *script
	start    time.Time
	awaited  int           // acknowledgements and deliveries
	finished chan struct{} // closed when none is awaited
}

func startGoClients(ctx context.Context, app *RunningApplication) (_ clients, err error) {
	c := &goClients{app: app, owned: make([]int, app.Groups*app.Members), script: &script{}}
	c.failed, c.fail = context.WithCancelCause(context.Background())
	c.alarm, err = newAlarm()
	if err != nil {
		return nil, err
	}
	err = c.connect()
	if err == nil {
		err = retry(ctx, 2*patience, func(err error) bool { return errors.Is(err, errUnstable) }, c.checkStable)
	}
	if err != nil {
		_ = c.close() // it would repeat the error
		return nil, err
	}
	return c, nil
}

func (c *goClients) connect() error {
	topic := c.app.topic
	seed := kgo.SeedBrokers(topic.partitions[0].addr)
	for range c.app.Producers {
		producer, err := kgo.NewClient(seed, kgo.DefaultProduceTopic(topic.Name),
			kgo.ProducerLinger(linger), kgo.ProducerBatchCompression(kgo.NoCompression()))
		if err != nil {
			return err
		}
		c.producers = append(c.producers, producer)
	}
	for member := range c.owned {
		group := member / c.app.Members
		consumer, err := kgo.NewClient(seed, kgo.ConsumeTopics(topic.Name), kgo.ConsumerGroup(c.app.groupNames()[group]),
			kgo.OnPartitionsAssigned(c.onRebalance(member, +1)), kgo.OnPartitionsRevoked(c.onRebalance(member, -1)))
		if err != nil {
			return err
		}
		c.consumers = append(c.consumers, consumer)
		c.polling.Go(func() { c.poll(consumer, group) })
	}
	return nil
}

func (c *goClients) onRebalance(member, sign int) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.owned[member] += sign * len(changed[c.app.topic.Name])
		if c.isStable {
			c.fail(errRebalanced)
		}
	}
}

// checkStable wants every member to have a partition, and every partition to have a member in each group.
func (c *goClients) checkStable(context.Context) error {
	if err := context.Cause(c.failed); err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	total := 0
	for _, count := range c.owned {
		total += count
	}
	if slices.Contains(c.owned, 0) || total != c.app.Groups*len(c.app.topic.partitions) {
		return errUnstable
	}
	c.isStable = true
	return nil
}

func (c *goClients) poll(consumer *kgo.Client, group int) {
	for {
		fetches := consumer.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		err := fetches.Err()
		if err == nil {
			err = c.receive(fetches, group)
		}
		if err != nil {
			c.fail(fmt.Errorf("group %d: %w", group, err))
			return
		}
	}
}

func (c *goClients) receive(fetches kgo.Fetches, group int) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Since(c.start)
	for record := range fetches.RecordsAll() {
		number, err := c.app.records.numberOf(record)
		if err == nil {
			err = c.script.deliver(group, number, record.Partition, delivery{At: now, Offset: record.Offset})
		}
		if err != nil {
			return fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
		}
		c.countDown()
	}
	return nil
}

func (c *goClients) onAcknowledged(_ *kgo.Record, err error) {
	if err != nil {
		c.fail(fmt.Errorf("produce: %w", err))
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.countDown()
}

// countDown wants the mutex held.
func (c *goClients) countDown() {
	c.awaited--
	if c.awaited == 0 {
		close(c.finished)
	}
}

func (c *goClients) prepare(next *script) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.script, c.awaited, c.finished = next, len(next.sends)*(1+c.app.Groups), make(chan struct{})
	return context.Cause(c.failed)
}

func (c *goClients) play(ctx context.Context) error {
	c.mutex.Lock()
	c.start = time.Now()
	c.mutex.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, c.script.timeLimit(), errUndelivered)
	defer cancel()
	defer context.AfterFunc(c.failed, cancel)()
	if err := c.sendAll(ctx); err != nil {
		return cmp.Or(context.Cause(c.failed), err)
	}
	select {
	case <-c.finished:
	case <-ctx.Done():
	}
	return cmp.Or(context.Cause(c.failed), context.Cause(ctx))
}

func (c *goClients) sendAll(ctx context.Context) error {
	format, onAcknowledged := c.app.records, c.onAcknowledged
	for i, send := range c.script.sends {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if early := send.Due - time.Since(c.start); early > 0 {
			if err := c.alarm.sleep(max(early, shortestNap)); err != nil {
				return err
			}
		}
		c.script.sentAt[i] = time.Since(c.start)
		record := &kgo.Record{Key: format.keys[send.Partition], Value: format.value(c.script.first + int64(i))}
		c.producers[send.Producer].Produce(ctx, record, onAcknowledged)
	}
	return nil
}

// collect has nothing to fetch, as these clients write into the script itself.
func (c *goClients) collect() error { return context.Cause(c.failed) }

func (c *goClients) pid() int { return host.Self }

func (c *goClients) close() error {
	err := context.Cause(c.failed) // before leaving counts as a rebalance
	var closing sync.WaitGroup
	for _, client := range slices.Concat(c.producers, c.consumers) {
		closing.Go(client.Close)
	}
	closing.Wait()
	c.polling.Wait()
	c.alarm.close()
	return err
}

// collectRarely lets the heap grow until restore is called. The clients allocate for each record, and on their one
// core each collection delays some.
func collectRarely() (restore func()) {
	const growthPercent = 800
	before := debug.SetGCPercent(growthPercent)
	return func() { debug.SetGCPercent(before) }
}

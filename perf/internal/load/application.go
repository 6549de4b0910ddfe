package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/perf/internal/host"
)

const (
	// linger is the one producer setting that an Application gives, besides turning compression off.
	linger = 5 * time.Millisecond
	// shortestNap keeps a high rate from spending the generator's core on waking up.
	shortestNap = 200 * time.Microsecond
)

var (
	errUnstable    = errors.New("the groups have not shared out the partitions")
	errUndelivered = errors.New("some records were not acknowledged, or did not reach every group")
)

// Application is an open loop of stock clients: producers of keyed records, and consumer groups that commit on their
// own. A load fails unless every record reaches every group once, intact and in its producer's order.
type Application struct {
	Producers       int
	Groups, Members int // each group has that many members
	ValueSize       int // at least 8, for the record's number
	Replicated      bool
	// Java, if set, runs a source file with Kafka's jars. The clients are then Kafka's own, and otherwise franz-go's.
	Java func(ctx context.Context, source string) *exec.Cmd
}

// clients are an Application's producers and consumers in one client library.
type clients interface {
	// prepare takes the next script, so that play has nothing to do but send.
	prepare(*script) error
	// play returns once every record is acknowledged and has reached every group.
	play(context.Context) error
	// collect completes the script's outcome.
	collect() error
	// pid is the clients' process, which may be host.Self.
	pid() int
	// close leaves the groups, and reports whatever has gone wrong since the last script.
	close() error
}

// RunningApplication has its clients connected and its groups stable. Between rounds they only poll and heartbeat.
type RunningApplication struct {
	Application
	topic   *Topic
	records recordFormat
	clients clients
	random  *rand.Rand // seeded, so that all brokers get the same kind of traffic
	sent    int64      // records so far, which is the number of the next
}

// Start connects the clients to a new topic. When it returns, each producer has written to each partition.
func (a Application) Start(ctx context.Context, topic *Topic) (_ *RunningApplication, err error) {
	r := &RunningApplication{
		Application: a,
		topic:       topic,
		records:     newRecordFormat(len(topic.partitions), a.ValueSize),
		random:      rand.New(rand.NewPCG(1, 1)),
	}
	if err := r.awaitCoordinators(ctx); err != nil {
		return nil, fmt.Errorf("wait for the group coordinators: %w", err)
	}
	startClients := startGoClients
	if a.Java != nil {
		startClients = startJavaClients
	}
	r.clients, err = startClients(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("start the clients: %w", err)
	}
	if err := r.greet(ctx, len(topic.partitions)); err != nil {
		return nil, errors.Join(err, r.Close(ctx))
	}
	return r, nil
}

func (r *RunningApplication) groupNames() (names []string) {
	for group := range r.Groups {
		names = append(names, fmt.Sprint(r.topic.Name, "-", group))
	}
	return names
}

// awaitCoordinators has the offsets topic made first. Members that had to wait for it would back off and join one by
// one, with a rebalance for each.
func (r *RunningApplication) awaitCoordinators(ctx context.Context) error {
	return retry(ctx, 2*patience, kerr.IsRetriable, func(ctx context.Context) error {
		request := kmsg.NewPtrDescribeGroupsRequest()
		request.Groups = r.groupNames()
		response, err := request.RequestWith(ctx, r.topic.cluster.client)
		for i := 0; err == nil && i < len(response.Groups); i++ {
			err = groupError(response.Groups[i].ErrorCode)
		}
		return err
	})
}

// groupError takes it for no error that there is no such group.
func groupError(code int16) error {
	if code == kerr.GroupIDNotFound.Code {
		return nil
	}
	return kerr.ErrorForCode(code)
}

// greet has each producer write to the first partitions, outside any measurement.
func (r *RunningApplication) greet(ctx context.Context, partitions int) error {
	greeting := r.newScript(everyPair(r.Producers, partitions))
	if err := r.clients.prepare(greeting); err != nil {
		return err
	}
	if err := r.clients.play(ctx); err != nil {
		return err
	}
	return r.verify(ctx, greeting)
}

// Run sends rate records a second, each from a random producer to a random partition at a random moment.
func (r *RunningApplication) Run(ctx context.Context, rate int, window Window) (Sample, error) {
	// Clients drop the connections that have been idle for long. The first partitions have all the leaders among them.
	if err := r.greet(ctx, len(r.topic.byLeader())); err != nil {
		return Sample{}, err
	}
	count := max(1, min(int64(window.Duration.Seconds()*float64(rate)), window.MaxBytes/int64(r.ValueSize)))
	span := time.Duration(count) * time.Second / time.Duration(rate)
	round := r.newScript(atRandom(r.random, int(count), span, r.Producers, len(r.topic.partitions)))
	if err := r.clients.prepare(round); err != nil {
		return Sample{}, err
	}
	sample, err := r.measure(ctx, window)
	if err == nil {
		err = r.verify(ctx, round)
	}
	if err == nil && r.Replicated {
		err = r.topic.checkReplicas(ctx)
	}
	if err != nil {
		return Sample{}, err
	}
	sample.Batches, sample.Bytes, sample.Deliveries = count, count*int64(r.ValueSize), count*int64(r.Groups)
	sample.Latency, sample.SendLag, err = round.latencies()
	return sample, err
}

func (r *RunningApplication) measure(ctx context.Context, window Window) (Sample, error) {
	defer collectRarely()()
	window.generatorPID = r.clients.pid()
	switchesBefore := host.ContextSwitches(window.BrokerPIDs)
	sample, err := window.measure(func(time.Time) error { return r.clients.play(ctx) })
	sample.BrokerSwitches = max(0, host.ContextSwitches(window.BrokerPIDs)-switchesBefore)
	return sample, err
}

// verify checks the order of a script that has been played, and that the topic holds no more than was sent.
func (r *RunningApplication) verify(ctx context.Context, played *script) error {
	if err := r.clients.collect(); err != nil {
		return err
	}
	if err := played.checkOrder(); err != nil {
		return err
	}
	for _, send := range played.sends {
		r.topic.partitions[send.Partition].records++
	}
	return r.topic.verify(ctx)
}

// PID returns the process of the clients, which may be host.Self.
func (r *RunningApplication) PID() int { return r.clients.pid() }

// Written returns the bytes of all the values so far.
func (r *RunningApplication) Written() int64 { return r.sent * int64(r.ValueSize) }

// Close ends the clients and deletes their groups, even if the context has been cancelled.
func (r *RunningApplication) Close(ctx context.Context) error {
	if err := r.clients.close(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	request := kmsg.NewPtrDeleteGroupsRequest()
	request.Groups = r.groupNames()
	response, err := request.RequestWith(ctx, r.topic.cluster.client)
	for i := 0; err == nil && i < len(response.Groups); i++ {
		err = groupError(response.Groups[i].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("delete the groups: %w", err)
	}
	return nil
}

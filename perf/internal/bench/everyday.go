package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
	"millrace/perf/internal/report"
)

const (
	recordCost     = "broker CPU, µs/record"
	recordSwitches = "broker context switches/record"

	clientsBound = "The clients used over 90% of their core in at least one run, so part of this latency is their wait for it."

	// commitInterval is that of both client libraries. A group's members commit at nearly the same moment.
	commitInterval = 5 * time.Second
)

// library is a Kafka client library.
type library string

const (
	franzGo    library = "franz-go"
	javaClient library = "Java client"
)

// everydayLoad is what an application with stock clients asks of a broker.
type everydayLoad struct {
	load.Application
	client     library
	partitions int
	rate       int // records a second, of all the producers together
	rushRate   int // the same, while a JIT compiler is to be warmed
}

func servicesLoad() everydayLoad {
	return everydayLoad{
		Application: load.Application{Producers: 100, Groups: 2, Members: 5, ValueSize: 500},
		partitions:  50, rate: 1000, rushRate: 3000,
	}
}

func pipelineLoad() everydayLoad {
	return everydayLoad{
		Application: load.Application{Producers: 4, Groups: 1, Members: 4, ValueSize: 1024},
		partitions:  100, rate: 20_000, rushRate: 20_000,
	}
}

func replicatedServicesLoad() everydayLoad {
	return everydayLoad{
		Application: load.Application{Producers: 30, Groups: 1, Members: 6, ValueSize: 500, Replicated: true},
		partitions:  48, rate: 200, rushRate: 1000,
	}
}

func services(client library) Workload {
	return servicesLoad().workload(client, "services", "Services: 100 producers, 1,000 records/s, 2 groups", 6)
}

func pipeline(client library) Workload {
	return pipelineLoad().workload(client, "pipeline", "Pipeline: 4 producers, 20,000 records/s of 1 KiB", 5)
}

func replicatedServices(client library) Workload {
	return replicatedServicesLoad().workload(client, "services-replicated", "Replicated services: 3 brokers, 30 producers, 200 records/s", 9)
}

// workload has the goal that Kafka takes cachingRatio times the CPU of a millrace with write.caching=true.
func (l everydayLoad) workload(client library, name, title string, cachingRatio float64) Workload {
	l.client = client
	w := Workload{
		Name:    name,
		title:   title + ", " + string(client),
		figures: everydayFigures,
		stage:   l.stage,
		method: method{
			goals:        []goal{{measure: recordCost, ratio: cachingRatio}, {measure: p99, ratio: 3}},
			durableGoals: []goal{{measure: recordCost, ratio: 3}, {measure: p99, ratio: 3}},
		},
	}
	if client == javaClient {
		w.Name, w.javaTools = name+"-java", true
	}
	if l.Replicated {
		w.Needs = AnyCluster
	}
	return w
}

func (l everydayLoad) stage(ctx context.Context, s *session, use func(round) error) error {
	if l.client == javaClient {
		l.Java = s.kafka.SteadyCommand
	}
	deployed := &deployment{everydayLoad: l, session: s}
	at := func(rate int) round {
		return func(duration time.Duration) (load.Sample, error) { return deployed.run(ctx, rate, duration) }
	}
	s.rush, s.period = at(l.rushRate), commitInterval
	err := deployed.start(ctx)
	if err == nil {
		err = use(at(l.rate))
	}
	return errors.Join(err, deployed.stop(ctx))
}

// deployment is an everyday load's topic and clients. They serve round after round, until the next would take the
// topic past the plan's byte limit.
type deployment struct {
	everydayLoad
	session *session

	topic  *load.Topic              // nil while stopped
	app    *load.RunningApplication // likewise
	isUsed bool                     // by a round
}

func (d *deployment) start(ctx context.Context) (err error) {
	create := d.session.cluster.CreateTopic
	if d.Replicated {
		create = d.session.cluster.CreateReplicatedTopic
	}
	d.topic, err = create(ctx, d.partitions)
	if err != nil {
		return err
	}
	d.app, err = d.Start(ctx, d.topic)
	if err == nil {
		d.session.clientPID = d.app.PID()
	}
	return err
}

// renew replaces the topic and the clients, and warms the new ones up.
func (d *deployment) renew(ctx context.Context, warmUp load.Window) error {
	if err := d.stop(ctx); err != nil {
		return err
	}
	if err := d.start(ctx); err != nil {
		return err
	}
	_, err := d.app.Run(ctx, d.rate, warmUp)
	return err
}

func (d *deployment) run(ctx context.Context, rate int, duration time.Duration) (load.Sample, error) {
	window := d.session.window(duration)
	coming := int64(duration.Seconds() * float64(rate*d.ValueSize))
	if d.isUsed && d.app.Written()+coming > window.MaxBytes {
		warmUp := load.Window{Duration: min(longRound, duration), MaxBytes: window.MaxBytes / 10}
		if err := d.renew(ctx, warmUp); err != nil {
			return load.Sample{}, err
		}
	}
	window.MaxBytes = max(window.MaxBytes-d.app.Written(), window.MaxBytes/2) // the greeting alone may fill a small limit
	if err := d.session.writeBack(); err != nil {
		return load.Sample{}, err
	}
	d.isUsed = true
	return d.app.Run(ctx, rate, window)
}

func (d *deployment) stop(ctx context.Context) (err error) {
	if d.app != nil {
		err = d.app.Close(ctx)
	}
	if d.topic != nil {
		err = errors.Join(err, d.session.dropTopic(ctx, d.topic))
	}
	d.app, d.topic, d.isUsed = nil, nil, false
	d.session.clientPID = host.Self
	return err
}

// everydayFigures leads with the cost, as the rate is given.
func everydayFigures(s load.Sample) []report.Figure {
	records, generatorShare := float64(s.Batches), s.GeneratorCPU.Seconds()/s.Elapsed.Seconds()
	latencies := []report.Figure{latencyFigure(s, 50), latencyFigure(s, 99)}
	if generatorShare > saturated {
		for i := range latencies {
			latencies[i].Caveats = append(latencies[i].Caveats, clientsBound)
		}
	}
	figures := slices.Concat(
		brokerFigures(s, figure(recordCost, report.Lower, microseconds(s.BrokerCPU)/records)),
		latencies,
		[]report.Figure{figure("records/s delivered", report.Neutral, perSecond(s))})
	if s.BrokerSwitches > 0 {
		figures = append(figures, figure(recordSwitches, report.Neutral, float64(s.BrokerSwitches)/records))
	}
	return append(figures, figure("generator busy, % of a core", report.Neutral, 100*generatorShare), generatorLag(s))
}

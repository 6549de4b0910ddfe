package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"millrace/internal/launch/brokerproc"
	"millrace/perf/internal/admin"
	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
)

// rebalanceDelay is shortened for all, as a new group would otherwise wait for 6 s before anything can be measured.
const rebalanceDelay = "group.initial.rebalance.delay.ms"

// participant is a broker or cluster that is up.
type participant struct {
	target   Target
	standIn  *Workload    // what it runs in place of the workload, if it is no broker
	threads  *threadPools // nil unless it is a Kafka whose threads may be tuned
	caveats  []string     // for all its figures
	cleanups []func() error
}

// startParticipant starts a contender as a workload wants it, with its files under parent.
func startParticipant(ctx context.Context, parent string, contender Contender, w Workload) (_ *participant, err error) {
	e := &participant{}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("%s: %w", contender.Name(), err), e.close())
		}
	}()
	if err := e.makeDir(parent); err != nil {
		return nil, err
	}
	site := Site{Dir: e.target.DataDir, Settings: map[string]string{rebalanceDelay: "500"}}
	if w.TLS {
		site.Settings, e.target.tls, err = prepareTLS(site.Dir)
		if err != nil {
			return nil, err
		}
	}
	if w.own != nil {
		maps.Copy(site.Settings, w.own.settings)
		site.Wrapper = e.limitMemory(w.own.memoryLimit)
	}
	if err := host.WriteBack(site.Dir); err != nil { // or the start's own syncs would wait for the last turn's pages
		return nil, err
	}
	processes, err := e.start(ctx, contender, site, w.Needs)
	if err != nil {
		return nil, err
	}
	e.target.Name, e.target.Addr = contender.Name(), processes[0].Addr
	if w.TLS {
		e.target.Addr = processes[0].TLSAddr
	}
	kafka, isKafka := contender.(Kafka)
	if isKafka {
		e.target.isKafka = true
		e.threads = tunablePools(kafka.over(site.Settings), len(kafka.CPUs))
	}
	for _, process := range processes {
		e.target.PIDs = append(e.target.PIDs, process.PID)
		if !isKafka {
			e.target.Admin = append(e.target.Admin, admin.Endpoint{URL: "http://" + process.SpareAddr})
		}
	}
	return e, nil
}

func (e *participant) makeDir(parent string) error {
	dir, err := os.MkdirTemp(parent, "broker-")
	if err == nil {
		e.target.DataDir = dir
		e.cleanups = append(e.cleanups, func() error { return os.RemoveAll(dir) })
	}
	return err
}

func (e *participant) limitMemory(limit int64) (wrapper []string) {
	if limit == 0 {
		return nil
	}
	group, err := host.NewMemoryGroup(limit)
	if err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			err = cause // without the random name, so that all runs share a footnote
		}
		e.caveats = append(e.caveats, fmt.Sprintf("No cgroup could be made (%v), so nothing bounded the page cache.", err))
		return nil
	}
	e.cleanups = append(e.cleanups, group.Remove)
	return group.Wrapper()
}

// start arranges for a kill at the end, as an orderly stop would spend minutes on data that is about to be removed.
func (e *participant) start(ctx context.Context, contender Contender, site Site, needs Needs) (_ []*brokerproc.Process, err error) {
	if needs == OneBroker {
		e.target.process, err = contender.Start(ctx, site)
		if err != nil {
			return nil, err
		}
		e.cleanups = append(e.cleanups, func() error { return e.target.process.Kill() }) // it may be a successor by then
		return []*brokerproc.Process{e.target.process}, nil
	}
	cluster, err := contender.StartCluster(ctx, site, load.Replicas)
	if err != nil {
		return nil, err
	}
	e.target.nodes, e.cleanups = cluster, append(e.cleanups, cluster.Close)
	return cluster.Running(), nil
}

func (e *participant) close() (err error) {
	for _, cleanup := range slices.Backward(e.cleanups) {
		err = errors.Join(err, cleanup())
	}
	e.cleanups = nil
	return err
}

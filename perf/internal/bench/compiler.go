package bench

import (
	"errors"
	"slices"

	"millrace/perf/internal/host"
	"millrace/perf/internal/load"
)

// withCompilersApart runs a warm-up with Kafka's JIT compiler on the generator's CPUs. Among the threads of a busy
// broker the compiler gets about a fifth of a core, and that is what makes a warm-up long.
func (s *session) withCompilersApart(warmUp func() error) error {
	if !s.target.isKafka || len(s.plan.BrokerCPUs) == 0 {
		return warmUp()
	}
	generatorCPUs, err := host.AllowedCPUs()
	if err != nil {
		return err
	}
	moveTo := func(cpus []int) (err error) {
		for _, pid := range s.target.PIDs {
			err = errors.Join(err, host.MoveCompilers(pid, cpus))
		}
		return err
	}
	err = moveTo(generatorCPUs)
	if err == nil {
		err = warmUp()
	}
	return errors.Join(err, moveTo(s.plan.BrokerCPUs))
}

// withoutCompiler leaves out the CPU time of a JIT compiler, which a broker that has run for days no longer spends.
func withoutCompiler(sample load.Sample) load.Sample {
	if sample.CompilerCPU < sample.BrokerCPU {
		sample.BrokerCPU -= sample.CompilerCPU
	}
	sample.CompilerCPU = 0
	sample.Parts = slices.Clone(sample.Parts)
	for i, part := range sample.Parts {
		sample.Parts[i] = withoutCompiler(part)
	}
	return sample
}

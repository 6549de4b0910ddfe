package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"millrace/perf/internal/admin"
	"millrace/perf/internal/profiles"
)

var unfitForFileName = regexp.MustCompile(`[^a-z0-9_]+`)

// profile loads the broker in a run of its own, so that the profiler's cost is in no figure.
func (s *session) profile(ctx context.Context) error {
	if len(s.target.Admin) == 0 {
		return nil
	}
	if s.round == nil {
		s.column.Note = "This workload has no steady load, so no profile was taken."
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var cpu [][]byte
	captured := make(chan error, 1)
	go func() {
		var err error
		cpu, err = admin.CPUProfiles(ctx, s.target.Admin, s.plan.Duration)
		captured <- err
	}()
	for len(captured) == 0 {
		if _, err := s.runRound("profiling", min(s.plan.Duration, 2*time.Second)); err != nil {
			return err
		}
	}
	heap, err := admin.HeapProfiles(ctx, s.target.Admin)
	if err := errors.Join(<-captured, err); err != nil {
		return err
	}
	name := s.workload.Name + " " + s.target.Name
	if part := s.plan.part(s.workload); part > 0 {
		name = fmt.Sprint(s.workload.Name, " ", part+1, " ", s.target.Name)
	}
	stem := filepath.Join(s.plan.ProfileDir, strings.Trim(unfitForFileName.ReplaceAllString(strings.ToLower(name), "-"), "-"))
	s.column.Profiles = []string{stem + ".cpu.pprof", stem + ".heap.pprof"}
	return errors.Join(profiles.Save(s.column.Profiles[0], cpu), profiles.Save(s.column.Profiles[1], heap))
}

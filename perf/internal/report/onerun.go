package report

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

var commitHash = regexp.MustCompile(`^[0-9a-f]{40,64}$`)

// Run returns the setup of the one run of one commit that all the results are of, or else an error.
func (r Results) Run() (Setup, error) {
	if len(r) == 0 {
		return Setup{}, errors.New("there are no results")
	}
	first := r[0]
	for _, result := range r {
		setup := result.Setup
		isSameRun := setup.Started.Equal(first.Setup.Started) && setup.Hardware == first.Setup.Hardware && setup.Versions == first.Setup.Versions
		switch {
		case !commitHash.MatchString(setup.Commit):
			return Setup{}, fmt.Errorf("%q was not measured on a clean checkout of a known commit", result.Workload)
		case setup.Commit != first.Setup.Commit:
			return Setup{}, fmt.Errorf("%q and %q are of different commits", first.Workload, result.Workload)
		case !isSameRun:
			return Setup{}, fmt.Errorf("%q and %q are of different runs", first.Workload, result.Workload)
		}
	}
	return first.Setup, nil
}

// ShortCommit abbreviates a hash.
func ShortCommit(hash string) string { return hash[:min(len(hash), 12)] }

// provenance says which run the results are of, and which of them were measured after its end.
func (r Results) provenance() string {
	run := r[0].Setup
	text := fmt.Sprintf("This is one run of commit `%s`, on %s.\n%s\n%s\n",
		ShortCommit(run.Commit), run.Started.Format(time.DateOnly), Text(run.Hardware), Text(run.Versions))
	var resumed []string
	for _, result := range r {
		if later := result.Setup.Resumed; later != nil {
			resumed = append(resumed, fmt.Sprintf("%s (%s, at commit %s)", result.Workload, later.At.Format(time.DateOnly), ShortCommit(later.Commit)))
		}
	}
	if len(resumed) > 0 {
		text += "The run was resumed, with the broker's source unchanged, for " + Text(strings.Join(slices.Compact(resumed), ", ")) + ".\n"
	}
	return text
}

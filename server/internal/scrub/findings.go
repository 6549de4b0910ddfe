package scrub

import (
	"errors"
	"os"
	"slices"
	"time"

	"millrace/engine"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/storage/logformat"
)

// maxFindings bounds those of one folder. Those that need nobody's attention go first.
const maxFindings = 1000

// newFinding returns one that is Waiting.
func newFinding(p *engine.Partition, file string, from, to int64, problem string) scrubbing.Finding {
	return scrubbing.Finding{Topic: p.Topic(), Partition: p.ID().Partition, File: file, From: from, To: to, Problem: problem, Outcome: scrubbing.Waiting}
}

func isOf(finding scrubbing.Finding, p *engine.Partition) bool {
	return replicaName{finding.Topic, finding.Partition} == nameOf(p)
}

func isOpen(finding scrubbing.Finding) bool {
	return finding.Outcome == scrubbing.Waiting || finding.Outcome == scrubbing.Differs
}

// note records a finding with an outcome, in the place of an open one for the same damage. It logs what is new.
func (f *folder) note(finding scrubbing.Finding, outcome scrubbing.Outcome, detail string) {
	finding.Time, finding.Outcome, finding.Detail = time.Now(), outcome, detail
	f.mu.Lock()
	findings := f.state.Findings
	i := slices.IndexFunc(findings, func(earlier scrubbing.Finding) bool {
		sameFile := earlier.Topic == finding.Topic && earlier.Partition == finding.Partition && earlier.File == finding.File
		sameOffsets := earlier.From == finding.From || earlier.From < finding.To && finding.From < earlier.To
		return isOpen(earlier) && sameFile && sameOffsets
	})
	saysNothingNew := i >= 0 && findings[i].Outcome == outcome && (detail == "" || detail == findings[i].Detail)
	if saysNothingNew {
		f.mu.Unlock()
		return
	}
	if i >= 0 {
		findings = slices.Delete(findings, i, i+1)
	} else {
		f.found++
	}
	if outcome == scrubbing.Repaired {
		f.repaired++
	}
	f.state.Findings, f.unsaved = bounded(append(findings, finding)), true
	f.mu.Unlock()
	f.log(finding)
}

func bounded(findings []scrubbing.Finding) []scrubbing.Finding {
	if len(findings) <= maxFindings {
		return findings
	}
	oldest := max(slices.IndexFunc(findings, func(finding scrubbing.Finding) bool {
		return finding.Outcome == scrubbing.Repaired || finding.Outcome == scrubbing.Gone
	}), 0)
	return slices.Delete(findings, oldest, oldest+1)
}

func (f *folder) log(finding scrubbing.Finding) {
	logger := f.Logger.With("partition", logformat.FolderName(finding.Topic, finding.Partition), "file", finding.File)
	if offsets := finding.Offsets(); offsets != "" {
		logger = logger.With("offsets", offsets)
	}
	switch {
	case finding.Outcome == scrubbing.Repaired:
		logger.Info("repaired damage", "how", finding.Detail)
	case finding.Outcome == scrubbing.Unreadable:
		logger.Error("records are unreadable on every replica; consumers skip them", "kept", finding.Kept)
	case finding.Outcome == scrubbing.Differs:
		logger.Error("replicas differ, and no majority says which is right", "detail", finding.Detail)
	case finding.Outcome == scrubbing.Gone:
		logger.Info("damage has left the log", "how", finding.Detail)
	case finding.Detail == "":
		logger.Warn("found damage", "problem", finding.Problem)
	default:
		logger.Error("cannot repair damage yet; its readers wait", "reason", finding.Detail)
	}
}

// noteWaiting gives an outcome to the findings of a segment that are still Waiting, and returns how many there were.
func (f *folder) noteWaiting(s suspect, outcome scrubbing.Outcome, detail string) (count int) {
	for _, finding := range f.status().Findings {
		base, isSegments := logformat.SegmentOf(finding.File)
		if finding.Outcome == scrubbing.Waiting && isOf(finding, s.partition) && isSegments && base == s.base {
			f.note(finding, outcome, detail)
			count++
		}
	}
	return count
}

// forgetOutdated is for the start of a pass, which finds differences again. An operator dismisses unreadable records by removing their file.
func (f *folder) forgetOutdated() {
	dismissed := make(map[string]bool)
	for _, finding := range f.status().Findings {
		if finding.Outcome == scrubbing.Unreadable {
			_, err := os.Stat(finding.Kept)
			dismissed[finding.Kept] = errors.Is(err, os.ErrNotExist)
		}
	}
	f.update(func(s *state) {
		s.Findings = slices.DeleteFunc(s.Findings, func(finding scrubbing.Finding) bool {
			_, isSegments := logformat.SegmentOf(finding.File)
			isFoundAgain := finding.Outcome == scrubbing.Differs || finding.Outcome == scrubbing.Waiting && !isSegments
			return isFoundAgain || dismissed[finding.Kept]
		})
	})
}

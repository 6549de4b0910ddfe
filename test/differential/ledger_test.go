//go:build interop

package differential

import (
	"regexp"
	"slices"
	"strings"
)

// An intendedDifference excuses mismatches. All but the reason are patterns for a whole text, in which *
// stands for anything and | separates alternatives.
type intendedDifference struct {
	reason                      string
	scenario, path, kafka, ours string
	// consequences are paths that may have any values, but only in a scenario where the difference occurs.
	consequences string
}

func (d intendedDifference) describes(m mismatch) bool {
	return matches(d.scenario, m.scenario) && matches(d.kafka, m.kafka) && matches(d.ours, m.ours) && matches(d.path, m.path)
}

var (
	wildcards        = strings.NewReplacer(`\*`, `.*`, `\|`, `|`)
	compiledPatterns = map[string]*regexp.Regexp{}
)

func matches(pattern, text string) bool {
	if compiledPatterns[pattern] == nil {
		compiledPatterns[pattern] = regexp.MustCompile("^(?:" + wildcards.Replace(regexp.QuoteMeta(pattern)) + ")$")
	}
	return compiledPatterns[pattern].MatchString(text)
}

// A ledger notes which intended differences have occurred.
type ledger struct {
	intended []intendedDifference
	occurred map[intendedDifference]bool
}

func newLedger(intended []intendedDifference) *ledger {
	return &ledger{intended: intended, occurred: map[intendedDifference]bool{}}
}

// unexplained returns those of one scenario's mismatches that no intended difference excuses.
func (l *ledger) unexplained(mismatches []mismatch) []mismatch {
	left := slices.Clone(mismatches)
	for _, d := range l.intended {
		if slices.ContainsFunc(mismatches, d.describes) {
			l.occurred[d] = true
			left = slices.DeleteFunc(left, func(m mismatch) bool { return d.describes(m) || matches(d.consequences, m.path) })
		}
	}
	return left
}

func (l *ledger) unused() []intendedDifference {
	return slices.DeleteFunc(slices.Clone(l.intended), func(d intendedDifference) bool { return l.occurred[d] })
}

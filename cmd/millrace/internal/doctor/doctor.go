// Package doctor judges whether a host suits a node, and says what to change.
//
// It reports on the process that runs it, whose user, limits and CPUs may differ from a service's.
package doctor

import (
	"errors"
	"fmt"
	"log/slog"

	"millrace/internal/config"
	"millrace/internal/transport/certs"
)

// Status says how much a finding matters.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Warning Status = "warning" // the node runs, but slower or less safely than it could
	Problem Status = "problem" // the node will not start, or will fail under load
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Examine checks the settings and the certificates, and then the host against them. It leaves no file behind.
func Examine(sources config.Sources) []Finding {
	settings, notices, err := config.Load(sources, certs.Check)
	var findings []Finding
	problems, _ := errors.AsType[config.Problems](err)
	for _, problem := range problems {
		findings = append(findings, Finding{Check: "settings", Status: Problem, Detail: problem.Error()})
	}
	if err == nil {
		findings = append(findings, Finding{Check: "settings", Status: OK, Detail: "valid"})
	}
	for _, notice := range notices {
		if notice.Level >= slog.LevelWarn {
			findings = append(findings, Finding{Check: "settings", Status: Warning, Detail: notice.Message})
		}
	}
	if err != nil {
		return findings
	}
	if settings.IsBroker {
		findings = append(findings, examineHost().judge(settings)...)
		findings = append(findings, judgeReplicas(settings))
	}
	return append(findings, judgeFolders(examineFolders(settings))...)
}

func gibibytes(bytes int64) string { return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30)) }

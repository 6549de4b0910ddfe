//go:build interop

package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An oddity is a named change to a plain request.
type oddity[R any] struct {
	name string
	edit func(*R)
}

// oddRequests makes a scenario of each oddity. If afterwards is not nil, it shows what the request has done.
func oddRequests[R any](plain func(*probe) *R, afterwards func(*probe), oddities []oddity[R]) (scenarios []scenario) {
	for _, odd := range oddities {
		scenarios = append(scenarios, scenario{odd.name, func(p *probe) {
			p.ask("request", any(with(plain(p), odd.edit)).(kmsg.Request))
			if afterwards != nil {
				afterwards(p)
			}
		}})
	}
	return scenarios
}

func twice[T any](list []T) []T { return slices.Repeat(list, 2) }

package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"millrace/perf/internal/mockbroker"
)

// mockNodes records the faults, and makes the mock react to them.
type mockNodes struct {
	broker       *mockbroker.Broker
	pauseElects  bool
	faultsInTurn []string
}

func (m *mockNodes) record(fault string, id int32) error {
	m.faultsInTurn = append(m.faultsInTurn, fmt.Sprint(fault, " ", id))
	return nil
}

func (m *mockNodes) Pause(_ context.Context, id int32, _ time.Duration) error {
	if m.pauseElects {
		m.broker.Fence(id)
		m.broker.Unfence(id)
	}
	return m.record("pause", id)
}

func (m *mockNodes) Kill(id int32) error {
	m.broker.Fence(id)
	return m.record("kill", id)
}

func (m *mockNodes) Start(_ context.Context, id int32) error {
	m.broker.Unfence(id)
	return m.record("start", id)
}

func TestFailoverPicksVictimsByRoleAndCountsElections(t *testing.T) {
	for _, c := range []struct {
		pauseElects bool
		faults      string
		epochs      []float64
	}{
		{false, "pause 2, pause 1, kill 2, start 2, kill 1", []float64{0, 0, 0, 0}},
		{true, "pause 2, pause 1, kill 1, start 1, kill 2", []float64{1, 0, 1, 1}}, // the quorum's lead moves to 2
	} {
		nodes := &mockNodes{broker: mockbroker.Start(t, 3, nil), pauseElects: c.pauseElects}
		plan := briefPlan(1)
		plan.Workloads = []Workload{failover()}
		column, err := plan.Load(t.Context(), Target{Addr: nodes.broker.Addr(), nodes: nodes})
		if faults := strings.Join(nodes.faultsInTurn, ", "); err != nil || faults != c.faults {
			t.Fatalf("got %v after %s", err, faults)
		}
		var values []float64
		for _, figure := range column.Figures {
			values = append(values, figure.Value)
		}
		if len(values) != 6 || !slices.Equal(values[:4], c.epochs) || slices.Contains(values[4:], 0) {
			t.Errorf("got %+v", column.Figures)
		}
	}
}

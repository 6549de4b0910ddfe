package bench

import (
	"log/slog"
	"maps"
	"os"
	"testing"

	"millrace/server"
)

func TestTLSWorkloadsLoadARealBroker(t *testing.T) {
	settings, client, err := prepareTLS(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	maps.Copy(settings, map[string]string{"listeners": "SSL://127.0.0.1:0", "log.dirs": t.TempDir(), "admin.listener": ""})
	broker, err := server.Start(server.Config{Settings: settings, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close() //nolint:errcheck // the load has checked its answers
	plan := briefPlan(1)
	plan.Workloads = []Workload{overTLS(bulkProduce(512)), overTLS(bulkFetch())}
	column, err := plan.Load(t.Context(), Target{Addr: broker.Addr(), PIDs: []int{os.Getpid()}, tls: client})
	rates := 0
	for _, figure := range column.Figures {
		if figure.Measure == "MiB/s" && figure.Value > 0 {
			rates++
		}
	}
	if err != nil || rates != len(plan.Workloads) {
		t.Errorf("got %v and %v", err, column.Figures)
	}
}

package perf

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/pprof"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"millrace/perf/internal/mockbroker"
)

const adminToken = "open-sesame"

// startAdmin serves this process's profiles, and a CPU time that rises by a second with each look.
func startAdmin(t *testing.T) string {
	t.Helper()
	var seconds atomic.Int64
	routes := http.NewServeMux()
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total %d.5\n", seconds.Add(1))
	})
	routes.Handle("/moved", http.RedirectHandler("/metrics", http.StatusFound))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+adminToken {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestRunComparesBrokersByAddressAndProfilesThem(t *testing.T) {
	dir := t.TempDir()
	options := briefOptions("")
	options.Workloads, options.ProfileDir, options.JSON = []string{"small"}, filepath.Join(dir, "profiles"), filepath.Join(dir, "results.json")
	options.Brokers = []Broker{
		{Name: "blind", Bootstrap: mockbroker.Start(t, 1, nil).Addr()},
		{Name: "../seen|", Bootstrap: mockbroker.Start(t, 1, nil).Addr(), AdminURLs: []string{startAdmin(t)}, Token: adminToken},
	}
	var text strings.Builder
	if err := Run(t.Context(), &text, options); err != nil {
		t.Fatal(err)
	}
	cpu, heap := filepath.Join(options.ProfileDir, "small-seen.cpu.pprof"), filepath.Join(options.ProfileDir, "small-seen.heap.pprof")
	merged := filepath.Join(dir, "default.pgo")
	if err := MergeProfiles(&text, merged, []string{cpu, cpu}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`\| blind \| \.\./seen\\\| \| Ratio`, `requests/s .*x\*\* \|`, `broker CPU[^|]*\|  \| [\d.,]+`, "blind: only rates",
		`cpu.pprof: [\d.]+ s of CPU time`, `heap.pprof: [\d.]+ MiB in use`, `default.pgo: [\d.]+ s of CPU time`, `% \| kernel, from `,
	} {
		if !regexp.MustCompile(want).MatchString(text.String()) {
			t.Errorf("want %s in\n%s", want, text.String())
		}
	}
	if saved, err := os.ReadFile(options.JSON); err != nil || strings.Contains(string(saved)+text.String(), adminToken) {
		t.Errorf("the token shows, or %v", err)
	}
	for _, source := range []string{heap, options.JSON} {
		if err := MergeProfiles(io.Discard, merged, []string{source}); err == nil || !strings.Contains(err.Error(), source) {
			t.Errorf("%s as a CPU profile: got %v", source, err)
		}
	}
}

func TestRunChecksItsURLsBeforeAnyLoad(t *testing.T) {
	mock, url := mockbroker.Start(t, 1, nil), startAdmin(t)
	for want, broker := range map[string]Broker{
		"401 Unauthorized":     {AdminURLs: []string{url}},
		"302 Found":            {MetricsURLs: []string{url + "/moved"}, Token: adminToken},
		"gives no process_cpu": {MetricsURLs: []string{url + "/debug/pprof/"}, Token: adminToken},
		"named twice":          {AdminURLs: []string{url, url}, Token: adminToken},
		"is not a URL":         {AdminURLs: []string{strings.TrimPrefix(url, "http://")}},
		"me:xxxxx@":            {AdminURLs: []string{strings.Replace(url, "//", "//me:secret@", 1)}},
		"only one kind":        {MetricsURLs: []string{url}, PIDs: []int{os.Getpid()}},
	} {
		options := briefOptions("")
		broker.Bootstrap = mock.Addr()
		options.Brokers = []Broker{broker}
		if err := Run(t.Context(), io.Discard, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

package test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"testing"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestProfilesLabelEachHandler(t *testing.T) {
	cpus := harness.AllowedCPUs(t)
	cpus = cpus[:min(2, len(cpus))]
	harness.OnEachBackend(t, func(t *testing.T, backend harness.Backend) {
		cpuList := fmt.Sprint("engine.cpus=", cpus[0])
		if len(cpus) > 1 {
			cpuList += fmt.Sprint(",", cpus[1])
		}
		broker := harness.Standalone(t, backend.Setting(), cpuList, "admin.listener="+harness.AnyPort).Start(t)
		label := regexp.MustCompile(`labels: .*"handler":"([^"]+)"`)
		kafkatest.Eventually(t, "the goroutine profile has one label for each CPU", func() bool {
			handlers := map[string]bool{}
			for _, match := range label.FindAllStringSubmatch(get(t, "http://"+broker.AdminAddr+"/debug/pprof/goroutine?debug=1"), -1) {
				handlers[match[1]] = true
			}
			return len(handlers) == len(cpus)
		})
	})
}

func get(t *testing.T, url string) string {
	t.Helper()
	response, err := (&http.Client{Timeout: kafkatest.Patience}).Get(url)
	must(t, err)
	defer response.Body.Close() //nolint:errcheck // only read
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v", url, response.Status, err)
	}
	return string(body)
}

package report

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

// oneRun has an everyday load, a row with a floor, one that is judged against the disk, and one about growth.
func oneRun() Results {
	setup := Setup{Started: time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC), Hardware: "A box.", Versions: "New.", Commit: strings.Repeat("a", 40)}
	result := func(workload string, rows []Row, values map[string][]float64, goals ...Goal) Result {
		r := Result{Workload: workload, Setup: setup, Goals: goals}
		for _, name := range []string{string(Kafka), string(Durable), string(Caching), "Yardstick"} {
			c := Column{Name: name, Role: Role(name)}
			for i, value := range values[name] {
				c.Add(Figure{Row: rows[i], Value: value})
			}
			r.Columns = append(r.Columns, c)
		}
		return r
	}
	return Results{
		result("services", []Row{{"S", recordCost, Lower}, {"S", tailLatency, Lower}},
			map[string][]float64{"kafka": {100, 90}, "durable": {25, 45}, "caching": {20, 10}},
			Goal{Measure: recordCost, Ratio: 3, Of: "durable"}, Goal{Measure: tailLatency, Ratio: 3, Of: "durable"},
			Goal{Measure: recordCost, Ratio: 6, Of: "caching"}, Goal{Measure: tailLatency, Ratio: 3, Of: "caching"}),
		result("small-serial", []Row{{"O", requestCost, Lower}},
			map[string][]float64{"kafka": {20}, "durable": {40}, "caching": {5}, "Yardstick": {4.5}},
			Goal{Measure: requestCost, Ratio: 5, Of: "caching", Floor: "Yardstick", NearFloor: 1.2}),
		result("produce-16k", []Row{{"B", "MiB/s", Higher}, {"B", byteCost, Lower}},
			map[string][]float64{"kafka": {300, 3}, "durable": {250, 2}, "caching": {900, 1}, "Yardstick": {500}},
			Goal{Measure: "MiB/s", Ratio: 0.8, Of: "durable", Against: "Yardstick"}, Goal{Measure: byteCost, Ratio: 2, Of: "caching"}),
		result("idle-partitions", []Row{{"I", costGrowth, Neutral}},
			map[string][]float64{"durable": {1.25}, "caching": {2}},
			Goal{Measure: costGrowth, Below: 1.5, Of: "durable"}, Goal{Measure: costGrowth, Below: 1.5, Of: "caching"}),
	}
}

func TestPublishedViewsGiveBothModesWithTheirVerdicts(t *testing.T) {
	for view, want := range map[string]string{
		"overview services small-serial produce-16k fetch": `| Services, franz-go | **4.00x** | 3x, met | 2.00x, **short** | **5.00x** | 6x, **short** | 9.00x, met |
| Small requests, one at a time | **0.500x** |  |  | **4.00x** | 5x, met by the floor |  |
| Bulk produce, 16 KiB batches | **1.50x** | 80% of the yardstick, **short** (50%) |  | **3.00x** | 2x, met |  |
| Bulk fetch | not measured |  |  | not measured |  |  |
`,
		"summary services":       "| Services, franz-go | 4.00x | 2.00x | 5.00x | 9.00x |\n",
		"growth idle-partitions": "| **1.25x** | under 1.5x, met | **2.00x** | under 1.5x, **short** |\n",
		"run":                    "This is one run of commit `aaaaaaaaaaaa`, on 2030-01-02.\nA box.\nNew.\n",
	} {
		arguments := strings.Fields(view)
		if got, err := (document{}).publishedView(arguments[0], "r.json", oneRun(), arguments[1:]); err != nil || !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %v and\n%s", view, err, got)
		}
	}
	chart := oneRun().overviewChart(Comparisons)
	if err := xml.Unmarshal(chart, new(struct{})); err != nil || !strings.Contains(string(chart), ">5.00x, short<") || strings.Contains(string(chart), "Inf") {
		t.Errorf("got %v and\n%s", err, chart)
	}
}

func TestPublishedViewsRefuseAllButOneRunOfOneCommit(t *testing.T) {
	for _, c := range []struct {
		want  string
		spoil func(*Setup)
	}{
		{"known commit", func(s *Setup) { s.Commit = "" }},
		{"known commit", func(s *Setup) { s.Commit += "+dirty" }},
		{"different commits", func(s *Setup) { s.Commit = strings.Repeat("b", 40) }},
		{"different runs", func(s *Setup) { s.Started = s.Started.Add(time.Hour) }},
		{"different runs", func(s *Setup) { s.Hardware = "Another box." }},
	} {
		results := oneRun()
		c.spoil(&results[2].Setup)
		for _, view := range publishedViews {
			if _, err := (document{}).publishedView(view, "r.json", results, nil); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want an error with %q", view, err, c.want)
			}
		}
	}
}

func TestARowThatWasMeasuredLaterIsNamed(t *testing.T) {
	results := oneRun()
	results[1].Setup.Resumed = &Resumption{At: results[1].Setup.Started, Commit: strings.Repeat("b", 40)}
	got, err := document{}.publishedView("run", "r.json", results, nil)
	if err != nil || !strings.Contains(got, "for small-serial (2030-01-02, at commit bbbbbbbbbbbb).") {
		t.Errorf("got %v and\n%s", err, got)
	}
}

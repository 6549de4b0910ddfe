package report

import (
	"encoding/xml"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func column(name string, figures ...Figure) Column {
	c := Column{Name: name}
	for _, figure := range figures {
		c.Add(figure)
	}
	return c
}

func sampleResults() Results {
	rate, cost, drift := Row{"Small", "requests/s", Higher}, Row{"Small", "µs", Lower}, Row{"Small", "drift", Lower}
	broker, disk := Row{"Small", "broker busy, % of a core", Neutral}, Row{"Small", "disk busy, % of the time", Neutral}
	bulk := Row{"Bulk <&>", "MiB/s", Higher}
	old := column("old", Figure{rate, 3000, nil}, Figure{cost, 10, nil}, Figure{broker, 99, nil}, Figure{rate, 1000, nil}, Figure{rate, 1500, nil})
	old.Note = "Tuned."
	floor := column("floor", Figure{bulk, 900, nil})
	floor.Floor = true
	return Results{{
		Workload: "small",
		Setup:    Setup{Hardware: "A box.", Method: []string{"Slowly."}},
		Goals:    []Goal{{Measure: "requests/s", Ratio: 3}, {Measure: "µs", Ratio: 2}, {Measure: "drift", Below: 1.5}, {Measure: "absent", Ratio: 2}},
		Columns: []Column{old, column("new",
			Figure{rate, 4000, []string{"Capped."}}, Figure{cost, 20, nil}, Figure{cost, math.Inf(1), nil}, Figure{broker, 50, nil}, Figure{disk, 7, nil},
			Figure{drift, 1.25, nil}, Figure{rate, 5000, []string{"Capped."}})},
	}, {
		Workload: "bulk",
		Setup:    Setup{Hardware: "A box."},
		Goals:    []Goal{{Measure: "MiB/s", Ratio: 1.3}},
		Columns:  []Column{column("old", Figure{bulk, 500, nil}), column("new", Figure{bulk, 600, nil}), floor},
	}}
}

func TestMarkdownGivesGoalsMediansSpreadsRatiosAndCaveats(t *testing.T) {
	want := `| Workload | Measure | old | new | Ratio | Target | Result |
|---|---|--:|--:|--:|--:|--:|
| Small | requests/s | 1,500 (1,000–3,000) [1] | 4,500 (4,000–5,000) [2] | **3.00x** | 3x | met |
|  | µs | 10.0 | 20.0 | **0.500x** | 2x | **lost** |
|  | drift |  | 1.25 |  | under 1.5 | met |
| small | absent |  |  |  | 2x | **not measured** |
| Bulk &lt;&> | MiB/s | 500 | 600 | **1.20x** | 1.3x | **short** |

1. Tuned.
2. Capped.

| Workload | Measure | old | new | Ratio | floor |
|---|---|--:|--:|--:|--:|
| Small | requests/s | 1,500 (1,000–3,000) [1] | 4,500 (4,000–5,000) [2] | **3.00x** |  |
|  | µs | 10.0 | 20.0 | **0.500x** |  |
|  | drift |  | 1.25 |  |  |
|  | % busy: broker / disk | 99 / – | 50 / 7 |  |  |
| Bulk &lt;&> | MiB/s | 500 | 600 | **1.20x** | 900 |

1. Tuned.
2. Capped.

- A box.
- Slowly. (For small.)
`
	if got := sampleResults().Markdown(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestEachColumnIsJudgedByItsOwnGoalsAndBaselines(t *testing.T) {
	rate := Row{"Bulk", "MiB/s", Higher}
	at := func(name string, value float64) Column { return column(name, Figure{rate, value, nil}) }
	results := Results{{
		Goals: []Goal{
			{Measure: "MiB/s", Ratio: 0.8, Of: "safe", Against: "disk"},
			{Measure: "MiB/s", Ratio: 2, Of: "fast"},
			{Measure: "MiB/s", Ratio: 1, Of: "safe", Against: "absent"},
		},
		Columns: []Column{at("old", 100), at("safe", 300), at("fast", 500), at("disk", 400)},
	}}
	want := `| Workload | Measure | disk | safe | Ratio | Target | Result |
|---|---|--:|--:|--:|--:|--:|
| Bulk | MiB/s, against disk | 400 | 300 | **0.750x** | 0.8x | **short** |
|  | MiB/s, against absent |  | 300 |  | 1x | **not measured** |

| Workload | Measure | old | fast | Ratio | Target | Result |
|---|---|--:|--:|--:|--:|--:|
| Bulk | MiB/s | 100 | 500 | **5.00x** | 2x | met |
`
	if got := results.goalsTable(); got != want {
		t.Errorf("got\n%s", got)
	}
	if chart := string(results.GoalsChart()); !strings.Contains(chart, "safe is than disk.") || !strings.Contains(chart, "fast is than old.") {
		t.Errorf("got\n%s", chart)
	}
}

func TestAGoalIsMetByItsRatioOrNearItsFloor(t *testing.T) {
	cost := Row{"Small", "µs", Lower}
	at := func(name string, value float64) Column { return column(name, Figure{cost, value, nil}) }
	for _, c := range []struct {
		ours  float64
		floor Column
		want  string
	}{
		{20, at("floor", 10), "met"},
		{30, at("floor", 26), "met by the floor (1.15x its cost)"},
		{30, at("floor", 24), "short"},
		{30, at("another", 30), "short"},
	} {
		result := Result{
			Goals:   []Goal{{Measure: "µs", Ratio: 5, Floor: "floor", NearFloor: 1.2}},
			Columns: []Column{at("old", 100), at("new", c.ours), c.floor},
		}
		if got := result.verdicts()[0].outcome(); got != c.want {
			t.Errorf("%v beside %+v: got %q", c.ours, c.floor, got)
		}
	}
}

func TestANewerResultReplacesOnlyItsOwnWorkload(t *testing.T) {
	file, old := filepath.Join(t.TempDir(), "results.json"), sampleResults()
	again, second := Result{Workload: "small", Columns: []Column{{Name: "again"}}}, Result{Workload: "small", Part: 1, Columns: []Column{{Name: "second"}}}
	if err := old.Merge([]string{"small", "bulk"}, second, again).Save(file); err != nil {
		t.Fatal(err)
	}
	if got, err := Read(file); err != nil || !reflect.DeepEqual(got, Results{again, second, old[1]}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReadRefusesOtherFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "other.json")
	for _, text := range []string{"", "# Notes", "{}", `{"version":2}`, `{"version":1,"results":[{}]}`} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(file); err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestChartsAreWellFormedAndShowWhatFellShort(t *testing.T) {
	for want, chart := range map[string][]byte{
		"0.500x, lost (target 2x)":           sampleResults().GoalsChart(),
		"Bulk <&>: MiB/s (higher is better)": sampleResults().FiguresChart(),
	} {
		found := false
		for decoder := xml.NewDecoder(strings.NewReader(string(chart))); ; {
			token, err := decoder.Token()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			text, isText := token.(xml.CharData)
			found = found || isText && string(text) == want
		}
		if !found || strings.Contains(string(chart), "NaN") || strings.Contains(string(chart), "%!") {
			t.Errorf("want %q in\n%s", want, chart)
		}
	}
}

func TestUpdateDocumentRewritesOnlyBetweenMarkers(t *testing.T) {
	dir := t.TempDir()
	if err := sampleResults().Save(filepath.Join(dir, "r.json")); err != nil {
		t.Fatal(err)
	}
	update := func(text string) (string, error) {
		file := filepath.Join(dir, "doc.md")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := UpdateDocument(file)
		updated, readErr := os.ReadFile(file)
		return string(updated), errors.Join(err, readErr)
	}
	block := func(arguments, content string) string {
		return openingMarker + arguments + " -->\n" + content + closingMarker + "\n"
	}
	example := "```\n" + block("goals example.json", "") + "```\n"
	got, err := update("Before\n" + block("setup r.json bulk", "stale\n") + example + block("goals-chart r.json", "") + "After")
	want := "Before\n" + block("setup r.json bulk", "\n- A box.\n\n") + example + block("goals-chart r.json", "\n!["+goalsChartTitle+"](r-goals.svg)\n\n") + "After"
	if _, statErr := os.Stat(filepath.Join(dir, "r-goals.svg")); err != nil || statErr != nil || got != want {
		t.Errorf("got %v, %v and\n%s", err, statErr, got)
	}
	if again, err := update(want); err != nil || again != want {
		t.Errorf("a second update gave %v and\n%s", err, again)
	}
	unclosed := openingMarker + "goals r.json -->\nProse\n"
	for text, want := range map[string]string{
		"Prose":                               "no line like",
		unclosed:                              "line 1 lacks",
		unclosed + block("goals r.json", ""):  "line 1 lacks",
		block("pie r.json", "kept\n"):         `no view "pie"`,
		block("goals r.json tiny", "kept\n"):  `workload "tiny"`,
		block("goals ../r.json", "kept\n"):    "in or below",
		block("goals missing.json", "kept\n"): "missing.json",
	} {
		if got, err := update(text); err == nil || !strings.Contains(err.Error(), want) || got != text {
			t.Errorf("got %v and %q, want an error with %q and no change", err, got, want)
		}
	}
}

func TestNumberKeepsThreeDigits(t *testing.T) {
	for value, want := range map[float64]string{
		0: "0", 0.012345: "0.0123", 1: "1.00", 9.996: "10.0", 99.96: "100", 999.6: "1,000", 1234567: "1,230,000",
	} {
		if got := Number(value); got != want {
			t.Errorf("%v: got %s, want %s", value, got, want)
		}
	}
}

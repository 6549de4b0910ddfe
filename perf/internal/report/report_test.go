package report

import (
	"strings"
	"testing"
)

func TestReportGivesMediansSpreadsRatiosAndCaveats(t *testing.T) {
	rate, cost, busy := Row{"Small", "requests/s", Higher}, Row{"Small", "µs", Lower}, Row{"Small", "busy", Neutral}
	memory := Row{"Idle", "MiB", Lower}
	var text strings.Builder
	err := Report{
		Columns: []Column{
			{"old", []Figure{{rate, 3000, nil}, {cost, 10, nil}, {busy, 99, nil}, {rate, 1000, nil}, {rate, 1500, nil}}},
			{"new", []Figure{
				{rate, 4000, []string{"Capped."}}, {cost, 20, nil}, {busy, 50, nil}, {memory, 12, nil},
				{rate, 5000, []string{"Capped."}},
			}},
		},
		Facts: []string{"Measured."},
	}.Write(&text)
	want := `| Workload | Measure | old | new | Ratio |
|---|---|--:|--:|--:|
| Small | requests/s | 1,500 (1,000–3,000) | 4,500 (4,000–5,000) [1] | **3.00x** |
|  | µs | 10.0 | 20.0 | **0.500x** |
|  | busy | 99.0 | 50.0 |  |
| Idle | MiB |  | 12.0 |  |

- [1] Capped.
- A ratio above 1 is that many times better than old; one below 1 is worse.
- Measured.
`
	if err != nil || text.String() != want {
		t.Errorf("got %v and\n%s", err, text.String())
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

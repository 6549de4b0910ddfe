package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

const (
	chartWidth = 880.0
	labelWidth = 330.0 // left of the bars
	valueWidth = 150.0 // right of the longest
	plotWidth  = chartWidth - labelWidth - valueWidth
	margin     = 16.0
	lineHeight = 20.0
	barHeight  = 12.0
)

// chartStyle paints its own background, as a page's theme need not be the one that the image is told of.
const chartStyle = `text{font:12px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600}.faint{fill:#59636e}` +
	`.paper{fill:#fff}.grid{stroke:#d1d9e0}.mark{stroke:#1f2328;stroke-width:2}.spread{stroke:#1f2328}` +
	`.good{fill:#2f81f7}.bad{fill:#e8760c}.other{fill:#2da44e}.base{fill:#8c959f}` +
	`@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.faint{fill:#9198a1}.paper{fill:#0d1117}.grid{stroke:#3d444d}.mark,.spread{stroke:#f0f6fc}}`

// canvas is drawn line by line, from the top.
type canvas struct {
	body strings.Builder
	y    float64 // the middle of the current line
}

func (c *canvas) nextLine(gap float64) { c.y += lineHeight + gap }

func (c *canvas) text(x float64, anchor, class, text string) {
	fmt.Fprintf(&c.body, `<text x="%.1f" y="%.1f" text-anchor="%s" class="%s">%s</text>`+"\n", x, c.y+4, anchor, class, html.EscapeString(printable(text)))
}

func (c *canvas) title(text string) {
	c.nextLine(6)
	c.text(margin, "start", "title", text)
}

func (c *canvas) bar(from, to float64, class string) {
	fmt.Fprintf(&c.body, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.0f" class="%s"/>`+"\n",
		min(from, to), c.y-barHeight/2, max(1, math.Abs(to-from)), barHeight, class)
}

func (c *canvas) stroke(x1, dy1, x2, dy2 float64, class string) {
	fmt.Fprintf(&c.body, `<path d="M%.1f %.1fL%.1f %.1f" class="%s"/>`+"\n", x1, c.y+dy1, x2, c.y+dy2, class)
}

func (c *canvas) svg(title string) []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0[1]f" height="%.0[2]f" viewBox="0 0 %.0[1]f %.0[2]f" role="img">`+
		"\n<title>%[3]s</title>\n<style>%s</style>\n"+`<rect width="100%%" height="100%%" rx="6" class="paper"/>`+"\n%s</svg>\n",
		chartWidth, c.y+lineHeight, html.EscapeString(title), chartStyle, c.body.String())
}

const (
	goalsChartTitle   = "Times better than the baseline, beside each target"
	figuresChartTitle = "Medians, with the lowest and highest run"
)

// ratioScale places ratios between two edges of a chart, logarithmically.
type ratioScale struct{ left, right, low, high float64 }

// include widens the scale. It passes over a ratio of 0, which is none.
func (s *ratioScale) include(ratios ...float64) {
	for _, ratio := range ratios {
		if ratio > 0 {
			s.low, s.high = min(s.low, ratio), max(s.high, ratio)
		}
	}
}

func (s *ratioScale) x(ratio float64) float64 {
	return s.left + (s.right-s.left)*math.Log(ratio/s.low)/math.Log(s.high/s.low)
}

func (s *ratioScale) ticks() []float64 {
	return slices.DeleteFunc([]float64{0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000}, func(t float64) bool { return t < s.low || t > s.high })
}

// GoalsChart draws each goal's ratio as a bar from 1, on a logarithmic scale. It returns nil if there is none.
func (r Results) GoalsChart() []byte {
	var c canvas
	for _, card := range r.scorecards() {
		ratios := slices.DeleteFunc(card, func(v verdict) bool { return v.Ratio == 0 || v.ratio == 0 })
		if len(ratios) > 0 {
			ratios.draw(&c)
		}
	}
	if c.body.Len() == 0 {
		return nil
	}
	return c.svg(goalsChartTitle)
}

func (s scorecard) draw(c *canvas) {
	scale := ratioScale{left: labelWidth, right: labelWidth + plotWidth, low: 0.5, high: 2}
	for _, v := range s {
		scale.include(v.ratio, v.Ratio)
	}
	x, ticks := scale.x, scale.ticks()

	c.nextLine(min(c.y, lineHeight)) // a gap below an earlier scorecard
	c.text(margin, "start", "faint", fmt.Sprintf("How many times better %s is than %s. The upright mark is the target.", s.contender(), s.baselines()))
	c.nextLine(4)
	for _, tick := range ticks {
		c.text(x(tick), "middle", "faint", plain(tick)+"x")
	}
	c.y -= lineHeight / 2
	for i, v := range s {
		if i == 0 || v.row.Workload != s[i-1].row.Workload {
			c.title(v.row.Workload)
		}
		c.nextLine(0)
		for _, tick := range ticks {
			c.stroke(x(tick), -lineHeight/2, x(tick), lineHeight/2, "grid")
		}
		class, label := "good", Number(v.ratio)+"x"
		if !v.met() {
			class, label = "bad", label+", "+v.outcome()+" (target "+v.target()+")"
		}
		c.text(labelWidth-10, "end", "", v.label)
		c.bar(x(1), x(v.ratio), class)
		c.stroke(x(v.Ratio), -barHeight*0.7, x(v.Ratio), barHeight*0.7, "mark")
		c.text(x(max(1, v.ratio, v.Ratio))+8, "start", "", label)
	}
}

// FiguresChart draws a bar for each column, for the measures that have a goal or else for a workload's first.
func (r Results) FiguresChart() []byte {
	var c canvas
	c.nextLine(0)
	c.text(margin, "start", "faint", figuresChartTitle+". Each group has its own scale.")
	for _, result := range r {
		rows := slices.DeleteFunc(result.rows(), func(row Row) bool { return row.Better == Neutral })
		for _, row := range rows {
			hasGoal := slices.ContainsFunc(result.Goals, func(g Goal) bool { return g.Measure == row.Measure })
			standsInForGoal := len(result.Goals) == 0 && row.Measure == rows[0].Measure
			if hasGoal || standsInForGoal {
				result.drawBars(&c, row)
			}
		}
	}
	return c.svg(figuresChartTitle)
}

func (r Result) drawBars(c *canvas, row Row) {
	c.title(fmt.Sprintf("%s: %s (%s is better)", row.Workload, row.Measure, row.Better))
	highest := math.SmallestNonzeroFloat64
	for _, column := range r.Columns {
		highest = slices.Max(append([]float64{highest}, column.series(row).Values...))
	}
	x := func(value float64) float64 { return labelWidth + plotWidth*(max(0, value)/highest) }
	for i, column := range r.Columns {
		series := column.series(row)
		if len(series.Values) == 0 {
			continue
		}
		class := "base"
		if r.heading(i).hasRatio {
			class = "good"
		}
		c.nextLine(-2)
		c.text(labelWidth-10, "end", "", column.Name)
		c.bar(x(0), x(series.median()), class)
		c.stroke(x(slices.Min(series.Values)), 0, x(slices.Max(series.Values)), 0, "spread")
		c.text(x(slices.Max(series.Values))+8, "start", "", Number(series.median()))
	}
}

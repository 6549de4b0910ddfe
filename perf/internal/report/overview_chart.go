package report

import "slices"

const overviewChartTitle = "How many times better millrace is than Kafka, in both modes"

// modeStyles are a bar's class and its name in the legend.
var modeStyles = map[Role]struct{ class, name string }{
	Durable: {"good", "By default: synced before the answer"},
	Caching: {"other", "write.caching=true: not synced, like Kafka"},
}

// overviewChart draws a pair of bars for each comparison, from 1 on a logarithmic scale.
func (r Results) overviewChart(headlines []Headline) []byte {
	scale := ratioScale{left: 230, right: chartWidth - 110, low: 1, high: 10}
	for _, headline := range headlines {
		for _, mode := range modes {
			s := r.standing(headline.Workload, mode)
			v, _ := s.verdictOn(headline.Measure)
			scale.include(s.ratio(headline.Measure), v.Ratio)
		}
	}
	var c canvas
	c.title("Times better than Kafka: its CPU time over millrace's, unless a row says otherwise (logarithmic scale)")
	c.legend()
	c.nextLine(6)
	for _, tick := range scale.ticks() {
		c.text(scale.x(tick), "middle", "faint", plain(tick)+"x")
	}
	for _, headline := range headlines {
		c.nextLine(lineHeight * 0.8)
		for _, tick := range scale.ticks() {
			c.stroke(scale.x(tick), -lineHeight*1.1, scale.x(tick), lineHeight*0.7, "grid")
		}
		middle := c.y - barHeight/3
		c.y = middle
		c.text(scale.left-10, "end", "", headline.Label)
		for i, mode := range modes {
			c.y = middle + (float64(i)-0.5)*(barHeight+2)
			r.standing(headline.Workload, mode).drawBar(&c, scale, headline.Measure, modeStyles[mode].class)
		}
		c.y = middle + barHeight/3
	}
	c.y += barHeight / 2
	return c.svg(overviewChartTitle)
}

func (c *canvas) legend() {
	const entryWidth = 300
	c.nextLine(4)
	x := margin
	for _, mode := range modes {
		c.bar(x, x+barHeight, modeStyles[mode].class)
		c.text(x+barHeight+6, "start", "faint", modeStyles[mode].name)
		x += entryWidth
	}
	x += 3 * barHeight
	c.stroke(x, -barHeight/2, x, barHeight/2, "mark")
	c.text(x+8, "start", "faint", "Target")
}

func (s standing) drawBar(c *canvas, scale ratioScale, measure, class string) {
	ratio := s.ratio(measure)
	if ratio == 0 {
		c.text(scale.x(1)+6, "start", "faint", notMeasured)
		return
	}
	c.bar(scale.x(1), scale.x(ratio), class)
	label, reach := Number(ratio)+"x", []float64{1, ratio}
	if v, found := s.verdictOn(measure); found {
		c.stroke(scale.x(v.Ratio), -barHeight/2, scale.x(v.Ratio), barHeight/2, "mark")
		reach = append(reach, v.Ratio)
		if !v.reachesTarget() {
			label += ", " + v.outcome()
		}
	}
	c.text(scale.x(slices.Max(reach))+6, "start", "", label)
}

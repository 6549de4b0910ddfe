const margin = {left: 64, right: 4, top: 8, bottom: 20};
const spans = [30, 60, 120, 300]; // in seconds; a chart widens as its history grows

export const longestSpan = spans.at(-1);

function shape(name, attributes, text = '') {
  const element = document.createElementNS('http://www.w3.org/2000/svg', name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// An axis takes the values to be shown. It returns its ticks, and a value's place between 0 and 1.

export function linearAxis(values) {
  const least = Math.max(1000, ...values) / 4, power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 2.5, 5, 10].find(factor => factor * power >= least);
  return {ticks: [0, 1, 2, 3, 4].map(i => i * step), place: value => value / (4 * step)};
}

export function logarithmicAxis(values) {
  const low = Math.floor(Math.log10(Math.min(1e-4, ...values))), high = Math.ceil(Math.log10(Math.max(1e-3, ...values)));
  return {ticks: Array.from({length: high - low + 1}, (_, i) => 10 ** (low + i)), place: value => (Math.log10(value) - low) / (high - low)};
}

// drawChart plots points of {age, values: [first, second]}, oldest first. A missing value leaves a gap.
export function drawChart(section, points, format, axis) {
  const svg = section.querySelector('svg');
  const {width, height} = svg.getBoundingClientRect();
  const span = spans.find(seconds => seconds >= (points[0]?.age ?? 0)) ?? longestSpan;
  const {ticks, place} = axis(points.flatMap(point => point.values).filter(Number.isFinite));
  const x = age => width - margin.right - age / span * (width - margin.left - margin.right);
  const y = value => height - margin.bottom - place(value) * (height - margin.top - margin.bottom);

  const shapes = [];
  for (const tick of ticks) {
    const at = y(tick);
    shapes.push(
      shape('line', {x1: x(span), x2: x(0), y1: at, y2: at}),
      shape('text', {x: margin.left - 8, y: at + 4, 'text-anchor': 'end'}, tick ? format(tick) : '0'));
  }
  for (const [age, anchor] of [[span, 'start'], [span / 2, 'middle'], [0, 'end']]) {
    shapes.push(shape('text', {x: x(age), y: height - 3, 'text-anchor': anchor}, age ? `${age} s ago` : 'now'));
  }
  ['first', 'second'].forEach((series, i) => {
    const strokes = points.map(({age, values}, at) => {
      if (!Number.isFinite(values[i])) return '';
      return `${Number.isFinite(points[at - 1]?.values[i]) ? 'L' : 'M'}${x(age)},${y(values[i])}h0`;
    });
    shapes.push(shape('path', {class: series, d: strokes.join('')}));
    section.querySelector(`.key.${series} b`).textContent = format(points.at(-1)?.values[i]);
  });
  svg.replaceChildren(...shapes);
}

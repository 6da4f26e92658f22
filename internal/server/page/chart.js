// A small chart of one figure over time. Pointing at it shows the value there.
import { h } from './dom.js';
import { duration, now } from './format.js';

const width = 600;
const height = 120;

// points are [seconds since 1970, value]. pointer is a share of the width, or undefined. The scale
// reaches at least to least, so that a harmless wobble does not fill the chart.
export function chart({ title, points, span, format, pointer, least }) {
  const start = now() - span;
  points = points.filter(([time]) => time >= start);
  const top = Math.max(least, ...points.map(([, value]) => value));
  const x = (time) => (((time - start) / span) * width).toFixed(1);
  const y = (value) => (height - 1 - (value / top) * (height - 8)).toFixed(1);
  const line = points.map(([time, value], i) => `${i ? 'L' : 'M'}${x(time)} ${y(value)}`).join('');
  const pointed = pointer !== undefined && points.find(([time]) => time >= start + pointer * span);
  const shown = pointed || points.at(-1);
  return h('figure.chart', { 'data-chart': title },
    h('figcaption', null,
      h('span', null, title),
      h('strong', null, shown ? format(shown[1]) : '–'),
      h('small', null, pointed ? `${duration(now() - pointed[0])} ago` : shown ? `peak ${format(Math.max(...points.map(([, value]) => value)))}` : 'no samples yet')),
    h('svg', { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title} in the last ${duration(span)}` },
      [0, top / 2, top].map((value) => h('line.grid', { x1: 0, x2: width, y1: y(value), y2: y(value) })),
      line && h('path.area', { d: `${line}V${height}H${x(points[0][0])}Z` }),
      line && h('path.line', { d: line }),
      pointed && h('line.pointer', { x1: x(pointed[0]), x2: x(pointed[0]), y1: 0, y2: height })),
    h('div.axis', null, h('span', null, `${duration(span)} ago`), h('span', null, 'now')));
}

// All pipelines at a glance.
import { h, nothing, pill, prose, table } from './dom.js';
import { ago, backlogNoun, compact, count, nextRun, number } from './format.js';

const healths = ['failing', 'attention', 'waiting', 'healthy'];
const shownIssues = 3;

const link = (p) => `#${encodeURIComponent(p.name)}`;

export function overview(pipelines, { health, search }) {
  if (!pipelines.length) return [welcome()];
  const sorted = healths.flatMap((word) => pipelines.filter((p) => p.health === word));
  const words = search.toLowerCase().split(/\s+/);
  const shown = sorted.filter((p) => (!health || p.health === health)
    && words.every((word) => `${p.name} ${p.kind} ${p.source} ${p.table}`.toLowerCase().includes(word)));
  const troubled = sorted.filter((p) => p.health === 'failing' || p.health === 'attention');
  return [
    verdict(sorted, troubled),
    h('div.issues', null, troubled.slice(0, shownIssues).map(issue)),
    h('section.card.list', null,
      h('header', null,
        h('div.tabs', { role: 'group', 'aria-label': 'Show only' },
          ['', ...healths].map((word) => {
            const n = pipelines.filter((p) => !word || p.health === word).length;
            return (n > 0 || word === health) && h('button', { 'data-action': 'health', value: word, 'aria-pressed': String(word === health) },
              word ? word[0].toUpperCase() + word.slice(1) : 'All', h('span', null, number(n)));
          })),
        h('input', { id: 'search', type: 'search', value: search, placeholder: 'Search pipelines  ( / )', 'aria-label': 'Search pipelines' })),
      shown.length ? list(shown) : nothing('No pipeline matches.')),
  ];
}

function verdict(sorted, troubled) {
  const n = sorted.length;
  const waiting = sorted.filter((p) => p.health === 'waiting').length;
  let title = n === 1 ? 'Your pipeline is healthy' : `All ${n} pipelines are healthy`;
  if (troubled.length) title = `${troubled.length} of ${count(n, 'pipeline')} ${troubled.length === 1 ? 'needs' : 'need'} attention`;
  else if (waiting) title = `${waiting} of ${count(n, 'pipeline')} ${waiting === 1 ? 'is' : 'are'} waiting for data`;
  const sum = (value) => sorted.reduce((total, p) => total + value(p), 0);
  const figure = (label, value) => h('div', null, h('dt', null, label), h('dd', null, compact(value)));
  const worst = sorted[0].health;
  return h('section.verdict', null,
    h(`div.mark.${worst}`, { 'aria-hidden': 'true' }, h('svg', { viewBox: '0 0 24 24' },
      h('path', { d: { healthy: 'M6 12.5l4 4 8-9', waiting: 'M12 6v6l4 3' }[worst] ?? 'M12 6v7m0 4.5v.01' }))),
    h('div', null, h('h1', null, title), h('p.muted', null,
      ['stream', 'lake', 'table'].map((kind) => [sum((p) => p.kind === kind), kind])
        .filter(([k]) => k).map(([k, kind]) => count(k, kind)).join(' · '))),
    h('dl.figures', null,
      figure('Rows a second', sum((p) => p.rows_per_second)),
      figure('Rows since start', sum((p) => p.totals.written)),
      figure('Rescued', sum((p) => p.totals.rescued)),
      figure('Dead', sum((p) => p.totals.dead))));
}

function issue(p) {
  return h(`div.issue.${p.health}`, null,
    h('p', null, h('a', { href: link(p) }, p.name), h('span', null, p.headline)),
    p.alerts.length > 0 && h('p.fix', null, prose(p.alerts[0].fix)));
}

function list(pipelines) {
  return table(
    [['Pipeline', 'name'], ['Health', 'state'], ['Recent', 'recent'], ['Newest data', 'num'], ['Backlog', 'num'], ['Rows/s', 'num'], ['Next run', 'num']],
    pipelines.map((p) => [
      [h('a', { href: link(p) }, p.name), h('small', { title: p.headline }, h('span.kind', null, p.kind), p.headline ?? p.source)],
      pill(p.health),
      strip(p.recent),
      p.newest ? ago(p.newest) : none(),
      p.backlog.items ? [compact(p.backlog.items), h('span.muted', null, ` ${backlogNoun(p.kind, p.backlog.items)}`)] : none(),
      p.rows_per_second ? compact(p.rows_per_second) : none(),
      h('span.muted', null, nextRun(p)),
    ]));
}

const none = () => h('span.muted', null, '–');

function strip(outcomes) {
  const failed = outcomes.filter((outcome) => outcome === 'failed').length;
  return h('div.strip', { role: 'img', 'aria-label': `${failed} of the last ${outcomes.length} hours or partitions failed` },
    [...Array(24 - outcomes.length).fill('none'), ...outcomes].map((outcome) => h(`i.cell.${outcome}`)));
}

function welcome() {
  return h('section.card.welcome', null,
    h('img', { src: 'page/icon.svg', alt: '', width: 56, height: 56 }),
    h('h1', null, 'No pipelines yet'),
    h('p.muted', null, prose('Add one to `bqferry.yaml`, try it with `bqferry check`, and start the server again.')),
    h('pre', null, [
      'streams:', '  - brokers: [kafka:9092]', '    topic: orders', '    table: raw.orders', '',
      'lakes:', '  - source: s3://lake/topics/clicks', '    table: raw.clicks', '',
      'tables:', '  - source: s3://lake/mart/sales',
    ].join('\n')));
}

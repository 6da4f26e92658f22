// The hours or partitions of a pipeline, coloured by outcome.
import { card, h, nothing } from './dom.js';
import { count, wallClock } from './format.js';

const hours = Array.from({ length: 24 }, (_, hour) => String(hour).padStart(2, '0'));
const monthDays = Array.from({ length: 31 }, (_, day) => String(day + 1).padStart(2, '0'));
const worstFirst = ['failed', 'partial', 'waiting', 'loaded', 'unchanged', 'empty'];
const shownRows = 14;

const describe = (unit) =>
  [unit.name, unit.outcome, unit.rows > 0 && count(unit.rows, 'row'), unit.message].filter(Boolean).join(' · ');

// pointed is the description of the cell that has the pointer or the focus.
export function calendar(p, pointed) {
  const units = p.units ?? [];
  const timed = units.filter((unit) => unit.time).map((unit) => ({ ...unit, ...wallClock(unit.time, p.timezone) }));
  const hourly = p.kind === 'stream' || timed.some((unit) => unit.hour !== '00');
  const title = p.kind === 'table' ? 'Partitions' : hourly || !timed.length ? 'Hours' : 'Days';
  if (!units.length) return card(title, null, nothing('Nothing has loaded yet.'));

  // A row is a day of hours, or a month of days. Of several units in one cell, the worst shows.
  const rows = new Map();
  timed.sort((a, b) => worstFirst.indexOf(b.outcome) - worstFirst.indexOf(a.outcome));
  for (const unit of timed) {
    const [row, column] = hourly ? [unit.day, unit.hour] : [unit.day.slice(0, 7), unit.day.slice(8)];
    rows.set(row, { ...rows.get(row), [column]: { ...unit, period: hourly ? `${unit.day}T${unit.hour}` : unit.day } });
  }
  const columns = hourly ? hours : monthDays;
  let first = true;
  const cell = (unit, text) => {
    if (!unit) return h('i.cell.none');
    const tabindex = first ? 0 : -1; // one stop for Tab; the arrow keys do the rest
    first = false;
    return h(`button.cell.${unit.outcome}`, { 'data-action': 'cell', value: unit.period, 'aria-label': describe(unit), tabindex }, text);
  };
  return card(title,
    h('div.legend', null, ['loaded', 'partial', 'waiting', 'empty', 'failed'].map((word) => h('span', null, h(`i.cell.${word}`), word))),
    timed.length > 0 && h(`div.calendar.of-${columns.length}`, { 'data-columns': columns.length },
      h('small'), columns.map((column, i) => h('small.tick', null, i % 3 ? '' : column)),
      [...rows.keys()].sort().slice(-shownRows).map((row) => [
        h('small', null, hourly ? row.slice(5) : row), columns.map((column) => cell(rows.get(row)[column])),
      ])),
    h('div.untimed', null, units.filter((unit) => !unit.time).slice(-40).map((unit) => cell(unit, unit.name))),
    h('p.readout', null, pointed ?? `Times are in ${p.timezone}.${p.kind === 'stream' ? '' : ' Choose a cell to backfill it.'}`));
}

// moveFocus lets the arrow keys walk the calendar, over the cells that have no unit.
export function moveFocus(event) {
  const parent = event.target.parentElement;
  const columns = Number(parent.dataset.columns ?? 1);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step) return;
  event.preventDefault();
  const cells = [...parent.querySelectorAll('.cell')];
  let i = cells.indexOf(event.target) + step;
  while (cells[i]?.matches('.none')) i += Math.sign(step);
  cells[i]?.focus();
}

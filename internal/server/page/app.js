// Keeps the page current, and turns clicks and keys into requests.
import { moveFocus } from './calendar.js';
import { detail } from './detail.js';
import { h, nothing, patch } from './dom.js';
import { duration, setNow } from './format.js';
import { overview } from './overview.js';

const refreshEvery = 2000;
const byId = (id) => document.getElementById(id);
const main = byId('main');
const dialog = byId('backfill');
const form = dialog.querySelector('form');

const filter = { health: '', search: '' };
let status;
let heardAt;
// The pipeline that is open, if any: its name, what the server says of it, and how it is being looked at.
let open;

async function call(path, body) {
  // The address is spelled out, since fetch refuses one that carries a password.
  const response = await fetch(new URL(path, location.origin + location.pathname),
    body ? { method: 'POST', body: JSON.stringify(body) } : { signal: AbortSignal.timeout(60_000) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const pathOf = (name) => `v1/pipelines/${encodeURIComponent(name)}`;

function render() {
  if (!status) return;
  const troubled = status.pipelines.filter((p) => p.health === 'failing' || p.health === 'attention').length;
  document.title = `${troubled ? `(${troubled}) ` : ''}${open ? `${open.name} · ` : ''}bqferry`;
  const focused = document.activeElement.getAttribute('href');
  if (!open) patch(main, overview(status.pipelines, filter));
  else if (open.detail) patch(main, detail(open.detail, open.problems, open));
  else patch(main, [h('a.back', { href: '#' }, '← All pipelines'), nothing(exists(open.name) ? 'Loading…' : `There is no pipeline named ${open.name}.`)]);
  // The list is sorted by health, so the focused link may have moved.
  if (focused && document.activeElement.getAttribute('href') !== focused) {
    [...main.querySelectorAll('a')].findLast((a) => a.getAttribute('href') === focused)?.focus({ preventScroll: true });
  }
}

const exists = (name) => status.pipelines.some((p) => p.name === name);

async function refresh() {
  const opened = open;
  const live = byId('live');
  let text = 'Live';
  try {
    status = await call('v1/status');
    if (opened && exists(opened.name)) {
      opened.detail = await call(pathOf(opened.name));
      loadProblems(opened);
    }
    heardAt = Date.now();
    setNow(status.now);
    byId('warehouse').textContent = status.warehouse;
    byId('version').textContent = `bqferry ${status.version}`;
  } catch {
    text = heardAt ? `No answer for ${duration((Date.now() - heardAt) / 1000)}` : 'No answer';
  }
  document.body.classList.toggle('offline', text !== 'Live');
  if (live.textContent !== text) live.textContent = text;
  render();
}

// Listing errors may be a billed query, so it is done on opening and when the picture changes, not on a timer.
async function loadProblems(opened) {
  const { totals, error_files: files, runs, last_dead: lastDead, can_retry: canRetry } = opened.detail;
  const version = [!totals.dead, !totals.rescued, files, !lastDead, runs?.find((run) => run.result && run.trigger === 'retry')?.id].join();
  if (!canRetry || opened.listing || version === opened.problemsVersion) return;
  opened.listing = true;
  opened.problems = await call(`${pathOf(opened.name)}/errors`).catch((error) => ({ error: error.message }));
  Object.assign(opened, { listing: false, problemsVersion: version });
  render();
}

let toastTimer;
function toast(text) {
  byId('toast').textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { byId('toast').textContent = ''; }, 6000);
}

// start resolves once the server has taken the run. Its outcome follows as a toast.
async function start(what, endpoint, body) {
  const { name } = open;
  const run = await call(`${pathOf(name)}/${endpoint}`, body);
  toast(`${what} of ${name} started.`);
  refresh();
  call(`v1/runs/${run.id}?wait=true`).then(({ result }) => {
    toast(`${what} of ${name}: ${result.outcome}.`);
    refresh();
  }, () => {}); // a long run outlasts the request, and shows in the list of runs
}

async function dismiss(opened) {
  if (!confirm('Accept these errors as they are? They will no longer be listed, retried or alerted on.')) return;
  const { dismissed } = await call(`${pathOf(opened.name)}/dismiss`, {});
  toast(`${dismissed} dismissed.`);
  opened.problemsVersion = undefined;
  refresh();
}

function askBackfill(period = '') {
  form.reset();
  form.elements.from.value = form.elements.to.value = period;
  byId('backfill-zone').textContent = open.detail.timezone;
  byId('backfill-error').textContent = '';
  dialog.showModal();
}

const actions = {
  health: (value) => { filter.health = value; },
  span: (value) => { open.span = Number(value); },
  runs: () => { open.allRuns = !open.allRuns; },
  run: () => start('Run', 'runs', {}).catch((error) => toast(error.message)),
  retry: () => start('Retry', 'retry', {}).catch((error) => toast(error.message)),
  dismiss: () => dismiss(open).catch((error) => toast(error.message)),
  backfill: () => askBackfill(),
  cell: (period) => period && open.detail.kind !== 'stream' && askBackfill(period),
  close: () => dialog.close(),
};

document.addEventListener('click', ({ target }) => {
  const button = target.closest('[data-action]');
  if (!button) return;
  actions[button.dataset.action](button.value);
  render();
});

form.addEventListener('submit', (event) => {
  event.preventDefault();
  const { from, to, force } = form.elements;
  start('Backfill', 'runs', { from: from.value.trim(), to: to.value.trim(), force: force.checked })
    .then(() => dialog.close(), (error) => { byId('backfill-error').textContent = error.message; });
});

main.addEventListener('input', ({ target }) => {
  filter.search = target.value;
  render();
});

// point notes the chart or calendar cell that has the pointer or the focus.
function point({ target, clientX }) {
  if (!open) return;
  const figure = target.closest('[data-chart]');
  const box = figure?.querySelector('svg').getBoundingClientRect();
  const cell = target.closest('button.cell')?.getAttribute('aria-label');
  if (!figure && !open.pointer && cell === open.cell) return;
  open.pointer = figure && { chart: figure.dataset.chart, share: (clientX - box.left) / box.width };
  open.cell = cell;
  render();
}
main.addEventListener('pointermove', point);
main.addEventListener('focusin', point);

document.addEventListener('keydown', (event) => {
  if (event.target.matches('button.cell')) moveFocus(event);
  if (dialog.open || event.target.matches('input')) return;
  if (event.key === 'Escape' && open) location.hash = '';
  if (event.key === '/' && !open) {
    event.preventDefault();
    byId('search')?.focus();
  }
});

function navigate() {
  // URLSearchParams decodes any text, where decodeURIComponent would throw on a stray %.
  const name = new URLSearchParams(`name=${location.hash.slice(1)}`).get('name');
  open = name ? { name } : undefined;
  dialog.close();
  render();
}

window.addEventListener('hashchange', () => {
  main.replaceChildren();
  navigate();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh();
});
document.addEventListener('visibilitychange', () => document.hidden || refresh());

navigate();
for (;;) {
  await refresh();
  await new Promise((resolve) => { setTimeout(resolve, document.hidden ? 30_000 : refreshEvery); });
}

// Numbers and times as the page shows them.

const compactNumber = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

export const number = (n) => n.toLocaleString('en');
export const compact = (n) => (n > 0 && n < 0.1 ? '<0.1' : compactNumber.format(n));
const plural = (n, noun) => (n === 1 ? noun : `${noun}s`);
export const count = (n, noun) => `${number(n)} ${plural(n, noun)}`;

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${compact(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))}s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)}h`;
  return `${Math.floor(seconds / 86400)}d`;
}

// Ages are measured by the server's clock, since a viewer's may be wrong.
let serverTime = Date.now();
export const setNow = (time) => { serverTime = Date.parse(time); };
export const now = () => serverTime / 1000;
export const age = (time) => now() - Date.parse(time) / 1000;
export const ago = (time) => (time ? `${duration(age(time))} ago` : 'never');

const zones = new Map();

// wallClock returns the day and the hour that an instant has in a time zone.
export function wallClock(time, timeZone) {
  if (!zones.has(timeZone)) {
    zones.set(timeZone, new Intl.DateTimeFormat('en', {
      timeZone: timeZone === 'Local' ? undefined : timeZone,
      year: 'numeric', month: '2-digit', day: '2-digit', hour: '2-digit', hourCycle: 'h23',
    }));
  }
  const parts = Object.fromEntries(zones.get(timeZone).formatToParts(new Date(time)).map((p) => [p.type, p.value]));
  return { day: `${parts.year}-${parts.month}-${parts.day}`, hour: parts.hour };
}

export const backlogNoun = (kind, n) => plural(n, { stream: 'message', lake: 'file', table: 'partition' }[kind]);

export function nextRun(p) {
  if (p.kind === 'stream') return p.running ? 'Continuous' : 'Restarting';
  if (p.running) return p.progress?.total ? `Running, ${Math.floor((100 * p.progress.done) / p.progress.total)}%` : 'Running';
  return p.next_run ? `in ${duration(-age(p.next_run))}` : 'On request';
}

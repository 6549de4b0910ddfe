// Each function shows a missing value as a dash.

function scaled(base, units) {
  return value => {
    if (!Number.isFinite(value)) return '–';
    let unit = 0;
    for (; value >= 999.5 && unit < units.length - 1; unit++) value /= base;
    return Number(value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)) + units[unit];
  };
}

export const count = value => Number.isFinite(value) ? value.toLocaleString('en') : '–';
export const rate = scaled(1000, ['/s', 'k/s', 'M/s', 'G/s']);
export const bytes = scaled(1000, [' B', ' kB', ' MB', ' GB', ' TB', ' PB']);
export const byteRate = value => Number.isFinite(value) ? `${bytes(value)}/s` : '–';
export const percent = share => Number.isFinite(share) ? `${Math.round(100 * share)}%` : '–';

const microseconds = scaled(1000, [' µs', ' ms', ' s']);

export function duration(seconds) {
  if (seconds === 0) return '0 s';
  if (!(seconds >= 120)) return microseconds(seconds * 1e6);
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

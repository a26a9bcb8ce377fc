import type { Finding, Rates, Series, SoakReport, WorkUnit } from './types.js';

export const whole = (value: number): string => Math.round(value).toLocaleString('en-US');

/** Three significant digits at most, and never an exponent. */
const brief = (value: number): string =>
  value.toLocaleString('en-US', Math.abs(value) < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });

export function bytesText(bytes: number): string {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(Math.abs(bytes)) / 10)));
  return `${brief(bytes / 1024 ** power)} ${['B', 'KB', 'MB', 'GB', 'TB'][power]}`;
}

export const amountText = (value: number, unit: Series['unit']): string =>
  unit === 'bytes' ? bytesText(value) : brief(value);

export function timeText(ms: number): string {
  if (ms < 120_000) return `${brief(ms / 1000)} s`;
  return ms < 7_200_000 ? `${brief(ms / 60_000)} min` : `${brief(ms / 3_600_000)} h`;
}

export const unitOf = ({ run }: Pick<SoakReport, 'run'>): WorkUnit => run.unit ?? 'session';

export const capital = (word: string): string => `${word.charAt(0).toUpperCase()}${word.slice(1)}`;

export const msText = (ms: number): string => `${brief(ms)} ms`;

export const rateText = (perSecond: number): string => `${brief(perSecond)} a second`;

const PER = { perSession: 'session', perStep: 'step', perHour: 'hour' } as const;

export const RATES = Object.keys(PER) as (keyof Rates)[];

/** Such as `12 B per session, 3 B per step, 410 MB per hour`. The interval is given for the first of them. */
export function ratesText(
  rates: Rates,
  unit: Series['unit'],
  work: WorkUnit,
  interval?: { low: Rates; high: Rates },
): string {
  return RATES.filter((name) => rates[name] !== null)
    .map((name, i) => {
      const [rate, low, high] = [rates, interval?.low, interval?.high].map((of) => amountText(of?.[name] ?? 0, unit));
      return `${rate} per ${name === 'perSession' ? work : PER[name]}${interval && i === 0 ? ` (95%: ${low} to ${high})` : ''}`;
    })
    .join(', ');
}

/** A leak's count is of threads, which its message names. */
export const findingText = ({ kind, message, count }: Finding): string =>
  kind !== 'leak' && count > 1 ? `${message} (${whole(count)} times)` : message;

import type { Faults } from '../types.js';
import { timeText } from '../text.js';
import { axisOf, type Unit } from './axis.js';
import { type Markup, markup } from './markup.js';

const [LEFT, RIGHT, TOP, BOTTOM] = [62, 14, 16, 22];

/** The least share of its own size that an axis of bytes spans, so that noise does not look like growth. */
const MIN_SPAN = 0.08;

export interface Line {
  style: 'measured' | 'second' | 'fit';
  /** One for each sample. */
  values: readonly (number | null)[];
}

interface Chart {
  title: string;
  unit: Unit;
  atMs: readonly number[];
  lines: Line[];
  marks: Faults['marks'];
  restarts?: readonly number[];
  /** The first and last sample of the part that was judged. */
  window?: readonly [number, number] | undefined;
  wide?: boolean;
}

const isKnown = (value: number | null | undefined): value is number => Number.isFinite(value);

function rangeOf(values: number[], unit: Unit): [number, number] {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (unit !== 'bytes') return [Math.min(0, low), high * 1.05 || 1];
  const padding = Math.max(0, Math.max(MIN_SPAN * high, 4) - (high - low)) / 2;
  return [Math.max(Math.min(0, low), low - padding), high + padding];
}

/** Values over the run's time, as inline SVG. */
export function chart({ title, unit, atMs, lines, marks, restarts = [], window, wide }: Chart): Markup {
  const known = lines.flatMap(({ values }) => values.filter(isKnown));
  if (known.length === 0) return markup`<p class="empty">Not measured</p>`;
  const [width, height] = wide ? [720, 230] : [350, 160];
  const floor = height - BOTTOM;
  const endMs = Math.max(1, atMs.at(-1)!);
  const time = axisOf(0, endMs, 'ms', wide ? 9 : 5);
  const amount = axisOf(...rangeOf(known, unit), unit, wide ? 5 : 4);
  const round = (value: number): number => Math.round(value * 10) / 10;
  const x = (ms: number): number => round(LEFT + (Math.min(ms, endMs) / endMs) * (width - LEFT - RIGHT));
  const y = (value: number): number =>
    round(floor - ((value - amount.min) / (amount.max - amount.min)) * (floor - TOP));

  const pathOf = ({ values }: Line): string =>
    values
      .map((value, i) => {
        if (!isKnown(value)) return '';
        const point = `${x(atMs[i]!)} ${y(value)}`;
        // A step of no length, so that a sample with no neighbours is a dot.
        return isKnown(values[i - 1]) && !restarts.includes(i) ? `L${point}` : `M${point}h0`;
      })
      .join('');
  // However many faults there were, a column of the chart has room for one.
  const columns = new Map(marks.map((mark) => [Math.round(x(mark.atMs) / 4), mark]));
  const [from, to] = (window ?? []).map((index) => x(atMs[index]!)) as [number, number];

  return markup`<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="${title}">${[
    window && markup`<rect class="window" x="${from}" y="${TOP}" width="${round(to - from)}" height="${floor - TOP}"/>`,
    amount.ticks.map(
      ({ value, label }) =>
        markup`<path class="rule" d="M${LEFT} ${y(value)}H${width - RIGHT}"/><text x="${LEFT - 6}" y="${y(value) + 4}" text-anchor="end">${label}</text>`,
    ),
    time.ticks
      .filter(({ value }) => value <= endMs)
      .map(({ value, label }) => markup`<text x="${x(value)}" y="${height - 6}" text-anchor="middle">${label}</text>`),
    [...columns.values()].map(
      (mark) =>
        markup`<path class="fault" d="M${round(x(mark.atMs) - 3)} 4h6l-3 8z"><title>${mark.kind} at ${timeText(mark.atMs)}</title></path>`,
    ),
    restarts.length > 0 &&
      markup`<path class="restart" d="${restarts.map((index) => `M${x(atMs[index]!)} ${TOP}V${floor}`).join('')}"/>`,
    lines.map((line) => markup`<path class="${line.style}" d="${pathOf(line)}"/>`),
  ]}</svg>`;
}

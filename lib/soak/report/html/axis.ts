export type Unit = 'bytes' | 'count' | 'ms';

interface Axis {
  min: number;
  max: number;
  ticks: { value: number; label: string }[];
}

type Scale = readonly [size: number, suffix: string];

const BYTES = ['B', 'KB', 'MB', 'GB', 'TB'].map((name, power): Scale => [1024 ** power, ` ${name}`]);
const SCALES: Record<Unit, Scale[]> = {
  bytes: BYTES,
  count: [[1, '']],
  ms: [
    [1, ' ms'],
    [1_000, ' s'],
    [60_000, ' min'],
    [3_600_000, ' h'],
  ],
};

function roundStep(rough: number): number {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999)!;
}

/** An axis that covers `low` to `high`, with at most about `intervals` round steps, all in one unit. */
export function axisOf(low: number, high: number, unit: Unit, intervals: number): Axis {
  const [size, suffix] = SCALES[unit].findLast(([each]) => Math.max(-low, high) >= 2 * each) ?? SCALES[unit][0]!;
  const rough = (high - low || 1) / size / intervals;
  const step = roundStep(unit !== 'ms' && size === 1 && high - low >= 1 ? Math.max(1, rough) : rough);
  const first = Math.floor(low / size / step);
  const last = Math.max(first + 1, Math.ceil(high / size / step));
  const digits = Math.min(10, Math.max(0, -Math.floor(Math.log10(step))));
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => {
    const scaled = (first + i) * step;
    const number = scaled.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits });
    return { value: scaled * size, label: scaled === 0 ? '0' : number + suffix };
  });
  return { min: ticks[0]!.value, max: ticks.at(-1)!.value, ticks };
}

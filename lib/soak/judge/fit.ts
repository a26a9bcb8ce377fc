/** How a series changed over a window. Every figure is a change over the whole window, in the series' own unit. */
interface Fit {
  growth: number;
  /** The 95% confidence interval of `growth`. */
  low: number;
  high: number;
  /** Where the fitted line starts. */
  start: number;
  /** The least growth that would have counted as kept. */
  detectable: number;
  /** The growth is real, and not noise or a sawtooth. */
  kept: boolean;
}

export interface FitRules {
  /** Growth below this is never counted, however clear. */
  floor: number;
  /** Whether both halves of the window must grow, for series that step up once without leaking. */
  steady: boolean;
}

/** Samples rarely catch both the top and the bottom of a sawtooth, so its height is taken to be larger. */
const FALL_MARGIN = 1.5;
const Z_95 = 1.96;
/** Far stricter than 95%: dozens of series are judged in each run, and one false alarm fails it. */
const Z_SURE = 4.5;
const BLOCKS = 4;

export function median(values: readonly number[]): number {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

/** The largest drop from any value to a later one. */
function largestFall(values: readonly number[]): number {
  let peak = -Infinity;
  let fall = 0;
  for (const value of values) fall = Math.max(fall, (peak = Math.max(peak, value)) - value);
  return fall;
}

/** The Theil-Sen slope, and Sen's bound on it at `z` standard deviations. */
function slopes(xs: readonly number[], ys: readonly number[]): (z: number) => number {
  const pairs: number[] = [];
  for (let i = 0; i < xs.length; i++) {
    for (let j = 0; j < i; j++) if (xs[i]! > xs[j]!) pairs.push((ys[i]! - ys[j]!) / (xs[i]! - xs[j]!));
  }
  const sorted = Float64Array.from(pairs).sort();
  const n = xs.length;
  const deviation = Math.sqrt((n * (n - 1) * (2 * n + 5)) / 18);
  return (z) => sorted[Math.max(0, Math.min(sorted.length - 1, Math.round((sorted.length - 1 + z * deviation) / 2)))]!;
}

/** Whether the series falls about as far in every part of the window, so that its falls are noise that averages out. */
function fallsThroughout(ys: readonly number[], fall: number): boolean {
  const size = ys.length / BLOCKS;
  const block = (i: number): number[] => ys.slice(Math.floor(i * size), Math.floor((i + 1) * size));
  return size >= 4 && Array.from({ length: BLOCKS }, (_, i) => largestFall(block(i))).every((own) => own >= fall / 2);
}

/**
 * Growth is kept if the window ends higher than it began by more than the series has been seen to fall, which finds
 * a single jump and clears a sawtooth. Under frequent noise, a slope that is surely above zero counts too.
 * `xs` must never fall, and must end above its start.
 */
export function fit(xs: readonly number[], ys: readonly number[], { floor, steady }: FitRules): Fit {
  const span = xs.at(-1)! - xs[0]!;
  const slope = slopes(xs, ys);
  const at = (z: number): number => slope(z) * span;
  const fall = largestFall(ys);
  // The lower of two, so that one late spike is not growth.
  const end = Math.min(...ys.slice(-2));
  const rise = end - ys[0]!;
  const middle = median(ys);
  const inBothHalves = Math.min(middle - ys[0]!, end - middle) > floor / 4;

  const byRise = floor + FALL_MARGIN * fall;
  const bySlope = fallsThroughout(ys, fall) ? floor + at(0) - at(-Z_SURE) : Infinity;
  // On a sawtooth, `rise` depends on where the window begins and ends. The slope does not, but one long tooth can
  // exaggerate it, so it is capped by the range of the values.
  const climb = Math.max(rise, Math.min(at(0), Math.max(...ys) - Math.min(...ys)));
  const kept = (climb > byRise || at(0) > bySlope) && (inBothHalves || !steady);
  const detectable = Math.min(byRise, bySlope) + Math.min(fall, at(0) - at(-Z_95));

  // Most pairs of samples lie on one side of a jump, so the median slope misses it.
  if (kept && at(0) < Math.max(rise / 2, 0.8 * rise - fall)) {
    return { growth: rise, low: rise - fall, high: rise + fall, start: ys[0]!, detectable, kept };
  }
  const start = median(ys.map((y, i) => y - slope(0) * (xs[i]! - xs[0]!)));
  return { growth: at(0), low: at(-Z_95), high: at(Z_95), start, detectable, kept };
}

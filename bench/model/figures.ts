import { type Comparison, median } from '../compare.js';

/** For figures that come from one run together, where `compare` would run each on its own. */
export function tabulate(title: string, unit: string, figures: Record<string, readonly number[]>): Comparison {
  const baseline = median(Object.values(figures)[0]!);
  const rows = Object.entries(figures).map(([name, values]) => ({
    name,
    median: median(values),
    min: Math.min(...values),
    max: Math.max(...values),
    ratio: median(values) / baseline,
  }));
  return { title, unit, rows };
}

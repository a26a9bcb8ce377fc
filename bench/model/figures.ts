import type { Comparison } from '../compare.js';
import { statisticsOf } from '../statistics.js';

/** For figures that come from one run together, where `compare` would run each on its own. */
export function tabulate(title: string, unit: string, figures: Record<string, readonly number[]>): Comparison {
  const baseline = statisticsOf(Object.values(figures)[0]!).p50;
  const rows = Object.entries(figures).map(([name, values]) => {
    const { p50: median, min, max } = statisticsOf(values);
    return { name, median, min, max, ratio: median / baseline };
  });
  return { title, unit, rows };
}

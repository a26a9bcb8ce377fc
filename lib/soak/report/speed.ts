import type { Timeline } from './types.js';

/** How fast a total rose, for each second between a sample and the one before. Null where it did not. */
export const ratesBetween = (totals: readonly number[], atMs: readonly number[]): (number | null)[] =>
  totals.map((total, i) =>
    total > totals[i - 1]! && atMs[i]! > atMs[i - 1]!
      ? (1000 * (total - totals[i - 1]!)) / (atMs[i]! - atMs[i - 1]!)
      : null,
  );

/** Throughput without the pauses for samples, which say nothing about the speed of what is measured. */
export function unpausedRates(timeline: Timeline, name: 'sessionsPerSecond' | 'stepsPerSecond'): (number | null)[] {
  const { atMs, pausedMs = [] } = timeline;
  if (pausedMs.every((ms) => ms === null)) return timeline[name];
  const unpausedMs = atMs.map((ms, i) => ms - pausedMs[i]!);
  return ratesBetween(name === 'sessionsPerSecond' ? timeline.sessions : timeline.steps, unpausedMs);
}

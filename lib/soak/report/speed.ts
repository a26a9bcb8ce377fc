import type { Timeline } from './types.js';

/** How fast a total rose, for each second between a sample and the one before. Null where it did not. */
export const ratesBetween = (totals: readonly number[], atMs: readonly number[]): (number | null)[] =>
  totals.map((total, i) =>
    total > totals[i - 1]! && atMs[i]! > atMs[i - 1]!
      ? (1000 * (total - totals[i - 1]!)) / (atMs[i]! - atMs[i - 1]!)
      : null,
  );

/** Whether the last eighth of the work went a quarter faster than the eighth that ended at its middle. */
export function hasSpedUp({ sessions, atMs }: Timeline): boolean {
  const indexAt = (share: number): number => sessions.findIndex((count) => count >= share * sessions.at(-1)!);
  const rate = (from: number, to: number): number => (sessions[to]! - sessions[from]!) / (atMs[to]! - atMs[from]!);
  return rate(indexAt(7 / 8) - 1, indexAt(1)) > 1.25 * rate(indexAt(3 / 8) - 1, indexAt(1 / 2));
}

/** Throughput without the pauses for samples, which say nothing about the speed of what is measured. */
export function unpausedRates(timeline: Timeline, name: 'sessionsPerSecond' | 'stepsPerSecond'): (number | null)[] {
  const { atMs, pausedMs = [] } = timeline;
  if (pausedMs.every((ms) => ms === null)) return timeline[name];
  const unpausedMs = atMs.map((ms, i) => ms - pausedMs[i]!);
  return ratesBetween(name === 'sessionsPerSecond' ? timeline.sessions : timeline.steps, unpausedMs);
}

// When a run samples, injects faults and ends. All of it is in terms of progress, from 0 to 1.
import type { Settings } from './options.js';
import { type Random, seeded } from './load/random.js';
import { type FaultKind, MAX_SAMPLES } from './report/types.js';

type Length = Pick<Settings, 'sessions' | 'durationMs'>;

export const hasLength = ({ sessions, durationMs }: Length): boolean => Math.min(sessions, durationMs) < Infinity;

/** Stream numbers for `seeded`. They are negative because each session uses its own number. */
export const SAMPLE_STREAM = -1;
const FAULT_STREAM = -2;

/** A run of no stated length ends at the first of these that it meets in full. */
const DEFAULT_ENDS = [
  { sessions: 100_000, ms: 10_000 },
  { sessions: 20_000, ms: 30_000 },
  { sessions: 1, ms: 480_000 },
];

export function progress({ sessions, durationMs }: Length, begun: number, elapsedMs: number): number {
  if (sessions < Infinity) return begun / sessions;
  if (durationMs < Infinity) return elapsedMs / durationMs;
  return Math.max(...DEFAULT_ENDS.map((end) => Math.min(begun / end.sessions, elapsedMs / end.ms)));
}

/** The run's rough length in half minutes, at 100,000 sessions for each. */
function halfMinutes({ sessions, durationMs }: Length): number {
  if (sessions < Infinity) return sessions / 100_000;
  return durationMs < Infinity ? durationMs / 30_000 : 1;
}

/** When to sample. Even gaps could line up with a cache's periodic flush and show a false slope, so they vary. */
export function samplePlan(length: Length, random: Random): number[] {
  const size = halfMinutes(length);
  const count = Math.ceil(Math.min(MAX_SAMPLES / 2, length.sessions / 50, size < 0.5 ? 24 : Math.max(48, size)));
  return Array.from({ length: count - 1 }, (_, i) => (i + 1 + 0.9 * (random() - 0.5)) / count);
}

/** The longest wait for the next sample, so that a long run has a verdict whenever it is stopped. */
export const longestGapMs = (elapsedMs: number, random: Random): number =>
  Math.max(800, elapsedMs / 20) * (0.5 + random());

/** The same for a load whose length is unknown. It has no planned samples, and may last only seconds. */
export const unplannedGapMs = (elapsedMs: number, random: Random): number =>
  Math.max(200, elapsedMs / 30) * (0.5 + random());

export interface PlannedFault {
  at: number;
  kind: FaultKind;
  /** Chooses its victim. */
  random: Random;
}

/** The first part of a run, in which chaos may kill more threads than it does later. */
export const EARLY_SHARE = 0.2;
const MAX_ROUNDS = 500;

/** Every kind comes once early, and then once in each round. A freeze stalls the load, so it skips most rounds. */
export function faultPlan(length: Length, seed: number, kinds: readonly FaultKind[]): PlannedFault[] {
  const random = seeded(seed, FAULT_STREAM);
  const rounds = Math.ceil(Math.min(MAX_ROUNDS, Math.max(3, halfMinutes(length))));
  const plan: PlannedFault[] = [];
  const add = (kind: FaultKind, at: number): number =>
    plan.push({ at, kind, random: seeded(seed, FAULT_STREAM - 1 - plan.length) });
  for (const kind of kinds) {
    add(kind, EARLY_SHARE * (0.1 + 0.8 * random()));
    for (let round = 0; round < rounds; round++) {
      if (kind !== 'frozen-handler' || round % 4 === 3) add(kind, EARLY_SHARE + (0.75 * (round + random())) / rounds);
    }
  }
  return plan.sort((a, b) => a.at - b.at);
}

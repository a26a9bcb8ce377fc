import { MB } from '../../limits.js';
import { poolsReady } from '../load/chaos.js';
import type { Load } from '../load/load.js';
import type { Settings } from '../options.js';
import type { Recorder } from '../measure/recorder.js';
import type { SoakReport } from '../report/types.js';
import { ownerName } from '../measure/memory-reader.js';
import type { Target } from '../load/target.js';
import { culpritsOf, MAX_SNAPSHOT_HEAP_BYTES, Snapshots } from './snapshot-pairs.js';

/** Growth of this much stands out between two snapshots. Half of what the run's window kept will also do. */
const ENOUGH_BYTES = 2 * MB;
/** A heap above this is quicker to grow again from nothing than to write out. */
const RESTART_ABOVE_BYTES = MAX_SNAPSHOT_HEAP_BYTES / 4;
const FIRST_ROUND_SESSIONS = 64;
const ROUND_MS = 2000;

interface Scene {
  settings: Settings;
  target: Target;
  recorder: Recorder;
  load: Load;
}

/** As long as the run again, within limits. A run that is told to stop gets one round. */
const timeAllowedMs = (runMs: number): number => Math.max(10_000, Math.min(runMs, 120_000), runMs / 10);

/**
 * Finds what holds the growth: a snapshot, more load, and another snapshot. It comes after the last sample, because
 * snapshots disturb the process's memory and a clean run needs none. Returns false if there is no thread to look at.
 */
export async function investigate(report: SoakReport, { settings, target, recorder, load }: Scene): Promise<boolean> {
  const culprits = culpritsOf(report);
  if (settings.snapshots === false || culprits.length === 0) return false;
  const { sampler } = recorder;
  const stopped = (): boolean => settings.signal?.aborted === true;
  const play = async (sessions: number): Promise<void> => {
    const [last, untilMs] = [load.begun + sessions, performance.now() + ROUND_MS];
    while (load.begun < last && performance.now() < untilMs) await load.begin(250, last);
    await load.rest(ROUND_MS, stopped);
  };
  const held = async (owner: string): Promise<number> => {
    const reading = await sampler.read(owner);
    return reading ? reading.heap + reading.external : NaN;
  };

  load.impatient = report.findings.some(({ kind }) => kind === 'zombie');
  let fresh = report.findings.some(({ kind }) => kind === 'out-of-memory');
  for (const [name, pool] of Object.entries(target.pools())) {
    for (const thread of pool.health().threads) {
      const owner = ownerName(name, thread);
      if (!culprits.some((culprit) => culprit.owner === owner)) continue;
      if (((await sampler.read(owner))?.heap ?? 0) <= RESTART_ABOVE_BYTES) continue;
      fresh = true;
      await pool.restart(thread);
    }
  }
  await poolsReady(target);
  if (fresh) await play(FIRST_ROUND_SESSIONS);

  const snapshots = new Snapshots(recorder, settings.snapshots);
  for (const { owner } of culprits) await snapshots.before(owner, load.begun);
  const { owner: worst, grownBytes = Infinity } = culprits[0]!;
  const goal = (await held(worst)) + Math.min(ENOUGH_BYTES, grownBytes / 2);
  const untilMs = performance.now() + timeAllowedMs(report.totals.durationMs);
  let sessions = FIRST_ROUND_SESSIONS;
  do await play(stopped() ? Infinity : (sessions *= 2));
  while (snapshots.has(worst) && (await held(worst)) < goal && performance.now() < untilMs && !stopped());
  load.abort();
  for (const { owner } of culprits) await snapshots.after(owner, load.begun);
  return true;
}

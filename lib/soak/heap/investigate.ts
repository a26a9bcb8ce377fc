import { MB } from '../../limits.js';
import type { Settings } from '../options.js';
import type { Recorder } from '../measure/recorder.js';
import type { SoakReport } from '../report/types.js';
import type { Load, Target } from '../load/target.js';
import { leakingThreads, MAX_SNAPSHOT_HEAP_BYTES, SnapshotPairs } from './snapshot-pairs.js';

/** Growth of this much stands out between two snapshots. Half of the growth that the run found is also enough. */
const ENOUGH_BYTES = 2 * MB;
/** But less than this drowns among the objects that come and go with connections. */
const LEAST_BYTES = MB / 4;
/** A thread with a larger heap is restarted first: leaking again is quicker than a snapshot of that size. */
const RESTART_ABOVE_BYTES = MAX_SNAPSHOT_HEAP_BYTES / 4;
const FIRST_ROUND_SESSIONS = 64;
const ROUND_MS = 2000;

interface RunParts {
  settings: Settings;
  target: Target;
  recorder: Recorder;
  load: Load;
}

/** The longest load between the two snapshots: about as long as the run, within limits. */
const timeAllowedMs = (runMs: number): number => Math.max(10_000, Math.min(runMs, 120_000), runMs / 10);

/**
 * Finds what holds the growth: a snapshot, more load, and another snapshot. It comes after the last sample, because
 * snapshots disturb the process's memory and a clean run needs none. Returns false if there is no thread to look at.
 */
export async function investigate(
  report: SoakReport,
  { settings, target, recorder, load }: RunParts,
): Promise<boolean> {
  const leaks = leakingThreads(report);
  if (settings.snapshots === false || leaks.length === 0) return false;
  const { reader } = recorder;
  const stopped = (): boolean => settings.signal?.aborted === true;
  const runSessions = async (sessions: number): Promise<void> => {
    const [last, untilMs] = [load.begun + sessions, performance.now() + ROUND_MS];
    while (load.begun < last && performance.now() < untilMs) await load.begin(250, last);
    await load.waitUntilIdle(ROUND_MS, stopped);
  };
  const held = async (owner: string): Promise<number> => {
    const reading = await reader.read(owner);
    return reading ? reading.heap + reading.external : NaN;
  };

  load.abortsSessions = report.findings.some(({ kind }) => kind === 'zombie');
  const oversized: string[] = [];
  for (const { owner } of leaks) {
    const heaps = report.series.find((each) => each.owner === owner && each.metric === 'heap')!.values;
    // A heap that was large from the start would be no smaller after a restart.
    const limit = Math.max(RESTART_ABOVE_BYTES, 1.5 * (heaps.find((value) => value !== null) ?? 0));
    if (((await reader.read(owner))?.heap ?? 0) > limit) oversized.push(owner);
  }
  const hasDied = report.findings.some(({ kind }) => kind === 'out-of-memory' || kind === 'program-ended');
  await target.restart(oversized);
  if (hasDied || oversized.length > 0) await runSessions(FIRST_ROUND_SESSIONS);

  const snapshots = new SnapshotPairs(recorder, settings.snapshots);
  for (const { owner } of leaks) await snapshots.before(owner, load.begun);
  const { owner: worst, grownBytes = Infinity, sessions: sessionsToGrow } = leaks[0]!;
  const wantedBytes = Math.min(ENOUGH_BYTES, Math.max(LEAST_BYTES, grownBytes / 2));
  const goalBytes = (await held(worst)) + wantedBytes;
  // Connections that timed out during the snapshot come back at once, and would pass for the wanted growth.
  const goalSessions = load.begun + (sessionsToGrow * wantedBytes) / grownBytes;
  const isShort = async (): Promise<boolean> => load.begun < goalSessions || (await held(worst)) < goalBytes;
  const untilMs = performance.now() + timeAllowedMs(report.totals.durationMs);
  let sessions = FIRST_ROUND_SESSIONS;
  do await runSessions(stopped() ? Infinity : (sessions *= 2));
  while ((await snapshots.has(worst)) && (await isShort()) && performance.now() < untilMs && !stopped());
  load.abort();
  for (const { owner } of leaks) await snapshots.after(owner, load.begun);
  return true;
}

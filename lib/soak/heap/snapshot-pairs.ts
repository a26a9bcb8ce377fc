import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { messageOf } from '../../errors.js';
import { MB } from '../../limits.js';
import { kindOf } from '../measure/record.js';
import type { Recorder } from '../measure/recorder.js';
import type { SoakReport } from '../report/types.js';
import { bytesText } from '../report/text.js';

/** A snapshot blocks its thread, and takes several times the heap's size in memory. */
export const MAX_SNAPSHOT_HEAP_BYTES = 256 * MB;
const MAX_THREADS = 3;

export interface LeakingThread {
  owner: string;
  /** What it kept in the second half of the run. Undefined if no series showed it. */
  grownBytes: number | undefined;
  /** The sessions in that half. */
  sessions: number;
}

/** The threads worth a snapshot: the worst of each kind, worst first. */
export function leakingThreads({ findings, series, timeline }: SoakReport): LeakingThread[] {
  const leaks = new Map<string, LeakingThread>();
  const threads = series.filter(({ metric }) => metric === 'heap').map(({ owner }) => owner);
  for (const { kind, metric, owner } of findings) {
    if (!owner || !threads.includes(owner) || leaks.has(kindOf(owner))) continue;
    if (kind !== 'leak' && kind !== 'out-of-memory' && kind !== 'zombie') continue;
    const found = series.find((each) => each.owner === owner && each.metric === metric && each.unit === 'bytes')?.trend;
    const sessions = found ? timeline.sessions[found.to.index]! - timeline.sessions[found.from.index]! : 0;
    leaks.set(kindOf(owner), { owner, grownBytes: found ? found.to.value - found.from.value : undefined, sessions });
  }
  return [...leaks.values()].slice(0, MAX_THREADS);
}

/** Takes two heap snapshots of a thread, and records what grew between them. A failure is a note, never a verdict. */
export class SnapshotPairs {
  readonly #recorder: Recorder;
  readonly #parent: string | undefined;
  readonly #firstSnapshots = new Map<string, { path: string; life: number | undefined; work: number }>();
  #folder: string | undefined;

  constructor(recorder: Recorder, parent: string | undefined) {
    this.#recorder = recorder;
    this.#parent = parent;
  }

  /** Whether the thread has its first snapshot, and has not been replaced since. */
  async has(owner: string): Promise<boolean> {
    const first = this.#firstSnapshots.get(owner);
    return first !== undefined && first.life === (await this.#lifeOf(owner));
  }

  /** A thread of the same kind that has its first snapshot. They run the same code, so any of them shows the leak. */
  async threadWithSnapshot(owner: string): Promise<string | undefined> {
    for (const other of this.#firstSnapshots.keys()) {
      if (kindOf(other) === kindOf(owner) && (await this.has(other))) return other;
    }
    return undefined;
  }

  /** Deletes every snapshot, after a false alarm. */
  discard(): void {
    if (this.#folder) rmSync(this.#folder, { recursive: true, force: true });
    this.#recorder.snapshots.length = 0;
  }

  /** `work` is the number of sessions so far. A replacement's snapshot overwrites that of the thread before it. */
  before(owner: string, work: number): Promise<void> {
    return this.#attempt(owner, async () => {
      if (!this.#firstSnapshots.has(owner) && this.#firstSnapshots.size === MAX_THREADS) return;
      const life = await this.#lifeOf(owner);
      this.#firstSnapshots.set(owner, { path: await this.#take(owner, 'before'), life, work });
    });
  }

  async after(leaking: string, work: number): Promise<void> {
    const owner = (await this.threadWithSnapshot(leaking)) ?? leaking;
    return this.#attempt(owner, async () => {
      const first = this.#firstSnapshots.get(owner);
      if (!first) return;
      if (!(await this.has(owner))) throw new Error('it was replaced between the two snapshots');
      // The last snapshot resets the ids of the thread's objects, so the first is of no use for another comparison.
      this.#firstSnapshots.delete(owner);
      const path = await this.#take(owner, 'after');
      const { blame } = await import('./blame.js');
      const suspects = (this.#recorder.suspects[leaking] = await blame(first.path, path, work - first.work));
      if (suspects.length === 0) throw new Error('nothing grew between its snapshots. A longer run may be clean');
    });
  }

  async #lifeOf(owner: string): Promise<number | undefined> {
    return (await this.#recorder.reader.thread(owner))?.life;
  }

  async #take(owner: string, when: 'before' | 'after'): Promise<string> {
    const { reader, snapshots } = this.#recorder;
    const reading = await reader.read(owner);
    if (!reading) throw new Error('it did not answer');
    if (reading.heap > MAX_SNAPSHOT_HEAP_BYTES) {
      throw new Error(`its heap is over ${bytesText(MAX_SNAPSHOT_HEAP_BYTES)}, too large for a snapshot`);
    }
    if (this.#parent !== undefined) mkdirSync(this.#parent, { recursive: true });
    // Only its user can open a folder that is made this way.
    this.#folder ??= mkdtempSync(join(resolve(this.#parent ?? tmpdir()), 'sepal-snapshots-'));
    const path = join(this.#folder, `${owner.replace(/[^\w.]+/g, '-')}-${when}.heapsnapshot`);
    await (await reader.thread(owner))?.snapshot(path, when === 'after');
    if (!snapshots.includes(path)) snapshots.push(path);
    return path;
  }

  async #attempt(owner: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.#recorder.findings.add('note', `No variable is named for ${owner}: ${messageOf(error)}`, owner);
    }
  }
}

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

export interface Culprit {
  owner: string;
  /** What it kept in the second half of the run. Undefined if no series showed it. */
  grownBytes: number | undefined;
}

/** The threads worth a snapshot: the worst of each kind, worst first. */
export function culpritsOf({ findings, series }: SoakReport): Culprit[] {
  const culprits = new Map<string, Culprit>();
  const threads = series.filter(({ metric }) => metric === 'heap').map(({ owner }) => owner);
  for (const { kind, metric, owner } of findings) {
    if (!owner || !threads.includes(owner) || culprits.has(kindOf(owner))) continue;
    if (kind !== 'leak' && kind !== 'out-of-memory' && kind !== 'zombie') continue;
    const found = series.find((each) => each.owner === owner && each.metric === metric && each.unit === 'bytes')?.trend;
    culprits.set(kindOf(owner), { owner, grownBytes: found ? found.to.value - found.from.value : undefined });
  }
  return [...culprits.values()].slice(0, MAX_THREADS);
}

/** Takes two heap snapshots of a thread, and records what grew between them. A failure is a note, never a verdict. */
export class Snapshots {
  readonly #recorder: Recorder;
  readonly #parent: string | undefined;
  readonly #firsts = new Map<string, { path: string; life: number | undefined; work: number }>();
  #folder: string | undefined;

  constructor(recorder: Recorder, parent: string | undefined) {
    this.#recorder = recorder;
    this.#parent = parent;
  }

  /** Whether this life of the thread has its first snapshot. */
  has(owner: string): boolean {
    const first = this.#firsts.get(owner);
    return first !== undefined && first.life === this.#lifeOf(owner);
  }

  /** A thread of the same kind whose present life has a first snapshot. They all run the same code. */
  standIn(owner: string): string | undefined {
    return [...this.#firsts.keys()].find((other) => kindOf(other) === kindOf(owner) && this.has(other));
  }

  /** Deletes every snapshot, after a false alarm. */
  discard(): void {
    if (this.#folder) rmSync(this.#folder, { recursive: true, force: true });
    this.#recorder.snapshots.length = 0;
  }

  /** `work` is the number of sessions so far. A later life's snapshot replaces an earlier one's. */
  before(owner: string, work: number): Promise<void> {
    return this.#attempt(owner, async () => {
      if (!this.#firsts.has(owner) && this.#firsts.size === MAX_THREADS) return;
      const life = this.#lifeOf(owner);
      this.#firsts.set(owner, { path: await this.#take(owner, 'before'), life, work });
    });
  }

  after(accused: string, work: number): Promise<void> {
    const owner = this.standIn(accused) ?? accused;
    return this.#attempt(owner, async () => {
      const first = this.#firsts.get(owner);
      if (!first) return;
      if (!this.has(owner)) throw new Error('it was replaced between the two snapshots');
      const path = await this.#take(owner, 'after');
      const { blame } = await import('./blame.js');
      const suspects = (this.#recorder.suspects[accused] = await blame(first.path, path, work - first.work));
      if (suspects.length === 0) throw new Error('nothing grew between its snapshots. A longer run may be clean');
    });
  }

  #lifeOf(owner: string): number | undefined {
    return this.#recorder.sampler.threads().get(owner)?.threadId;
  }

  async #take(owner: string, when: string): Promise<string> {
    const { sampler, snapshots } = this.#recorder;
    const reading = await sampler.read(owner);
    if (!reading) throw new Error('it did not answer');
    if (reading.heap > MAX_SNAPSHOT_HEAP_BYTES) {
      throw new Error(`its heap is over ${bytesText(MAX_SNAPSHOT_HEAP_BYTES)}, too large for a snapshot`);
    }
    if (this.#parent !== undefined) mkdirSync(this.#parent, { recursive: true });
    // Only its user can open a folder that is made this way.
    this.#folder ??= mkdtempSync(join(resolve(this.#parent ?? tmpdir()), 'sepal-snapshots-'));
    const path = join(this.#folder, `${owner.replaceAll(' ', '-')}-${when}.heapsnapshot`);
    await sampler.snapshot(owner, path);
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

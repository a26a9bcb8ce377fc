import { readdirSync } from 'node:fs';
import { noop, settlesWithin } from '../../async.js';
import { ownFile } from '../../own-file.js';
import type { HandlerPool } from '../../pool/caller/pool.js';
import type { PoolStats } from '../../pool/caller/stats.js';
import type { Probeable, ThreadInfo } from '../../threads/thread.js';
import type { Reading } from './history.js';
import * as probe from './every-thread/probe.js';
import type { Findings } from './record.js';
import type { SampledTarget } from '../load/target.js';

export const PROBE = ownFile('soak/measure/every-thread/probe.js');
/** A thread that is slower than this leaves a gap in its series. */
const ANSWER_TIMEOUT_MS = 10_000;

export const ownerName = (pool: string, { kind, index }: ThreadInfo): string => `${pool} ${kind} ${index}`.trim();

/** Undefined where the system has no such folder. */
function countEntries(folder: string): number | undefined {
  try {
    return readdirSync(folder).length;
  } catch {
    return undefined;
  }
}

/** Reads the memory of every thread and of the process, and the gauges. */
export class MemoryReader {
  readonly #target: SampledTarget;
  readonly #findings: Findings;
  readonly #listening = new WeakSet<Probeable>();
  /** Threads that have not answered the last request. They are skipped, so requests cannot pile up. */
  readonly #busy = new WeakSet<Probeable>();

  constructor(target: SampledTarget, findings: Findings) {
    this.#target = target;
    this.#findings = findings;
    probe.listen();
  }

  /** The newest ready thread of each name. The main thread is not among them. */
  threads(): Map<string, Probeable> {
    const threads = new Map<string, Probeable>();
    const inPools = this.#pools().flatMap(([name, pool]) =>
      pool.supervisors().map((supervisor) => [ownerName(name, supervisor.health()), supervisor] as const),
    );
    for (const [owner, supervisor] of inPools) {
      const thread = supervisor.threads.at(-1);
      if (thread && supervisor.health().state === 'ready') threads.set(owner, thread);
    }
    for (const [owner, thread] of Object.entries(this.#target.threads?.() ?? {}))
      if (thread) threads.set(owner, thread);
    return threads;
  }

  /** The first pool's statistics, and every gauge summed over all pools. */
  async gauges(): Promise<{ stats: PoolStats; gauges: Record<string, number> }> {
    const all = await Promise.all(this.#pools().map(([, pool]) => pool.stats()));
    const gauges = { ...(await this.#target.gauges?.()) };
    for (const stats of all) {
      const scheduled = Object.entries(stats.scheduler?.gauges ?? {}).map(([name, n]) => [`scheduler.${name}`, n]);
      for (const [name, value] of [...Object.entries(stats.gauges), ...scheduled] as [string, number][]) {
        gauges[name] = (gauges[name] ?? 0) + value;
      }
    }
    return { stats: all[0]!, gauges };
  }

  async sample(): Promise<{ stats: PoolStats; readings: Reading[] }> {
    const { stats, gauges } = await this.gauges();
    const owners = ['main', ...this.threads().keys()];
    const lives = [0, ...[...this.threads().values()].map((thread) => thread.threadId)];
    const workers = await Promise.all(owners.slice(1).map((owner) => this.read(owner)));
    // The main thread is read last, so that its collection frees what the requests above allocated.
    const answers = [await this.read('main'), ...workers];

    const readings: Reading[] = [];
    const add = (owner: string, metric: string, unit: Reading['unit'], value: number | undefined, life = 0): void => {
      if (value !== undefined) readings.push({ owner, metric, unit, value, life });
    };
    this.#target.trim?.();
    const resident = process.memoryUsage.rss();
    let native = resident;
    for (const [i, answer] of answers.entries()) {
      add(owners[i]!, 'heap', 'bytes', answer?.heap, lives[i]);
      add(owners[i]!, 'external', 'bytes', answer?.external, lives[i]);
      add(owners[i]!, 'handles', 'count', answer?.handles, lives[i]);
      native -= answer ? answer.physical + answer.external : NaN;
    }
    const allReady = this.#pools().every(([, pool]) => pool.health().threads.every(({ state }) => state === 'ready'));
    add('process', 'resident', 'bytes', resident);
    if (allReady) {
      add('process', 'native', 'bytes', native);
      add('process', 'descriptors', 'count', countEntries('/dev/fd'));
      add('process', 'threads', 'count', countEntries('/proc/self/task'));
    }
    for (const [name, value] of Object.entries(gauges)) {
      add('pool', name, /Bytes$/.test(name) ? 'bytes' : 'count', value);
    }
    return { stats, readings };
  }

  /** One thread, after a collection. Undefined if it is down or does not answer. */
  async read(owner: string): Promise<probe.ThreadReading | undefined> {
    const reading = owner === 'main' ? await probe.read() : await this.#ask(this.threads().get(owner));
    if (reading?.collectedFiles) {
      const message = `A FileHandle on ${owner} was never closed. Node closed it when it became garbage`;
      this.#findings.add('unclosed-file', message, owner, reading.collectedFiles);
    }
    return reading;
  }

  async snapshot(owner: string, path: string): Promise<void> {
    if (owner === 'main') return probe.snapshot(path);
    const thread = this.threads().get(owner);
    await thread?.unwatched(thread.probe(PROBE, 'snapshot', path));
  }

  stop(): void {
    probe.stopListening();
    for (const thread of this.threads().values()) {
      if (this.#listening.has(thread)) thread.probe(PROBE, 'stopListening').catch(noop);
    }
  }

  #pools(): [string, HandlerPool][] {
    return Object.entries(this.#target.pools());
  }

  async #ask(thread: Probeable | undefined): Promise<probe.ThreadReading | undefined> {
    if (!thread || this.#busy.has(thread)) return undefined;
    if (!this.#listening.has(thread)) thread.probe(PROBE, 'listen').catch(noop);
    this.#listening.add(thread);
    this.#busy.add(thread);
    let reading: probe.ThreadReading | undefined;
    const asked = thread.probe<probe.ThreadReading>(PROBE, 'read').then((answer) => void (reading = answer), noop);
    await settlesWithin(
      asked.finally(() => this.#busy.delete(thread)),
      ANSWER_TIMEOUT_MS,
    );
    return reading;
  }
}

import { noop } from '../../async.js';
import type { ErrorCode, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { HandlerPool } from '../../pool/caller/pool.js';
import type { Probeable, ThreadInfo } from '../../threads/thread.js';
import type { Allowance, FindingKind } from '../report/types.js';
import own from './probe/process.cjs';
import mainThread from './probe/thread.cjs';
import type { Findings } from './record.js';
import type { MeasuredProcess, MeasuredThread, Subject } from './subject.js';

export const PROBE = ownFile('soak/measure/every-thread/probe.js');

const DEATHS: { [Code in ErrorCode]?: FindingKind } = { OUT_OF_MEMORY: 'out-of-memory', THREAD_FROZEN: 'hang' };
const MAIN: MeasuredThread = {
  name: 'main',
  life: 0,
  read: mainThread.read,
  snapshot: async (path, isLast) => mainThread.snapshot(path, isLast),
};

export const ownerName = (pool: string, { kind, index }: ThreadInfo): string => `${pool} ${kind} ${index}`.trim();

/** Pools in this process, and what goes with them. */
export interface Pools {
  /** By name, which prefixes the names of its threads and is '' for a lone pool. Totals come from the first pool. */
  pools(): Record<string, HandlerPool>;
  /** Threads outside the pools, by name. */
  threads?(): Record<string, Probeable | undefined>;
  /** Gauges beside the pools' own. */
  gauges?(): Record<string, number> | Promise<Record<string, number>>;
  /** Gives freed native memory back to the system. It is called just before resident memory is read. */
  trim?(): void;
  /** The calls of a workload so far. They count as sessions if it opens fewer. */
  calls?(): number;
  readonly allowances?: Allowance[];
}

/** This process with its pools. Their warnings and the deaths of their threads become findings. */
export class PoolSubject implements Subject {
  readonly allowances: Allowance[];
  /** Threads that chaos has frozen, whose deaths are therefore no finding. */
  readonly frozen = new Set<string>();
  readonly #source: Pools;
  readonly #findings: Findings;
  readonly #listening = new WeakSet<Probeable>();
  readonly #unsubscribe: (() => void)[] = [];
  #stopped = false;

  constructor(source: Pools, findings: Findings) {
    this.allowances = source.allowances ?? [];
    this.#source = source;
    this.#findings = findings;
    mainThread.listen();
    this.followPools();
  }

  /** Listens to the pools that there are now. A node that joins or moves brings a new one. */
  followPools(): void {
    if (this.#stopped) return;
    const findings = this.#findings;
    this.#leavePools();
    for (const [name, pool] of this.#pools()) {
      const onExit = (thread: ThreadInfo, reason: SepalError): void => this.#exited(ownerName(name, thread), reason);
      const onWarning = ({ code, message }: SepalError): void => {
        // The warning names no thread. All handlers run the same code, so a snapshot of the first will do.
        if (code === 'ZOMBIE_SESSION') findings.add('zombie', message, ownerName(name, { kind: 'handler', index: 0 }));
        else findings.add('note', message);
      };
      pool.on('threadExit', onExit).on('warning', onWarning);
      this.#unsubscribe.push(() => pool.off('threadExit', onExit).off('warning', onWarning));
    }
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
    for (const [owner, thread] of Object.entries(this.#source.threads?.() ?? {}))
      if (thread) threads.set(owner, thread);
    return threads;
  }

  async processes(): Promise<MeasuredProcess[]> {
    const source = this.#source;
    const measured: MeasuredProcess = {
      name: 'process',
      pid: process.pid,
      threads: [MAIN, ...[...this.threads()].map(([name, thread]) => this.#measured(name, thread))],
      get isChanging() {
        return Object.values(source.pools()).some((pool) =>
          pool.health().threads.some(({ state }) => state !== 'ready'),
        );
      },
      async read() {
        source.trim?.();
        return own.readProcess();
      },
    };
    return [measured];
  }

  /** The first pool's work, and every gauge summed over all pools. */
  async count(): ReturnType<Subject['count']> {
    const all = await Promise.all(this.#pools().map(([, pool]) => pool.stats()));
    const gauges = { ...(await this.#source.gauges?.()) };
    for (const stats of all) {
      const scheduled = Object.entries(stats.scheduler?.gauges ?? {}).map(([name, n]) => [`scheduler.${name}`, n]);
      for (const [name, value] of [...Object.entries(stats.gauges), ...scheduled] as [string, number][]) {
        gauges[name] = (gauges[name] ?? 0) + value;
      }
    }
    const { sessions, steps, pushes } = all[0]!;
    const work = {
      sessions: Math.max(sessions.opened, this.#source.calls?.() ?? 0),
      steps: steps.sent + steps.pushed,
      ends: sessions.ended,
      pushes: pushes.outcomes,
    };
    return { work, gauges };
  }

  residentBytes(): number {
    return process.memoryUsage.rss();
  }

  stop(): void {
    this.#stopped = true;
    this.#leavePools();
    mainThread.stopListening();
    for (const thread of this.threads().values()) {
      if (this.#listening.has(thread)) thread.probe(PROBE, 'stopListening').catch(noop);
    }
  }

  #pools(): [string, HandlerPool][] {
    return Object.entries(this.#source.pools());
  }

  #measured(name: string, thread: Probeable): MeasuredThread {
    return {
      name,
      life: thread.threadId,
      read: () => {
        if (!this.#listening.has(thread)) thread.probe(PROBE, 'listen').catch(noop);
        this.#listening.add(thread);
        return thread.probe(PROBE, 'read');
      },
      snapshot: async (path, isLast) => void (await thread.unwatched(thread.probe(PROBE, 'snapshot', path, isLast))),
    };
  }

  #leavePools(): void {
    for (const unsubscribe of this.#unsubscribe.splice(0)) unsubscribe();
  }

  #exited(owner: string, { code, message }: SepalError): void {
    // `frozen` is asked last: a reloaded thread's exit may be reported after its replacement was frozen.
    if (code === 'POOL_CLOSED' || code === 'THREAD_REPLACED' || this.frozen.delete(owner)) return;
    this.#findings.add(DEATHS[code] ?? 'thread-died', message, owner);
  }
}

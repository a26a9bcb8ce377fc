import { createHistogram } from 'node:perf_hooks';
import type { ErrorCode, SepalError } from '../../errors.js';
import type { PoolStats } from '../../pool/caller/stats.js';
import type { ThreadInfo } from '../../threads/thread.js';
import { VERSION } from '../../version.js';
import { History } from './history.js';
import { Findings, type RunRecord } from './record.js';
import { type FaultKind, type Faults, type FindingKind, REPORT_FORMAT, type RunInfo } from '../report/types.js';
import { ownerName, MemoryReader } from './memory-reader.js';
import type { SampledTarget } from '../load/target.js';
import type { Store } from '../report/store.js';

export type RunSetup = Omit<RunInfo, 'startedAt' | 'sepalVersion' | 'nodeVersion' | 'allowances'>;

const MAX_FAULT_MARKS = 2000;
const DEATHS: { [Code in ErrorCode]?: FindingKind } = { OUT_OF_MEMORY: 'out-of-memory', THREAD_FROZEN: 'hang' };

/** Builds the record of a run from samples and from the pools' events, and keeps a copy on disk. */
export class Recorder {
  readonly findings: Findings;
  readonly reader: MemoryReader;
  readonly faults: Faults = { counts: {}, marks: [] };
  /** Threads that chaos has frozen, whose deaths are therefore no finding. */
  readonly frozen = new Set<string>();
  readonly suspects: RunRecord['suspects'] = {};
  readonly snapshots: string[] = [];
  ended: RunRecord['ended'] = 'unfinished';
  held: RunRecord['held'] = null;
  failedSessions = 0;
  readonly #target: SampledTarget;
  readonly #run: RunInfo;
  readonly #store: Store | undefined;
  readonly #history = new History();
  readonly #latencyMicros = createHistogram();
  readonly #startMs = performance.now();
  readonly #unsubscribe: (() => void)[] = [];
  #before: PoolStats | undefined;
  #totals = { durationMs: 0, sessions: 0, steps: 0, ends: {}, pushes: {} };
  #resumedMs = this.#startMs;
  #stopped = false;

  constructor(target: SampledTarget, run: RunSetup, store: Store | undefined, findings = new Findings()) {
    this.findings = findings;
    this.reader = new MemoryReader(target, findings);
    const versions = { sepalVersion: VERSION, nodeVersion: process.version };
    this.#run = { ...run, allowances: target.allowances ?? [], startedAt: new Date().toISOString(), ...versions };
    this.#store = store;
    this.#target = target;
    this.followPools();
  }

  /** Listens to the pools that the target has now. A node that joins or moves brings a new one. */
  followPools(): void {
    if (this.#stopped) return;
    const { findings } = this;
    this.#leavePools();
    for (const [name, pool] of Object.entries(this.#target.pools())) {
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

  get elapsedMs(): number {
    return performance.now() - this.#startMs;
  }

  sessionTook(ms: number): void {
    this.#latencyMicros.record(Math.max(1, Math.round(ms * 1000)));
  }

  countFault(kind: FaultKind): void {
    this.faults.counts[kind] = (this.faults.counts[kind] ?? 0) + 1;
  }

  markFault(kind: FaultKind): void {
    this.countFault(kind);
    if (this.faults.marks.length < MAX_FAULT_MARKS) this.faults.marks.push({ atMs: Math.round(this.elapsedMs), kind });
  }

  async sample(): Promise<void> {
    const seconds = (performance.now() - this.#resumedMs) / 1000;
    const { stats, readings } = await this.reader.sample();
    const last = this.#totals;
    const { durationMs: atMs, sessions, steps } = this.count(stats);
    const rate = (work: number): number | null => (work > 0 ? Number((work / seconds).toPrecision(4)) : null);
    const latency = (percent: number): number | null =>
      this.#latencyMicros.count > 0 ? this.#latencyMicros.percentile(percent) / 1000 : null;
    const speed = { sessionsPerSecond: rate(sessions - last.sessions), stepsPerSecond: rate(steps - last.steps) };
    this.#history.add(
      { atMs, sessions, steps, ...speed, latencyP50Ms: latency(50), latencyP99Ms: latency(99) },
      readings,
    );
    this.#latencyMicros.reset();
    this.save();
    this.#resumedMs = performance.now();
  }

  /** Brings the totals up to date. They count from the first call, because a watched pool may have run before. */
  count(stats: PoolStats): Omit<RunRecord['totals'], 'failedSessions'> {
    const before = (this.#before ??= stats);
    const since = (now: Record<string, number>, then: Record<string, number>): Record<string, number> =>
      Object.fromEntries(Object.entries(now).map(([name, count]) => [name, count - (then[name] ?? 0)]));
    return (this.#totals = {
      durationMs: Math.round(this.elapsedMs),
      sessions: stats.sessions.opened - before.sessions.opened,
      steps: stats.steps.sent + stats.steps.pushed - before.steps.sent - before.steps.pushed,
      ends: since(stats.sessions.ended, before.sessions.ended),
      pushes: since(stats.pushes.outcomes, before.pushes.outcomes),
    });
  }

  record(): RunRecord {
    const { ended, held, failedSessions, faults, suspects, snapshots } = this;
    const seen = structuredClone({
      ended,
      held,
      faults,
      suspects,
      snapshots,
      totals: { ...this.#totals, failedSessions },
    });
    return { format: REPORT_FORMAT, run: this.#run, ...seen, findings: this.findings.list(), ...this.#history.read() };
  }

  save(): void {
    this.#store?.save(this.record());
  }

  stop(): void {
    this.#stopped = true;
    this.#leavePools();
    this.reader.stop();
  }

  #leavePools(): void {
    for (const unsubscribe of this.#unsubscribe.splice(0)) unsubscribe();
  }

  #exited(owner: string, { code, message }: SepalError): void {
    if (this.frozen.delete(owner) || code === 'POOL_CLOSED' || code === 'THREAD_REPLACED') return;
    this.findings.add(DEATHS[code] ?? 'thread-died', message, owner);
  }
}

import { createHistogram, type Histogram } from 'node:perf_hooks';
import { VERSION } from '../../version.js';
import { History, type Reading } from './history.js';
import { withoutPassingThreads } from './passing-threads.js';
import { Findings, type RunRecord } from './record.js';
import { type FaultKind, type Faults, REPORT_FORMAT, type RunInfo } from '../report/types.js';
import { MemoryReader } from './memory-reader.js';
import { NO_WORK, type Subject, type Work } from './subject.js';
import type { Store } from '../report/store.js';

export type RunSetup = Omit<RunInfo, 'startedAt' | 'sepalVersion' | 'nodeVersion' | 'allowances'>;

type Totals = Omit<RunRecord['totals'], 'failedSessions'>;

const MAX_FAULT_MARKS = 2000;

const percentileMs = (micros: Histogram, percent: number): number => micros.percentile(percent) / 1000;

const perSecond = (work: number, ms: number): number => (ms > 0 ? Number(((1000 * work) / ms).toPrecision(4)) : 0);

/** Builds the record of a run from samples of its subject, and keeps a copy on disk. */
export class Recorder {
  readonly findings: Findings;
  readonly reader: MemoryReader;
  readonly faults: Faults = { counts: {}, marks: [] };
  readonly suspects: RunRecord['suspects'] = {};
  readonly snapshots: string[] = [];
  ended: RunRecord['ended'] = 'unfinished';
  held: RunRecord['held'] = null;
  failedSessions = 0;
  readonly #subject: Subject;
  readonly #run: Omit<RunInfo, 'nodeVersion'>;
  readonly #store: Store | undefined;
  readonly #history = new History();
  /** In microseconds: since the last sample, and before it. */
  readonly #recentLatency = createHistogram();
  readonly #latency = createHistogram();
  readonly #startMs = performance.now();
  #before: Work | undefined;
  #totals: Totals = { ...NO_WORK, durationMs: 0 };
  #pausedMs = 0;

  constructor(subject: Subject, run: RunSetup, store?: Store, findings = new Findings()) {
    this.findings = findings;
    this.reader = new MemoryReader(subject, findings);
    this.#run = { ...run, allowances: subject.allowances, startedAt: new Date().toISOString(), sepalVersion: VERSION };
    this.#store = store;
    this.#subject = subject;
  }

  get elapsedMs(): number {
    return performance.now() - this.#startMs;
  }

  sessionTook(ms: number): void {
    this.#recentLatency.record(Math.max(1, Math.round(ms * 1000)));
  }

  countFault(kind: FaultKind): void {
    this.faults.counts[kind] = (this.faults.counts[kind] ?? 0) + 1;
  }

  markFault(kind: FaultKind): void {
    this.countFault(kind);
    if (this.faults.marks.length < MAX_FAULT_MARKS) this.faults.marks.push({ atMs: Math.round(this.elapsedMs), kind });
  }

  async sample(): Promise<void> {
    const startMs = this.elapsedMs;
    const { work, gauges } = await this.#subject.count();
    const readings = await this.reader.sample();
    for (const [metric, value] of Object.entries(gauges)) {
      const unit: Reading['unit'] = metric.endsWith('Bytes') ? 'bytes' : 'count';
      readings.push({ owner: 'pool', metric, unit, value, life: 0 });
    }
    this.#pausedMs += this.elapsedMs - startMs;

    const recent = this.#recentLatency;
    const [latencyP50Ms, latencyP99Ms] = [50, 99].map((percent) =>
      recent.count > 0 ? percentileMs(recent, percent) : null,
    );
    const last = this.#totals;
    const { durationMs: atMs, sessions, steps, pausedMs } = this.#total(work);
    const rate = (done: number): number | null => perSecond(done, atMs - last.durationMs) || null;
    const speed = { sessionsPerSecond: rate(sessions - last.sessions), stepsPerSecond: rate(steps - last.steps) };
    this.#history.add(
      { atMs, sessions, steps, pausedMs, ...speed, latencyP50Ms: latencyP50Ms!, latencyP99Ms: latencyP99Ms! },
      readings,
    );
    this.#store?.save(this.record());
  }

  /** Brings the totals up to date without a sample. */
  async count(): Promise<void> {
    this.#total((await this.#subject.count()).work);
  }

  /** Adds the sessions that ended after the run's time was up. */
  recount(work: Work): void {
    Object.assign(this.#totals, this.#since(work));
  }

  record(): RunRecord {
    const { ended, held, failedSessions, faults, suspects, snapshots } = this;
    const { sessions, durationMs } = this.#totals;
    const totals = { ...this.#totals, failedSessions, sessionsPerSecond: perSecond(sessions, durationMs) };
    const seen = structuredClone({ ended, held, faults, suspects, snapshots, totals });
    const findings = this.findings.list();
    const { threadsSeen, nodeVersion = process.version } = this.#subject;
    const run = { ...this.#run, nodeVersion };
    const record: RunRecord = { format: REPORT_FORMAT, run, ...seen, findings, ...this.#history.read() };
    return threadsSeen ? withoutPassingThreads(record, threadsSeen) : record;
  }

  /** Work counts from the first sample, because a watched subject may have run before. */
  #since(work: Work): Work {
    const before = (this.#before ??= work);
    const since = (now: Record<string, number>, then: Record<string, number>): Record<string, number> =>
      Object.fromEntries(Object.entries(now).map(([name, count]) => [name, count - (then[name] ?? 0)]));
    return {
      sessions: work.sessions - before.sessions,
      steps: work.steps - before.steps,
      ends: since(work.ends, before.ends),
      pushes: since(work.pushes, before.pushes),
    };
  }

  #total(work: Work): Totals {
    const all = this.#latency;
    all.add(this.#recentLatency);
    this.#recentLatency.reset();
    const [p50, p90, p99, max] = [50, 90, 99, 100].map((percent) => percentileMs(all, percent)) as [
      number,
      number,
      number,
      number,
    ];
    return (this.#totals = {
      ...this.#since(work),
      durationMs: Math.round(this.elapsedMs),
      pausedMs: Math.round(this.#pausedMs),
      latencyMs: all.count > 0 ? { p50, p90, p99, max } : null,
    });
  }
}

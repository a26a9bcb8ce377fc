import { noop } from '../async.js';
import { messageOf } from '../errors.js';
import { leakingThreads, SnapshotPairs } from './heap/snapshot-pairs.js';
import { judge } from './judge/verdict.js';
import { Findings, kindOf } from './measure/record.js';
import { Recorder } from './measure/recorder.js';
import type { Subject } from './measure/subject.js';
import type { ReportOptions } from './options.js';
import { Store } from './report/store.js';
import type { SoakReport, Thresholds, WorkUnit } from './report/types.js';

export interface Watcher extends AsyncDisposable {
  /** Takes a sample now, in addition to the timed ones. A quiet moment gives the least noise. */
  sample(): Promise<void>;
  /** The verdict so far. It takes no sample, and names no variable. */
  report(): SoakReport;
  /** Takes the last samples, names what holds any growth, and writes the report. Call it before the pool closes. */
  stop(): Promise<SoakReport>;
}

interface WatchSettings extends ReportOptions {
  thresholds: Thresholds;
  unit: WorkUnit;
  subject: (findings: Findings) => Subject;
  /** The time until the next sample. */
  gapMs: (elapsedMs: number) => number;
  isClosed?: () => boolean;
  /**
   * Nobody is sure to call `stop`. So the report is written after every sample, and a thread's second snapshot comes
   * a few samples after its first.
   */
  isUnattended?: boolean;
}

/** An unattended watch takes a thread's second snapshot when it has looked like a leak in this many more samples. */
const SAMPLES_BETWEEN_SNAPSHOTS = 4;

/** Samples a subject from time to time, while it serves traffic that is not the harness's. */
export class Watch {
  readonly #settings: WatchSettings;
  readonly #subject: Subject;
  readonly #recorder: Recorder;
  readonly #store: Store | undefined;
  readonly #snapshots: SnapshotPairs | undefined;
  /** For each kind of thread, the samples in which it has looked like a leak. */
  readonly #leakingSamples = new Map<string, number>();
  #timer: NodeJS.Timeout | undefined;
  #sampling: Promise<void> | undefined;
  #stopped: Promise<SoakReport> | undefined;
  #final: SoakReport | undefined;

  constructor(settings: WatchSettings) {
    const { report, snapshots, thresholds, unit } = (this.#settings = settings);
    this.#store = report === undefined ? undefined : new Store(report);
    const findings = new Findings();
    this.#subject = settings.subject(findings);
    const run = { mode: 'watch' as const, seed: null, scenarios: [], chaos: false, unit, thresholds };
    this.#recorder = new Recorder(this.#subject, run, this.#store, findings);
    this.#store?.markStart(this.#recorder.record());
    this.#snapshots = snapshots === false ? undefined : new SnapshotPairs(this.#recorder, snapshots);
    this.#sampleAndRepeat();
  }

  /** What users get. Its functions need no `this`. */
  watcher(): Watcher {
    return {
      sample: () => (this.#stopped ? Promise.resolve() : this.#sample()),
      report: () => this.#report(),
      stop: () => this.stop(),
      [Symbol.asyncDispose]: () => this.stop().then(noop),
    };
  }

  stop(): Promise<SoakReport> {
    return (this.#stopped ??= this.#finish());
  }

  /** Ends with the samples that there are. It does not wait, so it can be called as the process exits. */
  stopNow(): SoakReport {
    if (this.#final) return this.#final;
    clearTimeout(this.#timer);
    this.#subject.stop();
    if (leakingThreads(this.#report()).length === 0) this.#snapshots?.discard();
    this.#recorder.ended = 'finished';
    const record = this.#recorder.record();
    this.#store?.save(record);
    this.#final = this.#store?.publish(record) ?? judge(record);
    this.#store?.close();
    return this.#final;
  }

  #report(): SoakReport {
    return judge(this.#recorder.record());
  }

  #sampleAndRepeat(): void {
    void this.#sample().then(() => {
      const gapMs = this.#settings.gapMs(this.#recorder.elapsedMs);
      if (this.#stopped || this.#settings.isClosed?.() || gapMs === Infinity) return;
      this.#timer = setTimeout(() => this.#sampleAndRepeat(), Math.min(2 ** 31 - 1, gapMs)).unref();
    });
  }

  /** A fault of the watcher must never take the server down. */
  #sample(): Promise<void> {
    return (this.#sampling ??= this.#take()
      .catch((error: unknown) => this.#recorder.findings.add('note', `A sample failed: ${messageOf(error)}`, 'watch'))
      .finally(() => (this.#sampling = undefined)));
  }

  async #take(): Promise<void> {
    if (this.#settings.isClosed?.()) return;
    await this.#recorder.sample();
    if (this.#stopped) return;
    if (this.#snapshots) await this.#takeSnapshots(this.#snapshots);
    if (this.#settings.isUnattended) this.#store?.publish(this.#recorder.record());
  }

  /** A thread gets its first snapshot when it first looks like a leak, and its second from `stop`. */
  async #takeSnapshots(snapshots: SnapshotPairs): Promise<void> {
    const sofar = this.#report();
    for (const { owner } of leakingThreads(sofar)) {
      const samples = this.#leakingSamples.get(kindOf(owner)) ?? 0;
      this.#leakingSamples.set(kindOf(owner), samples + 1);
      const secondAt = this.#settings.isUnattended ? SAMPLES_BETWEEN_SNAPSHOTS : Infinity;
      if (samples === secondAt) await snapshots.after(owner, sofar.totals.sessions);
      if (samples >= secondAt || (await snapshots.threadWithSnapshot(owner))) continue;
      await snapshots.before(owner, sofar.totals.sessions);
    }
  }

  async #finish(): Promise<SoakReport> {
    clearTimeout(this.#timer);
    await (this.#sampling ?? Promise.resolve());
    await this.#sample();
    await this.#sample();
    const last = this.#report();
    for (const { owner } of leakingThreads(last)) await this.#snapshots?.after(owner, last.totals.sessions);
    return this.stopNow();
  }
}

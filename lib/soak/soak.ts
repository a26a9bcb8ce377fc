import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, SepalError } from '../errors.js';
import { MB } from '../limits.js';
import { moduleName } from '../threads/module.js';
import { Chaos } from './chaos.js';
import { Load } from './load.js';
import { type Progress, type Settings, settingsOf, type SoakOptions } from './options.js';
import { progress, samplePlan } from './plan.js';
import { Findings } from './record.js';
import { Recorder } from './recorder.js';
import { FINDING_VERDICTS, type SoakReport, type Verdict } from './report.js';
import { startTarget } from './scenarios/start.js';
import type { Target } from './scenarios/target.js';
import { Store } from './store.js';
import { bytesText } from './text.js';
import { judge } from './verdict.js';

const TICK_MS = 250;
/** A sample waits this long for the sessions in flight, because what they hold is noise. */
const REST_MS = 10_000;
/** A fast leak may end the run long before the plan has its samples. */
const SAMPLE_EVERY_BYTES = 64 * MB;
const FAILURES_TO_STOP = 500;
/** How long gauges have to reach zero, beyond the time that makes a zombie. */
const RELEASE_MS = 2500;

/** One soak of a target that has started. */
class Run {
  readonly #settings: Settings;
  readonly #target: Target;
  readonly #recorder: Recorder;
  readonly #load: Load;
  readonly #chaos: Chaos;
  readonly #startBytes = process.memoryUsage.rss();
  #sampledBytes = this.#startBytes;
  #residentBytes = this.#startBytes;
  #verdict: Verdict = 'inconclusive';
  #phase: Progress['phase'] = 'load';
  #broken = false;

  constructor(settings: Settings, target: Target, recorder: Recorder) {
    this.#settings = settings;
    this.#target = target;
    this.#recorder = recorder;
    this.#load = new Load(target, recorder, settings);
    this.#chaos = new Chaos(target, recorder, settings);
  }

  async run(): Promise<SoakReport> {
    const recorder = this.#recorder;
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    try {
      await this.#measure();
      await this.#release();
    } catch (error) {
      recorder.ended = 'stopped-early';
      recorder.findings.add('run-failed', `The run failed: ${messageOf(error)}`);
    } finally {
      clearInterval(ticker);
      this.#load.abort();
    }
    return judge(recorder.record());
  }

  #progress(): number {
    return progress(this.#settings, this.#load.begun, this.#recorder.elapsedMs);
  }

  readonly #mustStop = (): boolean => this.#broken || this.#settings.signal?.aborted === true;

  #tick(): void {
    const { findings, elapsedMs } = this.#recorder;
    const { maxGrowthBytes, onProgress } = this.#settings;
    const residentBytes = (this.#residentBytes = process.memoryUsage.rss());
    this.#load.checkForHangs();
    if (!this.#broken && residentBytes - this.#startBytes > maxGrowthBytes) {
      findings.add('out-of-memory', `Resident memory grew by over ${bytesText(maxGrowthBytes)} (--max-growth)`);
    }
    // More load would not change a verdict that rests on something that happened.
    this.#broken ||=
      this.#load.mostlyFails(FAILURES_TO_STOP) ||
      findings.list().some(({ kind }) => FINDING_VERDICTS[kind] !== 'clean');
    const done = Math.min(1, this.#progress());
    const sessions = this.#load.begun;
    onProgress?.({ phase: this.#phase, done, elapsedMs, sessions, residentBytes, verdict: this.#verdict });
  }

  async #sample(restMs = REST_MS): Promise<void> {
    await this.#load.rest(restMs, this.#mustStop);
    if (!this.#mustStop()) await this.#chaos.settled;
    await this.#recorder.sample();
    this.#sampledBytes = Math.max(this.#sampledBytes, (this.#residentBytes = process.memoryUsage.rss()));
    if (this.#settings.onProgress) this.#verdict = judge(this.#recorder.record()).verdict;
  }

  async #measure(): Promise<void> {
    const plan = samplePlan(this.#settings, this.#settings.seed);
    await this.#sample();
    for (let done; (done = this.#progress()) < 1 && !this.#mustStop();) {
      if (this.#chaos.isDue(done)) await this.#chaos.inject();
      else if (done >= plan[0]! || this.#residentBytes > this.#sampledBytes + SAMPLE_EVERY_BYTES) {
        await this.#sample();
        while (this.#progress() >= plan[0]!) plan.shift();
      }
      await this.#load.begin(TICK_MS);
    }
    await this.#load.rest(Infinity, this.#mustStop);
    const stopped = this.#settings.signal?.aborted ? 'interrupted' : 'stopped-early';
    const ended = this.#mustStop() ? stopped : 'finished';
    this.#load.abort();
    // Twice, because growth counts only if two samples have it.
    await this.#sample(0);
    await this.#sample(0);
    this.#load.reportFailures();
    this.#recorder.ended = ended;
  }

  /** Ends the sessions that are left, and sees that every gauge returns to zero. */
  async #release(): Promise<void> {
    const recorder = this.#recorder;
    if (recorder.ended !== 'finished') return;
    await this.#target.endSessions?.();
    const zombieMs = Math.max(...Object.values(this.#target.pools()).map(({ limits }) => limits.zombieAfterMs));
    const untilMs = performance.now() + Math.min(zombieMs, 60_000) + RELEASE_MS;
    for (;;) {
      const { stats, gauges } = await recorder.sampler.gauges();
      recorder.count(stats);
      const held = Object.entries((recorder.held = gauges)).filter(([, value]) => value !== 0);
      if (held.length === 0 || this.#mustStop()) return;
      if (performance.now() > untilMs) {
        const list = held.map(([name, value]) => `${name} ${value}`).join(', ');
        return recorder.findings.add('still-held', `Still held after the last session: ${list}`);
      }
      await sleep(25);
    }
  }
}

/** Puts load on a pool and judges what it keeps. It rejects only for bad options; a run that fails has a report. */
export async function soak(options: SoakOptions = {}): Promise<SoakReport> {
  const settings = settingsOf(options);
  const { seed, scenarios, chaos = false, thresholds } = settings;
  const [handler, processor, workload] = [settings.handler, settings.processor, settings.workload].map(
    (url) => url && moduleName(url),
  );
  const info = {
    mode: 'soak',
    seed,
    scenarios: [...scenarios] as string[],
    chaos,
    handler,
    processor,
    workload,
    thresholds,
  } as const;
  const store = new Store(settings.report);
  const findings = new Findings();
  let target: Target | undefined;
  let recorder: Recorder | undefined;
  try {
    settings.onStart?.({ seed, folder: store.folder });
    target = await startTarget(settings, findings).catch((error: unknown) => {
      if (error instanceof SepalError && error.code === 'INVALID_ARGUMENT') throw error;
      return void findings.add('run-failed', messageOf(error));
    });
    recorder = new Recorder(target ?? { pools: () => ({}) }, info, store, findings);
    if (!target) recorder.ended = 'stopped-early';
    const report = target ? await new Run(settings, target, recorder).run() : judge(recorder.record());
    recorder.save();
    store.publish(report);
    return report;
  } finally {
    recorder?.stop();
    store.close();
    await target?.close();
  }
}

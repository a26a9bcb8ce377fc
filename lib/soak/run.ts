import { setTimeout as sleep } from 'node:timers/promises';
import { settlesWithin } from '../async.js';
import { messageOf } from '../errors.js';
import { MB } from '../limits.js';
import { investigate } from './heap/investigate.js';
import { leakingThreads } from './heap/snapshot-pairs.js';
import { reportOpenFiles } from './measure/open-files.js';
import type { Progress, Settings } from './options.js';
import { hasLength, longestGapMs, progress, SAMPLE_STREAM, samplePlan, unplannedGapMs } from './plan.js';
import { type Random, seeded } from './load/random.js';
import type { Recorder } from './measure/recorder.js';
import { FINDING_VERDICTS, type Verdict } from './report/types.js';
import type { FaultSource, Load, Target } from './load/target.js';
import { hasSpedUp } from './report/speed.js';
import { bytesText } from './report/text.js';
import { judge } from './judge/verdict.js';

const TICK_MS = 250;
/** A sample waits this long for the sessions in flight, because their memory would be noise in it. */
const IDLE_WAIT_MS = 10_000;
/** Growth of this much forces a sample, because a fast leak may end the run before the planned ones. */
const SAMPLE_EVERY_BYTES = 64 * MB;
const FAILURES_TO_STOP = 500;
/** A run of no stated length ends once a thread has leaked this much. More would only slow the samples. */
const PLAIN_LEAK_BYTES = 256 * MB;
/** How long aborted sessions have to end. Short, because someone may be waiting after Ctrl-C. */
const WIND_DOWN_MS = 2000;

/** One soak of a target that has started. */
export class Run {
  readonly #settings: Settings;
  readonly #target: Target;
  readonly #recorder: Recorder;
  readonly #load: Load;
  readonly #chaos: FaultSource | undefined;
  readonly #startBytes: number;
  #sampledBytes: number;
  #residentBytes: number;
  #verdict: Verdict = 'inconclusive';
  #phase: Progress['phase'] = 'load';
  #verdictIsFinal = false;
  /** The sessions that the run ends at, once it has been doubled. */
  #doubledTo: number | undefined;

  constructor(settings: Settings, target: Target, recorder: Recorder) {
    this.#settings = settings;
    this.#target = target;
    this.#recorder = recorder;
    this.#load = target.startLoad(recorder);
    this.#chaos = target.startChaos?.(recorder);
    this.#startBytes = this.#sampledBytes = this.#residentBytes = target.subject.residentBytes();
  }

  async run(): Promise<void> {
    const recorder = this.#recorder;
    const ticker = setInterval(() => this.#tick(), TICK_MS);
    try {
      await this.#measure();
      // Snapshots come first, while the long sessions still hold what they leaked. But a session whose handler never
      // returns (a zombie) may show only after they have ended, so there is a second chance.
      const investigated = await this.#investigate();
      await this.#checkRelease(!investigated);
      if (!investigated) await this.#investigate();
    } catch (error) {
      recorder.ended = 'stopped-early';
      recorder.findings.add('run-failed', `The run failed: ${messageOf(error)}`);
    } finally {
      clearInterval(ticker);
      this.#load.abort();
    }
  }

  async #investigate(): Promise<boolean> {
    const [recorder, load] = [this.#recorder, this.#load];
    const report = judge(recorder.record());
    this.#phase = 'blame';
    load.counting = false;
    try {
      return await investigate(report, { settings: this.#settings, target: this.#target, recorder, load });
    } finally {
      this.#phase = 'load';
    }
  }

  #progress(): number {
    if (this.#load.isOver) return 1;
    if (this.#doubledTo !== undefined) return this.#load.begun / this.#doubledTo;
    if (this.#load.isExternal && !hasLength(this.#settings)) return 0;
    return progress(this.#settings, this.#load.begun, this.#recorder.elapsedMs);
  }

  readonly #mustStop = (): boolean => this.#verdictIsFinal || this.#settings.signal?.aborted === true;

  #tick(): void {
    const { findings, elapsedMs } = this.#recorder;
    const { maxGrowthBytes, onProgress } = this.#settings;
    const residentBytes = (this.#residentBytes = this.#target.subject.residentBytes());
    this.#load.checkForHangs();
    if (!this.#verdictIsFinal && residentBytes - this.#startBytes > maxGrowthBytes) {
      findings.add('out-of-memory', `Resident memory grew by over ${bytesText(maxGrowthBytes)} (--max-growth)`);
    }
    // A hang, a wrong reply or a dead thread decides the verdict, so more load would not change it.
    this.#verdictIsFinal ||=
      this.#load.mostlyFails(FAILURES_TO_STOP) ||
      findings.list().some(({ kind }) => FINDING_VERDICTS[kind] !== 'clean');
    const done = Math.min(1, this.#progress());
    const sessions = this.#load.begun;
    onProgress?.({ phase: this.#phase, done, elapsedMs, sessions, residentBytes, verdict: this.#verdict });
  }

  async #sample(idleWaitMs = IDLE_WAIT_MS): Promise<void> {
    await this.#load.waitUntilIdle(idleWaitMs, this.#mustStop);
    if (!this.#mustStop()) await this.#chaos?.running;
    await this.#recorder.sample();
    this.#sampledBytes = Math.max(this.#sampledBytes, (this.#residentBytes = this.#target.subject.residentBytes()));
    const report = judge(this.#recorder.record());
    this.#verdict = report.verdict;
    const isPlain = leakingThreads(report).some(({ grownBytes = 0 }) => grownBytes > PLAIN_LEAK_BYTES);
    this.#verdictIsFinal ||= isPlain && !hasLength(this.#settings);
  }

  /**
   * What a server holds for a fixed time, such as a timer for each request, grows whenever the requests come faster.
   * So if they did, a run of no stated length does as much work again, and that is the half which is judged.
   */
  #needsDoubling(): boolean {
    const settings = this.#settings;
    if (!settings.command || hasLength(settings) || this.#load.isExternal || this.#mustStop()) return false;
    return this.#verdict === 'leak' && hasSpedUp(this.#recorder.record().timeline);
  }

  /** Runs the load to its end, with a sample at each point of `plan`. */
  async #runLoad(plan: number[], random: Random): Promise<void> {
    const gapMs = this.#load.isExternal ? unplannedGapMs : longestGapMs;
    const nextSampleMs = (): number => this.#recorder.elapsedMs + gapMs(this.#recorder.elapsedMs, random);
    let dueMs = nextSampleMs();
    for (let done; (done = this.#progress()) < 1 && !this.#mustStop();) {
      // A sample or the next fault would wait for the fault in progress, with no load. A timed run would lose that
      // time, so it puts both off.
      if (this.#settings.durationMs === Infinity || !this.#chaos?.running) {
        const grown = this.#residentBytes > this.#sampledBytes + SAMPLE_EVERY_BYTES;
        if (done >= plan[0]! || this.#recorder.elapsedMs > dueMs || grown) {
          await this.#sample();
          dueMs = nextSampleMs();
          while (this.#progress() >= plan[0]!) plan.shift();
        }
        if (this.#chaos?.isDue(done) && !this.#mustStop()) await this.#chaos.inject();
      }
      await this.#load.begin(TICK_MS, (plan[0] ?? 1) * this.#settings.sessions);
    }
  }

  async #measure(): Promise<void> {
    const random = seeded(this.#settings.seed, SAMPLE_STREAM);
    const plan = samplePlan(this.#settings, random);
    await this.#sample();
    await this.#runLoad([...plan], random);
    if (this.#needsDoubling()) {
      this.#doubledTo = 2 * this.#load.begun;
      const secondHalf = plan.filter((at) => at > 0.5);
      await this.#runLoad(secondHalf, random);
    }
    await this.#load.waitUntilIdle(Infinity, this.#mustStop);
    const stopped = this.#settings.signal?.aborted ? 'interrupted' : 'stopped-early';
    const ended = this.#mustStop() ? stopped : 'finished';
    this.#load.abort();
    await this.#target.settle?.();
    // What unfinished work holds would pass for growth, so it is never sampled here. An external load has had its
    // connections open in every sample, and without them the fall could hide a leak.
    if (!this.#load.isExternal && (ended === 'finished' || (await this.#workEnds()))) {
      // Twice, because growth counts only if two samples have it.
      await this.#sample(0);
      await this.#sample(0);
    } else await this.#recorder.count();
    this.#load.reportFailures();
    await reportOpenFiles(judge(this.#recorder.record()), this.#target.subject, this.#recorder.findings);
    this.#recorder.ended = ended;
  }

  #workEnds(): Promise<boolean> {
    return settlesWithin(Promise.all([this.#load.idle(), this.#chaos?.running]), WIND_DOWN_MS);
  }

  /** Ends the sessions that are left, and sees that every gauge returns to zero. */
  async #checkRelease(recount: boolean): Promise<void> {
    const recorder = this.#recorder;
    if (recorder.ended !== 'finished' || !this.#target.endSessions) return;
    const allowedMs = await this.#target.endSessions();
    const untilMs = performance.now() + allowedMs;
    for (;;) {
      const { work, gauges } = await this.#target.subject.count();
      if (recount) recorder.recount(work);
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

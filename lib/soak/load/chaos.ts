import { setTimeout as sleep } from 'node:timers/promises';
import { noop } from '../../async.js';
import { messageOf } from '../../errors.js';
import type { HandlerPool } from '../../pool/caller/pool.js';
import type { ThreadInfo } from '../../threads/thread.js';
import { EARLY_SHARE, faultPlan, type PlannedFault } from '../plan.js';
import type { Settings } from '../options.js';
import { pick } from './random.js';
import type { Recorder } from '../measure/recorder.js';
import type { FaultKind } from '../report/types.js';
import { ownerName, type Pools, type PoolSubject, PROBE } from '../measure/pools.js';
import type { FaultSource, PoolTarget } from './target.js';

const RECOVERY_MS = 30_000;

/** Carries out the fault plan, one fault at a time. */
export class Chaos implements FaultSource {
  readonly #target: PoolTarget;
  readonly #subject: PoolSubject;
  readonly #recorder: Recorder;
  readonly #plan: PlannedFault[] = [];
  #running: Promise<void> | undefined;

  constructor(target: PoolTarget, subject: PoolSubject, recorder: Recorder, settings: Settings) {
    this.#target = target;
    this.#subject = subject;
    this.#recorder = recorder;
    if (!settings.chaos) return;
    const kinds = ['killed-handler', ...Object.keys(target.faults ?? {})] as FaultKind[];
    if (Object.values(target.pools()).every(({ limits }) => limits.freezeTimeoutMs < Infinity))
      kinds.push('frozen-handler');
    if (Object.values(target.pools()).every((pool) => pool.isMovable)) kinds.push('reloaded-handler');
    if (this.#victims('processor', true).length > 0) kinds.push('killed-processor');
    for (const kind of ['abort' as const, ...(target.sessionFaults ?? []), ...kinds]) recorder.faults.counts[kind] = 0;
    this.#plan = faultPlan(settings, settings.seed, kinds);
  }

  /** The fault in progress, if there is one. */
  get running(): Promise<void> | undefined {
    return this.#running;
  }

  isDue(progress: number): boolean {
    return progress >= (this.#plan[0]?.at ?? Infinity);
  }

  /** Resolves when the next fault has begun, which is after the one before has ended. */
  async inject(): Promise<void> {
    await this.#running;
    const fault = this.#plan.shift()!;
    this.#running = this.#carryOut(fault)
      .catch((error: unknown) => {
        this.#recorder.findings.add('note', `The fault ${fault.kind} failed: ${messageOf(error)}`, fault.kind);
      })
      .finally(() => {
        this.#subject.followPools();
        this.#running = undefined;
      });
  }

  /**
   * A new thread has a new heap, which would hide a leak. So after the early part only the last thread of a kind is
   * hit, and not even that if it is the only one. The other threads then live long enough to be judged.
   */
  #victims(kind: ThreadInfo['kind'], early: boolean): { owner: string; pool: HandlerPool; info: ThreadInfo }[] {
    return Object.entries(this.#target.pools()).flatMap(([name, pool]) => {
      const threads = pool.health().threads.filter((thread) => thread.kind === kind);
      const chosen = early ? threads.slice(threads.length > 1 ? 1 : 0) : threads.slice(1).slice(-1);
      return chosen.map((info) => ({ owner: ownerName(name, info), pool, info }));
    });
  }

  async #carryOut({ at, kind, random }: PlannedFault): Promise<void> {
    const own = this.#target.faults?.[kind];
    if (own) {
      this.#recorder.markFault(kind);
      return own(random);
    }
    const victims = this.#victims(kind === 'killed-processor' ? 'processor' : 'handler', at < EARLY_SHARE);
    if (victims.length === 0) return;
    const { owner, pool, info } = pick(random, victims);
    const thread = this.#subject.threads().get(owner);
    if (!thread) return;
    this.#recorder.markFault(kind);
    if (kind === 'frozen-handler') {
      this.#subject.frozen.add(owner);
      thread.probe(PROBE, 'freeze').catch(noop);
    } else if (kind === 'reloaded-handler') await pool.reloadHandler(info.index);
    else void pool.restart(info).catch(noop);
    await thread.exited;
    await poolsReady(this.#target);
  }
}

/** Resolves when no thread is waiting to be replaced, or at a deadline. */
export async function poolsReady(target: Pools): Promise<void> {
  const untilMs = performance.now() + RECOVERY_MS;
  const recovering = (pool: HandlerPool): boolean =>
    pool.health().threads.some(({ state }) => state === 'starting' || state === 'down');
  while (Object.values(target.pools()).some(recovering) && performance.now() < untilMs) await sleep(10);
}

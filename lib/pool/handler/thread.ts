import { deferred, type Deferred, settlesWithin } from '../../async.js';
import { fieldOf, SepalError, show, toSepalError } from '../../errors.js';
import { PUSH_OUTCOMES, type PushOutcome, type StepId } from '../mesh/events.js';
import { Mesh } from '../mesh/mesh.js';
import type { MeshGauges, RouterHost } from '../mesh/router.js';
import { TaskClient } from '../../compute/handler/client.js';
import { packError } from '../../threads/clone.js';
import { whenHeapAbove } from '../../threads/heap.js';
import { Link, type LinkEnd, type Received } from '../../threads/link.js';
import type { UserModule } from '../../threads/module.js';
import { flushOutput } from '../../threads/stdio.js';
import { checkId, checkStepId } from '../arguments.js';
import { idTaken, unpackEnding } from '../ending.js';
import { Leases } from '../leases.js';
import { linkBound, type PoolLimits } from '../options.js';
import { OwnedSession, type Owner } from './session.js';
import type { HandlerStart, ToHandler, ToMain } from '../protocol.js';
import { Counters } from '../counters.js';
import type { FrameIdentity, Handler } from '../types.js';

export interface HandlerModule extends UserModule<Handler> {
  readonly identify?: (frame: Uint8Array, pushed: boolean) => FrameIdentity | undefined;
}

export interface HandlerGauges extends MeshGauges {
  ownedSessions: number;
  rememberedStepIds: number;
  /** Sessions that have ended while their handler is still running. It includes the zombies. */
  lingering: number;
  zombies: number;
  /** Replies on their way to the main thread. */
  replyLinkEntries: number;
  replyLinkBytes: number;
}

const WARNING_BYTES = 1024;

/** One handler thread: it owns its sessions, and serves the main thread's link and the mesh. */
export class HandlerThread implements Owner, RouterHost {
  readonly index: number;
  readonly limits: PoolLimits;
  readonly leases: Leases;
  readonly counters: Counters;
  readonly main: Link<ToMain, ToHandler>;
  readonly mesh: Mesh;
  readonly tasks: TaskClient | undefined;
  readonly #module: HandlerModule;
  readonly #sessions = new Map<number, OwnedSession>();
  /** Ended sessions whose handler still runs, by lease, oldest first. Only ids, so the sessions can be collected. */
  readonly #lingering = new Map<number, { id: string; sinceMs: number }>();
  /** Leases that have moved here from `#lingering`, after `zombieAfterMs`. */
  readonly #zombies = new Set<number>();
  readonly #sweepMs: number;
  #sweeper: NodeJS.Timeout | undefined;
  #allReturned: Deferred<void> | undefined;
  #askedToBeReplaced = false;
  #sweeps = 0;

  constructor(start: HandlerStart, module: HandlerModule, link: LinkEnd) {
    const { limits } = start;
    this.index = start.index;
    this.limits = limits;
    this.leases = new Leases(start.leases, limits);
    this.counters = new Counters(start.counters);
    this.main = new Link(link, (message) => this.#receive(message));
    const held = { entries: limits.maxHeldPushes, bytes: limits.maxHeldPushBytes };
    this.mesh = new Mesh(this, { link: linkBound(limits), held, holdMs: limits.holdPushMs });
    this.tasks = start.tasks && new TaskClient(start.tasks);
    this.#module = module;
    this.#sweepMs =
      Math.min(limits.idleTimeoutMs, limits.lifetimeMs, limits.closeGraceMs, limits.zombieAfterMs, 4000) / 4;
    // The count of sweeps tells `whenHeapAbove` whether the thread has worked: sweeps run only while there are sessions.
    const tooLarge = `it holds over ${limits.recycleAboveBytes} bytes (recycleAboveBytes)`;
    whenHeapAbove(
      limits.recycleAboveBytes,
      () => this.#sweeps,
      () => this.#askToBeReplaced(tooLarge),
    );
  }

  // Control calls from the main thread.

  async gauges(): Promise<HandlerGauges & Record<string, number>> {
    // Read the ports first, so that the figures include all that was sent before this call.
    this.main.drain();
    await new Promise(setImmediate);
    this.mesh.router.drain();
    let rememberedStepIds = 0;
    for (const session of this.#sessions.values()) rememberedStepIds += session.stepIds.remembered;
    return {
      ownedSessions: this.#sessions.size,
      rememberedStepIds,
      lingering: this.#lingering.size + this.#zombies.size,
      zombies: this.#zombies.size,
      replyLinkEntries: this.main.entries,
      replyLinkBytes: this.main.bytes,
      ...this.mesh.router.gauges(),
      ...this.tasks?.gauges(),
    };
  }

  async broadcast(value: unknown): Promise<void> {
    await this.#module.onBroadcast?.(value);
  }

  /** Its sessions have been ended. Their handlers get a moment for their `finally`, and then the module is torn down. */
  async shutDown(graceMs: number): Promise<void> {
    this.main.drain();
    if (this.#lingering.size > 0) await settlesWithin((this.#allReturned = deferred()).promise, graceMs);
    this.mesh.router.shutDown();
    await this.#module.teardown?.();
    await flushOutput();
  }

  // For the sessions and the mesh.

  isLive(lease: number): boolean {
    return this.leases.isLive(lease);
  }

  hasRoom(lease: number, bytes: number): boolean {
    return this.leases.steps(lease).fits(bytes);
  }

  deliver(lease: number, stepId: StepId | undefined, payload: Uint8Array): PushOutcome {
    return this.#sessions.get(lease)?.receivePush(stepId, payload) ?? 'unknown-session';
  }

  onClaimLost(lease: number, id: string): void {
    this.#sessions.get(lease)?.end(idTaken(id));
  }

  onPushForwarded(): void {
    this.counters.add('crossedMesh');
  }

  onEnded({ lease, id }: OwnedSession): void {
    this.#sessions.delete(lease);
    this.#lingering.set(lease, { id, sinceMs: performance.now() });
  }

  /** Dropped while the link is full: a blocked main thread must not make warnings pile up. */
  warn(warning: SepalError): void {
    if (!this.main.hasRoom(WARNING_BYTES)) return;
    this.main.sendCharged(WARNING_BYTES, { kind: 'WARNING', warning: packError(warning) });
  }

  #askToBeReplaced(why: string): void {
    if (this.#askedToBeReplaced) return;
    this.#askedToBeReplaced = true;
    this.main.send({ kind: 'REPLACE', why });
  }

  #receive(message: Received<ToHandler>): void {
    switch (message.kind) {
      case 'OPEN':
        return this.#open(message.lease, message.id, message.metadata);
      case 'STEP':
        return this.#sessions.get(message.lease)?.receiveSend(message.stepId, message.payload);
      case 'FRAME':
        return this.#receiveFrame(message.lease, message.payload);
      case 'INTERRUPT':
        return this.#sessions.get(message.lease)?.steps.interrupt();
      case 'TOUCH':
        return this.#sessions.get(message.lease)?.touch();
      case 'REPLY_ROOM':
        return this.#sessions.get(message.lease)?.resume();
      case 'CLOSE':
        return this.#sessions.get(message.lease)?.close(message.why, message.stepsFollow);
      case 'ABORT':
        return this.#sessions.get(message.lease)?.end(unpackEnding(message.ending));
      case 'PUSH': {
        const { push, target, stepId, payload } = message;
        if (typeof target === 'number') return this.#answer(push, this.deliver(target, stepId, payload));
        return this.#route(push, target, stepId, payload);
      }
      case 'PUSH_FRAME':
        return this.#routeFrame(message.push, message.payload);
      case 'CONNECT':
        return this.mesh.connect(message.end);
      default:
        return this.warn(
          new SepalError(
            'UNKNOWN_EVENT',
            `Handler ${this.index} ignored an unknown event: ${show(fieldOf(message, 'kind'))}`,
          ),
        );
    }
  }

  #open(lease: number, id: string, metadata: unknown): void {
    const session = new OwnedSession(this, lease, id, metadata);
    this.#sessions.set(lease, session);
    this.#sweeper ??= setInterval(() => this.#sweep(), this.#sweepMs).unref();
    void session.run(this.#module.default).then(() => {
      if (!this.#lingering.delete(lease)) this.#zombies.delete(lease);
      if (this.#lingering.size === 0) this.#allReturned?.resolve();
    });
  }

  #identify(frame: Uint8Array, pushed: boolean): FrameIdentity {
    if (!this.#module.identify)
      throw new SepalError('HANDLER_FAILED', 'Frames need an `identify` export in the handler');
    const { sessionId, stepId } = this.#module.identify(frame, pushed) ?? {};
    return { sessionId: pushed ? checkId('sessionId', sessionId) : undefined, stepId: checkStepId(stepId) };
  }

  #receiveFrame(lease: number, frame: Uint8Array): void {
    const session = this.#sessions.get(lease);
    try {
      session?.receiveSend(this.#identify(frame, false).stepId, frame);
    } catch (error) {
      session?.end(toSepalError(error, 'INVALID_ARGUMENT'));
    }
  }

  #routeFrame(push: number, frame: Uint8Array): void {
    let identity: FrameIdentity;
    try {
      identity = this.#identify(frame, true);
    } catch (error) {
      const packed = packError(toSepalError(error, 'INVALID_ARGUMENT'));
      return this.main.send({ kind: 'PUSH_ANSWER', push, outcome: packed });
    }
    this.#route(push, identity.sessionId!, identity.stepId, frame);
  }

  #route(push: number, id: string, stepId: StepId | undefined, payload: Uint8Array): void {
    this.mesh.push(id, stepId, payload.buffer as ArrayBuffer, (outcome) => this.#answer(push, outcome));
  }

  #answer(push: number, outcome: PushOutcome): void {
    this.main.send({ kind: 'PUSH_ANSWER', push, outcome: PUSH_OUTCOMES.indexOf(outcome) });
  }

  /** One timer serves every time limit of every session, and stops when there are none. */
  #sweep(): void {
    this.main.drain(); // A step that is waiting in the port means that its session is not idle.
    this.#sweeps++;
    const nowMs = performance.now();
    const { zombieAfterMs, maxZombies } = this.limits;
    for (const session of this.#sessions.values()) session.checkLimits(nowMs);
    for (const [lease, { id, sinceMs }] of this.#lingering) {
      if (nowMs - sinceMs < zombieAfterMs) break;
      this.#lingering.delete(lease);
      this.#zombies.add(lease);
      const message = `The handler of session "${id}" is still running ${zombieAfterMs} ms after the session ended`;
      const warning = new SepalError('ZOMBIE_SESSION', `${message}. Pass session.signal to its long waits.`);
      this.warn(Object.assign(warning, { sessionId: id }));
    }
    if (this.#zombies.size > maxZombies) this.#askToBeReplaced(`it has over ${maxZombies} zombies (maxZombies)`);
    if (this.#sessions.size + this.#lingering.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}

import { fieldOf, invalid, messageOf, SepalError, show, toSepalError } from '../../errors.js';
import { PUSH_OUTCOMES, type PushOutcome, type StepId } from '../mesh/events.js';
import { Mesh } from '../mesh/mesh.js';
import type { MeshGauges, RouterHost } from '../mesh/router.js';
import { TaskClient } from '../../compute/handler/client.js';
import { packAnswer, type PackedAnswer } from '../../threads/broadcast.js';
import { packError } from '../../threads/clone.js';
import { die } from '../../threads/fatal.js';
import { whenHeapAbove } from '../../threads/heap.js';
import { Link, type LinkEnd, type Received } from '../../threads/link.js';
import type { UserModule } from '../../threads/module.js';
import type { Content } from '../../threads/payload.js';
import { flushOutput } from '../../threads/stdio.js';
import { checkId, checkStepId, messageIn } from '../arguments.js';
import { idTaken, unpackEnding } from '../ending.js';
import { Leases } from '../leases.js';
import { linkBound } from '../options.js';
import type { Owner } from './owner.js';
import { type AnyHandler, isFromMove, type SessionStart } from './session.js';
import { type OwnedGauges, OwnedSessions } from './sessions.js';
import { suspectsAmong, Tracer } from './uncaught.js';
import type { HandlerStart, ToHandler } from '../protocol.js';
import { Counters } from '../counters.js';
import type { FrameIdentity } from '../types.js';

export interface HandlerModule extends UserModule<AnyHandler> {
  readonly identify?: (frame: unknown, pushed: boolean) => FrameIdentity | undefined;
  readonly movable?: boolean;
}

export interface HandlerGauges extends OwnedGauges, MeshGauges {
  /** Replies on their way to the main thread. */
  replyLinkEntries: number;
  replyLinkBytes: number;
}

const WARNING_BYTES = 1024;
/** How long a thread that has had an uncaught error lives on, for its handlers' `finally`. */
const CLEAN_UP_MS = 2000;
const NOTHING_KEPT = { after: 0, replies: [] };

/** One handler thread: it serves the main thread's link and the mesh, for the sessions that it owns. */
export class HandlerThread implements RouterHost {
  readonly #owner: Owner;
  readonly #module: HandlerModule;
  readonly #sessions: OwnedSessions;
  readonly #sweepMs: number;
  #sweeper: NodeJS.Timeout | undefined;
  #askedToBeReplaced = false;
  #isDying = false;
  #sweeps = 0;

  constructor(start: HandlerStart, module: HandlerModule, link: LinkEnd) {
    const { limits } = start;
    const { movable = false } = module;
    if (typeof movable !== 'boolean') throw invalid('Its export movable', 'true or false', movable);
    const held = { entries: limits.maxHeldPushes, bytes: limits.maxHeldPushBytes };
    const counters = new Counters(start.counters);
    this.#owner = {
      index: start.index,
      limits,
      leases: new Leases(start.leases, limits),
      counters,
      main: new Link(link, (message) => this.#receive(message)),
      mesh: new Mesh(this, { link: linkBound(limits), held, holdMs: limits.holdPushMs }),
      tasks: start.tasks && new TaskClient(start.tasks),
      tracer: new Tracer(start.tracing),
      onEnded: (lease, id, lingers) => this.#sessions.onEnded(lease, id, lingers),
      onMoved: (lease) => void this.#sessions.byLease.delete(lease),
      warn: (warning) => this.warn(warning),
    };
    this.#module = module;
    this.#sessions = new OwnedSessions(this.#owner, module.default);
    this.#sweepMs =
      Math.min(limits.idleTimeoutMs, limits.lifetimeMs, limits.closeGraceMs, limits.zombieAfterMs, 4000) / 4;
    if (movable) this.#owner.main.send({ kind: 'MOVABLE' });
    // Sweeps count as work too, because they run only while there are sessions.
    const work = (): number => this.#sweeps + counters.get('sentSteps') + counters.get('pushedSteps');
    const tooLarge = `it holds over ${limits.recycleAboveBytes} bytes (recycleAboveBytes)`;
    whenHeapAbove(limits.recycleAboveBytes, work, () => this.#askToBeReplaced(tooLarge));
  }

  /** Ends the session whose code it came from. If that is not known, all of them clean up, and the thread dies. */
  onUncaught(thrown: unknown): void {
    if (this.#isDying) return;
    if (this.#sessions.departures && isFromMove(thrown)) return; // A move has stopped work that nobody awaits.
    const { origin } = this.#owner.tracer;
    const { byLease, lingering } = this.#sessions;
    if (origin) {
      const message = `The code of session "${origin.id}" had an uncaught error: ${messageOf(thrown)}`;
      const error = Object.assign(new SepalError('HANDLER_FAILED', message, { cause: thrown }), {
        sessionId: origin.id,
      });
      const session = byLease.get(origin.lease);
      return session ? session.end(error) : this.warn(error);
    }
    this.#isDying = true;
    this.#owner.tracer.traceAll();
    const note = suspectsAmong(byLease.values());
    const message = `Handler ${this.#owner.index} died: ${messageOf(thrown)}${note}`;
    const reason = new SepalError('THREAD_DIED', message, { cause: thrown });
    this.#owner.main.close(); // It gets no new sessions, and the callers of these hear of their end from its death.
    for (const session of byLease.values()) session.abort(reason);
    void lingering.allReturned(CLEAN_UP_MS).then(() => die(thrown, note));
  }

  // Control calls from the main thread.

  /** Resolves when it knows the sessions of all the other handlers. */
  join(): Promise<void> {
    this.#owner.main.drain();
    return new Promise((resolve) => this.#owner.mesh.router.fence(resolve));
  }

  async gauges(): Promise<HandlerGauges & Record<string, number>> {
    const { main, mesh, tasks } = this.#owner;
    // Read the ports first, so that the figures include all that was sent before this call.
    main.drain();
    await new Promise(setImmediate);
    mesh.router.drain();
    return {
      ...this.#sessions.gauges(),
      replyLinkEntries: main.entries,
      replyLinkBytes: main.bytes,
      ...mesh.router.gauges(),
      ...tasks?.gauges(),
    };
  }

  async broadcast(value: unknown): Promise<PackedAnswer> {
    return packAnswer(await this.#module.onBroadcast?.(value));
  }

  /** Its sessions have been ended. Their handlers get a moment for their `finally`, and then the module is torn down. */
  async shutDown(graceMs: number): Promise<void> {
    this.#owner.main.drain();
    await this.#sessions.lingering.allReturned(graceMs);
    this.#owner.mesh.router.shutDown();
    try {
      await this.#module.teardown?.();
    } finally {
      await flushOutput();
    }
  }

  // For the mesh.

  isLive(lease: number): boolean {
    return this.#owner.leases.isLive(lease);
  }

  movesOf(lease: number): number {
    return this.#owner.leases.movesOf(lease);
  }

  hasRoom(lease: number, bytes: number): boolean {
    return this.#owner.leases.steps(lease).fits(bytes);
  }

  deliver(lease: number, stepId: StepId | undefined, payload: Content): PushOutcome {
    return this.#sessions.byLease.get(lease)?.receivePush(stepId, payload) ?? 'unknown-session';
  }

  onClaimLost(lease: number, id: string): void {
    this.#sessions.byLease.get(lease)?.end(idTaken(id));
  }

  onPushForwarded(): void {
    this.#owner.counters.add('crossedMesh');
  }

  /** Dropped while the link is full: a blocked main thread must not make warnings pile up. */
  warn(warning: SepalError): void {
    const { main } = this.#owner;
    if (main.hasRoom(WARNING_BYTES)) main.sendCharged(WARNING_BYTES, { kind: 'WARNING', warning: packError(warning) });
  }

  #askToBeReplaced(why: string): void {
    if (this.#askedToBeReplaced) return;
    this.#askedToBeReplaced = true;
    this.#owner.main.send({ kind: 'REPLACE', why });
  }

  #receive(message: Received<ToHandler>): void {
    const { byLease: sessions, departures } = this.#sessions;
    switch (message.kind) {
      case 'OPEN': {
        const { lease, id, metadata, keeps } = message;
        return this.#run(lease, { id, metadata, kept: keeps ? NOTHING_KEPT : undefined }, false);
      }
      case 'STEP':
        return sessions.get(message.lease)?.receiveSend(message.stepId, message.payload);
      case 'ASK':
        return sessions.get(message.lease)?.receiveSend(message.stepId, message.payload, message.ask);
      case 'FRAME':
        return this.#receiveFrame(message.lease, message.payload);
      case 'INTERRUPT':
        return sessions.get(message.lease)?.interrupt();
      case 'TOUCH':
        return sessions.get(message.lease)?.touch();
      case 'REPLY_ROOM':
        return sessions.get(message.lease)?.replies.resume();
      case 'CLOSE':
        return sessions.get(message.lease)?.close(message.why, message.stepsFollow);
      case 'ABORT':
        return sessions.get(message.lease)?.abort(unpackEnding(message.ending));
      case 'PUSH': {
        const { push, target, stepId, payload } = message;
        if (typeof target === 'number') return this.#answer(push, this.deliver(target, stepId, payload));
        return this.#route(push, target, stepId, payload);
      }
      case 'PUSH_FRAME':
        return this.#routeFrame(message.push, message.payload);
      case 'REPLAY': {
        const { lease, after } = message;
        const kept = sessions.get(lease)?.replies.kept?.since(after);
        return kept && this.#owner.main.send({ kind: 'REPLAYED', lease, kept });
      }
      case 'LEAVE':
        return this.#sessions.leave();
      case 'HAND_OVER':
        return departures!.confirm(message.lease);
      case 'SETTLED':
        return departures!.settle(message.lease);
      case 'ARRIVE':
        return this.#run(message.lease, message.session, true);
      case 'CONNECT':
        return this.#owner.mesh.connect(message.end);
      default:
        return this.warn(
          new SepalError(
            'UNKNOWN_EVENT',
            `Handler ${this.#owner.index} ignored an unknown event: ${show(fieldOf(message, 'kind'))}`,
          ),
        );
    }
  }

  #run(lease: number, start: SessionStart, hasMoved: boolean): void {
    this.#sweeper ??= setInterval(() => this.#sweep(), this.#sweepMs).unref();
    void this.#owner.tracer.run({ id: start.id, lease }, () => this.#sessions.run(lease, start, hasMoved));
  }

  #identify(frame: Content, pushed: boolean): FrameIdentity {
    if (!this.#module.identify)
      throw new SepalError('HANDLER_FAILED', 'Frames need an `identify` export in the handler');
    const { sessionId, stepId } = this.#module.identify(messageIn(frame), pushed) ?? {};
    return { sessionId: pushed ? checkId('sessionId', sessionId) : undefined, stepId: checkStepId(stepId) };
  }

  #receiveFrame(lease: number, frame: Content): void {
    const session = this.#sessions.byLease.get(lease);
    try {
      session?.receiveSend(this.#identify(frame, false).stepId, frame);
    } catch (error) {
      session?.end(toSepalError(error, 'INVALID_ARGUMENT'));
    }
  }

  #routeFrame(push: number, frame: Content): void {
    let identity: FrameIdentity;
    try {
      identity = this.#identify(frame, true);
    } catch (error) {
      const packed = packError(toSepalError(error, 'INVALID_ARGUMENT'));
      return this.#owner.main.send({ kind: 'PUSH_ANSWER', push, outcome: packed });
    }
    this.#route(push, identity.sessionId!, identity.stepId, frame);
  }

  #route(push: number, id: string, stepId: StepId | undefined, payload: Content): void {
    const given = ArrayBuffer.isView(payload) ? (payload.buffer as ArrayBuffer) : payload;
    this.#owner.mesh.push(id, stepId, given, (outcome) => this.#answer(push, outcome));
  }

  #answer(push: number, outcome: PushOutcome): void {
    this.#owner.main.send({ kind: 'PUSH_ANSWER', push, outcome: PUSH_OUTCOMES.indexOf(outcome) });
  }

  /** One timer serves every time limit of every session, and stops when there are none. */
  #sweep(): void {
    this.#owner.main.drain(); // A step that is waiting in the port means that its session is not idle.
    this.#sweeps++;
    this.#sessions.checkLimits(performance.now());
    const { maxZombies } = this.#owner.limits;
    const { byLease, lingering } = this.#sessions;
    if (lingering.zombies > maxZombies) this.#askToBeReplaced(`it has over ${maxZombies} zombies (maxZombies)`);
    if (byLease.size + lingering.recent > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}

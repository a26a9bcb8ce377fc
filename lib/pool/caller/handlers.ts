import { settlesWithin } from '../../async.js';
import { SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { Processors } from '../../compute/main/processors.js';
import { createLink } from '../../threads/link.js';
import { moduleName, moduleUrl } from '../../threads/module.js';
import { type Life, Supervisor, type ThreadObserver } from '../../threads/supervisor.js';
import type { CallerSession } from './session.js';
import type { HandlerThread } from '../handler/thread.js';
import { HandlerProxy } from './handler-proxy.js';
import { linkBound, type PoolOptions } from '../options.js';
import type { HandlerStart } from '../protocol.js';
import { Moves } from './moves.js';
import { type Replaceable, Replacements } from './replacements.js';
import type { Sessions } from './sessions.js';
import { Counters } from '../counters.js';

/** How long a new thread waits to learn of the sessions on a handler that is stuck. */
const JOIN_TIMEOUT_MS = 5000;

/** The handler threads: it starts them, joins each to the mesh, and gives them sessions. */
export class Handlers implements Replaceable {
  readonly supervisors: Supervisor<HandlerThread>[];
  /** Ready handlers, and those that are draining. */
  readonly running = new Set<HandlerProxy>();
  readonly moves: Moves;
  readonly replacements: Replacements;
  recycled = 0;
  starts = 0;
  isClosing = false;
  readonly #options: PoolOptions;
  readonly #module: string;
  readonly #sessions: Sessions;
  readonly #processors: Processors | undefined;
  readonly #observer: ThreadObserver;
  /** By index: the handler that takes new sessions, unless it is down. */
  readonly #ready: (HandlerProxy | undefined)[] = [];
  readonly #tracing = new Int32Array(new SharedArrayBuffer(4));
  readonly #liveCounters = new Set<Counters>();
  readonly #pastCounters = new Counters();
  /** Opens that wait because every handler is down. Each holds one of the `maxSessions`. */
  readonly #unplaced = new Set<() => void>();
  #last = -1;

  constructor(options: PoolOptions, sessions: Sessions, processors: Processors | undefined, observer: ThreadObserver) {
    const { limits } = sessions;
    this.#options = options;
    this.#module = moduleUrl('handler', options.handler);
    this.#sessions = sessions;
    this.#processors = processors;
    this.#observer = observer;
    this.moves = new Moves(sessions, (index) => this.#destinationFor(index));
    this.replacements = new Replacements(this, limits);
    this.supervisors = Array.from({ length: limits.size }, (_, index) => {
      const { startTimeoutMs, freezeTimeoutMs, maxHeapMb } = limits;
      const thread = {
        kind: 'handler',
        index,
        entry: ownFile('pool/handler/entry.js'),
        module: moduleName(this.#module),
      } as const;
      const supervision = { link: linkBound(limits), startTimeoutMs, freezeTimeoutMs, maxHeapMb, observer };
      return new Supervisor({ ...thread, ...supervision, prepare: () => this.#prepare(index) });
    });
  }

  /** The counts of every handler that has ever run. */
  counters(): Counters {
    const total = new Counters();
    for (const counters of [this.#pastCounters, ...this.#liveCounters]) total.addAll(counters);
    return total;
  }

  readyAt(index: number): HandlerProxy | undefined {
    return this.#ready[index];
  }

  /** The first ready handler from `index` on, or else any that runs. */
  anyFrom(index: number): HandlerProxy | undefined {
    const { length } = this.supervisors;
    for (let i = 0; i < length; i++) {
      const handler = this.#ready[(index + i) % length];
      if (handler) return handler;
    }
    return [...this.running][0];
  }

  /** Gives the session to the handler with the fewest. Ties go round robin. */
  place(session: CallerSession, metadata: unknown, bytes: number): void {
    const { length } = this.supervisors;
    let best: HandlerProxy | undefined;
    for (let i = 1; i <= length; i++) {
      const handler = this.#ready[(this.#last + i) % length];
      if (handler && (!best || handler.load < best.load)) best = handler;
    }
    if (!best) return this.#placeLater(session, metadata, bytes);
    this.#last = best.index;
    best.adopt(session, metadata, bytes);
  }

  stopReplacing(): void {
    this.isClosing = true;
    for (const supervisor of this.supervisors) supervisor.stopReplacing();
  }

  async stop(timeoutMs: number, reason: SepalError): Promise<void> {
    if (timeoutMs > 0) await Promise.all([...this.running].map((handler) => handler.shutDown(timeoutMs, reason)));
    await Promise.all(this.supervisors.map((supervisor) => supervisor.stop(reason)));
    this.moves.dropAll(reason);
  }

  /** A session keeps its index if it can. A handler that has asked to be recycled will do until it drains. */
  #destinationFor(index: number): HandlerProxy | undefined {
    const canTake = (handler: HandlerProxy | undefined): boolean =>
      handler !== undefined && handler.hasJoined && !handler.isDraining && !handler.link.closed;
    if (canTake(this.#ready[index])) return this.#ready[index];
    const others = [...this.running].filter(canTake).sort((a, b) => a.load - b.load);
    return others.find((handler) => handler.index === index) ?? others[0];
  }

  #placeLater(session: CallerSession, metadata: unknown, bytes: number): void {
    const { openTimeoutMs } = this.#sessions.limits;
    const expire = (): void => {
      session.end(new SepalError('NO_HANDLER', `Every handler was down for ${openTimeoutMs} ms (openTimeoutMs)`));
    };
    const timer = openTimeoutMs === Infinity ? undefined : setTimeout(expire, openTimeoutMs);
    const stopWaiting = (): void => {
      clearTimeout(timer);
      this.#unplaced.delete(place);
    };
    const place = (): void => {
      stopWaiting();
      this.place(session, metadata, bytes);
    };
    this.#unplaced.add(place);
    session.opened.catch(stopWaiting);
  }

  #prepare(index: number): Life<HandlerThread> {
    const serial = ++this.starts;
    const own = this.#options.handlerData?.(index);
    const connection = this.#processors?.connect();
    const counters = new Counters();
    const { limits, memory: leases } = this.#sessions;
    const { data } = this.#options;
    const start = {
      index,
      module: this.#module,
      data,
      ownData: own?.data,
      limits,
      leases,
      counters: counters.memory,
      tasks: connection?.start,
      tracing: this.#tracing,
    };
    let handler: HandlerProxy | undefined;
    this.#liveCounters.add(counters);
    return {
      data: start satisfies HandlerStart,
      transfer: [...(own?.transfer ?? []), ...(connection ? [connection.start.main.port] : [])],
      onReady: (thread) => {
        handler = new HandlerProxy(thread, serial, this.#sessions, {
          warn: (warning) => this.#observer.warn(warning),
          replace: (why) => this.#recycle(handler!, why),
          moved: (move) => this.moves.add(move),
          dying: () => this.#stopPlacingOn(handler!),
        });
        this.#join(handler);
        void thread.ended.then((end) => end === 'set-aside' && connection?.setAside());
      },
      onDown: (reason) => {
        this.running.delete(handler!);
        this.#stopPlacingOn(handler!);
        handler!.onDown(reason);
      },
      afterExit: () => {
        handler?.onExit();
        connection?.exited();
        counters.add('lost', counters.pendingPushes);
        this.#pastCounters.addAll(counters);
        this.#liveCounters.delete(counters);
      },
    };
  }

  /** Links the handler to every other. The main thread keeps no end of those links. */
  #join(handler: HandlerProxy): void {
    for (const other of this.running) {
      const [near, far] = createLink(linkBound(this.#sessions.limits));
      handler.connect(near);
      other.connect(far);
    }
    const predecessors = [...this.running].filter(({ index }) => index === handler.index);
    this.running.add(handler);
    // Until it has joined, its pushes could miss a session. So it waits for that, unless its place is empty.
    if (predecessors.length === 0) this.#startPlacingOn(handler);
    void settlesWithin(handler.thread.control.join(), JOIN_TIMEOUT_MS).then(() => {
      if (handler.thread.isDown) return;
      handler.hasJoined = true;
      if (predecessors.length > 0) this.#startPlacingOn(handler);
      for (const { succeeded } of predecessors) succeeded.resolve();
      this.moves.retry();
    });
  }

  #startPlacingOn(handler: HandlerProxy): void {
    this.#ready[handler.index] = handler;
    for (const place of this.#unplaced) place();
  }

  #stopPlacingOn(handler: HandlerProxy): void {
    if (this.#ready[handler.index] === handler) this.#ready[handler.index] = undefined;
  }

  #recycle(handler: HandlerProxy, why: string): void {
    if (this.#ready[handler.index] !== handler || this.isClosing) return;
    const reason = new SepalError('THREAD_REPLACED', `${handler.thread.name} is being replaced because ${why}`);
    this.#observer.warn(reason);
    this.#stopPlacingOn(handler);
    this.recycled++;
    this.replacements.recycle(handler, reason);
  }
}

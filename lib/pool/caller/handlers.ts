import PQueue from 'p-queue';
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
import type { Sessions } from './sessions.js';
import { Counters } from '../counters.js';

/** How many threads of one index may drain at once. */
const MAX_DRAINING = 4;

/** The handler threads: it starts them, joins each to the mesh, gives them sessions, and retires those that ask. */
export class Handlers {
  readonly supervisors: Supervisor<HandlerThread>[];
  /** Ready handlers, and those that are draining. */
  readonly running = new Set<HandlerProxy>();
  recycled = 0;
  readonly #options: PoolOptions;
  readonly #module: string;
  readonly #sessions: Sessions;
  readonly #processors: Processors | undefined;
  readonly #observer: ThreadObserver;
  /** By index: the handler that takes new sessions, unless it is down. */
  readonly #ready: (HandlerProxy | undefined)[] = [];
  /** By index: the handlers that are being retired. */
  readonly #retiring: PQueue[] = [];
  readonly #liveCounters = new Set<Counters>();
  readonly #pastCounters = new Counters();
  /** Opens that wait because every handler is down. Each holds one of the `maxSessions`. */
  readonly #unplaced = new Set<() => void>();
  #last = -1;
  #closing = false;

  constructor(options: PoolOptions, sessions: Sessions, processors: Processors | undefined, observer: ThreadObserver) {
    const { limits } = sessions;
    this.#options = options;
    this.#module = moduleUrl('handler', options.handler);
    this.#sessions = sessions;
    this.#processors = processors;
    this.#observer = observer;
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

  /** The first ready handler from `index` on. */
  firstReadyFrom(index: number): HandlerProxy | undefined {
    const { length } = this.supervisors;
    for (let i = 0; i < length; i++) {
      const handler = this.#ready[(index + i) % length];
      if (handler) return handler;
    }
    return undefined;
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
    this.#closing = true;
    for (const supervisor of this.supervisors) supervisor.stopReplacing();
  }

  async stop(timeoutMs: number, reason: SepalError): Promise<void> {
    if (timeoutMs > 0) await Promise.all([...this.running].map((handler) => handler.shutDown(timeoutMs, reason)));
    await Promise.all(this.supervisors.map((supervisor) => supervisor.stop(reason)));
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
    };
    let handler: HandlerProxy | undefined;
    this.#liveCounters.add(counters);
    return {
      data: start satisfies HandlerStart,
      transfer: [...(own?.transfer ?? []), ...(connection ? [connection.start.main.port] : [])],
      onReady: (thread) => {
        const warn = (warning: SepalError): void => this.#observer.warn(warning);
        handler = new HandlerProxy(thread, this.#sessions, { warn, replace: (why) => this.#retire(handler!, why) });
        this.#join(handler);
        void thread.ended.then((end) => end === 'set-aside' && connection?.setAside());
      },
      onDown: (reason) => {
        this.running.delete(handler!);
        if (this.#ready[index] === handler) this.#ready[index] = undefined;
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

  /** Links the handler to every other, and starts giving it sessions. The main thread keeps no end of those links. */
  #join(handler: HandlerProxy): void {
    for (const other of this.running) {
      const [near, far] = createLink(linkBound(this.#sessions.limits));
      handler.connect(near);
      other.connect(far);
    }
    this.running.add(handler);
    this.#ready[handler.index] = handler;
    for (const place of this.#unplaced) place();
  }

  /** It gets no new sessions. Its replacement starts at once, unless MAX_DRAINING of its index are draining. */
  #retire(handler: HandlerProxy, why: string): void {
    const { index, thread } = handler;
    const { drainTimeoutMs, closeTimeoutMs } = this.#sessions.limits;
    if (this.#ready[index] !== handler || this.#closing) return;
    const reason = new SepalError('THREAD_REPLACED', `${thread.name} is being replaced because ${why}`);
    this.#observer.warn(reason);
    this.#ready[index] = undefined;
    this.recycled++;
    void (this.#retiring[index] ??= new PQueue({ concurrency: MAX_DRAINING })).add(async () => {
      if (thread.isDown || this.#closing) return;
      this.supervisors[index]!.retire();
      await handler.drain(drainTimeoutMs);
      await handler.shutDown(closeTimeoutMs, reason);
    });
  }
}

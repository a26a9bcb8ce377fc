import type { ErrorCode } from '../errors.js';
import { LARGEST_MS } from '../limits.js';
import type { Bound } from '../threads/credit.js';
import { type LinkEnd } from '../threads/link.js';
import { Link } from './tuple-link.js';
import { beat, serveThread } from '../threads/serve.js';
import type { Failure } from './failure.js';
import { CallFlags } from './flags.js';
import type { Decisions } from './ledger.js';
import {
  type CallEntry,
  Event,
  type HandlerToScheduler,
  isFull,
  type MainToScheduler,
  type ProcessorToScheduler,
  type SchedulerControl,
  type SchedulerData,
  type SchedulerToHandler,
  type SchedulerToMain,
  type SchedulerToProcessor,
} from './protocol.js';
import { type Call, type ProcessorRecord, type SessionRecord, Task } from './records.js';
import { Scheduler } from './scheduler.js';
import type { CancelResult, ProcessorLimits, SchedulerStats } from './types.js';

type HandlerLink = Link<SchedulerToHandler, HandlerToScheduler>;

interface ProcessorLife {
  readonly number: number;
  readonly link: Link<SchedulerToProcessor, ProcessorToScheduler>;
  readonly flags: CallFlags;
}

const handlerOf = (session: SessionRecord): HandlerLink => session.owner as HandlerLink;

function entryOf(task: Task): CallEntry {
  const { session } = task;
  const first: CallEntry[4] = task.home ? undefined : [session.number, session.id, task.input, task.id, task.streamed];
  return [task.number, task.cost, task.sliceCost, session.reservedBytes, first];
}

/** Turns what arrives on the links into the scheduler's events, and its decisions into what leaves. */
class Driver implements SchedulerControl {
  readonly #limits: ProcessorLimits;
  readonly #window: Bound;
  readonly #scheduler: Scheduler;
  readonly #main: Link<SchedulerToMain, MainToScheduler>;
  readonly #handlers = new Set<HandlerLink>();
  readonly #lives = new Map<ProcessorRecord, ProcessorLife>();
  #timer: NodeJS.Timeout | undefined;
  #timerAtMs = Infinity;
  /** The time of the events being read. Undefined between two runs of them. */
  #nowMs: number | undefined;

  constructor({ limits, window }: SchedulerData, main: LinkEnd) {
    this.#limits = limits;
    this.#window = window;
    this.#scheduler = new Scheduler(limits, this.#decisions());
    this.#main = new Link(main, (...event) => this.#fromMain(event as MainToScheduler));
  }

  stats(): SchedulerStats {
    this.#catchUp();
    return this.#scheduler.ledger.stats();
  }

  cancel(id: string, force: boolean): CancelResult {
    this.#catchUp();
    return this.#scheduler.cancel(id, force, this.#now());
  }

  close(): SchedulerStats {
    this.#catchUp();
    for (const link of this.#handlers) {
      this.#dropHandler(link, 'POOL_CLOSED');
      link.close();
    }
    for (const { link } of this.#lives.values()) link.flush();
    return this.stats();
  }

  /** A control call comes on another port, and must see what was sent before it. */
  #catchUp(): void {
    this.#main.drain();
    for (const link of this.#handlers) link.drain();
  }

  /** Every event asks for the time, and so has the next decision made after the last event that came with it. */
  #now(): number {
    if (this.#nowMs === undefined) void Promise.resolve().then(this.#decide);
    return (this.#nowMs ??= performance.now());
  }

  readonly #decide = (): void => {
    this.#nowMs = undefined;
    beat();
    const nowMs = performance.now();
    const wakeMs = this.#scheduler.dispatcher.next(nowMs);
    // A timer that is too early is left to fire, which is cheaper than moving it for each call.
    if (wakeMs >= this.#timerAtMs) return;
    clearTimeout(this.#timer);
    this.#timerAtMs = wakeMs;
    this.#timer = setTimeout(this.#wake, Math.min(Math.ceil(wakeMs - nowMs), LARGEST_MS));
  };

  readonly #wake = (): void => {
    this.#timerAtMs = Infinity;
    // A call that returned in time is not late because this thread was.
    for (const { link } of this.#lives.values()) link.drain();
    this.#now();
  };

  #decisions(): Decisions {
    const reply = (session: SessionRecord, ticket: number, failed: boolean, value: unknown): void =>
      failed
        ? handlerOf(session).sendPacked(Event.FAILED, ticket, undefined, value as Failure, undefined)
        : handlerOf(session).sendPacked(Event.DONE, ticket, undefined, value, undefined);
    return {
      settle: (task, value) => {
        const { session, ticket } = task;
        if (task.profiled) handlerOf(session).sendPacked(Event.PROFILE, ticket, undefined, task.profile, undefined);
        reply(session, ticket, task.outcome !== 'completed', value);
      },
      answer: ({ session, ticket }, failure) => reply(session, ticket, failure !== undefined, failure),
      lose: (session, failure) =>
        handlerOf(session).sendPacked(Event.STATE_LOST, session.number, undefined, failure, undefined),
      run: ({ processor, slot, tasks }) => {
        const { link, flags } = this.#lives.get(processor)!;
        flags.offer(slot, tasks.length);
        const profiled = tasks.some((task) => task.profiled);
        link.sendPacked(Event.CALL, slot, profiled, tasks.map(entryOf), undefined);
        link.flush(); // Before the replies, because the processor is idle until it has this.
      },
      interrupt: (task, { processor, slot, tasks }) => {
        const { link, flags } = this.#lives.get(processor)!;
        flags.cancel(flags.flagOf(slot, tasks.indexOf(task)));
        link.send(Event.CANCEL, task.number, undefined, undefined, undefined);
      },
      discard: (task, processor) =>
        this.#lives.get(processor)?.link.send(Event.CANCEL, task.number, undefined, undefined, undefined),
      release: (session, processor, reason) =>
        this.#lives.get(processor)?.link.send(Event.RELEASE, session.number, reason, undefined, undefined),
      replace: (processor, why) =>
        this.#main.send(Event.REPLACE, processor.index, this.#lives.get(processor)!.number, why, undefined),
    };
  }

  #fromMain([kind, index, life, value]: MainToScheduler): void {
    if (kind === Event.HANDLER_UP) return this.#addHandler(value);
    const { ledger, dispatcher } = this.#scheduler;
    const processor = ledger.processors[index]!;
    const nowMs = this.#now();
    switch (kind) {
      case Event.PROCESSOR_UP:
        return this.#addProcessor(processor, life, value.link, value.cells);
      case Event.PROCESSOR_DOWN: {
        const { link, flags } = this.#lives.get(processor)!;
        link.drain();
        // The link is left to close with the thread, which would take an earlier close for the scheduler's death.
        this.#lives.delete(processor);
        dispatcher.down(processor, value, (call: Call) => flags.take(call.slot), nowMs);
        return flags.cancelAll();
      }
      case Event.PROCESSOR_EXITED:
        return dispatcher.exited(processor);
      case Event.PROCESSOR_UNAVAILABLE:
        return dispatcher.giveUp(processor, value, nowMs);
    }
  }

  #addHandler(end: LinkEnd): void {
    const link: HandlerLink = new Link(
      end,
      (...event) => this.#fromHandler(link, event as HandlerToScheduler),
      () => this.#dropHandler(link, 'THREAD_DIED'),
    );
    this.#handlers.add(link);
  }

  #dropHandler(link: HandlerLink, reason: ErrorCode): void {
    this.#handlers.delete(link);
    for (const session of this.#scheduler.ledger.sessions.values()) {
      if (session.owner === link) this.#scheduler.end(session, reason, this.#now());
    }
  }

  #fromHandler(link: HandlerLink, [kind, ticket, number, value]: HandlerToScheduler): void {
    const scheduler = this.#scheduler;
    const nowMs = this.#now();
    switch (kind) {
      case Event.RUN:
        return scheduler.submit(scheduler.session(link, number, value[0]), ticket, value, nowMs);
      case Event.RESERVE:
        return scheduler.reserve(scheduler.session(link, number, value[0]), ticket, value[1], value[2], nowMs);
      case Event.CANCEL:
        return scheduler.withdraw(number, ticket, nowMs);
      case Event.END:
        return scheduler.end(scheduler.ledger.sessions.get(number)!, value, nowMs);
      case Event.READ: {
        const task = scheduler.ledger.sessions.get(number)?.pending.get(ticket);
        if (!(task instanceof Task)) return;
        this.#countUnread(task, -value[0], -value[1]);
        const life = this.#lives.get(task.call?.processor ?? task.home!);
        return life?.link.send(Event.READ, task.number, value[0], value[1], undefined);
      }
    }
  }

  #addProcessor(processor: ProcessorRecord, number: number, end: LinkEnd, cells: Int32Array): void {
    const isCurrent = (): boolean => this.#lives.get(processor) === life;
    const life: ProcessorLife = {
      number,
      flags: new CallFlags(cells, this.#limits),
      link: new Link(
        end,
        (...event) => isCurrent() && this.#fromProcessor(processor, life, event as ProcessorToScheduler),
        // Only the main thread knows why it died, and will say so.
        () => isCurrent() && this.#scheduler.dispatcher.stop(processor),
      ),
    };
    this.#lives.set(processor, life);
    life.link.drain();
  }

  #fromProcessor(processor: ProcessorRecord, life: ProcessorLife, [kind, a, bytes, value]: ProcessorToScheduler): void {
    const { ledger, dispatcher } = this.#scheduler;
    const nowMs = this.#now();
    switch (kind) {
      case Event.RETURNED:
        return dispatcher.returned(processor.calls.get(a)!, value, nowMs);
      case Event.RELEASED: {
        const session = ledger.sessions.get(a);
        return session?.ended ? dispatcher.released(session) : undefined;
      }
      case Event.PART: {
        const [slot, position] = life.flags.placeOf(a);
        const task = processor.calls.get(slot)!.tasks[position]!;
        if (task.outcome) return;
        this.#countUnread(task, 1, bytes);
        return handlerOf(task.session).sendPacked(Event.PART, task.ticket, bytes, value, undefined);
      }
      case Event.HELLO:
        if (value) ledger.admission.learn(value.cost, value.ms);
        return dispatcher.up(processor, a);
      case Event.RECYCLE:
        return dispatcher.recycle(processor, nowMs);
    }
  }

  #countUnread(task: Task, parts: number, bytes: number): void {
    task.unreadParts += parts;
    task.unreadBytes += bytes;
    this.#scheduler.ledger.stall(task, isFull(this.#window, task.unreadParts, task.unreadBytes), this.#now());
  }
}

export default serveThread((data: SchedulerData, main) => new Driver(data, main));

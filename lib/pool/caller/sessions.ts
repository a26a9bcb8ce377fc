import { randomUUID } from 'node:crypto';
import { checkSignal, type Deferred, deferred, noop } from '../../async.js';
import { BusyMap } from '../../busy-map.js';
import { type ErrorCode, invalid, SepalError } from '../../errors.js';
import { LARGEST_MS } from '../../limits.js';
import { checkId } from '../arguments.js';
import { abortedBy, CallerSession, type SessionTable } from './session.js';
import { Endings } from './endings.js';
import type { Reader } from './reader.js';
import { codeOf, type Ending, errorOf, idTaken } from '../ending.js';
import { Leases, slotOf } from '../leases.js';
import type { PoolSettings } from '../options.js';
import type { AttachOptions, OpenOptions } from '../types.js';

export interface SessionGauges {
  sessions: number;
  /** Slots of the `maxSessions`. A slot outlives its session until the owner has confirmed the end. */
  leases: number;
  queuedSteps: number;
  queuedStepBytes: number;
  queuedReplies: number;
  queuedReplyBytes: number;
  waitingSends: number;
  waitingSendBytes: number;
  unansweredAsks: number;
  /** Of sessions with `keepMs`. */
  readers: number;
  /** Sessions with `keepMs` that have ended, and can still be attached to. */
  keptSessions: number;
  keptReplies: number;
  keptReplyBytes: number;
  /** Ids whose last handler has not returned yet, and the opens that wait for one. */
  endingIds: number;
  waitingOpens: number;
}

/** Ends that the caller asked for. They are not errors to report. */
const ASKED_FOR = new Set<ErrorCode>(['SESSION_ABORTED', 'READER_LEFT', 'POOL_CLOSED']);

/** The sessions that the main thread has opened, by id, and the slots that they hold. */
export class Sessions implements SessionTable {
  readonly limits: PoolSettings;
  readonly memory: SharedArrayBuffer;
  readonly leases: Leases;
  readonly byId = new BusyMap<string, CallerSession>();
  readonly endings = new Endings();
  readonly endCounts: { [Code in ErrorCode]?: number } = {};
  openCount = 0;
  readonly #onError: (error: SepalError, id: string) => void;
  /** By id, oldest first: sessions with `keepMs` that have ended, until their replies are forgotten. */
  readonly #kept = new Map<string, CallerSession>();
  /** Reused last in, first out, so that few pages of the table are ever touched. */
  readonly #freeSlots: number[] = [];
  #slotsUsed = 0;
  #emptied: Deferred<void> | undefined;

  constructor(limits: PoolSettings, onError: (error: SepalError, id: string) => void) {
    this.limits = limits;
    this.memory = Leases.allocate(limits.maxSessions);
    this.leases = new Leases(this.memory, limits);
    this.#onError = onError;
  }

  /** Whether an open of this id must wait: its last session is closing, or that one's handler has not returned. */
  isEnding(id: string): boolean {
    return this.endings.has(id) || (this.byId.get(id)?.isClosing ?? false);
  }

  /** Resolves when `id` is no longer ending, or `signal` has fired. Another open may take the id before the caller does. */
  async waitForEnd(id: string, signal: AbortSignal | undefined, untilMs: number): Promise<void> {
    const { maxSessions, openTimeoutMs } = this.limits;
    if (this.endings.waitingOpens >= maxSessions) throw this.#tooMany('opens that wait');
    if (await this.endings.wait(id, untilMs - performance.now(), signal)) return;
    this.endings.giveUp(id);
    const message = `The last session with the id "${id}" was still ending after ${openTimeoutMs} ms (openTimeoutMs)`;
    throw new SepalError('SESSION_EXISTS', message);
  }

  create({ id = randomUUID(), signal, keepMs }: OpenOptions): CallerSession {
    checkId('id', id);
    if (keepMs !== undefined && !(Number.isInteger(keepMs) && keepMs >= 1 && keepMs <= LARGEST_MS)) {
      throw invalid('keepMs', `an integer from 1 to ${LARGEST_MS}`, keepMs);
    }
    if (signal?.aborted) throw errorOf(abortedBy(id, signal.reason), id);
    if (this.byId.has(id)) throw idTaken(id);
    if (this.#freeSlots.length === 0 && this.#slotsUsed === this.limits.maxSessions) {
      throw this.#tooMany('sessions that are open or still ending');
    }
    this.#kept.get(id)?.readers!.forget();
    const lease = this.leases.grant(this.#freeSlots.pop() ?? this.#slotsUsed++);
    const session = new CallerSession(this, id, lease, signal, keepMs);
    this.byId.set(id, session);
    this.openCount++;
    return session;
  }

  async attach(id: string, { after = 0, signal }: AttachOptions): Promise<Reader> {
    checkId('The session id', id);
    checkSignal(signal);
    if (after !== 'now' && !(Number.isSafeInteger(after) && after >= 0)) {
      throw invalid('after', `an integer from 0, or 'now'`, after);
    }
    await this.byId.get(id)?.opened.catch(noop);
    const session = this.byId.get(id) ?? this.#kept.get(id);
    if (!session?.owner) throw new SepalError('SESSION_NOT_FOUND', `No session "${id}" is open, or still kept`);
    if (!session.readers) throw new SepalError('INVALID_ARGUMENT', `Session "${id}" was opened without keepMs`);
    return session.readers.attach(after, signal);
  }

  onEnded(session: CallerSession, ending: Ending, clean: boolean): void {
    const code = codeOf(ending);
    this.byId.delete(session.id);
    this.endCounts[code] = (this.endCounts[code] ?? 0) + 1;
    if (session.readers) this.#keep(session);
    if (session.owner && !clean) this.endings.add(session.id, session.lease);
    if (!session.owner) this.free(session.lease);
    else if (!clean && !ASKED_FOR.has(code)) this.#onError(errorOf(ending, session.id), session.id);
    if (this.byId.size === 0) this.#emptied?.resolve();
  }

  onForgotten(session: CallerSession): void {
    if (this.#kept.get(session.id) === session) this.#kept.delete(session.id);
  }

  forgetAll(): void {
    for (const { readers } of this.#kept.values()) readers!.forget();
  }

  /** Only when no thread can touch the slot any more. */
  free(lease: number): void {
    this.#freeSlots.push(slotOf(lease));
  }

  /** Ends every session's input. Resolves when all have ended. */
  drain(): Promise<void> {
    for (const session of this.byId.values()) session.closeInput('POOL_CLOSED');
    return this.byId.size === 0 ? Promise.resolve() : (this.#emptied ??= deferred()).promise;
  }

  gauges(): SessionGauges {
    const sum = (
      of: (session: CallerSession) => number,
      sessions: { values(): Iterable<CallerSession> } = this.byId,
    ): number => {
      let total = 0;
      for (const session of sessions.values()) total += of(session);
      return total;
    };
    return {
      sessions: this.byId.size,
      leases: this.#slotsUsed - this.#freeSlots.length,
      queuedSteps: sum((session) => session.stepCredit.entries),
      queuedStepBytes: sum((session) => session.stepCredit.bytes),
      queuedReplies: sum((session) => session.replyCredit.entries),
      queuedReplyBytes: sum((session) => session.replyCredit.bytes),
      waitingSends: sum((session) => session.waitingSends),
      waitingSendBytes: sum((session) => session.waitingBytes),
      unansweredAsks: sum((session) => session.unansweredAsks),
      readers: sum(({ readers }) => readers?.size ?? 0),
      keptSessions: this.#kept.size,
      keptReplies: sum(({ readers }) => readers!.kept!.size, this.#kept),
      keptReplyBytes: sum(({ readers }) => readers!.kept!.bytes, this.#kept),
      endingIds: this.endings.size,
      waitingOpens: this.endings.waitingOpens,
    };
  }

  #keep(session: CallerSession): void {
    if (this.#kept.size === this.limits.maxSessions) this.#kept.values().next().value!.readers!.forget();
    this.#kept.set(session.id, session);
  }

  #tooMany(what: string): SepalError {
    return new SepalError('TOO_MANY_SESSIONS', `The pool already has ${this.limits.maxSessions} ${what} (maxSessions)`);
  }
}

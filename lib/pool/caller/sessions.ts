import { randomUUID } from 'node:crypto';
import { checkSignal, type Deferred, deferred } from '../../async.js';
import { type ErrorCode, SepalError } from '../../errors.js';
import { checkId } from '../arguments.js';
import { abortedBy, CallerSession, type SessionTable } from './session.js';
import { codeOf, type Ending, errorOf, idTaken } from '../ending.js';
import { Leases, MAX_SLOTS } from '../leases.js';
import type { PoolLimits } from '../options.js';
import type { OpenOptions } from '../types.js';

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
}

/** Ends that the caller asked for. They are not errors to report. */
const ASKED_FOR = new Set<ErrorCode>(['SESSION_ABORTED', 'READER_LEFT', 'POOL_CLOSED']);

/** The sessions that the main thread has opened, by id, and the slots that they hold. */
export class Sessions implements SessionTable {
  readonly limits: PoolLimits;
  readonly memory: SharedArrayBuffer;
  readonly leases: Leases;
  readonly byId = new Map<string, CallerSession>();
  readonly endCounts: { [Code in ErrorCode]?: number } = {};
  openCount = 0;
  readonly #onError: (error: SepalError, id: string) => void;
  /** Reused last in, first out, so that few pages of the table are ever touched. */
  readonly #freeSlots: number[] = [];
  #slotsUsed = 0;
  #emptied: Deferred<void> | undefined;

  constructor(limits: PoolLimits, onError: (error: SepalError, id: string) => void) {
    this.limits = limits;
    this.memory = Leases.allocate(limits.maxSessions);
    this.leases = new Leases(this.memory, limits);
    this.#onError = onError;
  }

  create({ id = randomUUID(), signal }: OpenOptions): CallerSession {
    checkId('id', id);
    checkSignal(signal);
    if (signal?.aborted) throw errorOf(abortedBy(id, signal.reason), id);
    if (this.byId.has(id)) throw idTaken(id);
    const { maxSessions } = this.limits;
    if (this.#freeSlots.length === 0 && this.#slotsUsed === maxSessions) {
      throw new SepalError(
        'TOO_MANY_SESSIONS',
        `The pool already has ${maxSessions} sessions that are open or still ending (maxSessions)`,
      );
    }
    const session = new CallerSession(this, id, this.leases.grant(this.#freeSlots.pop() ?? this.#slotsUsed++), signal);
    this.byId.set(id, session);
    this.openCount++;
    return session;
  }

  onEnded(session: CallerSession, ending: Ending, clean: boolean): void {
    const code = codeOf(ending);
    this.byId.delete(session.id);
    this.endCounts[code] = (this.endCounts[code] ?? 0) + 1;
    if (!session.owner) this.free(session.lease);
    else if (!clean && !ASKED_FOR.has(code)) this.#onError(errorOf(ending, session.id), session.id);
    if (this.byId.size === 0) this.#emptied?.resolve();
  }

  /** Only when no thread can touch the slot any more. */
  free(lease: number): void {
    this.#freeSlots.push(lease % MAX_SLOTS);
  }

  /** Ends every session's input. Resolves when all have ended. */
  drain(): Promise<void> {
    for (const session of this.byId.values()) session.closeInput('POOL_CLOSED');
    return this.byId.size === 0 ? Promise.resolve() : (this.#emptied ??= deferred()).promise;
  }

  gauges(): SessionGauges {
    const sum = (of: (session: CallerSession) => number): number => {
      let total = 0;
      for (const session of this.byId.values()) total += of(session);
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
    };
  }
}

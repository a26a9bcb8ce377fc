import { BusyMap } from '../../busy-map.js';
import { SepalError } from '../../errors.js';
import { Departures } from './departures.js';
import { Lingering } from './lingering.js';
import type { Owner } from './owner.js';
import { type AnyHandler, OwnedSession, type SessionStart } from './session.js';

export interface OwnedGauges {
  ownedSessions: number;
  rememberedStepIds: number;
  /** For readers that attach later. */
  keptReplies: number;
  keptReplyBytes: number;
  /** Sessions that have paused for a move, and that their next handler has not confirmed yet. */
  movingSessions: number;
  /** Sessions that have ended while their handler is still running. It includes the zombies. */
  lingering: number;
  zombies: number;
}

/** The sessions of one handler thread: it calls the handler for each, until that has ended or moved away. */
export class OwnedSessions {
  readonly byLease = new BusyMap<number, OwnedSession>();
  readonly lingering = new Lingering();
  /** Set once the sessions have been asked to move. */
  departures: Departures | undefined;
  readonly #owner: Owner;
  readonly #handler: AnyHandler;

  constructor(owner: Owner, handler: AnyHandler) {
    this.#owner = owner;
    this.#handler = handler;
  }

  /** Resolves when the handler has returned for the last time on this thread. It never rejects. */
  async run(lease: number, start: SessionStart, hasMoved: boolean): Promise<void> {
    const session = new OwnedSession(this.#owner, lease, start);
    this.byLease.set(lease, session);
    this.departures?.add(session);
    const opening = session.open(start);
    if (opening) await opening;
    // It may move on before this thread's first sweep, again and again.
    if (hasMoved) session.checkLimits(performance.now());
    // The handler of a session that has moved was told that it would be called again, so it must see even an end.
    if (hasMoved || !session.hasEnded) {
      let resumed = hasMoved;
      while ((await session.call(this.#handler, resumed)) && !(await this.departures!.carry(session))) resumed = true;
    }
    if (this.lingering.remove(lease)) this.#owner.main.send({ kind: 'RETURNED', lease });
  }

  onEnded(lease: number, id: string, lingers: boolean): void {
    this.byLease.delete(lease);
    if (lingers) this.lingering.add(lease, id, performance.now());
    this.departures?.remove(lease);
  }

  leave(): void {
    this.departures = new Departures(this.#owner);
    for (const session of this.byLease.values()) this.departures.add(session);
  }

  /** Ends those that have passed a time limit, and reports new zombies. */
  checkLimits(nowMs: number): void {
    const { zombieAfterMs } = this.#owner.limits;
    for (const session of this.byLease.values()) session.checkLimits(nowMs);
    for (const id of this.lingering.markZombies(nowMs - zombieAfterMs)) {
      const message = `The handler of session "${id}" is still running ${zombieAfterMs} ms after the session ended`;
      const warning = new SepalError('ZOMBIE_SESSION', `${message}. Pass session.signal to its long waits.`);
      this.#owner.warn(Object.assign(warning, { sessionId: id }));
    }
  }

  gauges(): OwnedGauges {
    const { recent, zombies } = this.lingering;
    const held = { rememberedStepIds: 0, keptReplies: 0, keptReplyBytes: 0 };
    for (const { stepIds, replies } of this.byLease.values()) {
      const { kept } = replies;
      held.rememberedStepIds += stepIds.remembered;
      held.keptReplies += kept?.size ?? 0;
      held.keptReplyBytes += kept?.bytes ?? 0;
    }
    const movingSessions = this.departures?.size ?? 0;
    return { ownedSessions: this.byLease.size, ...held, movingSessions, lingering: recent + zombies, zombies };
  }
}

import { type Bound, fits } from '../../threads/credit.js';
import { ownedBuffer, type Payload } from '../../threads/link.js';
import type { StepId } from './events.js';
import type { OnOutcome } from './remote-handler.js';

interface HeldPush {
  readonly stepId: StepId | undefined;
  readonly payload: ArrayBuffer;
  readonly done: OnOutcome;
  readonly untilMs: number;
}

/** Pushes whose session this handler does not know yet. Its NEW_SESSION may still be on the way. */
export class HeldPushes {
  readonly #byId = new Map<string, HeldPush[]>();
  readonly #bound: Bound;
  entries = 0;
  bytes = 0;

  constructor(bound: Bound) {
    this.#bound = bound;
  }

  /** False if there is no room. */
  hold(id: string, stepId: StepId | undefined, payload: Payload, done: OnOutcome, untilMs: number): boolean {
    if (!fits(this.#bound, this.entries, this.bytes, payload.byteLength)) return false;
    const push = { stepId, payload: ownedBuffer(payload), done, untilMs };
    const pushes = this.#byId.get(id);
    if (pushes) pushes.push(push);
    else this.#byId.set(id, [push]);
    this.entries++;
    this.bytes += payload.byteLength;
    return true;
  }

  /** Removes the pushes for one id, oldest first: all of them, or those that are due by `nowMs`. */
  take(id: string, nowMs = Infinity): HeldPush[] {
    const pushes = this.#byId.get(id);
    if (!pushes) return [];
    const taken = pushes.splice(0, pushes.findLastIndex((push) => push.untilMs <= nowMs) + 1);
    if (pushes.length === 0) this.#byId.delete(id);
    this.entries -= taken.length;
    for (const push of taken) this.bytes -= push.payload.byteLength;
    return taken;
  }

  takeDue(nowMs: number): HeldPush[] {
    return [...this.#byId.keys()].flatMap((id) => this.take(id, nowMs));
  }
}

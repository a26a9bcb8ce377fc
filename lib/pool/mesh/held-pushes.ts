import { type Bound, fits } from '../../threads/credit.js';
import { owned, type Payload } from '../../threads/payload.js';
import type { StepId } from './events.js';
import type { OnOutcome } from './remote-handler.js';

interface HeldPush {
  readonly stepId: StepId | undefined;
  readonly payload: Payload;
  readonly done: OnOutcome;
  readonly untilMs: number;
}

/** Pushes that wait for a NEW_SESSION, by the id that they are for. */
export class HeldPushes {
  readonly #byId = new Map<string, HeldPush[]>();
  readonly #bound: Bound;
  entries = 0;
  bytes = 0;

  constructor(bound: Bound) {
    this.#bound = bound;
  }

  get ids(): string[] {
    return [...this.#byId.keys()];
  }

  /** False if there is no room. */
  hold(id: string, stepId: StepId | undefined, payload: Payload, done: OnOutcome, untilMs: number): boolean {
    if (!fits(this.#bound, this.entries, this.bytes, payload.byteLength)) return false;
    const push = { stepId, payload: owned(payload), done, untilMs };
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
    return this.ids.flatMap((id) => this.take(id, nowMs));
  }
}

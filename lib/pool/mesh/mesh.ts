import { Link, type LinkEnd } from '../../threads/link.js';
import type { Payload } from '../../threads/payload.js';
import type { MeshMessage, StepId } from './events.js';
import type { OnOutcome, RemoteHandler } from './remote-handler.js';
import { Router, type RouterHost, type RouterLimits } from './router.js';

const now = (): number => performance.now();

/** Gives a Router its ports, its clock and its timer. */
export class Mesh {
  readonly router: Router;
  readonly #holdMs: number;
  #expiry: NodeJS.Timeout | undefined;

  constructor(host: RouterHost, limits: RouterLimits) {
    this.router = new Router(host, limits);
    this.#holdMs = limits.holdMs;
  }

  /** Owns `end` from here on. A port that closes is how a handler learns that another has died. */
  connect(end: LinkEnd): void {
    const link = new Link<MeshMessage, MeshMessage>(
      end,
      (message) => {
        this.router.receive(remote, message);
        if (message.kind === 'SHUTDOWN') this.#watchHeld();
      },
      () => {
        this.router.disconnect(remote);
        this.#watchHeld();
      },
    );
    const remote: RemoteHandler = this.router.connect(link);
  }

  push(id: string, stepId: StepId | undefined, payload: Payload, done: OnOutcome): void {
    this.router.push(id, stepId, payload, done, now);
    this.#watchHeld();
  }

  #watchHeld(): void {
    if (this.#expiry || !this.router.isHolding) return;
    this.#expiry = setTimeout(() => {
      this.#expiry = undefined;
      this.router.expire(now());
      this.#watchHeld();
    }, this.#holdMs / 4).unref();
  }
}

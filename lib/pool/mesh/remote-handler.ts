import { Fifo } from '../../fifo.js';
import { type Bound, fits } from '../../threads/credit.js';
import type { Link } from '../../threads/link.js';
import type { Payload } from '../../threads/payload.js';
import type { Announcement, MeshMessage, PushOutcome, StepId } from './events.js';

export type MeshLink = Pick<
  Link<MeshMessage, MeshMessage>,
  'send' | 'sendCharged' | 'hasRoom' | 'whenRoom' | 'drain' | 'close'
>;

export type OnOutcome = (outcome: PushOutcome) => void;

const ANNOUNCEMENT_BYTES = 64;
/** In place of a sequence number. A handler has one fence under way at a time. */
const FENCE_KEY = -1;

/** Another handler, as this one sees it: the link to it, and all that waits on that link. */
export class RemoteHandler {
  readonly link: MeshLink;
  readonly #bound: Bound;
  readonly #unanswered = new Fifo<{ bytes: number; done: OnOutcome }>();
  #unansweredBytes = 0;
  /**
   * Announcements that wait for room, by sequence number. An END_SESSION removes its unsent NEW_SESSION, so there is
   * at most one entry for each claim that is open, or that the other handler still thinks is open.
   */
  readonly #unsent = new Map<number, MeshMessage>();

  constructor(link: MeshLink, bound: Bound) {
    this.link = link;
    this.#bound = bound;
  }

  get unansweredPushes(): number {
    return this.#unanswered.size;
  }

  get unansweredBytes(): number {
    return this.#unansweredBytes;
  }

  get unsentAnnouncements(): number {
    return this.#unsent.size;
  }

  announce(event: Announcement): void {
    this.#sendInOrder(event.sequence, event);
  }

  answerFence(): void {
    this.#sendInOrder(FENCE_KEY, { kind: 'FENCE_ANSWER' });
  }

  /** False if too many are unanswered. Pushes do not use the link's credit, so they never hold up an announcement. */
  push(lease: number, stepId: StepId | undefined, payload: Payload, done: OnOutcome): boolean {
    const bytes = payload.byteLength;
    if (!fits(this.#bound, this.#unanswered.size, this.#unansweredBytes, bytes)) return false;
    this.#unanswered.push({ bytes, done });
    this.#unansweredBytes += bytes;
    this.link.send({ kind: 'PUSH', lease, stepId, payload });
    return true;
  }

  answered(outcome: PushOutcome): void {
    const push = this.#unanswered.shift();
    if (!push) return;
    this.#unansweredBytes -= push.bytes;
    push.done(outcome);
  }

  close(): void {
    this.link.close();
    this.#unsent.clear();
    while (this.#unanswered.size > 0) this.answered('lost');
  }

  #sendInOrder(key: number, event: MeshMessage): void {
    if (this.link.hasRoom(ANNOUNCEMENT_BYTES)) return this.link.sendCharged(ANNOUNCEMENT_BYTES, event);
    if (!this.#unsent.delete(key)) this.#unsent.set(key, event);
    this.link.whenRoom(ANNOUNCEMENT_BYTES, this.#sendUnsent);
  }

  readonly #sendUnsent = (): void => {
    for (const [sequence, event] of this.#unsent) {
      if (!this.link.hasRoom(ANNOUNCEMENT_BYTES)) return this.link.whenRoom(ANNOUNCEMENT_BYTES, this.#sendUnsent);
      this.#unsent.delete(sequence);
      this.link.sendCharged(ANNOUNCEMENT_BYTES, event);
    }
  };
}

import { Link } from '../../threads/link.js';
import { hasStatus, type ProcessorStatus, Status } from '../memory/status.js';
import type { HandlerToProcessor, MainToHandler, ProcessorToHandler } from '../protocol.js';

/** A handler's link to one life of a processor. */
export class ProcessorLink {
  readonly index: number;
  readonly life: number;
  readonly keepsState: boolean;
  readonly link: Link<HandlerToProcessor, ProcessorToHandler>;
  /** Once it is down: the slots that it may still write to, and the bytes of the state that it still holds. */
  readonly heldSlots: number[] = [];
  heldBytes = 0;
  readonly #status: ProcessorStatus;

  /** Only the main thread knows why a processor died, so a link that closes waits to be told. */
  constructor(
    { index, life, end, status }: Extract<MainToHandler, { kind: 'up' }>,
    onMessage: (message: ProcessorToHandler) => void,
  ) {
    this.index = index;
    this.life = life;
    this.keepsState = hasStatus(status, Status.KEEPS_STATE);
    this.link = new Link<HandlerToProcessor, ProcessorToHandler>(end, onMessage);
    this.#status = status;
  }

  get isRunning(): boolean {
    return !this.link.closed && !hasStatus(this.#status, Status.STOPPED);
  }

  get takesNewSessions(): boolean {
    return this.isRunning && !hasStatus(this.#status, Status.DRAINING);
  }
}

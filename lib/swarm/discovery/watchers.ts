import { messageOf } from '../../errors.js';
import type { Logger } from '../log.js';

/** The callbacks of a directory's `watch`. */
export class Watchers {
  readonly #callbacks = new Set<() => void>();
  readonly #logger: Logger;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  get size(): number {
    return this.#callbacks.size;
  }

  /** Returns the function that removes it. One callback can be added twice. */
  add(callback: () => void): () => void {
    const own = (): void => callback();
    this.#callbacks.add(own);
    return () => void this.#callbacks.delete(own);
  }

  /** Never throws. */
  notify(): void {
    // A copy, so that a watcher that adds another does not prolong the loop.
    for (const callback of Array.from(this.#callbacks)) {
      try {
        if (this.#callbacks.has(callback)) callback();
      } catch (error) {
        this.#logger.warn({}, `A watcher of the directory threw: ${messageOf(error)}`);
      }
    }
  }

  clear(): void {
    this.#callbacks.clear();
  }
}

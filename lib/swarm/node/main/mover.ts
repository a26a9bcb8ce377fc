import { noop } from '../../../async.js';
import { messageOf } from '../../../errors.js';
import { LARGEST_MS } from '../../../limits.js';
import type { BlockRange } from '../../wire/uids.js';
import type { Directory } from '../../discovery/directory.js';
import type { Logger } from '../../log.js';
import type { Self } from '../../rules/layout.js';
import type { Placement } from '../../rules/placement.js';

/** The node, as its placement sees it. */
interface Movable {
  self(): Self;
  /** Announces where it means to go, or that it means to stay. */
  intend(next: BlockRange | undefined): Promise<void>;
  move(blocks: BlockRange, reason: string): Promise<void>;
}

/** A large swarm changes all the time, and one decision covers many changes. */
const MIN_PAUSE_MS = 25;
const AFTER_FAILURE_MS = 10_000;

/** Drives a node's placement: it owns the timer and the watch, and does what the rules decide, one thing at a time. */
export class Mover {
  readonly #placement: Placement;
  readonly #directory: Directory;
  readonly #node: Movable;
  readonly #logger: Logger;
  readonly #signal: AbortSignal;
  #changed = false;
  #wake = noop;

  /** It stops, and lets go of everything, when `signal` fires. */
  constructor(placement: Placement, directory: Directory, node: Movable, logger: Logger, signal: AbortSignal) {
    this.#placement = placement;
    this.#directory = directory;
    this.#node = node;
    this.#logger = logger;
    this.#signal = signal;
    const changed = (): void => {
      this.#changed = true;
      this.#wake();
    };
    signal.addEventListener('abort', directory.watch(changed), { once: true });
    signal.addEventListener('abort', changed, { once: true });
  }

  /** Resolves when the node has its first blocks. */
  async place(): Promise<void> {
    while (this.#node.self().state !== 'online') await this.#turn();
  }

  async rebalance(): Promise<void> {
    while (!this.#signal.aborted) {
      await this.#turn().catch(async (error: unknown) => {
        if (this.#signal.aborted) return;
        this.#logger.warn({}, `The move failed: ${messageOf(error)}`);
        await this.#pause(AFTER_FAILURE_MS, false);
      });
    }
  }

  async #turn(): Promise<void> {
    this.#signal.throwIfAborted();
    // A mismatch at a join address has been logged, and must not stop the node from placing itself.
    if (this.#node.self().next) await this.#directory.refresh().catch(noop);
    this.#changed = false;
    const decision = this.#placement.decide(this.#node.self(), this.#directory.members(), performance.now());
    if (decision.action === 'move') return this.#node.move(decision.blocks, decision.reason);
    if (decision.action !== 'stay') {
      this.#logger.debug({ action: decision.action }, decision.reason);
      await this.#node.intend(decision.action === 'propose' ? decision.blocks : undefined);
    }
    const firstMs = Math.min(MIN_PAUSE_MS, decision.againInMs);
    await this.#pause(firstMs, false);
    // A node with a proposal refreshes before each decision, and that is itself a change.
    await this.#pause(decision.againInMs - firstMs, !this.#node.self().next);
  }

  async #pause(ms: number, untilChange: boolean): Promise<void> {
    const isOver = (): boolean => this.#signal.aborted || (untilChange && this.#changed);
    if (isOver()) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      timer = setTimeout(resolve, Math.min(ms, LARGEST_MS));
      this.#wake = (): void => (isOver() ? resolve() : undefined);
    });
    clearTimeout(timer);
  }
}

import { noop, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { Announcement } from '../../announcement.js';
import { awaitPeers } from '../../discovery/enter.js';
import type { Network } from '../../discovery/network.js';
import { type Logger, SILENT } from '../../log.js';
import type { Self } from '../../rules/layout.js';
import { Placement } from '../../rules/placement.js';
import { showRanges, sizeOf } from '../../rules/ranges.js';
import type { BlockRange } from '../../wire/uids.js';
import { BlockPool, type BlockPoolSettings } from './block-pool.js';
import { announcementOf, logServing, type Place } from './describe.js';
import { Mover } from './mover.js';
import type { SessionService } from './service.js';
import { Shortfall } from './shortfall.js';

interface ManagerSettings extends Omit<BlockPoolSettings, 'hasSessions' | 'onHealth'> {
  readonly service: SessionService;
  /** It has started by the time of `start`. */
  readonly network: () => Network;
  readonly usedKvBytes: () => number;
  /** Fires when the node stops. */
  readonly signal: AbortSignal;
}

/** Loads, drains and replaces a node's blocks, and announces each change. It owns the loaded pool. */
export class BlockManager {
  readonly #settings: ManagerSettings;
  readonly #logger: Logger;
  readonly #shortfall: Shortfall;
  #hasStarted = false;
  #loaded: BlockPool | undefined;
  #place: Place = { state: 'joining' };
  /** The last move that was asked for. Moves run one at a time, and this never rejects. */
  #moving = Promise.resolve();
  #moves = 0;
  /** It announces that it is draining only because its model cannot run. */
  #broken = false;

  constructor(settings: ManagerSettings) {
    this.#settings = settings;
    this.#logger = settings.options.logger ?? SILENT;
    this.#shortfall = new Shortfall(settings, () => [this.#self(), ...settings.network().directory.members()]);
  }

  get place(): Place {
    return this.#place;
  }

  /** Undefined during a move. */
  get loaded(): BlockPool | undefined {
    return this.#loaded;
  }

  get moves(): number {
    return this.#moves;
  }

  /** Undefined while the model is covered, and until the node has found its peers. */
  get missingBytes(): number | undefined {
    return this.#hasStarted ? this.#shortfall.find()?.bytes : undefined;
  }

  announcement(): Announcement {
    return announcementOf(this.#settings, this.#place, this.#settings.usedKvBytes());
  }

  /** Resolves when its first blocks are served. A node that is free to move goes on to do so by itself. */
  async start(): Promise<void> {
    const { options, limits, checkpoint, network, signal } = this.#settings;
    const { blockCount: size, capacity, cooldownMs } = limits;
    const { blocks: modelBlocks, cuts } = checkpoint.config;
    const { blocks } = options;
    const { directory } = network();
    if (!blocks && size < modelBlocks) await awaitPeers(network(), modelBlocks, options, signal);
    signal.throwIfAborted();
    this.#hasStarted = true;
    const unwatch = directory.watch(() => this.#shortfall.log());
    signal.addEventListener('abort', unwatch, { once: true });
    if (blocks) await this.move({ start: blocks.start, end: blocks.end }, 'They are pinned');
    else if (size === modelBlocks && !capacity) await this.move({ start: 0, end: size }, 'It takes the whole model');
    else {
      const movable = {
        self: () => this.#self(),
        intend: async (next: BlockRange | undefined) => (signal.aborted ? undefined : this.#announce({ next })),
        move: (to: BlockRange, reason: string) => this.move(to, reason),
      };
      const placement = new Placement({ modelBlocks, cuts, size, cooldownMs });
      const mover = new Mover(placement, directory, movable, this.#logger, signal);
      await mover.place();
      if (sizeOf(this.#place.blocks!) < modelBlocks) void mover.rebalance();
    }
  }

  /** Drains, frees its blocks and loads these, after any move that is under way. */
  move(blocks: BlockRange, reason: string): Promise<void> {
    const moved = this.#moving.then(() => this.#move(blocks, reason));
    this.#moving = moved.catch(noop);
    return moved;
  }

  /** Gives requests under way `drainTimeoutMs`, and then ends them. `next` is where the node is going. */
  async drain(next: BlockRange | undefined): Promise<void> {
    const { service, limits } = this.#settings;
    this.#broken = false;
    const drained = Promise.all([service.drain(), this.#announce({ state: 'draining', next })]);
    await settlesWithin(drained, limits.drainTimeoutMs);
    await service.endSessions(new SepalError('NODE_DRAINING', 'This node has stopped serving these blocks'));
  }

  /** After the signal has fired and every session has ended. */
  async close(): Promise<void> {
    await this.#moving;
    await this.#unload();
  }

  #self(): Self {
    const { options, limits, network } = this.#settings;
    const { capacity, speed } = limits;
    return { ...this.#place, peerId: network().host.peerId.toString(), pinned: !!options.blocks, capacity, speed };
  }

  #announce(change: Partial<Place>): Promise<void> {
    this.#place = { ...this.#place, ...change };
    return this.#settings.network().announceChange();
  }

  async #move(blocks: BlockRange, reason: string): Promise<void> {
    const { limits, checkpoint, service, network, signal } = this.#settings;
    signal.throwIfAborted();
    const from = this.#loaded?.served.blocks;
    const to = showRanges(blocks);
    if (from && showRanges(from) === to) return;
    this.#logger.info(
      { blocks: to },
      `${from ? `Moving from blocks ${showRanges(from)} to` : 'Loading blocks'} ${to}. ${reason}`,
    );
    if (from) {
      await this.drain(blocks);
      await this.#unload();
      this.#moves++;
    }
    try {
      signal.throwIfAborted();
      limits.kvBudgetBytes = limits.kvBudgetFor(blocks);
      await this.#announce({ state: 'joining', blocks, next: undefined });
      this.#shortfall.log();
      const watch = { hasSessions: () => service.streams > 0, onHealth: (runs: boolean) => this.#onHealth(runs) };
      this.#loaded = await BlockPool.load({ ...this.#settings, ...watch }, blocks, signal);
      signal.throwIfAborted();
    } catch (error) {
      if (!signal.aborted) await this.#announce({ blocks: undefined });
      throw error;
    }
    service.open(this.#loaded.pool);
    await this.#announce({ state: 'online', throughput: this.#loaded.throughput });
    logServing(this.#logger, checkpoint, this.announcement(), network().directory.members());
    this.#shortfall.log();
  }

  /** To the swarm, a node whose model cannot run is leaving: clients go elsewhere, and other nodes take its blocks. */
  #onHealth(runs: boolean): void {
    if (runs ? !this.#broken : this.#place.state !== 'online') return;
    this.#broken = !runs;
    this.#logger.warn({}, runs ? 'The model runs again' : 'The model keeps failing, so its blocks are withdrawn');
    void this.#announce({ state: runs ? 'online' : 'draining', next: undefined });
  }

  async #unload(): Promise<void> {
    const loaded = this.#loaded;
    this.#loaded = undefined;
    await loaded?.close();
    this.#settings.links.close();
  }
}

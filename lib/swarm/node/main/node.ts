import { totalmem } from 'node:os';
import { noop, onAbort, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { Checkpoint } from '../../../model/index.js';
import type { HandlerPool } from '../../../pool/caller/pool.js';
import type { PoolStats } from '../../../pool/caller/stats.js';
import { VERSION } from '../../../version.js';
import { encodeInfo } from '../../wire/info.js';
import { decodeExpertUid } from '../../wire/messages.js';
import { RPC_INFO, STATUS } from '../../wire/protocols.js';
import type { BlockRange } from '../../wire/uids.js';
import { type Announcement, toExtras } from '../../announcement.js';
import { planReach } from '../../discovery/reach.js';
import { serveHeartbeats } from '../../net/heartbeat.js';
import { abortReason, type Host } from '../../net/host.js';
import { type Logger, SILENT } from '../../log.js';
import { checkpointOf, ownModel } from '../../model.js';
import { type Network, startNetwork } from '../../discovery/network.js';
import { prefixOf } from '../../wire/prefix.js';
import { cacheSizes, showContext, tokensThatFit } from '../../rules/context.js';
import { Placement } from '../../rules/placement.js';
import { missingRanges, showRanges, sizeOf } from '../../rules/ranges.js';
import { coverage } from '../../rules/routing.js';
import { encodeReport } from '../../client/status.js';
import { serveUnary } from '../../net/unary.js';
import { BlockPool } from './block-pool.js';
import { HandlerLinks } from './handler-links.js';
import { checkContext } from './memory.js';
import { Mover } from './mover.js';
import { checkBlocks, nodeLimits, type NodeOptions, type PlannedLimits, withMemoryPlan } from './options.js';
import { Outbox } from './outbox.js';
import { gaveBadOutput } from '../output.js';
import { Peers } from './peers.js';
import { InferenceService } from './service.js';
import { readBlocks } from '../step.js';

export interface NodeStats {
  /** What is held now. Every one is zero when no session is open. */
  gauges: Record<string, number> & { sessions: number; streams: number; kvBytes: number };
  /** What stays open between sessions. */
  connections: { peers: number; incomingPushStreams: number; outgoingPushStreams: number; expectedRequests: number };
  /** The tables and queues with which it finds other nodes. */
  discovery: Record<string, number>;
  outgoingPushes: { sent: number; dropped: number };
  moves: number;
  /** Its latest step, within the last minute, gave NaN or an overflow. */
  badOutput: boolean;
  /** Of the blocks that are loaded now. Undefined during a move. */
  pool: PoolStats | undefined;
}

type Place = Pick<Announcement, 'state' | 'blocks' | 'next' | 'throughput'>;

/** Serves a range of a model's blocks to a swarm. */
export class SwarmNode implements AsyncDisposable {
  readonly #options: NodeOptions;
  readonly #limits: PlannedLimits;
  readonly #checkpoint: Checkpoint;
  readonly #logger: Logger;
  readonly #peers: Peers;
  readonly #outbox: Outbox;
  readonly #links: HandlerLinks;
  readonly #service: InferenceService;
  readonly #stop = new AbortController();
  #network!: Network;
  #host!: Host;
  #engine: BlockPool | undefined;
  #place: Place = { state: 'joining' };
  /** The last move that was asked for. Moves run one at a time, and this never rejects. */
  #moving = Promise.resolve();
  #moves = 0;
  /** It announces that it is draining only because its model cannot run. */
  #broken = false;
  #closed: Promise<void> | undefined;
  #released: Promise<void> | undefined;

  /** Resolves when its blocks are loaded, and a client that joins any member can find them. */
  static async start(options: NodeOptions): Promise<SwarmNode> {
    const given = nodeLimits(options);
    planReach(options, true); // What it refuses should cost no download.
    const { signal } = options;
    const checkpoint = await checkpointOf(options);
    const limits = await withMemoryPlan(options, given, checkpoint);
    if (limits.whyPart) options.logger?.info({ blockCount: limits.blockCount }, limits.whyPart);
    if (given.kvBudgetBytes > totalmem()) {
      options.logger?.warn({}, "The KV budget is larger than this machine's memory, so it protects nothing");
    }
    const node = new SwarmNode(options, limits, checkpoint);
    const announcement = (): Announcement => node.#announcement();
    const role = { serves: true, model: ownModel(checkpoint), announcement, serve: (host: Host) => node.#serve(host) };
    node.#network = await startNetwork(options, role);
    const unwatch = signal && onAbort(signal, () => node.#stop.abort(abortReason(signal)));
    try {
      if (signal?.aborted) throw abortReason(signal);
      await node.#takeBlocks(limits.blockCount);
      return node;
    } catch (error) {
      await node.destroy();
      throw error;
    } finally {
      unwatch?.();
    }
  }

  private constructor(options: NodeOptions, limits: PlannedLimits, checkpoint: Checkpoint) {
    this.#options = options;
    this.#limits = limits;
    this.#checkpoint = checkpoint;
    this.#logger = options.logger ?? SILENT;
    this.#peers = new Peers(limits, (id) => this.#host.getPeers().some((peer) => peer.toString() === id));
    this.#outbox = new Outbox({
      network: () => this.#network,
      logger: this.#logger,
      maxFrameBytes: limits.maxFrameBytes,
      pushLoss: options.pushLoss ?? 0,
      isOpen: (id) => this.#peers.holders.has(id),
    });
    this.#links = new HandlerLinks(this.#outbox, this.#peers);
    this.#service = new InferenceService(limits, this.#peers, () => this.#links.drain());
  }

  get peerId(): string {
    return this.#host.peerId.toString();
  }

  /** Multiaddrs, each ending in the node's peer ID. */
  get addresses(): string[] {
    return this.#network.addresses();
  }

  /** What it serves, is loading or is draining. */
  get blocks(): BlockRange | undefined {
    return this.#place.blocks;
  }

  get state(): Announcement['state'] {
    return this.#place.state;
  }

  /** For its events and its health. The node owns it, and each move replaces it. */
  get pool(): HandlerPool | undefined {
    return this.#engine?.pool;
  }

  /** @internal The soak harness cuts its connections. */
  get host(): Host {
    return this.#host;
  }

  async stats(): Promise<NodeStats> {
    const pool = await this.pool?.stats();
    const { sessions: scheduledSessions = 0, reservedBytes = 0, ...tasks } = pool?.scheduler!.gauges ?? {};
    const { streams, pushStreams } = this.#service;
    const { usedBytes: chargedKvBytes, waiting: waitingSessions } = this.#peers.budget;
    const own = { scheduledSessions, kvBytes: reservedBytes, chargedKvBytes, waitingSessions, streams };
    return {
      gauges: { sessions: 0, ...pool?.gauges, ...tasks, ...this.#outbox.gauges(), ...own },
      connections: {
        peers: this.#peers.size,
        incomingPushStreams: pushStreams,
        outgoingPushStreams: this.#outbox.targets,
        expectedRequests: this.#peers.paused.count(performance.now()),
      },
      // A peer can ask for a report while the network is still starting.
      discovery: this.#network?.gauges() ?? {},
      outgoingPushes: { ...this.#outbox.counts },
      moves: this.#moves,
      badOutput: this.#engine !== undefined && gaveBadOutput(this.#engine.served.outputMemory),
      pool,
    };
  }

  /** Drains, frees its blocks and loads these. A node that is not pinned does this by itself. */
  async move(blocks: BlockRange): Promise<void> {
    const to = checkBlocks(blocks, this.#checkpoint);
    const plan = { blockCount: sizeOf(to), kvBudgetBytes: this.#limits.kvBudgetBytes };
    checkContext(this.#checkpoint, this.#options.weights, plan);
    await this.#queueMove(to, 'It was asked to');
  }

  /** Takes no new requests, and gives those under way `drainTimeoutMs` to finish or move to other nodes. */
  close(): Promise<void> {
    return (this.#closed ??= this.#leave());
  }

  /** Stops now, as if the machine had gone. */
  async destroy(): Promise<void> {
    this.#stop.abort(new SepalError('NODE_DRAINING', 'This node has stopped'));
    await (this.#released ??= this.#release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #serve(host: Host): Promise<void> {
    this.#host = host;
    await this.#service.serve(host);
    await serveHeartbeats(host, this.#limits.heartbeatTimeoutMs);
    await serveUnary(host, RPC_INFO, (request) => this.#info(decodeExpertUid(request)));
    await serveUnary(host, STATUS, async () =>
      encodeReport(await this.stats(), this.#peers.holders.values(), this.pool?.health()),
    );
    if (!this.#options.petals) return;
    const { servePasses } = await import('../../../petals/node/main/calls.js');
    await servePasses(host, this.#service, this.#limits.maxFrameBytes);
  }

  #announcement(): Announcement {
    const { name: model, identity, config } = this.#checkpoint;
    return {
      ...this.#place,
      model,
      identity,
      modelBlocks: config.blocks,
      prefix: prefixOf(model, this.#options.dhtPrefix),
      pinned: this.#options.blocks !== undefined,
      freeKvBytes: this.#limits.kvBudgetBytes - this.#peers.budget.usedBytes,
      kvBudgetBytes: this.#limits.kvBudgetBytes,
      modelContextTokens: config.contextTokens,
      ...cacheSizes(config, this.#options.weights),
    };
  }

  #info(uid: string): Uint8Array {
    const announcement = this.#announcement();
    if (uid && !this.#engine) throw new SepalError('BLOCKS_NOT_SERVED', 'This node has not loaded its blocks yet');
    if (uid) readBlocks(uid, this.#engine!.served);
    return encodeInfo({
      version: `sepal ${VERSION}`,
      cacheTokensAvailable: Math.floor(announcement.freeKvBytes / announcement.kvBytes),
      hiddenSize: uid ? this.#checkpoint.config.hiddenSize : undefined,
      extras: toExtras(announcement),
    });
  }

  #announce(change: Partial<Place>): Promise<void> {
    this.#place = { ...this.#place, ...change };
    return this.#network.announceChange();
  }

  async #takeBlocks(size: number): Promise<void> {
    const { blocks: modelBlocks, cuts } = this.#checkpoint.config;
    const { blocks } = this.#options;
    if (blocks) return this.#queueMove({ start: blocks.start, end: blocks.end }, 'They are pinned');
    if (size === modelBlocks) return this.#queueMove({ start: 0, end: size }, 'It takes the whole model');
    const { signal } = this.#stop;
    const movable = {
      self: () => ({ ...this.#place, peerId: this.peerId, pinned: false }),
      intend: async (next: BlockRange | undefined) => (signal.aborted ? undefined : this.#announce({ next })),
      move: (to: BlockRange, reason: string) => this.#queueMove(to, reason),
    };
    const placement = new Placement({ modelBlocks, cuts, size, cooldownMs: this.#limits.cooldownMs });
    const mover = new Mover(placement, this.#network.directory, movable, this.#logger, signal);
    await mover.place();
    void mover.rebalance();
  }

  #queueMove(blocks: BlockRange, reason: string): Promise<void> {
    const moved = this.#moving.then(() => this.#move(blocks, reason));
    this.#moving = moved.catch(noop);
    return moved;
  }

  async #move(blocks: BlockRange, reason: string): Promise<void> {
    const { signal } = this.#stop;
    signal.throwIfAborted();
    const from = this.#engine?.served.blocks;
    const to = showRanges(blocks);
    if (from && showRanges(from) === to) return;
    this.#logger.info(
      { blocks: to },
      `${from ? `Moving from blocks ${showRanges(from)} to` : 'Loading blocks'} ${to}. ${reason}`,
    );
    if (from) {
      await this.#drain(blocks);
      await this.#unload();
      this.#moves++;
    }
    try {
      signal.throwIfAborted();
      await this.#announce({ state: 'joining', blocks, next: undefined });
      const settings = {
        options: this.#options,
        limits: this.#limits,
        checkpoint: this.#checkpoint,
        links: this.#links,
      };
      const watch = { hasSessions: () => this.#service.streams > 0, onHealth: (runs: boolean) => this.#onHealth(runs) };
      this.#engine = await BlockPool.load({ ...settings, ...watch }, blocks, signal);
      signal.throwIfAborted();
    } catch (error) {
      if (!signal.aborted) await this.#announce({ blocks: undefined });
      throw error;
    }
    this.#service.open(this.#engine.pool);
    await this.#announce({ state: 'online', throughput: this.#engine.throughput });
    this.#logServing(blocks);
  }

  #logServing(blocks: BlockRange): void {
    const { contextTokens: modelTokens, blocks: modelBlocks } = this.#checkpoint.config;
    const self = this.#announcement();
    const contextTokens = Math.min(modelTokens, tokensThatFit(self, sizeOf(blocks)));
    const missing = missingRanges(coverage([self, ...this.#network.directory.members()], modelBlocks));
    const context =
      missing.length === 0
        ? showContext(contextTokens, modelTokens)
        : `No node serves blocks ${showRanges(...missing)} yet, so the swarm cannot answer. This node's blocks have room for ${contextTokens} tokens`;
    this.#logger.info(
      { blocks: showRanges(blocks), throughput: Math.round(self.throughput ?? 0), contextTokens },
      `Serving blocks ${showRanges(blocks)}. ${context}`,
    );
  }

  /** To the swarm, a node whose model cannot run is leaving: clients go elsewhere, and other nodes take its blocks. */
  #onHealth(runs: boolean): void {
    if (runs ? !this.#broken : this.#place.state !== 'online') return;
    this.#broken = !runs;
    this.#logger.warn({}, runs ? 'The model runs again' : 'The model keeps failing, so its blocks are withdrawn');
    void this.#announce({ state: runs ? 'online' : 'draining', next: undefined });
  }

  async #drain(next: BlockRange | undefined): Promise<void> {
    this.#broken = false;
    const drained = Promise.all([this.#service.drain(), this.#announce({ state: 'draining', next })]);
    await settlesWithin(drained, this.#limits.drainTimeoutMs);
    await this.#service.endSessions(new SepalError('NODE_DRAINING', 'This node has stopped serving these blocks'));
  }

  async #unload(): Promise<void> {
    const engine = this.#engine;
    this.#engine = undefined;
    await engine?.close();
    this.#links.close();
  }

  async #leave(): Promise<void> {
    this.#stop.abort(new SepalError('NODE_DRAINING', 'This node is stopping'));
    if (!this.#released) await this.#drain(undefined);
    await this.destroy();
  }

  /** The network goes first, which ends every session, and so any drain that a move waits for. */
  async #release(): Promise<void> {
    this.#outbox.close();
    await this.#network.close();
    this.#service.close();
    await this.#moving;
    await this.#unload();
  }
}

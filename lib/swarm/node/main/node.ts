import { hostname } from 'node:os';
import { totalmem } from 'node:os';
import { onAbort } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { HandlerPool } from '../../../pool/caller/pool.js';
import type { Announcement } from '../../announcement.js';
import { type Bridge, loadBridge, type PetalsService } from '../../bridge.js';
import type { KnownPeer } from '../../discovery/directory.js';
import { type Network, startNetwork } from '../../discovery/network.js';
import { planReach } from '../../discovery/reach.js';
import { SILENT } from '../../log.js';
import { checkpointOf, ownModel } from '../../model.js';
import { serveHeartbeats } from '../../net/heartbeat.js';
import { abortReason, type Host } from '../../net/host.js';
import { serveUnary } from '../../net/unary.js';
import { sizeOf } from '../../rules/ranges.js';
import { decodeExpertUid } from '../../wire/messages.js';
import { RPC_INFO, STATUS } from '../../wire/protocols.js';
import { encodeReport } from '../../wire/report.js';
import type { BlockRange } from '../../wire/uids.js';
import { BlockManager } from './block-manager.js';
import { infoOf } from './describe.js';
import { HandlerLinks } from './handler-links.js';
import { checkContext } from './memory.js';
import { checkBlocks, nodeLimits, type NodeOptions, type NodeSettings, openDraft, withMemoryPlan } from './options.js';
import { Peers } from './peers.js';
import { PushTargets } from './push-targets.js';
import { RingService } from './ring-service.js';
import { SessionService } from './service.js';
import { collectStats, type NodeStats, reportOf } from './stats.js';

/** Serves a range of a model's blocks to a swarm. */
export class SwarmNode implements AsyncDisposable {
  readonly #settings: NodeSettings;
  readonly #peers: Peers;
  readonly #service: SessionService;
  readonly #targets: PushTargets;
  readonly #ring: RingService;
  readonly #petals: PetalsService | undefined;
  readonly #manager: BlockManager;
  readonly #stop = new AbortController();
  #network!: Network;
  #host!: Host;
  #closed: Promise<void> | undefined;
  #released: Promise<void> | undefined;

  /** Resolves when its blocks are loaded, and a client that joins any member can find them. */
  static async start(options: NodeOptions): Promise<SwarmNode> {
    const given = nodeLimits(options);
    planReach(options, true); // What it refuses should cost no download.
    const { signal } = options;
    const bridge = await loadBridge(options);
    const checkpoint = await checkpointOf(options);
    bridge?.checkModel(checkpoint);
    const draft = await openDraft(options, checkpoint);
    const limits = await withMemoryPlan(options, given, checkpoint, draft);
    if (limits.whyPart) options.logger?.info({}, limits.whyPart);
    if (given.kvBudgetBytes > totalmem()) {
      options.logger?.warn({}, "The KV budget is larger than this machine's memory, so it protects nothing");
    }
    const node = new SwarmNode({ options, limits, checkpoint, draft }, bridge);
    const role = {
      serves: true,
      model: ownModel(checkpoint),
      announcement: () => node.#manager.announcement(),
      serve: (_: Host, network: Network) => node.#serve(network),
    };
    await startNetwork(options, role, bridge?.loadOverlay);
    const unwatch = signal && onAbort(signal, () => node.#stop.abort(abortReason(signal)));
    try {
      if (signal?.aborted) throw abortReason(signal);
      await node.#manager.start();
      return node;
    } catch (error) {
      await node.destroy();
      throw error;
    } finally {
      unwatch?.();
    }
  }

  private constructor(settings: NodeSettings, bridge: Bridge | undefined) {
    const { options, limits } = settings;
    const network = (): Network => this.#network;
    this.#settings = settings;
    this.#peers = new Peers(limits, (id) => this.#host.getPeers().some((peer) => peer.toString() === id));
    const links = new HandlerLinks(this.#peers);
    const { budget } = this.#peers;
    this.#service = new SessionService(limits, this.#peers);
    const { logger = SILENT, pushLoss = 0 } = options;
    const pushes = { network, logger, maxFrameBytes: limits.maxFrameBytes, pushLoss };
    this.#targets = new PushTargets({ ...pushes, deliver: (step) => this.#ring.deliver(step) });
    this.#petals = bridge?.createService({ ...pushes, service: this.#service, peers: this.#peers });
    this.#ring = new RingService(this.#service, this.#peers, this.#targets);
    this.#manager = new BlockManager({
      ...settings,
      handler: bridge?.handler,
      grants: budget.grants.memory,
      links,
      service: this.#service,
      network,
      usedKvBytes: () => budget.usedBytes,
      signal: this.#stop.signal,
    });
  }

  get peerId(): string {
    return this.#host.peerId.toString();
  }

  /** Multiaddrs, each ending in the node's peer ID. */
  get addresses(): string[] {
    return this.#network.addresses();
  }

  /** The other nodes and the relays that it is connected to. Those that a newcomer is likeliest to reach come first. */
  get peers(): KnownPeer[] {
    return this.#network.peers();
  }

  /** Calls back when `peers` has changed. Returns the function that stops. */
  watchPeers(callback: () => void): () => void {
    return this.#network.watchPeers(callback);
  }

  /** What it serves, is loading or is draining. */
  get blocks(): BlockRange | undefined {
    return this.#manager.place.blocks;
  }

  get state(): Announcement['state'] {
    return this.#manager.place.state;
  }

  /** For its events and its health. The node owns it, and each move replaces it. */
  get pool(): HandlerPool | undefined {
    return this.#manager.loaded?.pool;
  }

  /** @internal The soak harness cuts its connections. */
  get host(): Host {
    return this.#host;
  }

  stats(): Promise<NodeStats> {
    return collectStats({
      manager: this.#manager,
      service: this.#service,
      peers: this.#peers,
      ring: this.#ring,
      targets: this.#targets,
      petals: this.#petals,
      discovery: () => this.#network.gauges(),
    });
  }

  /**
   * Drains, frees its blocks and loads these. A node that is not pinned does this by itself. If the load fails, the
   * node has no blocks until it moves again.
   */
  async move(blocks: BlockRange): Promise<void> {
    const { options, limits, checkpoint } = this.#settings;
    const to = checkBlocks(blocks, checkpoint);
    checkContext(checkpoint, options.weights, { blockCount: sizeOf(to), kvBudgetBytes: limits.kvBudgetFor(to) });
    await this.#manager.move(to, 'It was asked to');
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

  async #serve(network: Network): Promise<void> {
    const { host } = network;
    const { heartbeatTimeoutMs } = this.#settings.limits;
    this.#network = network;
    this.#host = host;
    // The listener goes with the host.
    host.addEventListener('peer:disconnect', ({ detail }) => this.#peers.forgetIfGone(detail.toString()));
    await this.#ring.serve(host);
    await serveHeartbeats(host, heartbeatTimeoutMs);
    await serveUnary(host, RPC_INFO, (request) =>
      infoOf(
        decodeExpertUid(request),
        { ...this.#manager.announcement(), links: network.announcedLinks() },
        this.#manager.loaded?.served,
      ),
    );
    // A machine's name is often its owner's, and anyone can ask an open node.
    const { open, swarmKey } = this.#settings.options;
    const name = open && swarmKey === undefined ? {} : { hostName: hostname() };
    await serveUnary(host, STATUS, async () =>
      encodeReport({
        ...name,
        missingBytes: this.#manager.missingBytes,
        ...reportOf(await this.stats(), this.#peers, this.pool?.health(), network.links()),
      }),
    );
    await this.#petals?.serve(host);
  }

  async #leave(): Promise<void> {
    this.#stop.abort(new SepalError('NODE_DRAINING', 'This node is stopping'));
    if (!this.#released) await this.#manager.drain(undefined);
    await this.destroy();
  }

  /** The network goes first, which ends every session, and so any drain that a move waits for. */
  async #release(): Promise<void> {
    this.#petals?.outbox.close();
    this.#ring.close();
    await this.#network.close();
    this.#service.close();
    await this.#manager.close();
  }
}

// What a node holds and has done, for its owner and for peers that ask.
import type { PoolHealth } from '../../../pool/caller/pool.js';
import type { PoolStats } from '../../../pool/caller/stats.js';
import type { PetalsService } from '../../bridge.js';
import { type Link, MAX_LISTED_SESSIONS, type NodeReport } from '../../wire/report.js';
import { gaveBadOutput } from '../output.js';
import type { BlockManager } from './block-manager.js';
import type { Peers } from './peers.js';
import type { PushTargets } from './push-targets.js';
import type { RingService } from './ring-service.js';
import type { SessionService } from './service.js';

export interface NodeStats {
  /** What is held now. Every one is zero when no session is open. */
  gauges: Record<string, number> & { sessions: number; streams: number; kvBytes: number };
  /** What stays open between sessions. */
  connections: { peers: number; incomingPushStreams: number; outgoingPushStreams: number; expectedRequests: number };
  /** The tables and queues with which it finds other nodes, and what it relays for them. */
  discovery: Record<string, number>;
  outgoingPushes: { sent: number; dropped: number };
  moves: number;
  /** Its latest step, within the last minute, gave NaN or an overflow. */
  badOutput: boolean;
  /** Of the blocks that are loaded now. Undefined during a move. */
  pool: PoolStats | undefined;
}

interface Sources {
  readonly manager: BlockManager;
  readonly service: SessionService;
  readonly peers: Peers;
  readonly ring: RingService;
  readonly targets: PushTargets;
  readonly petals: PetalsService | undefined;
  readonly discovery: () => Record<string, number>;
}

function sum<Key extends string>(own: Record<Key, number>, more: Record<Key, number> | undefined): Record<Key, number> {
  const total = { ...own };
  for (const key in total) total[key] += more?.[key] ?? 0;
  return total;
}

export async function collectStats(sources: Sources): Promise<NodeStats> {
  const { manager, service, peers, ring, targets, petals, discovery } = sources;
  const pool = await manager.loaded?.pool.stats();
  // A node's sessions have grants, and reserve nothing from the pool.
  const { sessions: scheduledSessions = 0, reservedBytes: _, ...tasks } = pool?.scheduler!.gauges ?? {};
  const { usedBytes: kvBytes, waiting: waitingSessions } = peers.budget;
  const { draftCacheTokens = 0, grammarPositions = 0 } = manager.loaded ?? {};
  const own = {
    scheduledSessions,
    kvBytes,
    draftCacheTokens,
    grammarPositions,
    waitingSessions,
    streams: service.streams,
  };
  return {
    gauges: { sessions: 0, ...pool?.gauges, ...tasks, ...sum(ring.gauges(), petals?.outbox.gauges()), ...own },
    connections: {
      peers: peers.size,
      incomingPushStreams: ring.pushStreams,
      outgoingPushStreams: targets.size + (petals?.outbox.targets ?? 0),
      expectedRequests: peers.paused.count(performance.now()),
    },
    discovery: discovery(),
    outgoingPushes: sum(targets.counts, petals?.outbox.counts),
    moves: manager.moves,
    badOutput: manager.loaded !== undefined && gaveBadOutput(manager.loaded.served),
    pool,
  };
}

/** What keeps a node from serving. A frozen handler shows here well before its pool replaces it. */
export function faultsOf({ gauges, badOutput }: NodeStats, health: PoolHealth | undefined): string[] {
  const faults = (health?.threads ?? [])
    .filter(({ state, failing }) => failing || state !== 'ready')
    .map(({ kind, failing }) => `${kind}-${failing ? 'dying' : 'down'}`);
  return [
    ...new Set(faults),
    ...(gauges.silentHandlers ? ['handler-frozen'] : []),
    ...(badOutput ? ['bad-output'] : []),
  ];
}

export function reportOf(
  stats: NodeStats,
  { sessions, budget }: Peers,
  health: PoolHealth | undefined,
  links: Link[],
): NodeReport {
  const { gauges, outgoingPushes, pool } = stats;
  const nowMs = Date.now();
  const largest = Array.from(sessions.values(), (record) => ({ ...record, bytes: budget.bytesOf(record) }))
    .sort((a, b) => b.bytes - a.bytes)
    .slice(0, MAX_LISTED_SESSIONS);
  const { sent: received = 0, crossedMesh = 0 } = pool?.pushes ?? {};
  return {
    gauges,
    faults: faultsOf(stats, health),
    links,
    pushes: { ...outgoingPushes, received, used: pool?.steps.pushed ?? 0, crossedMesh },
    sessions: largest.map(({ session, peerId, openedAtMs, bytes }) => ({
      id: session.id,
      peerId,
      handler: session.handlerIndex,
      ageMs: Math.max(0, nowMs - openedAtMs),
      queued: session.queuedSteps,
      kvBytes: bytes,
    })),
  };
}

// Who holds which memory. A report has ids, counts and sizes only: no prompt text, and no push token.
import PQueue from 'p-queue';
import { z } from 'zod';
import { messageOf } from '../../errors.js';
import { resolveLimits } from '../../limits.js';
import type { PoolHealth } from '../../pool/caller/pool.js';
import { pack, unpackMap } from '../wire/msgpack.js';
import { badMessage, NO_BYTES } from '../wire/protobuf.js';
import { STATUS } from '../wire/protocols.js';
import type { BlockRange } from '../wire/uids.js';
import { parseAddress } from '../net/addresses.js';
import type { Member } from '../announcement.js';
import { JOIN_OPTIONS, type JoinOptions, type Network, startNetwork } from '../discovery/network.js';
import type { NodeStats } from '../node/main/node.js';
import type { Holder } from '../node/main/peers.js';
import { usableContext } from '../rules/context.js';
import { missingRanges } from '../rules/ranges.js';
import { coverage } from '../rules/routing.js';
import { callUnary } from '../net/unary.js';

const MAX_LISTED_SESSIONS = 512;
const ASK_TIMEOUT_MS = 5_000;
const MAX_ASKED_AT_ONCE = 32;

const count = z.int().nonnegative();
/** It is printed, so it holds nothing that a terminal would obey. */
const word = z.string().regex(/^[\w-]{1,128}$/);

const schema = z.object({
  gauges: z.record(word, z.number()),
  /** What keeps it from serving, though it is online. */
  faults: z.array(word).max(16).default([]),
  pushes: z.object({ sent: count, dropped: count, received: count, used: count, crossedMesh: count }),
  /** The largest first, and no more than 512. `gauges.sessions` counts them all. */
  sessions: z
    .array(z.object({ id: word, peerId: word, handler: count, ageMs: count, queued: count, kvBytes: count }))
    .max(MAX_LISTED_SESSIONS),
});

type NodeReport = z.infer<typeof schema>;

export interface SwarmStatus {
  model: string | undefined;
  /** For each block, how many online nodes serve it. */
  coverage: number[];
  missing: BlockRange[];
  /** The most tokens of a prompt and its answer that the nodes have room for, and the model's own limit. */
  contextTokens: number | undefined;
  modelContextTokens: number | undefined;
  /** A node that did not give its report has `error` in its place. */
  nodes: (Member & { report?: NodeReport; error?: string })[];
  /** Nodes that others know of, and that cannot be dialled or used from here. */
  unreachable: { peerId: string; addresses: string[]; reason: string; blocks: BlockRange | undefined }[];
}

/** A frozen handler is silent well before its pool gives it up. */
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

export function encodeReport(stats: NodeStats, holders: Iterable<Holder>, health: PoolHealth | undefined): Uint8Array {
  const { gauges, outgoingPushes, pool } = stats;
  const nowMs = Date.now();
  const largest = [...holders].sort((a, b) => b.bytes - a.bytes).slice(0, MAX_LISTED_SESSIONS);
  const { sent: received = 0, crossedMesh = 0 } = pool?.pushes ?? {};
  return pack({
    gauges,
    faults: faultsOf(stats, health),
    pushes: { ...outgoingPushes, received, used: pool?.steps.pushed ?? 0, crossedMesh },
    sessions: largest.map(({ session, peerId, openedAtMs, bytes }) => ({
      id: session.id,
      peerId,
      handler: session.handlerIndex,
      ageMs: Math.max(0, nowMs - openedAtMs),
      queued: session.queuedSteps,
      kvBytes: bytes,
    })),
  } satisfies NodeReport);
}

async function withReport({ host }: Network, member: Member): Promise<SwarmStatus['nodes'][number]> {
  if (member.python) return member;
  try {
    const address = parseAddress(member.address, 'join');
    const reply = await callUnary(host, address, STATUS, NO_BYTES, { timeoutMs: ASK_TIMEOUT_MS });
    const { data, error } = schema.safeParse(unpackMap('status report', reply));
    if (error) throw badMessage(`Its report is malformed: ${error.issues[0]!.message}`);
    return { ...member, report: data };
  } catch (error) {
    return { ...member, error: messageOf(error) };
  }
}

/** Without `of`, the model is the members'. `faulty` are the nodes that the asker itself has found to be so. */
export async function collectStatus(
  network: Network,
  of?: Pick<Member, 'model' | 'modelBlocks' | 'modelContextTokens'>,
  faulty: readonly string[] = [],
): Promise<SwarmStatus> {
  const { directory } = network;
  const all = directory.members().sort((a, b) => (a.blocks?.start ?? Infinity) - (b.blocks?.start ?? Infinity));
  // Without a model of its own, this peer has found nodes of any. Only those of the first one's serve together.
  const { identity } = all.find(({ python }) => !python) ?? {};
  const members = all.filter((member) => member.python || member.identity === identity);
  const strangers = all
    .filter((member) => !members.includes(member))
    .map(({ peerId, address, model, blocks }) => ({
      peerId,
      addresses: [address],
      reason: `It serves another model, revision or quantisation: ${model}`,
      blocks,
    }));
  const queue = new PQueue({ concurrency: MAX_ASKED_AT_ONCE });
  const { model, modelBlocks = 0 } = of ?? members[0] ?? {};
  const { modelContextTokens } = of ?? members.find(({ python }) => !python) ?? {};
  const counts = coverage(members, modelBlocks);
  const nodes = await queue.addAll(members.map((member) => () => withReport(network, member)));
  const bad = nodes.filter(({ report }) => report?.faults.includes('bad-output')).map(({ peerId }) => peerId);
  return {
    model,
    coverage: counts,
    missing: missingRanges(counts),
    contextTokens: modelContextTokens && usableContext(members, modelBlocks, modelContextTokens, [...faulty, ...bad]),
    modelContextTokens,
    nodes,
    unreachable: [
      ...directory.unusableNodes().map(({ peerId, addresses, reason, last }) => ({
        peerId,
        addresses: [...addresses],
        reason,
        blocks: last?.blocks,
      })),
      ...strangers,
    ],
  };
}

/** Joins a swarm of any model, asks every node once, and leaves. */
export async function swarmStatus(options: JoinOptions): Promise<SwarmStatus> {
  resolveLimits(options, {}, JOIN_OPTIONS);
  const network = await startNetwork(options, { serves: false });
  try {
    return await collectStatus(network);
  } finally {
    await network.close();
  }
}

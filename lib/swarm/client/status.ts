// Asks a swarm's nodes what they serve and hold.
import PQueue from 'p-queue';
import { messageOf } from '../../errors.js';
import { resolveLimits } from '../../limits.js';
import { NO_BYTES } from '../wire/protobuf.js';
import { STATUS } from '../wire/protocols.js';
import { decodeReport, type NodeReport } from '../wire/report.js';
import { loadBridge } from '../bridge.js';
import type { BlockRange } from '../wire/uids.js';
import { parseAddress } from '../net/addresses.js';
import type { Member } from '../announcement.js';
import { JOIN_OPTIONS, type JoinOptions, type Network, startNetwork } from '../discovery/network.js';
import { usableContext } from '../rules/context.js';
import { missingRanges } from '../rules/ranges.js';
import { coverage } from '../rules/routing.js';
import { callUnary } from '../net/unary.js';
import { collectLinks, type SwarmLinks } from './links.js';

const ASK_TIMEOUT_MS = 5_000;
export const MAX_ASKED_AT_ONCE = 32;

/** A node that did not give its report has `error` in its place. */
export interface NodeStatus extends Member {
  report?: NodeReport;
  error?: string;
  /** Only from a watch: it has not answered for this long, and its report is from before. */
  silentMs?: number;
}

export interface SwarmStatus extends SwarmLinks {
  model: string | undefined;
  /** For each block, how many online nodes serve it. */
  coverage: number[];
  missing: BlockRange[];
  /**
   * While blocks are missing: the `maxMemoryBytes` that one more node needs to cover the model. It is 0 if the nodes
   * have enough and are still loading, and undefined if none of them has told.
   */
  missingBytes: number | undefined;
  /** The most tokens of a prompt and its answer that the nodes have room for, and the model's own limit. */
  contextTokens: number | undefined;
  modelContextTokens: number | undefined;
  nodes: NodeStatus[];
  /** Nodes that others know of, and that cannot be dialled or used from here. */
  unreachable: { peerId: string; addresses: string[]; reason: string; blocks: BlockRange | undefined }[];
}

export async function withReport({ host }: Network, member: Member): Promise<NodeStatus> {
  if (member.python) return member;
  try {
    const address = parseAddress(member.address, 'join');
    const reply = await callUnary(host, address, STATUS, NO_BYTES, { timeoutMs: ASK_TIMEOUT_MS });
    return { ...member, report: decodeReport(reply) };
  } catch (error) {
    return { ...member, error: messageOf(error) };
  }
}

function askAll(network: Network, members: Member[]): Promise<NodeStatus[]> {
  const queue = new PQueue({ concurrency: MAX_ASKED_AT_ONCE });
  return queue.addAll(members.map((member) => () => withReport(network, member)));
}

/** Their views can differ for a moment. One that has not found all the others yet gives too much. */
function missingBytesOf(nodes: readonly NodeStatus[]): number | undefined {
  const told = nodes.flatMap(({ report, silentMs }) => (silentMs ? [] : (report?.missingBytes ?? [])));
  return told.length > 0 ? Math.min(...told) : undefined;
}

/** Without `of`, the model is the members'. `faulty` are the nodes that the caller itself has found to be so. */
export async function collectStatus(
  network: Network,
  of?: Pick<Member, 'model' | 'modelBlocks' | 'modelContextTokens'>,
  faulty: readonly string[] = [],
  ask = (members: Member[]) => askAll(network, members),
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
  const { model, modelBlocks = 0 } = of ?? members[0] ?? {};
  const { modelContextTokens } = of ?? members.find(({ python }) => !python) ?? {};
  const counts = coverage(members, modelBlocks);
  const nodes = await ask(members);
  const bad = nodes.filter(({ report }) => report?.faults.includes('bad-output')).map(({ peerId }) => peerId);
  return {
    model,
    coverage: counts,
    missing: missingRanges(counts),
    missingBytes: counts.includes(0) ? missingBytesOf(nodes) : undefined,
    contextTokens: modelContextTokens && usableContext(members, modelBlocks, modelContextTokens, [...faulty, ...bad]),
    modelContextTokens,
    nodes,
    ...collectLinks(network.links(), nodes),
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
  const bridge = await loadBridge(options);
  const network = await startNetwork(options, { serves: false }, bridge?.loadOverlay);
  try {
    return await collectStatus(network);
  } finally {
    await network.close();
  }
}

// The usable context: how long one sequence can be, if it has the nodes' KV budgets to itself.
import { KV_STEP_TOKENS, kvBytes } from '../../model/sizes.js';
import type { ModelConfig, WeightType } from '../../model/types.js';
import type { BlockRange } from '../wire/uids.js';
import type { Member } from '../announcement.js';
import { blocksOf, holds, missingRanges, overlap, sizeOf } from './ranges.js';
import { coverage, type Span } from './routing.js';

type CacheSizes = Pick<Member, 'kvBytes' | 'stateBytes'>;

export const roundUpToStep = (tokens: number): number => Math.ceil(tokens / KV_STEP_TOKENS) * KV_STEP_TOKENS;

export const cacheSizes = (
  config: ModelConfig,
  weights: WeightType | undefined,
): { kvBytes: number; stateBytes: number } => ({
  kvBytes: kvBytes(config, weights),
  stateBytes: config.stateBytes,
});

/** What one sequence reserves in one block. */
export const blockCacheBytes = ({ kvBytes, stateBytes = 0 }: CacheSizes, tokens: number): number =>
  roundUpToStep(tokens) * kvBytes + stateBytes;

/** The tokens that a node has room for in each of this many blocks. A Python server does not say. */
export function tokensThatFit(node: CacheSizes & Pick<Member, 'kvBudgetBytes'>, blocks: number): number {
  const { kvBudgetBytes = Infinity, kvBytes, stateBytes = 0 } = node;
  const bytes = kvBudgetBytes - blocks * stateBytes;
  return bytes > 0 ? Math.floor(bytes / (kvBytes * blocks * KV_STEP_TOKENS)) * KV_STEP_TOKENS : 0;
}

/** A session pays for all the blocks of its node, so a node's room does not depend on the span. */
const roomOf = (member: Member): number => tokensThatFit(member, sizeOf(member.blocks!));

/** The tokens that a route has room for. No route is planned to enter a node that tells its budget twice. */
export const routeContext = (spans: readonly Span[]): number => Math.min(...spans.map(({ member }) => roomOf(member)));

/** The route with room for the most tokens, up to `maxTokens`, whatever its speed. It skips blocks that nobody serves. */
export function roomiestRoute(members: readonly Member[], range: BlockRange, maxTokens: number): Span[] {
  const furthestFirst = members
    .filter(({ state, blocks }) => state === 'online' && blocks)
    .sort((a, b) => b.blocks!.end - a.blocks!.end);
  const holders = (block: number): Member[] => furthestFirst.filter(({ blocks }) => holds(blocks!, block));
  const served = blocksOf(range).filter((block) => holders(block).length > 0);
  const tokens = Math.min(maxTokens, ...served.map((block) => Math.max(...holders(block).map(roomOf))));
  const spans: Span[] = [];
  for (const start of served) {
    if (start < (spans.at(-1)?.end ?? 0)) continue;
    const member = holders(start).find((each) => roomOf(each) >= tokens)!;
    spans.push({ member, start, end: Math.min(member.blocks!.end, range.end) });
  }
  return spans;
}

/** Adds those of `standIns` that have a block which no online member has. */
function withStandIns(members: readonly Member[], standIns: readonly Member[], modelBlocks: number): Member[] {
  const gaps = missingRanges(coverage(members, modelBlocks));
  return [...members, ...standIns.filter(({ blocks }) => blocks && gaps.some((gap) => overlap(gap, blocks) > 0))];
}

/** A faulty node stays only where there is no other, so that it is found out when it is well again. */
export function withoutFaulty(members: readonly Member[], faulty: readonly string[], modelBlocks: number): Member[] {
  const isFaulty = ({ peerId }: Member): boolean => faulty.includes(peerId);
  return withStandIns(
    members.filter((member) => !isFaulty(member)),
    members.filter(isFaulty),
    modelBlocks,
  );
}

/** The draining members as an answer under way sees them, which they still serve. */
export const stillServing = (members: readonly Member[]): Member[] =>
  members.filter(({ state }) => state === 'draining').map((member) => ({ ...member, state: 'online' }));

/** It counts on the nodes that routes would take. The `faulty` are given by peer ID. */
export function usableContext(
  members: readonly Member[],
  modelBlocks: number,
  contextTokens: number,
  faulty: readonly string[] = [],
): number {
  const usable = withoutFaulty(withStandIns(members, stillServing(members), modelBlocks), faulty, modelBlocks);
  return Math.min(contextTokens, routeContext(roomiestRoute(usable, { start: 0, end: modelBlocks }, contextTokens)));
}

/** For logs and refusals. */
export function showContext(usableTokens: number, contextTokens: number): string {
  const usable = `The usable context is ${usableTokens} tokens`;
  if (usableTokens >= contextTokens) return usable;
  return `${usable}, of the model's ${contextTokens}. To raise it, give nodes a larger --kv-budget or --max-memory, or fewer blocks`;
}

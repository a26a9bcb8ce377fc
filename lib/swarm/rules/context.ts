// The usable context: how long one sequence can be, if it has the nodes' KV budgets to itself.
import { KV_STEP_TOKENS } from '../../model/sizes.js';
import type { BlockRange } from '../../wire/uids.js';
import type { Member } from '../announcement.js';
import { blocksOf, holds, missingRanges, overlap, sizeOf } from './ranges.js';
import { coverage, type Span } from './routing.js';

type Budget = Pick<Member, 'kvBudgetBytes' | 'kvBytes'>;

export const roundUpToStep = (tokens: number): number => Math.ceil(tokens / KV_STEP_TOKENS) * KV_STEP_TOKENS;

/** The tokens that a node has room for in each of this many blocks. A Python server does not say. */
export const tokensThatFit = ({ kvBudgetBytes = Infinity, kvBytes }: Budget, blocks: number): number =>
  Math.floor(kvBudgetBytes / (kvBytes * blocks * KV_STEP_TOKENS)) * KV_STEP_TOKENS;

/** The tokens that a route has room for. A node that is entered twice has one budget for both spans. */
export function routeContext(spans: readonly Span[]): number {
  const blocks = new Map<Member, number>();
  for (const span of spans) blocks.set(span.member, (blocks.get(span.member) ?? 0) + sizeOf(span));
  return Math.min(...[...blocks].map(([member, count]) => tokensThatFit(member, count)));
}

/** Gives each block to the node with room whose range ends first, which finds a route whenever there is one. */
function routeFor(byEnd: readonly Member[], range: BlockRange, tokens: number): Span[] | undefined {
  const spans: Span[] = [];
  const taken = new Map<Member, number>();
  for (const block of blocksOf(range)) {
    const holders = byEnd.filter(({ blocks }) => holds(blocks!, block));
    if (holders.length === 0) continue;
    const member = holders.find((each) => tokensThatFit(each, (taken.get(each) ?? 0) + 1) >= tokens);
    if (!member) return undefined;
    taken.set(member, (taken.get(member) ?? 0) + 1);
    if (spans.at(-1)?.member === member) spans.at(-1)!.end++;
    else spans.push({ member, start: block, end: block + 1 });
  }
  return spans;
}

/** The route with room for the most tokens, up to `maxTokens`, whatever its speed. It skips blocks that nobody serves. */
export function roomiestRoute(members: readonly Member[], range: BlockRange, maxTokens: number): Span[] {
  const byEnd = members
    .filter(({ state, blocks }) => state === 'online' && blocks)
    .sort((a, b) => a.blocks!.end - b.blocks!.end);
  let [fits, tooMany] = [0, roundUpToStep(maxTokens) / KV_STEP_TOKENS + 1];
  // The whole of it fits in most swarms, so that is tried first.
  for (let steps = tooMany - 1; steps > fits; steps = Math.floor((fits + tooMany) / 2)) {
    if (routeFor(byEnd, range, steps * KV_STEP_TOKENS)) fits = steps;
    else tooMany = steps;
  }
  return routeFor(byEnd, range, fits * KV_STEP_TOKENS)!;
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

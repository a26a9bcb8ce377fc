// Which nodes a sequence tries next, and why there are none.
import { SepalError } from '../../errors.js';
import type { BlockRange } from '../wire/uids.js';
import type { Member } from '../announcement.js';
import type { Directory } from '../discovery/directory.js';
import type { Bans } from '../rules/bans.js';
import {
  roomiestRoute,
  roundUpToStep,
  routeContext,
  showContext,
  stillServing,
  usableContext,
  withoutFaulty,
} from '../rules/context.js';
import { missingRanges, showRanges, sizeOf } from '../rules/ranges.js';
import { coverage, missingBlocksError, pickRoute, type Span } from '../rules/routing.js';

export interface RouteSettings {
  readonly directory: Directory;
  readonly bans: Bans;
  readonly modelBlocks: number;
  readonly contextTokens: number;
  /** A node that has all the blocks runs them only together. */
  readonly runsUnsplit?: boolean;
}

export interface RouteNeed extends BlockRange {
  /** The route must have room for these, once other sequences have made way. */
  readonly tokens: number;
  /** If it can, it has room for these. */
  readonly plannedTokens: number;
  /** It is an answer that was paused, which the draining nodes that had it take back. */
  readonly isPaused: boolean;
  /** The nodes to leave out, and what went wrong with each. */
  readonly failed: ReadonlyMap<string, SepalError>;
}

/** The fastest route that is large enough. It has draining or banned nodes only if no other route is. */
export function findRoute(settings: RouteSettings, need: RouteNeed): Span[] | undefined {
  const members = settings.directory.members();
  let route = soundRoute(members, settings, need);
  if (!route && need.isPaused) route = soundRoute([...members, ...stillServing(members)], settings, need);
  const { runsUnsplit, modelBlocks } = settings;
  const whole = runsUnsplit && route?.find(({ member }) => sizeOf(member.blocks!) === modelBlocks);
  return whole ? [{ member: whole.member, start: 0, end: modelBlocks }] : route;
}

function soundRoute(all: readonly Member[], { bans, modelBlocks }: RouteSettings, need: RouteNeed): Span[] | undefined {
  const nowMs = performance.now();
  // Before those that failed are left out: a spare that is only full is no reason to go back to a faulty node.
  const sound = withoutFaulty(all, bans.faulty(nowMs), modelBlocks);
  const members = sound.filter(({ peerId }) => !need.failed.has(peerId));
  const unbanned = members.filter(({ peerId }) => !bans.isBanned(peerId, nowMs));
  return routeAmong(unbanned, bans, need) ?? routeAmong(members, bans, need);
}

function routeAmong(members: readonly Member[], bans: Bans, need: RouteNeed): Span[] | undefined {
  const { start, end, tokens, plannedTokens } = need;
  if (missingRanges(coverage(members, end), need).length > 0) return undefined;
  const wanted = { start, end, tokens: roundUpToStep(plannedTokens) };
  const fastest = pickRoute(members, wanted, bans, performance.now(), Math.random);
  if (routeContext(fastest) >= plannedTokens) return fastest;
  const roomiest = roomiestRoute(members, need, plannedTokens);
  return routeContext(roomiest) >= tokens ? roomiest : undefined;
}

/** Blocks that nobody announces are missing. If somebody does, its own error says more. */
export function whyNoRoute(settings: RouteSettings, need: RouteNeed): SepalError {
  const { directory, bans, modelBlocks, contextTokens } = settings;
  const members = directory.members();
  const missing = missingRanges(coverage(members, need.end), need);
  if (missing.length > 0) {
    const [first, ...more] = directory.unusableNodes();
    const absent = first && ` ${more.length + 1} known node(s) cannot be used from here. The first: ${first.reason}`;
    return new SepalError('BLOCKS_MISSING', missingBlocksError(missing).message + (absent ?? ''));
  }
  const usable = usableContext(members, modelBlocks, contextTokens, bans.faulty(performance.now()));
  const context = showContext(usable, contextTokens);
  const tooLong = `The nodes of blocks ${showRanges(need)} have no room for ${need.tokens} tokens. ${context}`;
  return [...need.failed.values()].at(-1) ?? new SepalError('BUDGET_EXCEEDED', tooLong);
}

import { invalid, SepalError } from '../../errors.js';
import type { BlockRange } from '../wire/uids.js';
import type { Announcement, Member } from '../announcement.js';
import type { Bans } from './bans.js';
import { linkMs } from './links.js';
import { countHolders, holds, missingRanges, overlap, showRanges, sizeOf } from './ranges.js';

export interface Span {
  member: Member;
  start: number;
  end: number;
}

export const peerIdsOf = (spans: readonly Span[]): string[] => spans.map(({ member }) => member.peerId);

interface Need extends BlockRange {
  /** How many the session will reserve cache for. */
  readonly tokens: number;
}

/** Decoding, queueing and encoding a step on one more node. */
const HOP_MS = 1;
/** Up to this share is added to each node's time at random, so that clients do not all pick the same chain. */
const SPREAD = 0.2;
/** Keeps what a peer announces from outweighing the penalties below. */
const SLOWEST_MS = 10_000;
/** A node without room is a last resort, not a missing one: its announcement may be old, and it can refuse. */
const NO_ROOM_MS = 1e8;
/** For each block on a banned peer, times its place in the order of failures. */
const BANNED_MS = 1e11;
/** Bounds the work where every node is nearly full. */
const MAX_REPAIRS = 8;

interface Candidate {
  readonly member: Member;
  readonly blocks: BlockRange;
  /** To enter it from the client, or from a node whose link to it is not known. */
  readonly hopMs: number;
  readonly luck: number;
  readonly blockMs: number;
  /** A Sepal node computes from its first block, wherever it is entered. So it is best entered there, and only once. */
  readonly skips: boolean;
  /** For how many blocks it has cache. A Sepal node has it for all or none. */
  readonly room: number;
  /** The blocks that its room is kept for. */
  roomFor: BlockRange;
}

/** A chain of spans, by its last one. */
interface Chain extends BlockRange {
  readonly by: Candidate;
  readonly costMs: number;
  readonly before: Chain | undefined;
}

/** A chain up to where it enters a node. */
type Entry = Omit<Chain, 'end'>;

/** How many online nodes serve each block. */
export const coverage = (members: readonly Pick<Announcement, 'state' | 'blocks'>[], modelBlocks: number): number[] =>
  countHolders(
    members.filter(({ state, blocks }) => state === 'online' && blocks).map(({ blocks }) => blocks!),
    modelBlocks,
  );

/** For a node that has not measured its own. The geometric mean, which one outlier sways little. */
export function typicalThroughput(members: readonly Pick<Announcement, 'throughput'>[]): number {
  const logs = members.filter(({ throughput }) => throughput).map(({ throughput }) => Math.log(throughput!));
  return logs.length > 0 ? Math.exp(logs.reduce((a, b) => a + b) / logs.length) : 1_000;
}

export const missingBlocksError = (missing: BlockRange[]): SepalError =>
  new SepalError(
    'BLOCKS_MISSING',
    `No node is online for blocks ${showRanges(...missing)}. Start one, or wait for it to load.`,
  );

/** The chain of online members that takes one token through the needed blocks soonest. */
export function pickRoute(
  members: readonly Member[],
  need: Need,
  bans: Bans,
  nowMs: number,
  random: () => number,
): Span[] {
  if (!(Number.isInteger(need.start) && Number.isInteger(need.end) && need.start >= 0 && need.start < need.end)) {
    throw invalid('A route', 'over one block or more', need);
  }
  const missing = missingRanges(coverage(members, need.end), need);
  if (missing.length > 0) throw missingBlocksError(missing);
  const candidates = toCandidates(members, need, bans.list(nowMs), random);
  let chain = cheapestChain(candidates, need);
  for (let repairs = 0; repairs < MAX_REPAIRS; repairs++) {
    const spans = overbooked(chain);
    if (!spans) break;
    const tries = spans.map((span) => {
      span.by.roomFor = span;
      return { span, links: cheapestChain(candidates, need) };
    });
    const kept = tries.reduce((a, b) => (b.links.at(-1)!.costMs < a.links.at(-1)!.costMs ? b : a));
    kept.span.by.roomFor = kept.span;
    chain = kept.links;
  }
  return chain.map(({ by, start, end }) => ({ member: by.member, start, end }));
}

const hopOver = (delayMs: number): number => Math.min(HOP_MS + delayMs, SLOWEST_MS);

/** Undefined where the nodes announce no links. */
function hopBetween(from: Candidate, to: Candidate): number | undefined {
  const delayMs = linkMs(from.member, to.member);
  return delayMs === undefined ? undefined : to.luck * hopOver(delayMs);
}

function toCandidates(members: readonly Member[], need: Need, banned: string[], random: () => number): Candidate[] {
  const usable = members.filter(({ state, blocks }) => state === 'online' && blocks && overlap(blocks, need) > 0);
  const typical = typicalThroughput(usable);
  // Where only banned peers are left they take turns, so that a fast dead one cannot hide a slow live one.
  const turns = new Map(banned.map((peerId, index) => [peerId, 1 + index / banned.length]));
  return usable.map((member) => {
    const { peerId, roundTripMs, throughput = typical, freeKvBytes, kvBytes, stateBytes = 0, python = false } = member;
    const luck = 1 + SPREAD * random();
    const blockBytes = kvBytes * need.tokens + stateBytes;
    const room = blockBytes > 0 ? Math.floor(freeKvBytes / blockBytes) : Infinity;
    return {
      member,
      blocks: member.blocks!,
      // With pushes a step crosses each link once.
      hopMs: luck * hopOver(roundTripMs / 2),
      luck,
      blockMs: luck * Math.min(1_000 / throughput, SLOWEST_MS) + BANNED_MS * (turns.get(peerId) ?? 0),
      skips: python,
      room: python || room >= sizeOf(member.blocks!) ? room : 0,
      roomFor: member.blocks!,
    };
  });
}

/** Every block must have a candidate. */
function cheapestChain(candidates: readonly Candidate[], need: BlockRange): Chain[] {
  // Each token goes from the last node back to the first. To count that link, each first node gets a search of its own.
  const hasLinks = candidates.some(({ member }) => member.links);
  const firsts = hasLinks ? candidates.filter(({ blocks }) => holds(blocks, need.start)) : [undefined];
  const links: Chain[] = [];
  const last = firsts.flatMap((first) => search(candidates, need, first)).reduce(cheaper);
  for (let link: Chain | undefined = last; link; link = link.before) links.push(link);
  return links.toReversed();
}

/** One pass over the blocks. Returns whole chains, the cheapest among them. With `first`, they are rings from there. */
function search(candidates: readonly Candidate[], need: BlockRange, first: Candidate | undefined): Chain[] {
  // For each block, the cheapest chain that ends there on each node.
  const endingAt: Chain[][] = [];
  const enter = (by: Candidate, start: number): Entry => {
    let before: Chain | undefined;
    let costMs = start === need.start && (!first || by === first) ? by.hopMs : Infinity;
    for (const chain of endingAt[start] ?? []) {
      const ms = chain.by === by ? Infinity : chain.costMs + (hopBetween(chain.by, by) ?? by.hopMs);
      if (ms < costMs) [before, costMs] = [chain, ms];
    }
    return { by, start, before, costMs };
  };
  const extend = ({ by, start, before, costMs }: Entry, end: number): Chain => ({
    by,
    start,
    end,
    before,
    costMs: costMs + (end - (by.skips ? start : by.blocks.start)) * by.blockMs,
  });
  /** Where each candidate is best entered, if room is no object. */
  const entries: Entry[] = [];

  for (let end = need.start + 1; end <= need.end; end++) {
    const chains: Chain[] = [];
    for (let index = 0; index < candidates.length; index++) {
      const by = candidates[index]!;
      if (!holds(by.blocks, end - 1)) continue;
      let chain = extend((entries[index] ??= enter(by, end - 1)), end);
      if (by.skips) {
        const later = enter(by, end - 1);
        if (extend(later, end).costMs < chain.costMs) chain = extend((entries[index] = later), end);
      }
      const earliest = firstWithRoom(by, end);
      if (chain.start < earliest) {
        chain = { ...chain, costMs: chain.costMs + NO_ROOM_MS };
        for (let start = earliest; start < end; start++) chain = cheaper(chain, extend(enter(by, start), end));
      }
      if (chain.costMs < Infinity) chains.push(chain);
    }
    // Where the node before makes no difference, two are enough for any node to have another to follow.
    endingAt[end] = first ? chains : twoCheapest(chains);
  }
  return endingAt[need.end]!.map((chain) => {
    const backMs = first && first !== chain.by ? hopBetween(chain.by, first) : undefined;
    return { ...chain, costMs: chain.costMs + (backMs ?? 0) };
  });
}

function twoCheapest(chains: readonly Chain[]): Chain[] {
  if (chains.length <= 2) return [...chains];
  const best = chains.reduce(cheaper);
  return [best, chains.filter((each) => each !== best).reduce(cheaper)];
}

const cheaper = (a: Chain, b: Chain): Chain => (b.costMs < a.costMs ? b : a);

/** The earliest start of a span up to `end` that the node has cache for. */
const firstWithRoom = ({ room, roomFor }: Candidate, end: number): number =>
  end > roomFor.end ? end : Math.max(end - room, roomFor.start);

/** A Python server that is entered twice has one cache for both. Finds spans of one node that fit singly, but not together. */
function overbooked(chain: readonly Chain[]): Chain[] | undefined {
  const fitting = chain.filter(({ by, start, end }) => start >= firstWithRoom(by, end));
  return fitting
    .map(({ by }) => fitting.filter((link) => link.by === by))
    .find((spans) => spans.reduce((blocks, span) => blocks + sizeOf(span), 0) > spans[0]!.by.room);
}

import type { ErrorCode } from '../../errors.js';
import type { Span } from '../rules/routing.js';
import type { BlockRange } from '../wire/uids.js';
import type { StepReport } from './route.js';

const MAX_MOVES = 16;

/** A node, and the blocks that it runs for an answer. */
export interface RoutePart extends BlockRange {
  readonly peerId: string;
  readonly address: string;
}

/** An answer left a node that failed or drained. */
export interface Move {
  readonly from: RoutePart;
  readonly code: ErrorCode;
  /** How many new tokens the nodes had given. */
  readonly afterTokens: number;
  /** The nodes that took those blocks over. Empty until there are some. */
  to: RoutePart[];
}

export interface RouteEntry extends RoutePart {
  /** Steps after the prompt that it ran, and how many of those came by a push. */
  decodeSteps: number;
  pushedDecodeSteps: number;
  pushesUsed: number;
}

export interface ChainCounts {
  /** Of the prompt's tokens, how many came from a kept cache, and were not read again. */
  reusedTokens: number;
  /** Steps, over all nodes, that ran from a pushed copy. */
  pushesUsed: number;
  /** How often it moved to other nodes. */
  failovers: number;
  /** How often busy nodes made it give up its caches, and wait to be read again. */
  pauses: number;
  draftedTokens: number;
  /** The drafts that were right, and so are in the answer. */
  keptDraftTokens: number;
  /** Each node's blocks and counts, in order. */
  route: RouteEntry[];
  /** The last 16, in order. */
  moves: Move[];
}

export const noCounts = (): ChainCounts => ({
  reusedTokens: 0,
  pushesUsed: 0,
  failovers: 0,
  pauses: 0,
  draftedTokens: 0,
  keptDraftTokens: 0,
  route: [],
  moves: [],
});

const partOf = ({ member: { peerId, address }, start, end }: Span): RoutePart => ({ peerId, address, start, end });

export function countRoute(counts: ChainCounts, spans: readonly Span[]): void {
  const parts = spans.map(partOf);
  counts.route = parts.map((part) => ({ ...part, decodeSteps: 0, pushedDecodeSteps: 0, pushesUsed: 0 }));
  for (const move of counts.moves.filter(({ to }) => to.length === 0)) {
    move.to = parts.filter(({ start, end }) => start < move.from.end && move.from.start < end);
  }
}

/** The next `countRoute` says where the answer went. */
export function countMove(counts: ChainCounts, from: Span, code: ErrorCode, afterTokens: number): void {
  counts.moves = [...counts.moves, { from: partOf(from), code, afterTokens, to: [] }].slice(-MAX_MOVES);
}

export function countStep(counts: ChainCounts, { pushed }: StepReport, isDecode: boolean): void {
  for (const [i, entry] of counts.route.entries()) {
    if (isDecode) entry.decodeSteps++;
    if (!pushed[i]) continue;
    if (isDecode) entry.pushedDecodeSteps++;
    entry.pushesUsed++;
    counts.pushesUsed++;
  }
}

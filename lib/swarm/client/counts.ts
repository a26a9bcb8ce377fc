import type { Span } from '../rules/routing.js';
import type { BlockRange } from '../wire/uids.js';
import type { StepReport } from './route.js';

export interface RouteEntry extends BlockRange {
  readonly peerId: string;
  readonly address: string;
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
  route: RouteEntry[];
}

export const noCounts = (): ChainCounts => ({
  reusedTokens: 0,
  pushesUsed: 0,
  failovers: 0,
  pauses: 0,
  draftedTokens: 0,
  keptDraftTokens: 0,
  route: [],
});

export const entriesOf = (spans: readonly Span[]): RouteEntry[] =>
  spans.map(({ member: { peerId, address }, start, end }) => ({
    peerId,
    address,
    start,
    end,
    decodeSteps: 0,
    pushedDecodeSteps: 0,
    pushesUsed: 0,
  }));

export function countStep(counts: ChainCounts, { pushed }: StepReport, isDecode: boolean): void {
  for (const [i, entry] of counts.route.entries()) {
    if (isDecode) entry.decodeSteps++;
    if (!pushed[i]) continue;
    if (isDecode) entry.pushedDecodeSteps++;
    entry.pushesUsed++;
    counts.pushesUsed++;
  }
}

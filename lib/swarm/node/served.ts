import { SepalError } from '../../errors.js';
import type { GrantMemory } from '../../model/blocks/grants.js';
import { type BlockRange, parseUids } from '../wire/uids.js';

/** What a node serves. Each of its handlers has a copy. */
export interface Served {
  readonly prefix: string;
  readonly identity: string;
  readonly blocks: BlockRange;
  readonly modelBlocks: number;
  readonly cuts: readonly number[];
  readonly vocabSize: number;
  readonly hiddenSize: number;
  readonly contextTokens: number;
  /** The cache of one token in one block. */
  readonly kvBytes: number;
  /** A recurrent model's state for one sequence in one block. */
  readonly stateBytes: number;
  readonly reserveTimeoutMs: number;
  readonly grants: GrantMemory;
  /** Shared by a node's threads: when the latest step ran if its output was bad, and otherwise 0. */
  readonly badOutputAt: BigInt64Array;
}

/** The blocks that a request's `uid` names. Throws unless they are all served. */
export function readBlocks(uid: string, { prefix, blocks }: Served): BlockRange {
  const { start, end } = parseUids(uid, prefix);
  if (start >= blocks.start && end <= blocks.end) return { start, end };
  throw new SepalError(
    'BLOCKS_NOT_SERVED',
    `This node serves blocks ${blocks.start}:${blocks.end}, not ${start}:${end}`,
  );
}

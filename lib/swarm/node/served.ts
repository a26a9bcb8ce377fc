import type { GrantMemory } from '../../model/blocks/grants.js';
import type { BlockRange } from '../wire/uids.js';

/** What a node serves. Each of its handlers has a copy. */
export interface Served {
  readonly prefix: string;
  readonly identity: string;
  readonly blocks: BlockRange;
  readonly modelBlocks: number;
  readonly cuts: readonly number[];
  readonly vocabSize: number;
  readonly hiddenSize: number;
  /** Of a model that runs only whole, whose output is the logits of a step's last token. */
  readonly logitsSize: number | undefined;
  readonly contextTokens: number;
  /** The cache of one token in one block. */
  readonly kvBytes: number;
  /** A recurrent model's state for one sequence in one block. */
  readonly stateBytes: number;
  readonly reserveTimeoutMs: number;
  /** Whether a step may hold several sequences. */
  readonly takesBatches: boolean;
  readonly grants: GrantMemory;
  /** Shared by a node's threads: when the latest step ran if its output was bad, and otherwise 0. */
  readonly badOutputAt: BigInt64Array;
}

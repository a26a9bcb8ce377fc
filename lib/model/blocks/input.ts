import { invalid } from '../../errors.js';
import { checkInteger } from '../options.js';
import { isOnCuts } from '../ranges.js';
import { MAX_SEQUENCES } from '../sizes.js';
import type { ModelConfig, WeightType } from '../types.js';
import type { GrantMemory } from './grants.js';

/**
 * One task. Its cost is its number of tokens, and its output has the shape of `hidden`.
 * - A task past its session's reservation is `BUDGET_EXCEEDED`. A token takes room in every loaded block, so reserve
 *   for all of them, or the cache may be full (`BUDGET_FULL`).
 * - A long task runs 64 tokens at a time, beside up to 31 other sessions' tasks. If it is cancelled, it stops after its
 *   slice, and leaves its session at `position`.
 * - Bad input fails only its own task. A session that takes or makes a NaN gets NaN until it is rewound. If a recurrent
 *   model made it, other sessions that ran meanwhile may get `CANNOT_REWIND`.
 */
export interface BlocksInput {
  /** Sequences × tokens × hidden size. */
  readonly hidden: Float32Array;
  /**
   * Of the first token. Below the session's length it rewinds; above, it is refused. Rewinding is `CANNOT_REWIND` on a
   * recurrent model, and past what a sliding window has kept. Position 0 always works.
   */
  readonly position: number;
  /**
   * Among the loaded blocks, on the model's `cuts`, and the same in every task of a session. A later start saves no
   * time.
   */
  readonly start: number;
  /** Excluded. */
  readonly end: number;
  /**
   * From 1, the default, to 256, and the same in every task of a session. Each has a cache, and a share of the
   * reservation.
   */
  readonly sequences?: number | undefined;
  /** For beam search: sequence i goes on from sequence `parents[i]`. Cancelling the task does not undo that. */
  readonly parents?: readonly number[] | undefined;
  /** @internal The session's id in `grants`, which then takes the place of `session.reserve`. */
  readonly grant?: number | undefined;
  /** @internal For one slice of a model that runs only whole: how many of its last tokens get logits. */
  readonly logitRows?: number | undefined;
}

/** A node's task that starts a session with another's first `length` tokens. Its output is whether that could be done. */
export interface CopyInput {
  readonly originalGrant: number;
  readonly length: number;
  readonly start: number;
  readonly end: number;
  readonly grant: number;
}

/** What a processor has loaded. */
export interface LoadedBlocks {
  readonly config: ModelConfig;
  readonly weights: WeightType | undefined;
  readonly start: number;
  readonly end: number;
  readonly budgetBytes: number;
  readonly grants?: GrantMemory | undefined;
}

/** Sessions in one batch. */
export const MAX_BATCH_SIZE = 32;
/** Tokens of one session in one batch. */
export const SLICE_TOKENS = 64;

/** Checks all that does not depend on the session, and returns the tokens of all sequences together. */
export function checkInput(input: BlocksInput, { config, ...loaded }: LoadedBlocks): number {
  const { hidden, start, end, sequences = 1, parents } = Object(input) as BlocksInput;
  checkInteger('sequences', sequences, 1, config.givesLogits ? 1 : MAX_SEQUENCES);
  // Shared memory is not cloned, and the output would be written over the caller's.
  const tokens =
    hidden instanceof Float32Array && hidden.buffer instanceof ArrayBuffer ? hidden.length / config.hiddenSize : 0;
  if (!Number.isInteger(tokens / sequences) || tokens === 0) {
    throw invalid(
      'hidden',
      `an unshared Float32Array of one or more rows of ${config.hiddenSize} for each sequence`,
      hidden,
    );
  }
  for (let row = 0; config.givesLogits && row < tokens; row++) {
    checkInteger("The token's id at the start of a row", hidden[row * config.hiddenSize], 0, config.vocabSize - 1);
  }
  checkInteger('start', start, loaded.start, loaded.end - 1);
  checkInteger('end', end, start + 1, loaded.end);
  if (!isOnCuts(config, input)) throw invalid('start:end', `two of ${config.cuts.join(', ')}`, `${start}:${end}`);
  const isSequence = (parent: number): boolean => Number.isInteger(parent) && parent >= 0 && parent < sequences;
  if (
    parents !== undefined &&
    !(Array.isArray(parents) && parents.length === sequences && Array.from(parents as number[]).every(isSequence))
  ) {
    throw invalid('parents', `${sequences} integers from 0 to ${sequences - 1}`, parents);
  }
  return tokens;
}

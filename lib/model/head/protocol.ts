import type { PackedError } from '../../threads/clone.js';
import type { LifeHandles } from '../engine/context.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import type { StoredTensor } from '../gguf/types.js';
import type { Place } from '../hub/spans.js';
import type { Scoring, TokenLogprob } from '../logprobs.js';
import type { EncodeOptions } from '../text/index.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import type { SamplerSettings } from './sampler.js';

/** For the head's thread, and for each that encodes prompts. */
export const START_TIMEOUT_MS = 120_000;
/** Rows in one product. Each has a vocabulary's worth of logits. */
export const MAX_BATCH_ROWS = 32;

export type StoredEmbeddings = StoredTensor & Place;

export interface LoadedHead {
  readonly embeddings: StoredEmbeddings;
  readonly handles: LifeHandles;
}

export interface HeadData {
  readonly checkpoint: Checkpoint;
  /** Only for a GGUF. */
  readonly table: VocabularyTable | undefined;
  /** Undefined where the blocks give logits themselves. */
  readonly head: LoadedHead | undefined;
}

export interface Token {
  readonly id: number;
  /** It is one of the model's end-of-text tokens, and has no text. */
  readonly isEnd: boolean;
  /** Whole characters. It is empty while a character is incomplete. */
  readonly text: string;
  /** How a special or end-of-text token is spelt. It is empty for any other. */
  readonly name: string;
  /** The first block's input for this token. */
  readonly embedding: Float32Array;
  /** @internal One entry, if logprobs are asked for. */
  readonly logprobs?: TokenLogprob[];
}

/** The last block's output for the latest token of a sequence. */
export interface Row {
  readonly sequence: number;
  readonly hidden: Float32Array;
}

/** What the main thread may call on the head's thread. */
export interface HeadControl {
  open(sequence: number, ids: readonly number[], settings: SamplerSettings): void;
  score(hidden: Float32Array, scoring: Scoring): TokenLogprob[];
  embed(ids: readonly number[]): Float32Array;
  /** One result for each row, so that a bad row fails alone. */
  choose(rows: readonly Row[]): (Token | { readonly error: PackedError })[];
  /** Returns the text that was held back. */
  finish(sequence: number): string;
  countSequences(): number;
}

export type Prompt = string | readonly ChatMessage[];

export interface LoadTask {
  readonly kind: 'load';
  readonly checkpoint: Checkpoint;
  /** Only for a GGUF. */
  readonly table: VocabularyTable | undefined;
  readonly guard: Int32Array;
}

/** The piscina tasks of a thread that encodes prompts. Its first is `load`. */
export type PromptTask =
  | LoadTask
  | { readonly kind: 'listTokens' }
  | { readonly kind: 'encode'; readonly prompt: Prompt; readonly options: EncodeOptions }
  | { readonly kind: 'probe'; readonly url: string; readonly name: string; readonly args: unknown[] };

/** The input of a model that runs whole: each row holds only a token's id, as its first value. */
export function idRows(ids: readonly number[], hiddenSize: number): Float32Array {
  const rows = new Float32Array(ids.length * hiddenSize);
  ids.forEach((id, row) => (rows[row * hiddenSize] = id));
  return rows;
}

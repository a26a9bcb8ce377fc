import type { PackedError } from '../../threads/clone.js';
import type { LifeHandles } from '../engine/context.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import type { StoredTensor } from '../gguf/types.js';
import type { Place } from '../hub/spans.js';
import type { SamplingOptions } from '../sampling.js';
import type { Checkpoint } from '../types.js';

export interface LoadedHead {
  readonly embeddings: StoredTensor & Place;
  readonly handles: LifeHandles;
}

export interface HeadData {
  readonly checkpoint: Checkpoint;
  /** A GGUF's. */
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
}

export const Ask = { OPEN: 'OPEN', EMBED: 'EMBED', NEXT: 'NEXT', FINISH: 'FINISH', COUNT: 'COUNT' } as const;

type Asking<Kind, Value> = { kind: Kind; request: number; sequence: number; value: Value };

export type Request =
  | Asking<typeof Ask.OPEN, { promptIds: readonly number[]; sampling: SamplingOptions }>
  | Asking<typeof Ask.EMBED, readonly number[]>
  | Asking<typeof Ask.NEXT, Float32Array>
  | Asking<typeof Ask.FINISH | typeof Ask.COUNT, undefined>;

export type Reply =
  { kind: 'VALUE'; request: number; value: unknown } | { kind: 'ERROR'; request: number; error: PackedError };

/** Rows in one product. Each has a vocabulary's worth of logits. */
export const MAX_BATCH_ROWS = 32;

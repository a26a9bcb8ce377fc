import type { LifeHandles } from '../engine/context.js';
import type { Grammar } from '../grammar/grammar.js';
import type { ShownToken, TokenBytes } from '../grammar/match/constraint.js';
import type { StoredEmbeddings } from '../head/protocol.js';
import type { Scoring, TokenLogprob } from '../logprobs.js';
import type { SamplingOptions } from '../sampling.js';
import type { ModelConfig, WeightType } from '../types.js';

/** All that the last blocks' node needs to choose an answer's tokens. */
export interface AnswerSettings {
  /** With a seed, so that any node would choose the same. */
  readonly sampling: SamplingOptions;
  /** The sequence's later tokens count as generated. */
  readonly promptTokens: number;
  readonly endIds: readonly number[];
  readonly suppressedIds: readonly number[];
  readonly drafts: boolean;
  readonly grammar?: Grammar | undefined;
  readonly shown?: readonly ShownToken[] | undefined;
  readonly bias?: readonly (readonly [id: number, amount: number])[] | undefined;
  /** With how many alternatives each token's logprob is reported. */
  readonly logprobs?: number | undefined;
}

/** Some tokens of a sequence, on their way through the model's blocks. */
export interface Step {
  /** Of the first token. Below the cache's length, it rewinds. */
  readonly position: number;
  readonly tokens: readonly number[];
  /** How many of the last tokens need logits: 0 within a prompt, and otherwise 1 and the number of drafts. */
  readonly sampled: number;
  /** What one more token would have cost the nodes so far. Null once one of them allows no drafts. */
  readonly tokenMs: number | null;
  /** On the last step of a prompt. */
  readonly answer?: AnswerSettings | undefined;
  /** Only within a prompt. */
  readonly score?: Scoring | undefined;
  /** One row for each token. Undefined before the first block. */
  readonly hidden?: Float32Array | undefined;
}

/** One task. Its cost is the step's number of tokens. */
export interface StepInput {
  readonly step: Step;
  readonly start: number;
  readonly end: number;
  readonly grant: number | undefined;
  /** In its session's ring. */
  readonly nodes: number;
  /** Nothing is drafted that would make the sequence longer. A whole model goes on by itself up to this length. */
  readonly untilLength: number;
}

/** What the last blocks made of a step that needs logits. */
export interface Choice {
  /** The drafts that were kept, and one more. */
  readonly ids: number[];
  readonly drafted: number;
  /** One for each of `ids`, if the answer asks for them. */
  readonly logprobs?: TokenLogprob[] | undefined;
  /** What the step's `score` asked for. */
  readonly scores?: TokenLogprob[] | undefined;
  /** Undefined after an end-of-text token, and within a prompt. */
  readonly next: Step | undefined;
}

/**
 * Blocks before the last give the step for the next node, and the last give a Choice, or nothing if no logits are needed.
 * A whole model emits the Choices of all steps but its last, in lists.
 */
export type StepOutput = Step | Choice | undefined;

/** What one life of a processor has of a draft model. */
export interface DraftLife {
  readonly handles: LifeHandles;
  readonly config: ModelConfig;
  readonly weights: WeightType | undefined;
  /** In shared memory, as a gauge. */
  readonly cachedTokens: Int32Array;
}

/** What one life of a processor that runs steps starts with, beside its blocks' handles. */
export interface StepsLife extends LifeHandles {
  readonly steps: {
    readonly blocks: LifeHandles;
    /** A model that runs only whole has its embeddings and its head among its blocks. */
    readonly embeddings: StoredEmbeddings | undefined;
    readonly head: LifeHandles | undefined;
    /** With the last block: each token's text, or why that is not known. */
    readonly tokenBytes: TokenBytes | string | undefined;
    /** How many positions the answers' grammars remember. In shared memory, as a gauge. */
    readonly grammarPositions: Int32Array;
    readonly draft: DraftLife | undefined;
    readonly drafts: boolean;
  };
}

/** With the token before them, they are one product of the head. */
export const MAX_DRAFTS = 15;

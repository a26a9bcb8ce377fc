import { wholeBytes } from '../../checkpoint/parts.js';
import { kvBytes } from '../../sizes.js';
import type { Checkpoint, ModelConfig, WeightType } from '../../types.js';

/** A small model that guesses tokens for a large one. */
export interface Draft {
  readonly checkpoint: Checkpoint;
  readonly weights: WeightType | undefined;
}

/** For all sessions together. A draft model pays only while there are few. */
export const CACHE_TOKENS = 4096;
export const MAX_SESSIONS = 32;
/** The most of one session that it keeps. */
export const SESSION_TOKENS = 2048;

export const tokenBytes = (config: ModelConfig, weights: WeightType | undefined): number =>
  config.blocks * kvBytes(config, weights);

/** Its weights, and its cache when that is full. */
export const draftBytes = ({ checkpoint, weights }: Draft): number =>
  wholeBytes(checkpoint, weights) + CACHE_TOKENS * tokenBytes(checkpoint.config, weights);

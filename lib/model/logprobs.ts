// How likely the model found a token, before penalties, temperature and any grammar.
import { SepalError } from '../errors.js';

export const MAX_ALTERNATIVES = 20;
/** For a token that the model rules out, since JSON has no infinity. */
const LOWEST_LOGPROB = -9999;
/** A million tokens this far below the likeliest add less to the total than a float32 can show. */
const NEGLIGIBLE = 32;

export interface Alternative {
  readonly id: number;
  /** The natural logarithm of its probability. */
  readonly logprob: number;
}

export interface TokenLogprob extends Alternative {
  /** The likeliest tokens at its place, in order. */
  readonly top: readonly Alternative[];
}

/** Asks for the logprobs of a prompt's tokens: for each of a step's first rows, `ids` has the token that follows it. */
export interface Scoring {
  readonly ids: readonly number[];
  readonly alternatives: number;
}

export const notFinite = (): SepalError =>
  new SepalError('BAD_OUTPUT', "The last block's output gives logits that are not finite");

/** Of equal logits, the lower id comes first, as in a greedy choice. */
function likeliestIds(logits: Float32Array, count: number): number[] {
  const ids: number[] = [];
  let floor = -Infinity;
  for (let id = 0; id < logits.length; id++) {
    if (!(logits[id]! > floor)) continue;
    let at = Math.min(ids.length, count - 1);
    for (; at > 0 && logits[ids[at - 1]!]! < logits[id]!; at--) ids[at] = ids[at - 1]!;
    ids[at] = id;
    if (ids.length === count) floor = logits[ids[count - 1]!]!;
  }
  return ids;
}

export function logprobOf(logits: Float32Array, id: number, alternatives: number): TokenLogprob {
  const likeliest = likeliestIds(logits, Math.max(1, alternatives));
  const top = logits[likeliest[0]!]!;
  let total = 0;
  for (let i = 0; i < logits.length; i++) if (!(logits[i]! < top - NEGLIGIBLE)) total += Math.exp(logits[i]! - top);
  const offset = top + Math.log(total);
  if (!Number.isFinite(offset)) throw notFinite();
  const entryOf = (each: number): Alternative => ({
    id: each,
    logprob: Math.max(LOWEST_LOGPROB, logits[each]! - offset),
  });
  return { ...entryOf(id), top: likeliest.slice(0, alternatives).map(entryOf) };
}

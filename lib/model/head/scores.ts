import { logprobOf, type Scoring, type TokenLogprob } from '../logprobs.js';
import { MAX_BATCH_ROWS } from './protocol.js';

/** `count` rows of `width` values each, as views. */
export const rowsOf = (values: Float32Array, width: number, count: number): Float32Array[] =>
  Array.from({ length: count }, (_, row) => values.subarray(row * width, (row + 1) * width));

/** `output` is the last block's for a slice of a prompt. Only one product's logits exist at a time. */
export function scoreRows(
  output: Float32Array,
  width: number,
  { ids, alternatives }: Scoring,
  project: (rows: Float32Array[]) => Float32Array[],
): TokenLogprob[] {
  const rows = rowsOf(output, width, ids.length);
  const scores: TokenLogprob[] = [];
  while (rows.length > 0) {
    for (const logits of project(rows.splice(0, MAX_BATCH_ROWS))) {
      scores.push(logprobOf(logits, ids[scores.length]!, alternatives));
    }
  }
  return scores;
}

// Runs several sequences' steps together, and keeps one's NaN from the others.
import { SepalError } from '../../errors.js';
import { MAX_RUN_TOKENS, type Part } from '../engine/context.js';
import type { KvCache, Step } from './cache.js';

/**
 * A step's output, `undefined` if it is not finite, or why it could not run.
 * Logits that were asked for by `logitRows` are valid only until the next batch.
 */
export type Outcome = Float32Array | undefined | SepalError;

export function isFinite(values: Float32Array): boolean {
  for (let i = 0; i < values.length; i++) if (!Number.isFinite(values[i])) return false;
  return true;
}

function hasNaN(values: Float32Array): boolean {
  for (let i = 0; i < values.length; i++) if (Number.isNaN(values[i])) return true;
  return false;
}

export const cannotRewind = (position: number): SepalError =>
  new SepalError(
    'CANNOT_REWIND',
    `This model's cache cannot go back to token ${position}. Send the session's tokens again from position 0`,
  );

/** The steps that one call of libllama can take. */
function group(steps: readonly Step[], { isRecurrent, isSolitary }: KvCache, hiddenSize: number): Step[][] {
  if (isSolitary) return steps.map((step) => [step]);
  const groups: { steps: Step[]; values: number }[] = [];
  for (const step of steps) {
    const { length } = step.hidden;
    const fits = (each: (typeof groups)[number]): boolean =>
      each.values + length <= MAX_RUN_TOKENS * hiddenSize && (!isRecurrent || each.steps[0]!.hidden.length === length);
    const chosen = groups.find(fits) ?? groups[groups.push({ steps: [], values: 0 }) - 1]!;
    chosen.steps.push(step);
    chosen.values += length;
  }
  return groups.map((each) => each.steps);
}

export function runBatch(cache: KvCache, part: Part, all: readonly Step[]): Map<Step, Outcome> {
  const outcomes = new Map<Step, Outcome>();
  // A model may rule a token out with a logit of minus infinity.
  const isSound = (output: Float32Array): boolean => (part.kind === 'whole' ? !hasNaN(output) : isFinite(output));

  function run(steps: Step[]): void {
    const values = steps.reduce((sum, { hidden }) => sum + hidden.length, 0);
    cache.admit(
      steps.map(({ sequence }) => sequence),
      values / part.hiddenSize,
    );
    steps.sort((a, b) => a.sequence.id! - b.sequence.id!);
    const outputs = cache.run(steps).map((output) => (isSound(output) ? output : undefined));
    // Copying logits for every token keeps the garbage collector busy, so they are lent if no call follows.
    const isLast = part.kind === 'whole' && steps.length === all.length && outputs.every(Boolean);
    steps.forEach((step, i) => outcomes.set(step, isLast && step.logitRows ? outputs[i] : outputs[i]?.slice()));
  }

  /** Removes what a step that was not finite has left in the cache. */
  function undo(step: Step): void {
    const position = step.sequence.length - step.hidden.length / part.hiddenSize;
    if (cache.rewind(step.sequence, position)) return;
    cache.remove(step.sequence);
    outcomes.set(step, cannotRewind(position));
  }

  for (const steps of group(all, cache, part.hiddenSize)) {
    cache.compact();
    run(steps);
    const suspects = steps.filter((step) => !outcomes.get(step));
    if (suspects.length === 0) continue;
    // The NaN may be another sequence's, so each tries again with the cache to itself.
    suspects.forEach(undo);
    for (const step of suspects.filter((each) => !outcomes.get(each))) {
      cache.wipe();
      run([step]);
      if (!outcomes.get(step)) undo(step);
    }
    cache.wipe();
  }
  return outcomes;
}

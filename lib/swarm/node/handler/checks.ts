// What a peer sends is checked against the model and the session here, before any of it reaches the engine.
import { messageOf, SepalError } from '../../../errors.js';
import type { Step as Frame } from '../../../pool/types.js';
import { showRanges } from '../../rules/ranges.js';
import { badMessage } from '../../wire/protobuf.js';
import { decodeStep, type Open, type RingStep } from '../../wire/ring.js';
import { isFinite32 } from '../output.js';
import type { Served } from '../served.js';

export function checkOpen(open: Open, served: Served): Open {
  const { start, end, maxLength, reserve, next } = open;
  const { blocks, cuts, contextTokens, modelBlocks } = served;
  if (open.identity !== served.identity) throw new SepalError('MODEL_MISMATCH', 'This node serves another model');
  if (start < blocks.start || end > blocks.end || start >= end) {
    throw new SepalError('BLOCKS_NOT_SERVED', `This node serves blocks ${showRanges(blocks)}, not ${start}:${end}`);
  }
  if (!cuts.includes(start) || !cuts.includes(end)) throw badMessage(`This model cannot be cut at ${start}:${end}`);
  if (maxLength > contextTokens || reserve > maxLength) {
    throw badMessage(`"reserve" is ${reserve} and "maxLength" ${maxLength}, in a context of ${contextTokens} tokens`);
  }
  if (open.copy && open.copy.length > reserve) {
    throw badMessage(`A copy of ${open.copy.length} tokens does not fit in "reserve" (${reserve})`);
  }
  if ((next === undefined) !== (end - start === modelBlocks)) {
    throw badMessage('A session has a next node unless it has the whole model');
  }
  return open;
}

function checkStep(step: RingStep, { start, maxLength }: Open, { vocabSize, hiddenSize }: Served): void {
  const { position, tokens, sampled, hidden, answer, score } = step;
  const length = position + tokens.length;
  if (length > maxLength) {
    throw new SepalError('SESSION_FULL', `This step ends at token ${length}, past "maxLength" (${maxLength})`);
  }
  const named = [...(answer?.shown ?? []), ...(answer?.bias ?? [])].map(([id]) => id);
  if ([...tokens, ...(score?.ids ?? []), ...named].some((id) => id >= vocabSize))
    throw badMessage(`A token's id must be below ${vocabSize}`);
  if (sampled > tokens.length) throw badMessage(`A step of ${tokens.length} tokens cannot have ${sampled} sampled`);
  if (score && score.ids.length > tokens.length) throw badMessage('A step scores more tokens than it has');
  const values = start === 0 ? 0 : tokens.length * hiddenSize;
  if ((hidden?.length ?? 0) !== values) throw badMessage(`This step must have ${values} values of hidden states`);
  if (hidden && !isFinite32(hidden)) throw badMessage("A step's hidden states hold NaN or an overflow");
  if (answer && (sampled !== 1 || answer.promptTokens > length || answer.suppressedIds.length >= vocabSize)) {
    throw badMessage("An answer's settings do not fit its step");
  }
}

/** What a session's steps so far have set up. */
export interface Progress {
  /** Where the latest step ended. Infinity once a whole model goes on by itself, when only its processor knows. */
  length: number;
  hasAnswer: boolean;
}

function checkOrder({ position, sampled, answer }: RingStep, { length, hasAnswer }: Progress): void {
  if (position > length) throw badMessage(`This step starts at token ${position}, and the session has only ${length}`);
  if (sampled > 0 && !answer && !hasAnswer)
    throw badMessage("A step needs logits before its answer's settings have come");
}

/** A bad step from another node has a code of its own, so that the client leaves that node and not this one. */
export function readStep({ payload, pushed }: Frame, open: Open, served: Served, progress: Progress): RingStep {
  try {
    const step = decodeStep(payload);
    checkStep(step, open, served);
    checkOrder(step, progress);
    return { ...step, pushed: [...step.pushed, pushed] };
  } catch (cause) {
    if (open.start === 0 && !pushed) throw cause;
    throw new SepalError('PUSH_MISMATCH', `The node before sent a bad step: ${messageOf(cause)}`, { cause });
  }
}

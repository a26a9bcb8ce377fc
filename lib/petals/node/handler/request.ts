// Everything that a peer says about a step is checked here, before any of it reaches the model.
import { createHash } from 'node:crypto';
import { SepalError } from '../../../errors.js';
import { MAX_SEQUENCES } from '../../../model/sizes.js';
import { decodeRequest } from '../../wire/expert.js';
import { decodeMetadata, type Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { isPlaceholder, type Tensor, toFloat32, toInt64 } from '../../wire/tensor.js';
import type { BlockRange } from '../../../swarm/wire/uids.js';
import { isFinite32 } from '../../../swarm/node/output.js';
import type { Served } from '../../../swarm/node/served.js';

export interface Inputs {
  readonly sequences: number;
  /** Of each sequence. */
  readonly tokens: number;
  readonly hidden: Float32Array;
}

export interface StepRequest extends Inputs {
  readonly uid: string;
  readonly metadata: Metadata;
  /** From `hypo_ids`, unless they change nothing. */
  readonly parents: number[] | undefined;
}

const unsupported = (what: string): SepalError =>
  new SepalError('UNSUPPORTED_TENSOR', `This node does not serve ${what}`);

/** Undefined for a request without tensors, which ends a session. */
export function readStep(frame: Uint8Array, served: Served): StepRequest | undefined {
  const { uid, tensors, metadata: packed } = decodeRequest(frame);
  if (tensors.length === 0) return undefined;
  if (tensors.length !== 3)
    throw badMessage(`A step has hidden states, prompts and hypo_ids, not ${tensors.length} tensors`);
  const [states, prompts, hypoIds] = tensors as [Tensor, Tensor, Tensor];
  const metadata = decodeMetadata(packed);
  const inputs = readInputs(states, prompts, metadata, served);
  return { ...inputs, uid, metadata, parents: readParents(hypoIds, inputs) };
}

export function readInputs(states: Tensor, prompts: Tensor, metadata: Metadata, served: Served): Inputs {
  const { hiddenSize } = served;
  const [sequences = 0, tokens = 0, width] = states.size;
  if (states.size.length !== 3 || sequences === 0 || width !== hiddenSize) {
    throw badMessage(
      `Hidden states must have the size [batch, tokens, ${hiddenSize}], not [${states.size.join(', ')}]`,
    );
  }
  if (sequences > MAX_SEQUENCES) throw unsupported(`a batch of more than ${MAX_SEQUENCES} sequences`);
  if (!isPlaceholder(prompts)) throw unsupported('deep prompts');
  if (metadata.activeAdapter) throw unsupported('adapters');
  const hidden = toFloat32(states);
  if (!isFinite32(hidden)) throw badMessage('The hidden states hold NaN, infinity or a value that would overflow');
  return { sequences, tokens, hidden };
}

function readParents(hypoIds: Tensor, { sequences, tokens }: Inputs): number[] | undefined {
  if (isPlaceholder(hypoIds)) return undefined;
  const parents = hypoIds.buffer.length === 8 * sequences ? Array.from(toInt64(hypoIds), Number) : [-1];
  if (parents.some((parent) => parent < 0 || parent >= sequences)) {
    throw badMessage(`For a batch of ${sequences}, hypo_ids must be empty, or as many integers below ${sequences}`);
  }
  if (parents.every((parent, i) => parent === i)) return undefined;
  if (tokens === 0) throw unsupported('hypo_ids in a step without tokens');
  return parents;
}

/** The id under which the pool knows a session's pushes. It covers the blocks, so a push for others finds no session. */
export const pushAddress = (sessionId: string | undefined, { start, end }: BlockRange): string =>
  // A hash, because whoever knows a session's id can add steps to it, and errors name the address.
  createHash('sha256')
    .update(JSON.stringify([sessionId, start, end]))
    .digest('base64url');

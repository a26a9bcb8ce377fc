// Everything that a peer says about a step is checked here, before any of it reaches the model.
import { createHash } from 'node:crypto';
import { SepalError } from '../../../errors.js';
import { MAX_SEQUENCES } from '../../../model/sizes.js';
import { decodeRequest } from '../../../swarm/wire/messages.js';
import { decodeMetadata, type Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { isFinite32, isPlaceholder, type Tensor, toFloat32, toInt64 } from '../../wire/tensor.js';
import { type BlockRange, parseUids } from '../../../swarm/wire/uids.js';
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
  /** The hidden states as they arrived. */
  readonly bytes: Uint8Array;
}

/** Shorter than this, a token could be guessed. */
const MIN_TOKEN_LENGTH = 16;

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
  return { ...inputs, uid, metadata, parents: readParents(hypoIds, inputs), bytes: states.buffer };
}

export function readInputs(states: Tensor, prompts: Tensor, metadata: Metadata, served: Served): Inputs {
  const { hiddenSize, takesBatches } = served;
  const [sequences = 0, tokens = 0, width] = states.size;
  if (states.size.length !== 3 || sequences === 0 || width !== hiddenSize) {
    throw badMessage(
      `Hidden states must have the size [batch, tokens, ${hiddenSize}], not [${states.size.join(', ')}]`,
    );
  }
  if (sequences > 1 && !takesBatches) throw unsupported(`a batch of ${sequences} sequences without --petals`);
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

export function readBlocks(uid: string, { prefix, blocks }: Pick<Served, 'prefix' | 'blocks'>): BlockRange {
  const { start, end } = parseUids(uid, prefix);
  if (start >= blocks.start && end <= blocks.end) return { start, end };
  throw new SepalError(
    'BLOCKS_NOT_SERVED',
    `This node serves blocks ${blocks.start}:${blocks.end}, not ${start}:${end}`,
  );
}

/**
 * The id under which the pool knows a session's pushes. It covers the token and the blocks, so a push that lacks
 * either finds no session; and it is a hash, so no table, gauge or error ever holds a token.
 */
export function pushAddress({ sessionId, token }: Metadata, { start, end }: BlockRange): string {
  if (token !== undefined && token.length < MIN_TOKEN_LENGTH) {
    throw badMessage(`Metadata "sepal_token" must have at least ${MIN_TOKEN_LENGTH} characters`);
  }
  return createHash('sha256')
    .update(JSON.stringify([sessionId, token, start, end]))
    .digest('base64url');
}

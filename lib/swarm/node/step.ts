// Everything that a peer says about a step is checked here, before any of it reaches the model.
import { createHash } from 'node:crypto';
import { SepalError } from '../../errors.js';
import { decodeRequest } from '../../wire/messages.js';
import { decodeMetadata, type Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../wire/protobuf.js';
import { isPlaceholder, type Tensor, toFloat32, toInt64 } from '../../wire/tensor.js';
import { type BlockRange, parseUids } from '../../wire/uids.js';

/** What a node serves. Each of its handlers has a copy. */
export interface Served {
  readonly prefix: string;
  readonly blocks: BlockRange;
  readonly hiddenSize: number;
  readonly contextTokens: number;
  /** The cache of one token in one block. */
  readonly kvBytes: number;
  /** The cache grows by this many tokens at a time. */
  readonly kvStepTokens: number;
  readonly reserveTimeoutMs: number;
}

export interface StepRequest {
  readonly uid: string;
  readonly metadata: Metadata;
  readonly tokens: number;
  readonly hidden: Float32Array;
  /** The hidden states as they arrived. */
  readonly bytes: Uint8Array;
}

/** Shorter than this, a token could be guessed. */
const MIN_TOKEN_LENGTH = 16;

const unsupported = (what: string): SepalError =>
  new SepalError('UNSUPPORTED_TENSOR', `This node does not serve ${what}`);

/** Undefined for a request without tensors, which ends a session. */
export function readStep(frame: Uint8Array, { hiddenSize }: Served): StepRequest | undefined {
  const { uid, tensors, metadata: packed } = decodeRequest(frame);
  if (tensors.length === 0) return undefined;
  if (tensors.length !== 3)
    throw badMessage(`A step has hidden states, prompts and hypo_ids, not ${tensors.length} tensors`);
  const [states, prompts, hypoIds] = tensors as [Tensor, Tensor, Tensor];
  const [batch, tokens = 0, width] = states.size;
  if (states.size.length !== 3 || width !== hiddenSize) {
    throw badMessage(`Hidden states must have the size [1, tokens, ${hiddenSize}], not [${states.size.join(', ')}]`);
  }
  if (batch !== 1) throw unsupported(`a batch of ${batch} sequences in one session`);
  if (!isPlaceholder(prompts)) throw unsupported('deep prompts');
  if (!isPlaceholder(hypoIds) && (hypoIds.buffer.length !== 8 || toInt64(hypoIds)[0] !== 0n)) {
    throw badMessage('For a batch of one, hypo_ids must be empty or [0]');
  }
  const metadata = decodeMetadata(packed);
  if (metadata.activeAdapter) throw unsupported('adapters');
  return { uid, metadata, tokens, hidden: toFloat32(states), bytes: states.buffer };
}

export function readBlocks(uid: string, { prefix, blocks }: Served): BlockRange {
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

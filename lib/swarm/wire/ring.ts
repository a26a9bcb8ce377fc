// The frames of Sepal's own way: steps that go from node to node, and what a client and a node tell each other.
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { messageOf } from '../../errors.js';
import { SLICE_TOKENS } from '../../model/blocks/input.js';
import { grammarSchema } from '../../model/grammar/grammar.js';
import { MAX_ALTERNATIVES } from '../../model/logprobs.js';
import { checkSampling } from '../../model/sampling.js';
import { MAX_DRAFTS, type Step } from '../../model/steps/step.js';
import { badMessage } from './protobuf.js';

// A frame is a prefix, a JSON header, spaces up to a multiple of 4 bytes, and for a step its hidden states in f32.
const [TYPE, STEP_ID, TOKEN, HEADER_BYTES, PREFIX_BYTES] = [0, 4, 8, 24, 28];
const MAX_HEADER_BYTES = 1024 * 1024;
/** Nodes on one route. */
export const MAX_HOPS = 512;
export const MAX_BIAS = 100;
export const MAX_BIASED_TOKENS = 4096;
export const MAX_SHOWN_TOKENS = 64;
export const MAX_NAME_LENGTH = 128;

export enum FrameType {
  MESSAGE,
  STEP,
  /** The answers to a push. Each is the prefix of that push, under one of these types. */
  TAKEN,
  REFUSED,
}

const count = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);
const token = z.string().regex(/^[0-9a-f]{32}$/);
const ids = (most: number): z.ZodArray<typeof count> => z.array(count).max(most);
/** For each node that a step has been through, whether it came there by a push. */
const pushed = z.array(z.boolean()).max(MAX_HOPS);

const alternatives = count.max(MAX_ALTERNATIVES);
const alternative = z.object({ id: count, logprob: z.number() });
const logprobs = z
  .array(alternative.extend({ top: z.array(alternative).max(MAX_ALTERNATIVES).readonly() }))
  .max(SLICE_TOKENS);

const open = z.strictObject({
  kind: z.literal('open'),
  /** The model's, as in the announcement. */
  identity: z.string().max(512),
  /** Only a peer that has it can push to this session. */
  token,
  /** The blocks to run. `end` is excluded. */
  start: count,
  end: count,
  /** The most tokens that the session will hold. A step past it gets `SESSION_FULL`. */
  maxLength: count,
  /** Tokens to have room for before the answer `opened`. */
  reserve: count,
  /** When the request began, since 1970. Older requests get room in the KV budget first. */
  sinceMs: z.number().min(0),
  /** False has a full node refuse at once. */
  waits: z.boolean(),
  /** A higher one runs first. */
  priority: z.number().min(0),
  /** How many its ring has, so that each takes its share of the answers in a batch. */
  nodes: count.min(1).max(MAX_HOPS).optional(),
  /** Where its steps go. Without an address, the client relays them. A whole model has no next. */
  next: z.strictObject({ token, address: z.string().max(512).optional() }).optional(),
  /**
   * It starts with the first `length` tokens of this peer's session that has that push token, if that runs the same
   * blocks and still has them. The client must not rewind the original until every node has answered.
   */
  copy: z.strictObject({ token, length: count.min(1) }).optional(),
});

const toNode = z.discriminatedUnion('kind', [
  open,
  /** To the last node: the sequence may grow to this length. */
  z.strictObject({ kind: z.literal('allow'), length: count }),
  /** To the last node: it starts no further step, and answers `halted` once none is under way. */
  z.strictObject({ kind: z.literal('halt') }),
  /** A new place in the KV budget. With `kept`, the answer has ended, and the cache only waits for a next turn. */
  z.strictObject({ kind: z.literal('seniority'), sinceMs: z.number().min(0), kept: z.boolean() }),
  /** Keeps the session from counting as idle. */
  z.strictObject({ kind: z.literal('alive') }),
]);

const toClient = z.discriminatedUnion('kind', [
  /** Unless every node has made the `copy`, the client's first step starts at position 0. */
  z.object({ kind: z.literal('opened'), copied: z.boolean().optional() }),
  /** From the last node, for each step. One within a prompt has no `ids`. */
  z.object({
    kind: z.literal('ran'),
    ids: ids(MAX_DRAFTS + 1),
    drafted: count.max(MAX_DRAFTS),
    pushed,
    logprobs: logprobs.optional(),
    scores: logprobs.optional(),
  }),
  /** No step is under way, and a next turn starts with this id. */
  z.object({ kind: z.literal('halted'), nextStep: count }),
]);

/** `Step` says what its fields mean. */
const stepHeader = z.strictObject({
  position: count,
  tokens: ids(SLICE_TOKENS).min(1),
  sampled: count.max(MAX_DRAFTS + 1),
  tokenMs: z.number().min(0).nullable(),
  pushed,
  score: z.strictObject({ ids: ids(SLICE_TOKENS), alternatives }).optional(),
  /** With `answer`: as in `allow`. */
  allow: count.optional(),
  answer: z
    .strictObject({
      sampling: z.record(z.string(), z.number()).transform(checkSampling),
      promptTokens: count,
      endIds: ids(1024),
      suppressedIds: ids(16_384),
      drafts: z.boolean(),
      grammar: grammarSchema.optional(),
      shown: z
        .array(z.tuple([count, z.string().max(MAX_NAME_LENGTH)]))
        .max(MAX_SHOWN_TOKENS)
        .optional(),
      bias: z
        .array(z.tuple([count, z.number().min(-MAX_BIAS).max(MAX_BIAS)]))
        .max(MAX_BIASED_TOKENS)
        .optional(),
      logprobs: alternatives.optional(),
    })
    .optional(),
});

export type Open = z.infer<typeof open>;
export type ToNode = z.infer<typeof toNode>;
export type ToClient = z.infer<typeof toClient>;

export interface RingStep extends Step {
  /** Counts a ring's steps from 0. A step keeps its id from the first node to the last. */
  readonly id: number;
  readonly pushed: readonly boolean[];
  readonly allow?: number | undefined;
}

export const newToken = (): string => randomBytes(16).toString('hex');

/** The largest frame of a model. */
export const maxRingFrameBytes = (hiddenSize: number): number =>
  PREFIX_BYTES + MAX_HEADER_BYTES + 4 * SLICE_TOKENS * hiddenSize;

const asBuffer = ({ buffer, byteOffset, byteLength }: Uint8Array): Buffer =>
  Buffer.from(buffer, byteOffset, byteLength);

function encode(type: FrameType, header: object, hidden?: Float32Array): Buffer {
  const text = JSON.stringify(header);
  const headerBytes = 4 * Math.ceil(Buffer.byteLength(text) / 4);
  const frame = Buffer.alloc(PREFIX_BYTES + headerBytes + (hidden?.byteLength ?? 0));
  frame[TYPE] = type;
  frame.writeUInt32LE(headerBytes, HEADER_BYTES);
  frame.fill(' ', PREFIX_BYTES, PREFIX_BYTES + headerBytes).write(text, PREFIX_BYTES);
  if (hidden) new Float32Array(frame.buffer, PREFIX_BYTES + headerBytes).set(hidden);
  return frame;
}

function decode<Header>(bytes: Uint8Array, schema: z.ZodType<Header>): [header: Header, rest: Buffer] {
  const frame = asBuffer(bytes);
  const end = PREFIX_BYTES + frame.readUInt32LE(HEADER_BYTES);
  if (end > Math.min(frame.length, PREFIX_BYTES + MAX_HEADER_BYTES)) throw badMessage("A frame's header is too long");
  try {
    return [schema.parse(JSON.parse(frame.toString('utf8', PREFIX_BYTES, end))), frame.subarray(end)];
  } catch (error) {
    const issue = error instanceof z.ZodError ? error.issues[0] : undefined;
    throw badMessage(
      `A frame's header is wrong: ${issue ? `"${issue.path.join('.')}": ${issue.message}` : messageOf(error)}`,
    );
  }
}

/** Call it first: the other readers trust the prefix to be there. */
export function typeOf(frame: Uint8Array): FrameType {
  if (frame.length < PREFIX_BYTES || frame[TYPE]! > FrameType.REFUSED) throw badMessage('A frame has no known type');
  return frame[TYPE]!;
}

export const stepIdOf = (frame: Uint8Array): number => asBuffer(frame).readUInt32LE(STEP_ID);

/** Of the session that a step is for. */
export const tokenOf = (frame: Uint8Array): string => asBuffer(frame).toString('hex', TOKEN, HEADER_BYTES);

export const answerTo = (push: Uint8Array, isTaken: boolean): Uint8Array =>
  Uint8Array.from(push.subarray(0, PREFIX_BYTES)).fill(isTaken ? FrameType.TAKEN : FrameType.REFUSED, TYPE, TYPE + 1);

export const encodeMessage = (message: ToNode | ToClient): Uint8Array => encode(FrameType.MESSAGE, message);
export const decodeToNode = (frame: Uint8Array): ToNode => decode(frame, toNode)[0];
export const decodeToClient = (frame: Uint8Array): ToClient => decode(frame, toClient)[0];

export function encodeStep({ id, hidden, ...header }: RingStep, to: string): Uint8Array {
  const frame = encode(FrameType.STEP, header, hidden);
  frame.writeUInt32LE(id, STEP_ID);
  frame.write(to, TOKEN, 'hex');
  return frame;
}

/** Checks the shape. What depends on the model and the session is the caller's to check. */
export function decodeStep(frame: Uint8Array): RingStep {
  const [header, rest] = decode(frame, stepHeader);
  if (rest.length % 4 !== 0) throw badMessage("A step's hidden states are not whole numbers of 4 bytes");
  // A copy in a buffer of its own, which can move to the processor.
  const hidden = rest.length > 0 ? new Float32Array(new Uint8Array(rest).buffer) : undefined;
  return { ...header, id: stepIdOf(frame), hidden };
}

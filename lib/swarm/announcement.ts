import { z } from 'zod';
import { SepalError } from '../errors.js';
import type { Info } from '../wire/info.js';
import { badMessage } from '../wire/protobuf.js';

/** Raised when nodes and clients of two releases can no longer serve together. */
const PROTOCOL_VERSION = 2;

const count = z.int().nonnegative();
const block = count.max(4096);
/** It is printed, so it holds nothing that a terminal would obey. */
const text = z.string().regex(/^\P{Cc}{1,512}$/u);
const range = z.object({ start: block, end: block }).refine(({ start, end }) => start < end, 'start must be below end');

const schema = z.object({
  model: text,
  /** Peers serve together only if this agrees. It ignores the model's name and the weight type. */
  identity: text,
  modelBlocks: block,
  /** Of its block UIDs. */
  prefix: text.regex(/^[^.\s]+$/),
  /** What it serves, is loading, or is draining. A node that has not chosen yet has none. */
  blocks: range.optional(),
  state: z.enum(['joining', 'online', 'draining']),
  /** Where it means to move. */
  next: range.optional(),
  pinned: z.boolean(),
  /** Measured: tokens a second through one block. */
  throughput: z.number().positive().optional(),
  freeKvBytes: count,
  /** Python servers do not tell this, nor the next. */
  kvBudgetBytes: count.optional(),
  /** The model's own context. */
  modelContextTokens: count.optional(),
  /** The cache of one token in one block. */
  kvBytes: count,
});

/** What a node says of itself, in its reply to `rpc_info`. */
export type Announcement = z.infer<typeof schema>;

/** A node as one asker knows it. */
export interface Member extends Announcement {
  readonly peerId: string;
  /** Where the asker reached it. It ends in the peer ID. */
  readonly address: string;
  readonly roundTripMs: number;
  /** One of Petals' own servers. Its cache is counted in tokens, with `kvBytes` at 1. */
  readonly python?: boolean;
}

export const toExtras = (announcement: Announcement): Info['extras'] => ({
  sepal_protocol: PROTOCOL_VERSION,
  sepal_node: announcement,
});

export function readAnnouncement({ extras = {} }: Info, address: string): Announcement {
  const version = extras.sepal_protocol;
  if (version !== PROTOCOL_VERSION) {
    const message =
      typeof version === 'number'
        ? `${address} speaks version ${version} of Sepal's protocol, and this is version ${PROTOCOL_VERSION}. Run the same release on both.`
        : `${address} is not a Sepal node. If it is one of Petals' servers, add --petals.`;
    throw new SepalError('VERSION_MISMATCH', message);
  }
  const { data, error } = schema.safeParse(extras.sepal_node);
  if (error) throw badMessage(`${address} sent a bad announcement: ${z.prettifyError(error)}`);
  return data;
}

export function checkModel(
  theirs: Announcement,
  address: string,
  ours: Pick<Announcement, 'model' | 'identity'>,
): void {
  if (theirs.identity === ours.identity) return;
  const which =
    theirs.model === ours.model ? `another revision of ${ours.model}` : `${theirs.model}, not ${ours.model}`;
  throw new SepalError(
    'MODEL_MISMATCH',
    `${address} serves ${which}. Give both the same MODEL, or join another swarm.`,
  );
}

import { z } from 'zod';
import { SepalError } from '../errors.js';
import { isOnCuts } from '../model/ranges.js';
import { WEIGHT_TYPES } from '../weight-types.js';
import type { Info } from './wire/info.js';
import { badMessage } from './wire/protobuf.js';

/** Raised when nodes and clients of two releases can no longer serve together. */
const PROTOCOL_VERSION = 3;

const count = z.int().nonnegative();
const block = count.max(4096);
/** It is printed, so it holds nothing that a terminal would obey. */
const text = z.string().regex(/^\P{Cc}{1,512}$/u);
const range = z.object({ start: block, end: block }).refine(({ start, end }) => start < end, 'start must be below end');

/** Eight characters tell a swarm's members apart, and keep an announcement short. */
export const shortId = (peerId: string): string => peerId.slice(-8);

export const MAX_LINKS = 1_024;

const roundTrips = z
  .record(z.string().regex(/^\w{8}$/), z.number().nonnegative())
  .refine((each) => Object.keys(each).length <= MAX_LINKS, 'too many links');
const links = z.object({ direct: roundTrips, relayed: roundTrips });

/** The round trip in ms to each member that a member is connected to, by `shortId`. */
export type Links = z.infer<typeof links>;

const schema = z.object({
  model: text,
  /** Peers serve together only if this agrees. It ignores the model's name and `--weights`, but not a GGUF's quantisation. */
  identity: text,
  /** With `weights`, what a newcomer needs to load the model in the same way. Only a model on the hub has it. */
  commit: z
    .string()
    .regex(/^[\da-f]{40}$/)
    .optional(),
  weights: z.enum(WEIGHT_TYPES).optional().catch(undefined),
  modelBlocks: block,
  /** Of its block UIDs. */
  prefix: text.regex(/^[^.\s]+$/),
  /** What it serves, is loading, or is draining. A node that has not chosen yet has none. */
  blocks: range.optional(),
  state: z.enum(['joining', 'online', 'draining']),
  /** Where it means to move. */
  next: range.optional(),
  pinned: z.boolean(),
  /** Of a node that chooses how many blocks it takes: the most that fit, and the most that fit beside the output head. */
  capacity: z.object({ blocks: block.min(1), withHead: block.min(1) }).optional(),
  /** Of the same nodes, measured before they load anything: bytes of weights a second. */
  speed: z.number().positive().optional(),
  /** Measured: tokens a second through one block. */
  throughput: z.number().positive().optional(),
  freeKvBytes: count,
  /** Python servers do not tell this, nor the next. */
  kvBudgetBytes: count.optional(),
  /** The model's own context. */
  modelContextTokens: count.optional(),
  /** The cache of one token in one block. A session pays for every block of the node, whichever it uses. */
  kvBytes: count,
  /** A recurrent model's state for one session in one block, on top of its tokens. */
  stateBytes: count.optional(),
  /** A node that has these relays to its direct ones. On loopback it has none. */
  links: links.optional(),
});

const relaySchema = schema.pick({ links: true });

/** What a node says of itself, in its reply to `rpc_info`. */
export type Announcement = z.infer<typeof schema>;

/** A node as another peer knows it. */
export interface Member extends Announcement {
  readonly peerId: string;
  /** Where that peer reached it, or else where it says that it is. It ends in the peer ID. */
  readonly address: string;
  /** The member that relays that peer's connection to it. */
  readonly via?: string;
  readonly roundTripMs: number;
  /** A Python server. Its cache is counted in tokens, with `kvBytes` at 1, and only in the blocks used. */
  readonly python?: boolean;
}

export const toExtras = (announcement: Announcement): Info['extras'] => ({
  sepal_protocol: PROTOCOL_VERSION,
  sepal_node: announcement,
});

/** What a member without a model says of itself. */
export const toRelayExtras = (own: Links | undefined): Info['extras'] => ({
  sepal_protocol: PROTOCOL_VERSION,
  sepal_relay: own ? { links: own } : {},
});

/** A relay has no announcement. */
export function readMember(info: Info, address: string): { announcement?: Announcement; links: Links | undefined } {
  const { sepal_protocol: version, sepal_relay: relay } = info.extras ?? {};
  if (relay !== undefined && version === PROTOCOL_VERSION) {
    return { links: parse(relaySchema, relay, address).links };
  }
  const announcement = readAnnouncement(info, address);
  return { announcement, links: announcement.links };
}

function parse<T>(type: z.ZodType<T>, value: unknown, address: string): T {
  const { data, error } = type.safeParse(value);
  if (error) throw badMessage(`${address} sent a bad announcement: ${z.prettifyError(error)}`);
  return data;
}

export function readAnnouncement({ extras = {} }: Info, address: string): Announcement {
  const version = extras.sepal_protocol;
  if (version !== PROTOCOL_VERSION) {
    const message =
      typeof version === 'number'
        ? `${address} speaks version ${version} of Sepal's protocol, and this is version ${PROTOCOL_VERSION}. Run the same release on both.`
        : `${address} is not a Sepal node. If it is one of Petals' servers, add --petals.`;
    throw new SepalError('VERSION_MISMATCH', message);
  }
  return parse(schema, extras.sepal_node, address);
}

/** What a peer knows of its own model. */
export interface OwnModel extends Pick<Announcement, 'model' | 'identity'> {
  readonly modelBlocks?: number;
  readonly cuts?: readonly number[];
}

export function checkModel(theirs: Announcement, address: string, { model, identity, cuts }: OwnModel): void {
  if (theirs.identity !== identity) {
    const which =
      theirs.model === model ? `another revision or quantisation of ${model}` : `${theirs.model}, not ${model}`;
    const advice = 'Give both the same MODEL, or join another swarm.';
    throw new SepalError('MODEL_MISMATCH', `${address} serves ${which}. ${advice}`);
  }
  // Routes hand over where nodes' ranges start and end, so this keeps them on the cuts too.
  const stray = cuts && [theirs.blocks, theirs.next].find((range) => range && !isOnCuts({ cuts }, range));
  if (stray)
    throw badMessage(`${address} announces blocks ${stray.start}:${stray.end}, where ${model} cannot be split`);
}

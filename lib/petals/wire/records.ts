// What Petals' servers store in hivemind's DHT.
import { z } from 'zod';
import { pack, packExtension, packFloat, packList, packMap, TUPLE, unpack } from '../../swarm/wire/msgpack.js';
import { badMessage } from '../../swarm/wire/protobuf.js';
import type { BlockRange } from '../../swarm/wire/uids.js';

/** Its subkeys are block prefixes. A block's UID is a key too, and its subkeys are peer IDs. */
export const MODELS_KEY = '_petals.models';

const STATES = ['offline', 'joining', 'online'] as const;

export interface ServerRecord {
  readonly state: (typeof STATES)[number];
  /** What Petals' servers weigh when they choose their blocks. */
  readonly throughput: number;
  readonly blocks?: BlockRange | undefined;
  /** Through one block. */
  readonly stepsPerSecond?: number | undefined;
  /** Tokens times blocks, with keys and values counted apart. */
  readonly cacheTokensLeft?: number | undefined;
  readonly version?: string | undefined;
}

interface ModelRecord {
  readonly blocks: number;
  readonly repository?: string | undefined;
}

const block = z.int().min(0).max(4096);
const text = z.string().regex(/^\P{Cc}{1,512}$/u);

const extras = z.object({
  start_block: block.nullish(),
  end_block: block.nullish(),
  inference_rps: z.number().nonnegative().nullish(),
  cache_tokens_left: z.number().nullish(),
  version: text.nullish(),
});
const server = z.tuple([z.int().min(0).max(2), z.number().nonnegative(), extras.optional()]);
const model = z.object({ num_blocks: block.min(1), repository: text.nullish() });

function read<T>(name: string, schema: z.ZodType<T>, bytes: Uint8Array): T {
  const { data, error } = schema.safeParse(unpack(name, bytes));
  if (error) throw badMessage(`The ${name} is malformed: ${error.issues[0]!.message}`);
  return data;
}

/** Python drops a record that has an integer where it expects a float, or the other way round. */
export function encodeServerRecord(record: ServerRecord): Uint8Array {
  const { state, throughput, blocks, stepsPerSecond, cacheTokensLeft, version } = record;
  const fields = packMap({
    start_block: pack(blocks?.start ?? null),
    end_block: pack(blocks?.end ?? null),
    inference_rps: stepsPerSecond ? packFloat(stepsPerSecond) : pack(null),
    cache_tokens_left: pack(cacheTokensLeft ?? null),
    version: pack(version ?? null),
  });
  return packExtension(TUPLE, packList(pack(STATES.indexOf(state)), packFloat(throughput), fields));
}

export function decodeServerRecord(bytes: Uint8Array): ServerRecord {
  const [state, throughput, fields = {}] = read("server's record", server, bytes);
  const { start_block: start, end_block: end } = fields;
  return {
    state: STATES[state]!,
    throughput,
    blocks: start != null && end != null && start < end ? { start, end } : undefined,
    stepsPerSecond: fields.inference_rps || undefined,
    cacheTokensLeft: fields.cache_tokens_left ?? undefined,
    version: fields.version ?? undefined,
  };
}

export const encodeModelRecord = ({ blocks, repository }: ModelRecord): Uint8Array =>
  pack({ num_blocks: blocks, repository: repository ?? null });

export function decodeModelRecord(bytes: Uint8Array): ModelRecord {
  const { num_blocks: blocks, repository } = read("model's record", model, bytes);
  return { blocks, repository: repository ?? undefined };
}

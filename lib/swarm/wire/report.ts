// A node's report of who holds which memory. It has no prompt text, and no push token.
import { z } from 'zod';
import { pack, unpackMap } from './msgpack.js';
import { badMessage } from './protobuf.js';

export const MAX_LISTED_SESSIONS = 512;

const count = z.int().nonnegative();
/** It is printed, so it holds nothing that a terminal would obey. */
const word = z.string().regex(/^[\w-]{1,128}$/);

const link = z.object({
  peerId: word,
  /** Where it was reached, or else where it says that it is. */
  address: z.string().regex(/^[\w./:-]{1,640}$/),
  roundTripMs: z.number().nonnegative(),
  /** The member that relays the connection. A direct one has none. */
  via: word.optional(),
  /** The peer is a member without a model. */
  isRelay: z.boolean(),
});

/** One peer's connection to a node or a relay. */
export type Link = z.infer<typeof link>;

const schema = z.object({
  /** Its machine's name. An open node tells none, and one that is not fit to print is left out. */
  hostName: z
    .string()
    .regex(/^[\p{L}\p{N}_.-]{1,255}$/u)
    .optional()
    .catch(undefined),
  /** While it sees blocks missing: the memory that one more node needs, or 0 if the nodes have enough. */
  missingBytes: count.optional().catch(undefined),
  gauges: z.record(word, z.number()),
  /** What keeps it from serving, though it is online. */
  faults: z.array(word).max(16).default([]),
  pushes: z.object({ sent: count, dropped: count, received: count, used: count, crossedMesh: count }),
  links: z.array(link).max(1_024).default([]),
  /** The largest first, and no more than 512. `gauges.sessions` counts them all. */
  sessions: z
    .array(z.object({ id: word, peerId: word, handler: count, ageMs: count, queued: count, kvBytes: count }))
    .max(MAX_LISTED_SESSIONS),
});

export type NodeReport = z.infer<typeof schema>;

export const encodeReport = (report: NodeReport): Uint8Array => pack(report);

export function decodeReport(bytes: Uint8Array): NodeReport {
  const { data, error } = schema.safeParse(unpackMap('status report', bytes));
  if (error) throw badMessage(`Its report is malformed: ${error.issues[0]!.message}`);
  return data;
}

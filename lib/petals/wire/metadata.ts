import { show } from '../../errors.js';
import { readField } from '../../swarm/wire/messages.js';
import { pack, unpackMap } from '../../swarm/wire/msgpack.js';
import { badMessage } from '../../swarm/wire/protobuf.js';
import type { BlockRange } from '../../swarm/wire/uids.js';

/** A later node on the route. */
export interface NextServer extends BlockRange {
  readonly peerId: string;
  readonly sessionId: string;
}

/** Of a request or a reply. `KEYS` has their names on the wire. */
export interface Metadata {
  /** The most tokens that the session will hold. */
  maxLength?: number | undefined;
  /** The address for pushes. */
  sessionId?: string | undefined;
  /** The same in every copy of a step. Only the first copy runs, and a step without it is not pushed. */
  stepId?: string | undefined;
  /** How long to wait for the first reservation of cache. */
  allocTimeoutSeconds?: number | undefined;
  /** The cache is rewound to here before the step. */
  startFromPosition?: number | undefined;
  /** Nearest first. */
  nextServers?: readonly NextServer[] | undefined;
  pushed?: boolean | undefined;
  points?: number | undefined;
  activeAdapter?: string | undefined;

  // The rest are Sepal's own. A Python server would copy them into its pushes, so it is sent none.
  /** In the first request. A higher one runs first. */
  priority?: number | undefined;
  /** In the first request: tokens to have room for now. `maxLength` is then only a ceiling. */
  reserve?: number | undefined;
  /** As in the ring. It also says that the client can replay the session, which may therefore be preempted. */
  sinceMs?: number | undefined;
  /** As in the ring. */
  kept?: boolean | undefined;
  /** In a reply: which copy of the step ran. */
  copy?: 'pushed' | 'client' | undefined;
}

/** Ids are kept for as long as a session lives, so their length is bounded. */
const MAX_TEXT_LENGTH = 512;
const MAX_NEXT_SERVERS = 256;

const isText = (value: unknown): value is string => typeof value === 'string' && value.length <= MAX_TEXT_LENGTH;
const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

const TEXT: Rule = [`a string of at most ${MAX_TEXT_LENGTH} characters`, isText];
const FLAG: Rule = ['true or false', (value) => typeof value === 'boolean'];
const COUNT: Rule = ['an integer from 0', isCount];
const AMOUNT: Rule = ['a finite number from 0', (value) => Number.isFinite(value) && (value as number) >= 0];

const KEYS = Object.entries({
  maxLength: ['max_length', COUNT],
  sessionId: ['session_id', TEXT],
  stepId: ['step_id', TEXT],
  allocTimeoutSeconds: ['alloc_timeout', AMOUNT],
  startFromPosition: ['start_from_position', COUNT],
  pushed: ['pushed', FLAG],
  points: ['points', ['a finite number', Number.isFinite]],
  activeAdapter: ['active_adapter', TEXT],
  priority: ['sepal_priority', AMOUNT],
  reserve: ['sepal_reserve', COUNT],
  sinceMs: ['sepal_since', AMOUNT],
  kept: ['sepal_kept', FLAG],
  copy: ['sepal_copy', ["'pushed' or 'client'", (value) => value === 'pushed' || value === 'client']],
} satisfies Record<Exclude<keyof Metadata, 'nextServers'>, [key: string, Rule]>);
const BY_KEY = new Map(KEYS.map(([name, [key, [expected, holds]]]) => [key, { name, expected, holds }]));

const wrong = (key: string, expected: string, value: unknown): Error =>
  badMessage(`Metadata "${key}" must be ${expected}, not ${show(value)}`);

function decodeServer(entry: unknown): NextServer {
  const [peerId, sessionId, start, end] = Array.isArray(entry) && entry.length === 4 ? (entry as unknown[]) : [];
  if (isText(peerId) && isText(sessionId) && isCount(start) && isCount(end) && start < end) {
    return { peerId, sessionId, start, end };
  }
  throw wrong('next_servers', 'a list of [peer ID, session id, start, end] with start below end', entry);
}

function decodeRoute(value: unknown): NextServer[] {
  if (Array.isArray(value) && value.length <= MAX_NEXT_SERVERS) return value.map(decodeServer);
  throw wrong('next_servers', `a list of at most ${MAX_NEXT_SERVERS} entries`, value);
}

/** Unknown keys are left out, and nil is the same as absent. */
export function decodeMetadata(bytes: Uint8Array): Metadata {
  if (bytes.length === 0) return {};
  const map = unpackMap('metadata', bytes);
  const metadata: Record<string, unknown> = {};
  for (const key in map) {
    const known = BY_KEY.get(key);
    const value = map[key];
    if (!known || value == null) continue;
    if (!known.holds(value)) throw wrong(key, known.expected, value);
    metadata[known.name] = value;
  }
  if (map.next_servers != null) metadata.nextServers = decodeRoute(map.next_servers);
  return metadata;
}

export function encodeMetadata(metadata: Metadata): Uint8Array {
  const map: Record<string, unknown> = {};
  BY_KEY.forEach(({ name }, key) => {
    const value = metadata[name as keyof Metadata];
    if (value !== undefined) map[key] = value;
  });
  map.next_servers = metadata.nextServers?.map(({ peerId, sessionId, start, end }) => [peerId, sessionId, start, end]);
  return pack(map);
}

/** The metadata of an encoded ExpertRequest or ExpertResponse, at a cost that its tensors do not change. */
export const peekMetadata = (message: Uint8Array): Metadata => decodeMetadata(readField('ExpertRequest', message, 3));

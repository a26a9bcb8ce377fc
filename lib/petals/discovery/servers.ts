// From what the DHT holds to who serves what, and back. No I/O.
import { VERSION } from '../../version.js';
import type { Entry } from '../wire/dht.js';
import {
  decodeModelRecord,
  decodeServerRecord,
  encodeModelRecord,
  encodeServerRecord,
  MODELS_KEY,
  type ServerRecord,
} from '../wire/records.js';
import { type BlockRange, isPrefix } from '../../swarm/wire/uids.js';
import type { Announcement } from '../../swarm/announcement.js';
import { blocksOf, holds, sizeOf } from '../../swarm/rules/ranges.js';

/** Each one is dialled, and asked whether it is up. */
const MAX_SERVERS = 512;

export type Model = Pick<Announcement, 'model' | 'prefix' | 'modelBlocks'>;

export interface Server extends ServerRecord {
  readonly state: 'joining' | 'online';
  readonly blocks: BlockRange;
  readonly expiresAt: number;
}

export const blockKeys = (prefix: string, blocks: BlockRange): string[] =>
  blocksOf(blocks).map((block) => `${prefix}.${block}`);

/** Anybody can write any entry, so a bad one costs only itself. */
function decodeAll<T>(entries: readonly Entry[], decode: (value: Uint8Array) => T): (T & Entry & { subkey: string })[] {
  return entries.flatMap(({ subkey, ...entry }) => {
    try {
      return subkey === null ? [] : [{ ...decode(entry.value), ...entry, subkey }];
    } catch {
      return [];
    }
  });
}

/** By peer ID, from the entries of each block in turn. A server that has moved is where its latest record says. */
export function readServers(entries: readonly Entry[][]): Map<string, Server> {
  const servers = new Map<string, Server>();
  for (const [block, own] of entries.entries()) {
    for (const { subkey, value: _, state, ...record } of decodeAll(own, decodeServerRecord)) {
      const known = servers.get(subkey);
      if (state === 'offline' || (!known && servers.size === MAX_SERVERS)) continue;
      // Older servers do not name their range, which is then the run of blocks that lists them.
      const blocks = record.blocks ?? {
        start: known?.blocks.end === block ? known.blocks.start : block,
        end: block + 1,
      };
      if (!holds(blocks, block) || blocks.end > entries.length) continue;
      if (record.expiresAt >= (known?.expiresAt ?? 0)) servers.set(subkey, { ...record, state, blocks });
    }
  }
  return servers;
}

export const readModels = (entries: readonly Entry[]): Model[] =>
  decodeAll(entries, decodeModelRecord)
    .filter(({ subkey }) => isPrefix(subkey))
    .map(({ subkey, blocks, repository }) => ({ model: repository ?? subkey, prefix: subkey, modelBlocks: blocks }))
    .sort((a, b) => (a.prefix < b.prefix ? -1 : 1));

/** What a node stores, by key. The DHT cannot delete, so the blocks that it has left are marked offline. */
export function writeEntries(
  node: Announcement & { peerId: string },
  before: BlockRange | undefined,
  expiresAt: number,
): Map<string, Entry> {
  const { peerId, prefix, blocks, state, throughput = 1, freeKvBytes, kvBytes } = node;
  const entries = new Map<string, Entry>();
  const write = (range: BlockRange, record: ServerRecord): void => {
    const value = encodeServerRecord(record);
    for (const key of blockKeys(prefix, range)) entries.set(key, { subkey: peerId, value, expiresAt });
  };
  if (before) write(before, { state: 'offline', throughput: 0 });
  if (!blocks || state === 'draining') return entries;
  write(blocks, {
    state,
    blocks,
    // Petals reckons that a request uses half of a server's blocks.
    throughput: throughput / ((sizeOf(blocks) + 1) / 2),
    stepsPerSecond: node.throughput,
    cacheTokensLeft: 2 * Math.floor(freeKvBytes / kvBytes),
    version: `sepal ${VERSION}`,
  });
  // Petals keeps a prefix that starts with an underscore off its list of models.
  if (prefix.startsWith('_')) return entries;
  const value = encodeModelRecord({ blocks: node.modelBlocks, repository: node.model });
  return entries.set(MODELS_KEY, { subkey: prefix, value, expiresAt });
}

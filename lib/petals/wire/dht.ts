// The messages of hivemind's dht.proto. What is decoded here may be kept, so none of it is a view of the input.
import { createHash } from 'node:crypto';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { show } from '../../errors.js';
import { DICTIONARY, pack, packExtension, packFloat, packList, unpack } from '../../swarm/wire/msgpack.js';
import { badMessage, concat, delimited, type Field, NO_BYTES, readFields } from '../../swarm/wire/protobuf.js';

export const DHT_PING = 'DHTProtocol.rpc_ping';
export const DHT_FIND = 'DHTProtocol.rpc_find';
export const DHT_STORE = 'DHTProtocol.rpc_store';

export const ID_BYTES = 20;
/** In one call. Python asks for 16 at a time, and hands a newcomer all that it holds at once. */
const MAX_KEYS = 4096;
/** For one key in one reply. Python names 20. */
const MAX_NEIGHBOURS = 100;
const MAX_PEER_ID_BYTES = 64;

/** A key, or a node's place among the keys. */
export type DhtId = bigint;

export interface Entry {
  /** Null for a key's plain value. */
  readonly subkey: string | null;
  /** msgpack. */
  readonly value: Uint8Array;
  /** Unix time in seconds. */
  readonly expiresAt: number;
}

/** Undefined from a client, which stays out of routing tables. */
type From = { readonly nodeId: DhtId | undefined };

type Ping = From & { readonly validate: boolean };
type Pong = From & { readonly time: number; readonly available: boolean };
type Find = From & { readonly keys: readonly DhtId[] };
export type Found = From & { readonly results: readonly FindResult[] };
/** Each item is one plain value, or some of a dictionary's entries. */
export type Store = From & { readonly items: readonly { key: DhtId; entries: readonly Entry[] }[] };
type Stored = From & { readonly ok: readonly boolean[] };

export interface FindResult {
  readonly entries: readonly Entry[];
  readonly neighbours: readonly { nodeId: DhtId; peerId: Uint8Array }[];
}

export function toId(bytes: Uint8Array): DhtId {
  if (bytes.length !== ID_BYTES) throw badMessage(`A DHT id has ${ID_BYTES} bytes, not ${bytes.length}`);
  return BigInt(`0x${Buffer.from(bytes).toString('hex')}`);
}

export const keyOf = (name: string): DhtId => toId(createHash('sha1').update(pack(name)).digest());

const id = (field: number, value: DhtId): Uint8Array[] =>
  delimited(field, Buffer.from(value.toString(16).padStart(2 * ID_BYTES, '0'), 'hex'));
const sender = (field: number, { nodeId }: From): Uint8Array[] =>
  delimited(field, ...(nodeId === undefined ? [] : id(1, nodeId)));
const varint = (field: number, value: number | boolean): Uint8Array =>
  new BinaryWriter().tag(field, WireType.Varint).uint32(Number(value)).finish();
const double = (field: number, value: number): Uint8Array =>
  new BinaryWriter().tag(field, WireType.Bit64).double(value).finish();

function add<T>(list: T[], item: T, max = MAX_KEYS): void {
  if (list.push(item) > max) throw badMessage(`A list in a DHT message may have at most ${max} items`);
}

/** Reads the sender from its field, and gives the other fields to `visit`. */
function readFrom(name: string, bytes: Uint8Array, senderField: number, visit: (field: Field) => void): From {
  let nodeId = NO_BYTES;
  const readSender = (field: Field): unknown => field.number === 1 && (nodeId = field.bytes());
  const visitAll = (field: Field): void =>
    field.number === senderField ? readFields('NodeInfo', field.bytes(), readSender) : visit(field);
  readFields(name, bytes, visitAll, 6 * MAX_KEYS);
  return { nodeId: nodeId.length > 0 ? toId(nodeId) : undefined };
}

export const encodePing = (ping: Ping): Uint8Array => concat([...sender(2, ping), varint(3, ping.validate)]);

export function decodePing(bytes: Uint8Array): Ping {
  let validate = false;
  const from = readFrom('PingRequest', bytes, 2, (field) => field.number === 3 && (validate = field.uint32() > 0));
  return { ...from, validate };
}

export const encodePong = (pong: Pong): Uint8Array =>
  concat([...sender(2, pong), double(4, pong.time), varint(5, pong.available)]);

export function decodePong(bytes: Uint8Array): Pong {
  const pong = { time: 0, available: false };
  const from = readFrom('PingResponse', bytes, 2, (field) => {
    if (field.number === 4) pong.time = field.double();
    else if (field.number === 5) pong.available = field.uint32() > 0;
  });
  return { ...from, ...pong };
}

export const encodeFind = (find: Find): Uint8Array =>
  concat([...find.keys.flatMap((key) => id(2, key)), ...sender(3, find)]);

export function decodeFind(bytes: Uint8Array): Find {
  const keys: DhtId[] = [];
  const from = readFrom('FindRequest', bytes, 3, (field) => field.number === 2 && add(keys, toId(field.bytes())));
  return { ...from, keys };
}

const latest = (entries: readonly Entry[]): number => Math.max(...entries.map(({ expiresAt }) => expiresAt));

function encodeDictionary(entries: readonly Entry[]): Uint8Array {
  const items = entries.map(({ subkey, value, expiresAt }) =>
    packList(pack(subkey), pack(value), packFloat(expiresAt)),
  );
  return packExtension(DICTIONARY, packList(packFloat(Infinity), packFloat(latest(entries)), packList(...items)));
}

function toEntry(subkey: unknown, value: unknown, expiresAt: unknown): Entry {
  if ((subkey === null || typeof subkey === 'string') && value instanceof Uint8Array && Number.isFinite(expiresAt)) {
    return { subkey, value: new Uint8Array(value), expiresAt: expiresAt as number };
  }
  throw badMessage(`A DHT entry is a string, bytes and a finite time, not ${show([subkey, value, expiresAt])}`);
}

function decodeDictionary(bytes: Uint8Array): Entry[] {
  const dictionary = unpack('DHT dictionary', bytes);
  const items: unknown = Array.isArray(dictionary) ? dictionary[2] : undefined;
  if (!Array.isArray(items) || !items.every((item) => Array.isArray(item) && item[0] !== null)) {
    throw badMessage(`A DHT dictionary must hold a list of entries, not ${show(items)}`);
  }
  return (items as unknown[][]).map(([subkey, value, expiresAt]) => toEntry(subkey, value, expiresAt));
}

const [FOUND_PLAIN, FOUND_DICTIONARY] = [1, 2];

function encodeResult({ entries, neighbours }: FindResult): Uint8Array[] {
  const parts = neighbours.flatMap(({ nodeId, peerId }) => [...id(4, nodeId), ...delimited(5, peerId)]);
  if (entries.length === 0) return delimited(2, ...parts);
  const [type, value] =
    entries[0]!.subkey === null ? [FOUND_PLAIN, entries[0]!.value] : [FOUND_DICTIONARY, encodeDictionary(entries)];
  return delimited(2, varint(1, type), ...delimited(2, value), double(3, latest(entries)), ...parts);
}

function decodeResult(bytes: Uint8Array): FindResult {
  let [type, value, expiresAt] = [0, NO_BYTES, 0];
  const nodeIds: DhtId[] = [];
  const peerIds: Uint8Array[] = [];
  readFields('FindResult', bytes, (field) => {
    if (field.number === 1) type = field.uint32();
    else if (field.number === 2) value = field.bytes();
    else if (field.number === 3) expiresAt = field.double();
    else if (field.number === 4) add(nodeIds, toId(field.bytes()), MAX_NEIGHBOURS);
    else if (field.number === 5) add(peerIds, field.bytes(), MAX_NEIGHBOURS);
  });
  if (nodeIds.length !== peerIds.length || peerIds.some(({ length }) => length > MAX_PEER_ID_BYTES)) {
    throw badMessage(`A FindResult must have a peer ID of up to ${MAX_PEER_ID_BYTES} bytes for each node id`);
  }
  const neighbours = nodeIds.map((nodeId, i) => ({ nodeId, peerId: new Uint8Array(peerIds[i]!) }));
  if (type === FOUND_DICTIONARY) return { entries: decodeDictionary(value), neighbours };
  return { entries: type === FOUND_PLAIN ? [toEntry(null, value, expiresAt)] : [], neighbours };
}

export const encodeFound = (found: Found): Uint8Array =>
  concat([...found.results.flatMap(encodeResult), ...sender(3, found)]);

export function decodeFound(bytes: Uint8Array): Found {
  const results: FindResult[] = [];
  const visit = (field: Field): unknown => field.number === 2 && add(results, decodeResult(field.bytes()));
  return { ...readFrom('FindResponse', bytes, 3, visit), results };
}

export function encodeStore(store: Store): Uint8Array {
  const parts = store.items.flatMap(({ key, entries }) => {
    // No subkey at all stands for a whole dictionary.
    const [subkey, value] =
      entries.length === 1 ? [pack(entries[0]!.subkey), entries[0]!.value] : [NO_BYTES, encodeDictionary(entries)];
    return [...id(2, key), ...delimited(3, subkey), ...delimited(4, value), double(5, latest(entries)), varint(6, 0)];
  });
  return concat([...parts, ...sender(7, store)]);
}

export function decodeStore(bytes: Uint8Array): Store {
  const keys: DhtId[] = [];
  const subkeys: Uint8Array[] = [];
  const values: Uint8Array[] = [];
  const times: number[] = [];
  const from = readFrom('StoreRequest', bytes, 7, (field) => {
    if (field.number === 2) add(keys, toId(field.bytes()));
    else if (field.number === 3) add(subkeys, field.bytes());
    else if (field.number === 4) add(values, field.bytes());
    else if (field.number === 5) field.repeated('double', times, MAX_KEYS);
  });
  if ([subkeys, values, times].some(({ length }) => length !== keys.length)) {
    throw badMessage('A StoreRequest must have a subkey, a value and a time for each key');
  }
  const entriesAt = (i: number): Entry[] =>
    subkeys[i]!.length === 0
      ? decodeDictionary(values[i]!)
      : [toEntry(unpack('DHT subkey', subkeys[i]!), values[i], times[i])];
  return { ...from, items: keys.map((key, i) => ({ key, entries: entriesAt(i) })) };
}

export const encodeStored = (stored: Stored): Uint8Array =>
  concat([...delimited(2, Uint8Array.from(stored.ok, Number)), ...sender(3, stored)]);

export function decodeStored(bytes: Uint8Array): Stored {
  const ok: number[] = [];
  const from = readFrom(
    'StoreResponse',
    bytes,
    3,
    (field) => field.number === 2 && field.repeated('uint32', ok, MAX_KEYS),
  );
  return { ...from, ok: ok.map(Boolean) };
}

import { randomBytes } from 'node:crypto';
import type { PeerId } from '@libp2p/interface';
import { peerIdFromMultihash } from '@libp2p/peer-id';
import PQueue from 'p-queue';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import * as wire from '../wire/dht.js';
import type { DhtId, Entry, FindResult, Store } from '../wire/dht.js';
import { MAX_UNARY_BYTES } from '../../swarm/wire/envelope.js';
import type { Host } from '../../swarm/net/host.js';
import { callUnary, serveUnary } from '../../swarm/net/unary.js';
import { type Contact, Contacts, nearest } from './contacts.js';
import { Records } from './store.js';

const CALL_TIMEOUT_MS = 5_000;
const MAX_CALLS = 32;
/** Each round comes at least one bit nearer, and in practice several. This ends a walk that peers lead on and on. */
const MAX_ROUNDS = 16;
/** With full dictionaries, the reply to this many still fits in an envelope. */
const KEYS_PER_FIND = 16;
const MAX_KEYS_ANSWERED = 256;
const REPLICAS = 5;

export const unixNow = (): number => Date.now() / 1000;

/** One key's part of a walk. */
interface Search {
  readonly key: DhtId;
  readonly named: Map<string, Contact>;
  readonly asked: Set<string>;
  readonly answered: Contact[];
}

function toPeer(multihash: Uint8Array): PeerId | undefined {
  const bytes = new Uint8Array(multihash);
  try {
    const peer = peerIdFromMultihash({ code: bytes[0]!, size: bytes[1]!, digest: bytes.subarray(2), bytes });
    return peer.type === 'url' ? undefined : peer;
  } catch {
    return undefined;
  }
}

/** hivemind's DHT. Until `serve` it is a client, which nobody lists and which holds no records. */
export class Dht {
  readonly #host: Host;
  readonly #signal: AbortSignal;
  readonly #id = wire.toId(randomBytes(wire.ID_BYTES));
  readonly #contacts = new Contacts(this.#id);
  readonly #records = new Records();
  readonly #calls = new PQueue({ concurrency: MAX_CALLS });
  #nodeId: DhtId | undefined;

  /** It owns no timer. Its calls end when `signal` fires, and its handlers go with the host. */
  constructor(host: Host, signal: AbortSignal) {
    this.#host = host;
    this.#signal = signal;
  }

  gauges(): Record<string, number> {
    return {
      dhtContacts: this.#contacts.size,
      dhtShunned: this.#contacts.shunned,
      dhtRecordBytes: this.#records.bytes,
      dhtCalls: this.#calls.size + this.#calls.pending,
    };
  }

  knows(peer: PeerId): boolean {
    return this.#contacts.has(peer);
  }

  expire(): void {
    this.#records.expire(unixNow());
  }

  async serve(): Promise<void> {
    const nodeId = (this.#nodeId = this.#id);
    await serveUnary(this.#host, wire.DHT_PING, async (request, { peer }) => {
      const ping = this.#hear(peer, wire.decodePing(request));
      const checks = ping.validate && ping.nodeId !== undefined;
      const available = checks && (await this.ping(peer).catch(noop)) === ping.nodeId;
      return wire.encodePong({ nodeId, time: unixNow(), available });
    });
    await serveUnary(this.#host, wire.DHT_FIND, (request, { peer }) => {
      const { keys } = this.#hear(peer, wire.decodeFind(request));
      const bytes = keys.reduce((sum, key) => sum + this.#records.bytesOf(key), 0);
      if (keys.length > MAX_KEYS_ANSWERED || bytes > MAX_UNARY_BYTES) {
        throw new SepalError('PAYLOAD_TOO_LARGE', `The answer for ${keys.length} keys is too large. Ask for fewer`);
      }
      return wire.encodeFound({ nodeId, results: keys.map((key) => this.#answer(key, peer)) });
    });
    await serveUnary(this.#host, wire.DHT_STORE, (request, { peer }) => {
      const { items } = this.#hear(peer, wire.decodeStore(request));
      return wire.encodeStored({ nodeId, ok: items.map((item) => this.#keep(item)) });
    });
  }

  /** Makes the two known to each other. Resolves to the peer's node id. */
  async ping(peer: PeerId): Promise<DhtId | undefined> {
    const request = wire.encodePing({ nodeId: this.#nodeId, validate: false });
    return (await this.#call(peer, wire.DHT_PING, request, wire.decodePong)).nodeId;
  }

  /** The nodes nearest to this one learn of it, which is how others' walks come to reach it. */
  async introduce(): Promise<void> {
    await this.#walk([this.#id], noop);
  }

  /** For each name, the latest entry of each subkey that any node holds. */
  async find(names: readonly string[]): Promise<Entry[][]> {
    const keys = names.map(wire.keyOf);
    const found = new Records();
    const merge = (key: DhtId, entries: readonly Entry[]): void =>
      entries.forEach((entry) => found.put(key, entry, unixNow()));
    await this.#walk(keys, merge);
    for (const key of keys) merge(key, this.#records.get(key, unixNow()));
    return keys.map((key) => found.get(key, unixNow()));
  }

  /** Here, and on the nearest nodes that answer. */
  async store(entries: ReadonlyMap<string, Entry>): Promise<void> {
    const items = Array.from(entries, ([name, entry]) => ({ key: wire.keyOf(name), entries: [entry] }));
    for (const item of items) this.#keep(item);
    const keys = items.map(({ key }) => key);
    const searches = await this.#walk(keys, noop);
    const holders = searches.map(({ key, answered }) => nearest(answered, key, REPLICAS));
    await this.#forEachPeer(items, holders, async ({ peer }, own) => {
      await this.#call(peer, wire.DHT_STORE, wire.encodeStore({ nodeId: this.#nodeId, items: own }), wire.decodeStored);
    });
  }

  #keep({ key, entries }: Store['items'][number]): boolean {
    return entries.map((entry) => this.#records.put(key, entry, unixNow())).every(Boolean);
  }

  #answer(key: DhtId, asker: PeerId): FindResult {
    const neighbours = this.#contacts
      .nearest(key, asker)
      .map(({ nodeId, peer }) => ({ nodeId, peerId: peer.toMultihash().bytes }));
    return { entries: this.#records.get(key, unixNow()), neighbours };
  }

  #hear<T extends { nodeId: DhtId | undefined }>(peer: PeerId, message: T): T {
    if (message.nodeId !== undefined) this.#contacts.hear({ nodeId: message.nodeId, peer }, performance.now());
    return message;
  }

  async #call<T extends { nodeId: DhtId | undefined }>(
    peer: PeerId,
    protocol: string,
    request: Uint8Array,
    decode: (reply: Uint8Array) => T,
  ): Promise<T> {
    try {
      const options = { timeoutMs: CALL_TIMEOUT_MS, signal: this.#signal };
      return this.#hear(peer, decode(await callUnary(this.#host, peer, protocol, request, options)));
    } catch (error) {
      this.#contacts.fail(peer, performance.now());
      throw error;
    }
  }

  /** Gives each peer, at once, all the things that list it. A peer that fails costs only its own part. */
  async #forEachPeer<T>(
    things: readonly T[],
    peersOf: readonly Contact[][],
    work: (contact: Contact, things: T[]) => Promise<void>,
  ): Promise<void> {
    const shares = new Map<string, [Contact, T[]]>();
    for (const [i, thing] of things.entries()) {
      for (const contact of peersOf[i]!) {
        const peerId = contact.peer.toString();
        if (!shares.has(peerId)) shares.set(peerId, [contact, []]);
        shares.get(peerId)![1].push(thing);
      }
    }
    await this.#calls.addAll(Array.from(shares.values(), (share) => () => work(...share).catch(noop)));
  }

  /** Asks ever nearer nodes, until the nearest that are known for each key have all been asked. */
  async #walk(keys: readonly DhtId[], found: (key: DhtId, entries: readonly Entry[]) => void): Promise<Search[]> {
    const searches = keys.map((key): Search => {
      const named = new Map(this.#contacts.nearest(key).map((contact) => [contact.peer.toString(), contact]));
      return { key, named, asked: new Set(), answered: [] };
    });
    for (let round = 0; round < MAX_ROUNDS && !this.#signal.aborted; round++) {
      const next = searches.map((search) => this.#nextToAsk(search));
      if (next.every(({ length }) => length === 0)) break;
      await this.#forEachPeer(searches, next, async (contact, own) => {
        while (own.length > 0) await this.#ask(contact, own.splice(0, KEYS_PER_FIND), found);
      });
    }
    return searches;
  }

  #nextToAsk({ key, named, asked }: Search): Contact[] {
    const usable = [...named.values()].filter(({ peer }) => !this.#contacts.isShunned(peer, performance.now()));
    const next = nearest(usable, key).filter(({ peer }) => !asked.has(peer.toString()));
    for (const { peer } of next) asked.add(peer.toString());
    return next;
  }

  async #ask(to: Contact, searches: Search[], found: (key: DhtId, entries: readonly Entry[]) => void): Promise<void> {
    const request = wire.encodeFind({ nodeId: this.#nodeId, keys: searches.map(({ key }) => key) });
    const { results } = await this.#call(to.peer, wire.DHT_FIND, request, wire.decodeFound);
    for (const [i, { key, named, answered }] of searches.slice(0, results.length).entries()) {
      answered.push(to);
      found(key, results[i]!.entries);
      for (const { nodeId, peerId } of nearest(results[i]!.neighbours, key)) {
        const peer = toPeer(peerId);
        if (peer && !peer.equals(this.#host.peerId)) named.set(peer.toString(), { nodeId, peer });
      }
    }
  }
}

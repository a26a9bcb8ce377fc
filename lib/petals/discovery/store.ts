import { MB } from '../../limits.js';
import type { DhtId, Entry } from '../wire/dht.js';
import { unpack } from '../../swarm/wire/msgpack.js';

/** A server's record is under a kilobyte. */
const MAX_ENTRY_BYTES = 16 * 1024;
/** So that a key's whole dictionary can always be read by a Sepal peer. */
const MAX_KEY_BYTES = 240 * 1024;
const MAX_BYTES = 32 * MB;
/** Only a later time replaces an entry, so one from the far future would stand for ever. Petals asks for 4 minutes. */
const MAX_LIFETIME_SECONDS = 3600;
/** Counted for each entry, so that the bytes bound their number too. */
const OVERHEAD_BYTES = 128;

interface Held {
  readonly entries: Map<string | null, Entry>;
  bytes: number;
}

const sizeOf = (entry: Entry | undefined): number =>
  entry ? OVERHEAD_BYTES + Buffer.byteLength(entry.subkey ?? '') + entry.value.length : 0;

/** One value that is not msgpack can stall a Python peer's look-up of the whole key. */
function isMsgpack(value: Uint8Array): boolean {
  try {
    unpack('value', value);
    return true;
  } catch {
    return false;
  }
}

/** DHT entries until they expire. It does no I/O, and times are Unix seconds. */
export class Records {
  bytes = 0;
  readonly #keys = new Map<DhtId, Held>();

  /** False if it has expired, is no later than the one that it would replace, or does not fit. */
  put(key: DhtId, entry: Entry, now: number): boolean {
    const held = this.#keys.get(key) ?? { entries: new Map<string | null, Entry>(), bytes: 0 };
    const old = held.entries.get(entry.subkey);
    if (entry.expiresAt <= Math.max(now, old?.expiresAt ?? 0) || entry.expiresAt > now + MAX_LIFETIME_SECONDS) {
      return false;
    }
    const more = sizeOf(entry) - sizeOf(old);
    if (sizeOf(entry) > MAX_ENTRY_BYTES || held.bytes + more > MAX_KEY_BYTES || this.bytes + more > MAX_BYTES) {
      return false;
    }
    if (!isMsgpack(entry.value)) return false;
    held.entries.set(entry.subkey, entry);
    held.bytes += more;
    this.bytes += more;
    this.#keys.set(key, held);
    return true;
  }

  /** A key's plain value or its dictionary's entries, whichever lasts longer. */
  get(key: DhtId, now: number): Entry[] {
    const live = [...(this.#keys.get(key)?.entries.values() ?? [])].filter(({ expiresAt }) => expiresAt > now);
    const plain = live.find(({ subkey }) => subkey === null);
    if (plain && live.every(({ expiresAt }) => expiresAt <= plain.expiresAt)) return [plain];
    return live.filter((entry) => entry !== plain);
  }

  bytesOf(key: DhtId): number {
    return this.#keys.get(key)?.bytes ?? 0;
  }

  expire(now: number): void {
    for (const [key, held] of this.#keys) {
      for (const entry of held.entries.values()) {
        if (entry.expiresAt > now) continue;
        held.entries.delete(entry.subkey);
        held.bytes -= sizeOf(entry);
        this.bytes -= sizeOf(entry);
      }
      if (held.entries.size === 0) this.#keys.delete(key);
    }
  }
}

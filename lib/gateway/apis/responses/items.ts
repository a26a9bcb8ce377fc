import type { ChatMessage } from '../../../model/index.js';
import { sum } from '../../../sum.js';
import { messageBytes } from '../../question.js';

interface Entry {
  readonly piece: ChatMessage;
  readonly bytes: number;
  readonly timer: NodeJS.Timeout;
}

interface Shelf {
  /** The one that was used longest ago first. */
  readonly entries: Map<string, Entry>;
  bytes: number;
}

/** What an entry takes beside its message: its id, its timer, and its place in the map. */
const ENTRY_BYTES = 512;

/** Output items of earlier responses, for `item_reference`. Each caller sees only its own. */
export class StoredItems {
  bytes = 0;
  readonly #maxBytes: number;
  readonly #keepMs: number;
  readonly #shelves = new Map<number, Shelf>();

  constructor(maxBytes: number, keepMs: number) {
    this.#maxBytes = maxBytes;
    this.#keepMs = keepMs;
  }

  get size(): number {
    return sum([...this.#shelves.values()].map(({ entries }) => entries.size));
  }

  add(caller: number, id: string, piece: ChatMessage): void {
    const shelf = this.#shelves.get(caller) ?? { entries: new Map<string, Entry>(), bytes: 0 };
    const bytes = ENTRY_BYTES + messageBytes(piece);
    if (bytes > this.#maxBytes) return;
    this.#shelves.set(caller, shelf);
    shelf.entries.set(id, { piece, bytes, timer: setTimeout(() => this.#drop(shelf, id), this.#keepMs) });
    shelf.bytes += bytes;
    this.bytes += bytes;
    while (this.bytes > this.#maxBytes) {
      // Whoever holds the most gives way, so that one caller cannot push out another's few items.
      const fullest = [...this.#shelves.values()].reduce((a, b) => (b.bytes > a.bytes ? b : a));
      this.#drop(fullest, fullest.entries.keys().next().value!);
    }
  }

  /** Each use keeps it for as long again. */
  get(caller: number, id: string): ChatMessage | undefined {
    const entries = this.#shelves.get(caller)?.entries;
    const entry = entries?.get(id);
    if (!entries || !entry) return undefined;
    entries.delete(id);
    entries.set(id, entry);
    entry.timer.refresh();
    return entry.piece;
  }

  clear(): void {
    for (const shelf of this.#shelves.values()) for (const id of shelf.entries.keys()) this.#drop(shelf, id);
  }

  #drop(shelf: Shelf, id: string): void {
    const { bytes, timer } = shelf.entries.get(id)!;
    clearTimeout(timer);
    shelf.entries.delete(id);
    shelf.bytes -= bytes;
    this.bytes -= bytes;
  }
}

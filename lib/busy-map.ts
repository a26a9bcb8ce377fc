/**
 * A Map for large values that come and go all the time.
 *
 * V8 replaces a Map's table as keys come and go, and each discarded table keeps its values and points to the next.
 * Once one is in the old generation, the whole chain looks alive until a full collection. So a plain Map would make
 * every young collection copy sessions that have long ended. Here a table holds only cells, which are emptied.
 */
export class BusyMap<Key, Value> {
  readonly #cells = new Map<Key, { value: Value | undefined }>();

  get size(): number {
    return this.#cells.size;
  }

  has(key: Key): boolean {
    return this.#cells.has(key);
  }

  get(key: Key): Value | undefined {
    return this.#cells.get(key)?.value;
  }

  set(key: Key, value: Value): void {
    this.#cells.set(key, { value });
  }

  delete(key: Key): boolean {
    const cell = this.#cells.get(key);
    if (cell) cell.value = undefined;
    return this.#cells.delete(key);
  }

  clear(): void {
    this.#cells.clear();
  }

  keys(): IterableIterator<Key> {
    return this.#cells.keys();
  }

  *values(): IterableIterator<Value> {
    for (const { value } of this.#cells.values()) yield value as Value;
  }
}

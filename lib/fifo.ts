interface Node<T> {
  readonly value: T;
  next: Node<T> | undefined;
}

/** A queue with constant-time ends that holds no memory while empty. Its owner bounds it. */
export class Fifo<T> {
  #first: Node<T> | undefined;
  #last: Node<T> | undefined;
  #size = 0;

  get size(): number {
    return this.#size;
  }

  push(value: T): void {
    const node = { value, next: undefined };
    if (this.#last) this.#last.next = node;
    else this.#first = node;
    this.#last = node;
    this.#size++;
  }

  peek(): T | undefined {
    return this.#first?.value;
  }

  shift(): T | undefined {
    const node = this.#first;
    if (!node) return undefined;
    this.#first = node.next;
    if (--this.#size === 0) this.#last = undefined;
    return node.value;
  }

  *[Symbol.iterator](): Iterator<T> {
    for (let node = this.#first; node; node = node.next) yield node.value;
  }

  clear(): void {
    this.#first = this.#last = undefined;
    this.#size = 0;
  }
}

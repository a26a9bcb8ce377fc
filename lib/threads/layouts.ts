// Cloning an object copies its keys too. So a link sends the keys of each sort of message once, and then only values.

/** What a link carries. A protocol is a union of such objects, told apart by `kind`. */
export interface Message {
  readonly kind: string;
}

/** A kind of message with its keys, in order. It travels with the first message that has it. */
interface Layout {
  readonly id: number;
  readonly kind: string;
  readonly keys: readonly string[];
}

type Fields = Record<string, unknown>;

/** Far more than a protocol has. At the limit the writer starts again, and its new ids replace the reader's. */
const MAX_LAYOUTS = 256;

/** Writes nothing, and returns false, if the message has other keys. One pass does both, because this is hot. */
function writeAs({ id, keys }: Layout, values: unknown[], message: Message, payload: unknown): boolean {
  const start = values.length;
  values.push(id);
  let count = 0;
  for (const key in message) {
    if (key !== keys[count++]) {
      count = -1;
      break;
    }
    if (key !== 'kind') values.push(key === 'payload' ? payload : (message as unknown as Fields)[key]);
  }
  if (count !== keys.length) values.length = start;
  return count === keys.length;
}

/** Flattens messages into an array: for each, the id of its layout and then its values. */
export class MessageWriter {
  /** A kind has several layouts if it has optional fields. */
  readonly #byKind = new Map<string, Layout[]>();
  /** Messages tend to come in runs of one kind, so this is tried first. */
  #last: Layout | undefined;
  #count = 0;

  /** `payload` is written in place of the field of that name. */
  write(values: unknown[], message: Message, payload: unknown): void {
    if (this.#last?.kind === message.kind && writeAs(this.#last, values, message, payload)) return;
    for (const layout of this.#byKind.get(message.kind) ?? []) {
      if (writeAs(layout, values, message, payload)) return void (this.#last = layout);
    }
    const start = values.length;
    const layout = this.#define(message);
    writeAs(layout, values, message, payload);
    values[start] = this.#last = layout; // In place of its id, the first time.
  }

  /** Must be called if written values never reach the reader, because they may have held a layout. */
  forget(): void {
    this.#byKind.clear();
    this.#last = undefined;
    this.#count = 0;
  }

  #define(message: Message): Layout {
    if (this.#count === MAX_LAYOUTS) this.forget();
    const layout = { id: this.#count++, kind: message.kind, keys: [] as string[] };
    for (const key in message) layout.keys.push(key);
    this.#byKind.set(layout.kind, [...(this.#byKind.get(layout.kind) ?? []), layout]);
    return layout;
  }
}

/** Rebuilds the messages of one MessageWriter. It must be given all that the writer wrote, in order. */
export class MessageReader {
  readonly #layouts: Layout[] = [];

  /** Fills `message` from the values at `at`, and returns where the next starts. `unpack` restores its payload. */
  read(values: readonly unknown[], at: number, message: Fields, unpack: (written: unknown) => unknown): number {
    const head = values[at++] as number | Layout;
    const { kind, keys } = typeof head === 'number' ? this.#layouts[head]! : this.#learn(head);
    message.kind = kind;
    for (const key of keys) message[key] = key === 'payload' ? unpack(values[at++]) : values[at++];
    return at;
  }

  #learn({ id, kind, keys }: Layout): Layout {
    return (this.#layouts[id] = { id, kind: intern(kind), keys: keys.filter((key) => key !== 'kind').map(intern) });
  }
}

/** V8 keeps one copy of a string that has been a key, and compares such strings by address. */
const intern = (text: string): string => Object.keys({ [text]: 0 })[0]!;

import { type MessagePort, receiveMessageOnPort, type Transferable } from 'node:worker_threads';
import { messageOf } from '../errors.js';
import { Fifo } from '../fifo.js';
import { pendingPause } from '../threads/breathe.js';
import { Credit } from '../threads/credit.js';
import { die, unreadable } from '../threads/fatal.js';
import { type LinkEnd, needsCloning, ownedBuffer, type Payload } from '../threads/link.js';

type Primitive = number | string | boolean | undefined;

/** What a link carries. A protocol is a union of such tuples, told apart by `kind`. */
export type LinkEvent = [kind: number, a: Primitive, b: Primitive, value: unknown, payload: Payload | undefined];

/** An event as it arrives: the payload is a view of a buffer that nothing else uses. */
export type Received<Event> = { [I in keyof Event]: Event[I] extends Payload ? Uint8Array : Event[I] };

type Batch = [fields: unknown[], pack: ArrayBuffer | undefined, chargedEntries: number, chargedBytes: number];

/** A string is the last message of a side that has lost one, and says why. */
type Message = Batch | string;

const FIELDS = 5;
/** Above this, moving a payload's own buffer is cheaper than copying it in and out of a pack. */
const MAX_PACKED_BYTES = 16 * 1024;
/** Small enough that a burst is read while it is still being written, and that malloc maps no pages for it. */
const MAX_PACK_BYTES = 120 * 1024;
const MAX_BATCH_EVENTS = 256;
const NO_PACK = new Uint8Array();

/** A copy, unless it is the whole pack, so that a payload that is kept never pins, or shows, its neighbours. */
const takeOut = (pack: Uint8Array, start: number, end: number): Uint8Array =>
  end - start === pack.length && end > 0 ? pack : pack.slice(start, end);

/**
 * A MessagePort with packing and credit. Events keep their order. Those sent in one run of code travel as one
 * message, which leaves in a microtask, so a lone event never waits for company.
 *
 * `send` never refuses. Events that nothing else bounds ask `hasRoom` and go with `sendCharged`.
 *
 * A lost message ends the link and the worker at one end of it. Nobody knows whose events it held, and a death is
 * what every owner of a link recovers from.
 */
export class Link<Out extends LinkEvent, In extends LinkEvent> {
  readonly #port: MessagePort;
  readonly #outgoing: Credit;
  readonly #incoming: Credit;
  readonly #onEvent: (...event: LinkEvent) => void;
  readonly #onClose: (() => void) | undefined;
  /** Callbacks that wait for room, oldest first, with the bytes that each needs. */
  readonly #waiters = new Map<() => void, number>();
  /** Taken from the port during a pause. Their credit has not been given back, so the link's bound covers them. */
  readonly #unread = new Fifo<Message>();
  #fields: unknown[] = [];
  #transfer: Transferable[] = [];
  #pack = NO_PACK;
  #packBytes = 0;
  #lastPackBytes = 0;
  #chargedEntries = 0;
  #chargedBytes = 0;
  #scheduled = false;
  #receiving = false;
  #waking = false;
  #closed = false;

  /** Owns the end from here on. `onClose` is for the other side closing or dying, after its last event. */
  constructor(end: LinkEnd, onEvent: (...event: Received<In>) => void, onClose?: () => void) {
    this.#port = end.port;
    this.#outgoing = new Credit(end.cells, end.side * Credit.CELLS, end.bound);
    this.#incoming = new Credit(end.cells, (1 - end.side) * Credit.CELLS, end.bound);
    this.#onEvent = onEvent as unknown as (...event: LinkEvent) => void;
    this.#onClose = onClose;
    this.#port.on('message', (batch) => {
      // A port goes on for up to 1,000 messages, which would fill the queues of loops that only wait for their turn.
      const pause = pendingPause();
      this.#unread.push(batch);
      if (pause) void pause.then(this.#readUnread);
      else this.#readUnread();
    });
    this.#port.on('messageerror', (error) => {
      this.#readUnread();
      this.#lose(error);
    });
    this.#port.once('close', () => {
      this.#readUnread();
      if (this.#closed) return;
      this.#release();
      this.#onClose?.();
    });
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Charged events that the other side has not read yet. */
  get entries(): number {
    return this.#outgoing.entries;
  }

  get bytes(): number {
    return this.#outgoing.bytes;
  }

  /** An object `value` is posted at once: later changes cannot reach it, and a failure to clone throws here. */
  send(...event: Out): void;
  send(kind: number, a: Primitive, b: Primitive, value: unknown, payload: Payload | undefined): void {
    this.#add(-1, needsCloning(value), kind, a, b, value, payload);
  }

  /** As `send`, and counts `bytes` against the link until it is read. Only after `hasRoom`. */
  sendCharged(bytes: number, ...event: Out): void;
  sendCharged(bytes: number, kind: number, a: Primitive, b: Primitive, value: unknown, payload?: Payload): void {
    this.#add(bytes, needsCloning(value), kind, a, b, value, payload);
  }

  /** As `send`, for a value that is sure to clone and that nobody will change. It travels with other events. */
  sendPacked(...event: Out): void;
  sendPacked(kind: number, a: Primitive, b: Primitive, value: unknown, payload: Payload | undefined): void {
    this.#add(-1, false, kind, a, b, value, payload);
  }

  sendPackedCharged(bytes: number, ...event: Out): void;
  sendPackedCharged(bytes: number, kind: number, a: Primitive, b: Primitive, value: unknown, payload?: Payload): void {
    this.#add(bytes, false, kind, a, b, value, payload);
  }

  /** As `send`, for a value that holds ports or buffers to move. */
  sendMoving(transfer: Transferable[], ...event: Out): void {
    this.flush();
    if (!this.#closed) this.#transfer.push(...transfer);
    this.send(...event);
  }

  /** False while others wait, so that small events cannot starve a large one. */
  hasRoom(bytes: number): boolean {
    return (this.#waiters.size === 0 || this.#waking) && this.#outgoing.fits(bytes);
  }

  /** Calls back once, later, when `hasRoom(bytes)` holds. Never after the link has closed. */
  whenRoom(bytes: number, callback: () => void): void {
    if (this.#closed) return;
    this.#waiters.set(callback, bytes);
    if (this.#waiters.size === 1 && !this.#waking) queueMicrotask(() => this.#wake());
  }

  stopWaiting(callback: () => void): void {
    // The next in line may need less.
    if (this.#waiters.delete(callback) && this.#waiters.size > 0) queueMicrotask(() => this.#wake());
  }

  flush(): void {
    try {
      this.#post();
    } catch (error) {
      this.#lose(error);
    }
  }

  /** Reads what has arrived without waiting for the event loop. */
  drain(): void {
    if (this.#receiving) return;
    this.#readUnread();
    for (let message; !this.#closed && (message = this.#take()) !== undefined;) this.#receive(message);
  }

  /** What was sent still arrives; what was not read is dropped. */
  close(): void {
    this.flush();
    this.#release();
    this.#port.close();
  }

  #post(): void {
    if (this.#fields.length === 0) return;
    const pack = this.#pack === NO_PACK ? undefined : (this.#pack.buffer as ArrayBuffer);
    const batch: Batch = [this.#fields, pack, this.#chargedEntries, this.#chargedBytes];
    const transfer = this.#transfer;
    if (pack) {
      transfer.push(pack);
      this.#lastPackBytes = this.#packBytes;
    }
    this.#reset();
    try {
      this.#port.postMessage(batch, transfer);
    } catch (error) {
      this.#outgoing.give(batch[2], batch[3]);
      throw error;
    }
  }

  #take(): Message | undefined {
    try {
      return receiveMessageOnPort(this.#port)?.message as Message | undefined;
    } catch (error) {
      return void this.#lose(error);
    }
  }

  #lose(cause: unknown): void {
    if (this.#closed) return;
    die(unreadable(cause));
    // This is the main thread, so the other side must go. Later events would hide the gap, and are not read.
    this.#port.postMessage(messageOf(cause) satisfies Message);
    this.#release();
    this.#port.close();
    this.#onClose?.();
  }

  #add(
    charge: number,
    cloned: boolean,
    kind: number,
    a: Primitive,
    b: Primitive,
    value: unknown,
    payload?: Payload,
  ): void {
    if (this.#closed) return;
    if (cloned) this.flush();
    const stored = payload && this.#store(payload);
    this.#fields.push(kind, a, b, value, stored);
    if (charge >= 0 && this.#outgoing.take(charge)) {
      this.#chargedEntries++;
      this.#chargedBytes += charge;
    }
    if (cloned) this.#post();
    else if (this.#fields.length >= FIELDS * MAX_BATCH_EVENTS) this.flush();
    else if (!this.#scheduled) {
      this.#scheduled = true;
      void Promise.resolve().then(this.#flushScheduled);
    }
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false;
    this.flush();
  };

  /** Returns the payload's length if it went into the pack, or else a buffer that travels beside it. */
  #store(payload: Payload): number | ArrayBuffer {
    const length = payload.byteLength;
    if (length > MAX_PACKED_BYTES) {
      const buffer = ownedBuffer(payload);
      this.#transfer.push(buffer);
      return buffer;
    }
    if (this.#packBytes + length > MAX_PACK_BYTES) this.flush();
    const needed = this.#packBytes + length;
    if (needed > this.#pack.length) {
      // Not zeroed, because only what is written is ever read. The last pack's size is the best guess at this one's.
      const guess = Math.max(needed, 2 * this.#packBytes, this.#lastPackBytes);
      const pack = Buffer.allocUnsafeSlow(Math.min(guess, MAX_PACK_BYTES));
      pack.set(this.#pack);
      this.#pack = pack;
    }
    this.#pack.set(payload instanceof ArrayBuffer ? new Uint8Array(payload) : payload, this.#packBytes);
    this.#packBytes = needed;
    return length;
  }

  readonly #readUnread = (): void => {
    for (let message; (message = this.#unread.shift()) !== undefined;) this.#receive(message);
  };

  #receive(message: Message): void {
    if (typeof message === 'string') return this.#lose(message);
    const [fields, buffer, chargedEntries, chargedBytes] = message;
    const pack = buffer ? new Uint8Array(buffer) : NO_PACK;
    this.#receiving = true;
    for (let i = 0, at = 0; i < fields.length && !this.#closed; i += FIELDS) {
      const stored = fields[i + 4] as number | ArrayBuffer | undefined;
      const payload = typeof stored === 'number' ? takeOut(pack, at, (at += stored)) : stored && new Uint8Array(stored);
      this.#onEvent(
        fields[i] as number,
        fields[i + 1] as Primitive,
        fields[i + 2] as Primitive,
        fields[i + 3],
        payload,
      );
    }
    this.#receiving = false;
    if (this.#closed) return;
    // Any message makes the other side look at its room again.
    if (chargedEntries > 0 && this.#incoming.give(chargedEntries, chargedBytes)) {
      this.#port.postMessage([[], undefined, 0, 0] satisfies Batch);
    }
    if (this.#waiters.size > 0) this.#wake();
  }

  #wake(): void {
    this.#waking = true;
    for (const [callback, bytes] of this.#waiters) {
      if (!this.#outgoing.fitsOrWait(bytes)) break;
      this.#waiters.delete(callback);
      callback();
    }
    this.#waking = false;
  }

  #reset(): void {
    this.#fields = [];
    this.#transfer = [];
    this.#pack = NO_PACK;
    this.#packBytes = this.#chargedEntries = this.#chargedBytes = 0;
  }

  #release(): void {
    this.#closed = true;
    this.#waiters.clear();
    this.#unread.clear();
    this.#reset();
  }
}

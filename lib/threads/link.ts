import { MessageChannel, type MessagePort, receiveMessageOnPort, type Transferable } from 'node:worker_threads';
import { messageOf } from '../errors.js';
import { Fifo } from '../fifo.js';
import { pendingPause } from './yield.js';
import { type Bound, Credit } from './credit.js';
import { die, unreadable } from './fatal.js';
import { type Message, MessageReader, MessageWriter } from './layouts.js';
import { owned, type Parcel, type Payload } from './payload.js';

/** A message as it arrives: bytes in its `payload` are a view of a buffer that nothing else uses. */
export type Received<Sent> = {
  [Key in keyof Sent]: Key extends 'payload' ? Uint8Array | Extract<Sent[Key], Parcel | undefined> : Sent[Key];
};

/** One end of a link, as it travels to its thread. `port` goes in the transfer list. */
export interface LinkEnd {
  readonly port: MessagePort;
  readonly cells: Int32Array;
  readonly side: 0 | 1;
  readonly bound: Bound;
}

/** Messages that cross the port together. `pack` holds their small payloads, end to end. */
type Batch = [values: unknown[], pack: ArrayBuffer | undefined, chargedEntries: number, chargedBytes: number];

/** A string is the last thing that a side posts after it has lost a batch, and says why. */
type Posted = Batch | string;

/** A payload in a batch: its length in the pack, a buffer that travels beside the pack, or a parcel's fields. */
type Stored = number | ArrayBuffer | [value: unknown, bytes: number];

/** Above this, moving a payload's own buffer is cheaper than copying it in and out of a pack. */
const MAX_PACKED_BYTES = 16 * 1024;
/** Small enough that a burst is read while it is still being written, and that malloc maps no pages for it. */
const MAX_PACK_BYTES = 120 * 1024;
const MAX_BATCH_MESSAGES = 256;
const UNCHARGED = -1;
const NO_PACK = new Uint8Array();

/** Whether sending the value can fail, or a later change to it could be seen. */
export const needsCloning = (value: unknown): boolean =>
  typeof value === 'object' || typeof value === 'function' || typeof value === 'symbol';

function hasFieldToClone(message: Message): boolean {
  for (const key in message) if (key !== 'payload' && needsCloning(message[key as keyof Message])) return true;
  return false;
}

/** Copies, unless the payload is the whole pack. A view would keep the other payloads alive, and expose them. */
const takeOut = (pack: Uint8Array, start: number, end: number): Uint8Array =>
  end - start === pack.length && end > 0 ? pack : pack.slice(start, end);

export function createLink(bound: Bound): [LinkEnd, LinkEnd] {
  const { port1, port2 } = new MessageChannel();
  const cells = new Int32Array(new SharedArrayBuffer(2 * Credit.CELLS * 4));
  return [
    { port: port1, cells, side: 0, bound },
    { port: port2, cells, side: 1, bound },
  ];
}

/**
 * A MessagePort with batching and backpressure. Messages keep their order. Those sent in one synchronous run of code
 * cross the port as one batch, which leaves in a microtask, so no message waits for a later one.
 *
 * A message is a plain object with a string `kind`. A field named `payload` must hold a Payload, or undefined.
 *
 * `send` never refuses. For messages whose number nothing else limits, ask `hasRoom` and use `sendCharged`.
 *
 * If a batch cannot be posted or read, the link closes and the worker at one end of it dies. Nobody knows which
 * messages were lost, and every owner of a link already recovers from a dead thread.
 */
export class Link<Out extends Message, In extends Message> {
  readonly #port: MessagePort;
  readonly #outgoing: Credit;
  readonly #incoming: Credit;
  readonly #onMessage: (message: Received<In>) => void;
  readonly #onClose: (() => void) | undefined;
  readonly #writer = new MessageWriter();
  readonly #reader = new MessageReader();
  /** Callbacks that wait for room, oldest first, with the bytes that each needs. */
  readonly #waiters = new Map<() => void, number>();
  /** Taken from the port during a pause. Their credit has not been given back, so the link's bound covers them. */
  readonly #unread = new Fifo<Posted>();
  #values: unknown[] = [];
  #messages = 0;
  /** Since the port's last event. */
  #messagesRead = 0;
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

  /** Owns the end from here on. `onClose` is for the other side closing or dying, after its last message. */
  constructor(end: LinkEnd, onMessage: (message: Received<In>) => void, onClose?: () => void) {
    this.#port = end.port;
    this.#outgoing = new Credit(end.cells, end.side * Credit.CELLS, end.bound);
    this.#incoming = new Credit(end.cells, (1 - end.side) * Credit.CELLS, end.bound);
    this.#onMessage = onMessage;
    this.#onClose = onClose;
    this.#port.on('message', (batch) => {
      // Node delivers up to 1,000 batches in a row. While loops are paused in `yieldIfDue`, that would fill their queues.
      const pause = pendingPause();
      this.#unread.push(batch);
      if (pause) void pause.then(this.#readUnread);
      else this.#readSeveral();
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

  /** Charged messages that the other side has not read yet. */
  get entries(): number {
    return this.#outgoing.entries;
  }

  get bytes(): number {
    return this.#outgoing.bytes;
  }

  /** A message with an object in a field is posted at once: later changes cannot reach it, and a failed clone throws. */
  send(message: Out): void {
    this.#add(message, UNCHARGED, hasFieldToClone(message));
  }

  /** As `send`, and counts `bytes` against the link until it is read. Only after `hasRoom`. */
  sendCharged(bytes: number, message: Out): void {
    this.#add(message, bytes, hasFieldToClone(message));
  }

  /** As `send`, for fields that are sure to clone and that nobody will change. It waits for the rest of its batch. */
  sendPacked(message: Out): void {
    this.#add(message, UNCHARGED, false);
  }

  sendPackedCharged(bytes: number, message: Out): void {
    this.#add(message, bytes, false);
  }

  /** As `send`, for a message that holds ports or buffers to move. */
  sendMoving(transfer: readonly Transferable[], message: Out): void {
    this.flush();
    if (!this.#closed) this.#transfer.push(...transfer);
    this.send(message);
  }

  /** False while others wait, so that small messages cannot starve a large one. */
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
    while (this.#readNext());
  }

  /** What was sent still arrives; what was not read is dropped. */
  close(): void {
    this.flush();
    this.#release();
    this.#port.close();
  }

  #post(): void {
    if (this.#messages === 0) return;
    const pack = this.#pack === NO_PACK ? undefined : (this.#pack.buffer as ArrayBuffer);
    const batch: Batch = [this.#values, pack, this.#chargedEntries, this.#chargedBytes];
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
      this.#writer.forget();
      throw error;
    }
  }

  /** Small batches that wait in the port are read as if they were one, so that the answers leave as one batch too. */
  #readSeveral(): void {
    this.#messagesRead = 0;
    this.#readUnread();
    while (this.#messagesRead < MAX_BATCH_MESSAGES && !pendingPause() && this.#readNext());
  }

  /** False if the port has no batch. */
  #readNext(): boolean {
    const posted = this.#closed ? undefined : this.#take();
    if (posted !== undefined) this.#receive(posted);
    return posted !== undefined;
  }

  #take(): Posted | undefined {
    try {
      return receiveMessageOnPort(this.#port)?.message as Posted | undefined;
    } catch (error) {
      return void this.#lose(error);
    }
  }

  #lose(cause: unknown): void {
    if (this.#closed) return;
    die(unreadable(cause));
    // `die` returns only on the main thread, so the other side must die. Later messages would hide the gap: read none.
    this.#port.postMessage(messageOf(cause) satisfies Posted);
    this.#release();
    this.#port.close();
    this.#onClose?.();
  }

  #add(message: Message & { readonly payload?: Payload }, charge: number, postNow: boolean): void {
    if (this.#closed) return;
    if (postNow) this.flush(); // So that a failed clone loses only this message.
    const { payload } = message;
    const stored = payload && this.#store(payload);
    this.#writer.write(this.#values, message, stored);
    this.#messages++;
    if (charge !== UNCHARGED && this.#outgoing.take(charge)) {
      this.#chargedEntries++;
      this.#chargedBytes += charge;
    }
    if (postNow) this.#post();
    else if (this.#messages >= MAX_BATCH_MESSAGES) this.flush();
    else if (!this.#scheduled) {
      this.#scheduled = true;
      void Promise.resolve().then(this.#flushScheduled);
    }
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false;
    this.flush();
  };

  #store(payload: Payload): Stored {
    const length = payload.byteLength;
    if (!ArrayBuffer.isView(payload) && 'value' in payload) return [payload.value, length];
    if (length > MAX_PACKED_BYTES) {
      const buffer = owned(payload) as ArrayBuffer;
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
    for (let posted; (posted = this.#unread.shift()) !== undefined;) this.#receive(posted);
  };

  #receive(posted: Posted): void {
    if (typeof posted === 'string') return this.#lose(posted);
    const [values, buffer, chargedEntries, chargedBytes] = posted;
    const pack = buffer ? new Uint8Array(buffer) : NO_PACK;
    let packAt = 0;
    const unpack = (stored: unknown): unknown => {
      if (typeof stored === 'number') return takeOut(pack, packAt, (packAt += stored));
      if (Array.isArray(stored)) return { value: stored[0], byteLength: stored[1] } satisfies Parcel;
      return stored && new Uint8Array(stored as ArrayBuffer);
    };
    this.#receiving = true;
    for (let at = 0; at < values.length && !this.#closed;) {
      const message = {};
      this.#messagesRead++;
      at = this.#reader.read(values, at, message, unpack);
      this.#onMessage(message as Received<In>);
    }
    this.#receiving = false;
    if (this.#closed) return;
    // Any batch, even an empty one, makes the other side look at its room again.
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
    this.#values = [];
    this.#transfer = [];
    this.#pack = NO_PACK;
    this.#messages = this.#packBytes = this.#chargedEntries = this.#chargedBytes = 0;
  }

  #release(): void {
    this.#closed = true;
    this.#waiters.clear();
    this.#unread.clear();
    this.#reset();
  }
}

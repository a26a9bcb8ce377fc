import { isMap, isNativeError, isSet } from 'node:util/types';
import { Deserializer, Serializer } from 'node:v8';
import type { Endpoint } from 'comlink';
import type { ErrorCode } from '../../errors.js';
import type { Packed, PackedError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import type { Usage } from '../processor/meter.js';
import type { ModuleStart } from '../processor/module.js';
import type { ProcessorTask } from '../processor/task.js';
import type { TaskRequest } from '../protocol.js';
import type { PackedAnswer } from '../../threads/broadcast.js';
import type { ProcessorSample, ProcessorSession } from '../types.js';

// A child process has two threads. Its worker runs the module, and its main thread is always free to hear the parent.
// A `slot` here is one of the child's own table.

export type ToChild =
  | { kind: 'start'; slots: number; maxHeapMb: number }
  | { kind: 'control'; bytes: Uint8Array }
  /** These slots have new tasks. */
  | { kind: 'clear'; slots: number[] }
  | { kind: 'cancel'; slot: number }
  | { kind: 'room'; slot: number; parts: number; bytes: number };

export type ToWorker = Extract<ToChild, { kind: 'control' }> | { kind: 'changed'; slot: number };

export type FromChild =
  | { kind: 'control'; bytes: Uint8Array }
  | { kind: 'part'; slot: number; part: Uint8Array; bytes: number }
  | { kind: 'tooLarge' }
  | { kind: 'died'; thrown: Packed };

/** A task's place in a call. The child keeps a suspended task, so only the first slice has an input. */
export interface CallEntry extends Pick<ProcessorTask, 'cost' | 'sliceCost' | 'slice'> {
  readonly request: Omit<TaskRequest, 'input'>;
  readonly session: ProcessorSession;
  readonly input: Uint8Array | undefined;
}

export interface CallResult {
  readonly tasks: (Pick<ProcessorTask, 'remainingCost' | 'doneCost' | 'error'> & { output: Uint8Array | undefined })[];
  readonly thrown: PackedError | undefined;
  readonly usage: Usage | undefined;
}

/** What comlink exposes. */
export interface ChildControl {
  /** Resolves to whether the module keeps state. */
  load(start: ModuleStart, window: Bound): Promise<boolean>;
  predict(entries: CallEntry[]): Promise<CallResult>;
  release(session: number, reason: ErrorCode): Promise<void>;
  discard(slot: number): Promise<void>;
  sample(): Promise<Required<ProcessorSample> | undefined>;
  broadcast(value: unknown): Promise<PackedAnswer>;
  teardown(): Promise<void>;
}

/** Whether a task is needed after its call: for its next slice, or for `discard`. */
export const isKept = (task: ProcessorTask, hasThrown: boolean): boolean =>
  !task.error && (task.remainingCost !== undefined || (hasThrown && task.slice > 0));

/** Node 20's serializer refuses a Blob, but Node 24's writes an empty object, and the bytes would be lost. */
function refuseBlobs(value: unknown): void {
  const objects = new Set<object>();
  const add = (item: unknown): void => {
    if (typeof item === 'object' && item !== null && !ArrayBuffer.isView(item)) objects.add(item);
  };
  add(value);
  // The loop also visits what it adds.
  for (const object of objects) {
    if (object instanceof Blob) throw new TypeError('A Blob cannot cross to another process');
    if (isNativeError(object)) add(object.cause);
    else for (const item of isMap(object) || isSet(object) ? object : Object.values(object)) add(item);
  }
}

/** As `structuredClone` would write it. `v8.serialize` would give each typed array a share of one large buffer. */
export function serialize(value: unknown): Uint8Array {
  refuseBlobs(value);
  const serializer = new Serializer();
  serializer.writeHeader();
  serializer.writeValue(value);
  return serializer.releaseBuffer();
}

export function deserialize(bytes: Uint8Array): unknown {
  const deserializer = new Deserializer(bytes);
  deserializer.readHeader();
  return deserializer.readValue();
}

/** comlink's end of the `control` messages. */
export class ControlEndpoint extends EventTarget implements Endpoint {
  readonly #send: (message: { kind: 'control'; bytes: Uint8Array }) => void;

  constructor(send: (message: { kind: 'control'; bytes: Uint8Array }) => void) {
    super();
    this.#send = send;
  }

  postMessage(message: unknown): void {
    this.#send({ kind: 'control', bytes: serialize(message) });
  }

  receive(bytes: Uint8Array): void {
    this.dispatchEvent(new MessageEvent('message', { data: deserialize(bytes) }));
  }
}

import { isSharedArrayBuffer, isUint8Array } from 'node:util/types';
import { invalid, SepalError } from '../errors.js';
import { checkOptions, MAX_ID_LENGTH } from '../limits.js';
import type { StepId } from './mesh/events.js';
import type { Content, Payload } from '../threads/payload.js';
import { notCloneable, toParcel } from '../threads/sendable.js';
import type { PoolSettings } from './options.js';
import type { SendOptions } from './types.js';

export function checkId(name: string, id: unknown): string {
  if (typeof id === 'string' && id !== '' && id.length <= MAX_ID_LENGTH) return id;
  throw invalid(name, `a string of 1 to ${MAX_ID_LENGTH} characters`, id);
}

export function checkStepId(id: unknown): StepId | undefined {
  if (id === undefined || (Number.isSafeInteger(id) && (id as number) >= 0)) return id as number | undefined;
  if (typeof id === 'string') return checkId('stepId', id);
  throw invalid('stepId', 'an integer from 0, or a string', id);
}

const SEND_OPTIONS = ['stepId', 'transfer'];

export function stepIdOf(options: SendOptions | undefined): StepId | undefined {
  checkOptions(options, SEND_OPTIONS);
  return checkStepId(options?.stepId);
}

function checkSize(name: string, bytes: number, maxPayloadBytes: number): void {
  if (bytes <= maxPayloadBytes) return;
  throw new SepalError('PAYLOAD_TOO_LARGE', `${name} of ${bytes} bytes is over maxPayloadBytes (${maxPayloadBytes})`);
}

/** Checks a step or a reply. Bytes are not copied yet. */
export const toContent = (name: string, message: unknown, { messages, maxPayloadBytes }: PoolSettings): Content =>
  messages === 'values' ? toParcel(name, message, maxPayloadBytes) : toBytes(name, message, maxPayloadBytes);

/** The step or reply as the user's code gets it. */
export const messageIn = (content: Content): unknown => (ArrayBuffer.isView(content) ? content : content.value);

function toBytes(name: string, payload: unknown, maxPayloadBytes: number): Uint8Array {
  const bytes = typeof payload === 'string' ? Buffer.from(payload) : payload;
  if (!isUint8Array(bytes)) {
    const { message } = invalid(name, 'a Uint8Array or a string', payload);
    throw new SepalError('INVALID_ARGUMENT', `${message}. For other values, start the pool with messages: 'values'`);
  }
  checkSize(name, bytes.byteLength, maxPayloadBytes);
  // A detached view reads as empty, and throws only when it is copied.
  if (bytes.byteLength === 0) {
    try {
      return new Uint8Array(bytes);
    } catch {
      throw new SepalError('INVALID_ARGUMENT', `${name} has already been transferred: its buffer is detached`);
    }
  }
  return bytes;
}

/** With `transfer`, detaches the buffer, unless it is shared or holds more than these bytes. */
export function toPayload(bytes: Content, transfer: boolean | undefined): Payload {
  if (!transfer || !ArrayBuffer.isView(bytes)) return bytes;
  const { buffer } = bytes;
  if (bytes.byteLength !== buffer.byteLength || isSharedArrayBuffer(buffer)) return bytes;
  try {
    return structuredClone(buffer, { transfer: [buffer] });
  } catch (error) {
    throw notCloneable('The payload', error);
  }
}

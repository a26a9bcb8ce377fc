// A tensor's bytes, as libllama wants them: read, checked and, where the types differ, converted.
import { open } from 'node:fs/promises';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { unreadable } from '../checkpoint/files.js';
import type { StoredTensor, Tensor } from '../gguf/types.js';
import type { Place } from '../hub/spans.js';
import { abortedError } from '../options.js';
import { ggml, widen } from './ggml.js';

/** Between two reads. They bound both the scratch memory and the pause of the event loop. */
const CONVERTED_VALUES = 512 * 1024;
const COPIED_BYTES = 2 * 1024 * 1024;

export const truncated = (path: string, name: string): SepalError =>
  new SepalError('BAD_CHECKPOINT', `${path} ends in the middle of ${name}`);

/** Damage that would give garbage without an error. A norm of zeros is what a download leaves that was never filled in. */
function check({ name, type, bytes }: StoredTensor, path: string, chunk: Uint8Array): void {
  const damaged = (how: string): SepalError =>
    new SepalError('BAD_CHECKPOINT', `${path} is damaged: "${name}" ${how}. Delete it, and fetch it again`);
  if (!ggml.validate_row_data(type, chunk, chunk.length)) throw damaged('holds NaN or infinity');
  if (chunk.length === bytes && name.endsWith('norm.weight') && !chunk.some(Boolean)) throw damaged('is all zeros');
}

/** One loader's buffers. Each chunk is valid only until the next is asked for. */
export class TensorReader {
  readonly #signal: AbortSignal | undefined;
  readonly #buffers = new Map<string, ArrayBuffer>();

  constructor(signal: AbortSignal | undefined) {
    this.#signal = signal;
  }

  /** The bytes as they are stored, a whole number of `unitBytes` at a time. */
  async *copy(
    stored: StoredTensor,
    { path, offset }: Place,
    unitBytes: number,
    chunkBytes = COPIED_BYTES,
  ): AsyncIterable<Uint8Array> {
    const step = unitBytes * Math.ceil(chunkBytes / unitBytes);
    await using file = await open(path).catch((error: unknown) => Promise.reject(unreadable(path, error)));
    const read = (index: number): Promise<Uint8Array> => {
      const length = Math.min(step, stored.bytes - index * step);
      const chunk = new Uint8Array(this.#buffer(`stored ${index % 2}`, length), 0, length);
      const reading = file.read(chunk, 0, length, offset + index * step).then(
        ({ bytesRead }) => (bytesRead < length ? Promise.reject(truncated(path, stored.name)) : chunk),
        (error: unknown) => Promise.reject(unreadable(path, error)),
      );
      reading.catch(noop); // The caller may stop before it is awaited.
      return reading;
    };
    // Each chunk is read while the one before it is used.
    for (let index = 0, next = read(0); index * step < stored.bytes; index++) {
      if (this.#signal?.aborted) throw abortedError('Loading the model', this.#signal);
      const chunk = await next;
      if ((index + 1) * step < stored.bytes) next = read(index + 1);
      check(stored, path, chunk);
      yield chunk;
    }
  }

  async *convert({ type, shape, stored }: Tensor, place: Place): AsyncIterable<Uint8Array> {
    const { type: from, rows = { period: 1, picks: [0] }, scale = 1 } = stored!;
    // A bias is a column, and is put in the order of its matrix's rows.
    const columns = shape.length > 1 ? shape[0]! : 1;
    const unitValues = rows.period * columns;
    const unitBytes = ggml.row_size(from, unitValues);
    const floats = (name: string, length: number): Float32Array =>
      new Float32Array(this.#buffer(name, 4 * length), 0, length);
    for await (const chunk of this.copy(stored!, place, unitBytes, (CONVERTED_VALUES * unitBytes) / unitValues)) {
      const units = chunk.length / unitBytes;
      let values = floats('wide', units * unitValues);
      widen(from, chunk, values);
      if (stored!.rows) {
        const [all, count] = [values, rows.picks.length];
        values = floats('picked', units * count * columns);
        for (let row = 0; row < units * count; row++) {
          const first = Math.floor(row / count) * unitValues + rows.picks[row % count]! * columns;
          values.set(all.subarray(first, first + columns), row * columns);
        }
      }
      if (scale !== 1) for (let i = 0; i < values.length; i++) values[i]! *= scale;
      const converted = new Uint8Array(this.#buffer('converted', values.byteLength));
      yield converted.subarray(
        0,
        ggml.quantize_chunk(type, values, converted, 0, values.length / columns, columns, null),
      );
    }
  }

  #buffer(name: string, bytes: number): ArrayBuffer {
    if ((this.#buffers.get(name)?.byteLength ?? -1) < bytes) this.#buffers.set(name, new ArrayBuffer(bytes));
    return this.#buffers.get(name)!;
  }
}

// Tensors in a streamed forward pass. A tensor's first part has all of its fields, and the others only more buffer.
import { SepalError } from '../../errors.js';
import { badMessage, concat, NO_BYTES } from '../../swarm/wire/protobuf.js';
import type { Tensor } from './tensor.js';

/** Python's parts are 4 MiB, so this is far more than any limit on bytes lets through. */
const MAX_PARTS = 4096;

export class ChunkedTensors {
  readonly #maxBytes: number;
  readonly #tensors: { head: Tensor; buffers: Uint8Array[] }[] = [];
  #bytes = 0;
  #parts = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(part: Tensor): void {
    this.#bytes += part.buffer.length;
    if (this.#bytes > this.#maxBytes || ++this.#parts > MAX_PARTS) {
      const message = `A request may have ${this.#maxBytes} bytes of tensors, in up to ${MAX_PARTS} parts`;
      throw new SepalError('PAYLOAD_TOO_LARGE', message);
    }
    if (part.dtype) this.#tensors.push({ head: { ...part, buffer: NO_BYTES }, buffers: [] });
    const current = this.#tensors.at(-1);
    if (!current) throw badMessage("A tensor's first part must have a dtype");
    // A copy, because a view would keep its whole message alive, and that is not counted.
    current.buffers.push(concat([part.buffer]));
  }

  join(): Tensor[] {
    return this.#tensors.map(({ head, buffers }) => ({ ...head, buffer: concat(buffers) }));
  }
}

export function* splitTensor(tensor: Tensor, chunkBytes: number): Iterable<Tensor> {
  const { buffer } = tensor;
  yield { ...tensor, buffer: buffer.subarray(0, chunkBytes) };
  for (let at = chunkBytes; at < buffer.length; at += chunkBytes) {
    yield { buffer: buffer.subarray(at, at + chunkBytes), size: [], dtype: '', compression: 0 };
  }
}

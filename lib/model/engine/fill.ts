import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import type { Tensor } from '../gguf/types.js';
import { storeName } from '../hub/source.js';
import type { Place } from '../hub/spans.js';
import { storeOnce } from '../hub/store.js';
import type { Checkpoint } from '../types.js';
import { bufferOf, ggml, type TensorPointer } from './ggml.js';
import { adviseHugePages, releasable } from './pages.js';
import { TensorReader } from './read.js';

/** Below this, quantising again costs less than keeping the result. */
const STORE_FROM_BYTES = MB / 32;

/** Puts weights into the tensors that libllama has made. */
export class Filler implements Disposable {
  readonly #checkpoint: Checkpoint;
  readonly #isGpu: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #reader: TensorReader;
  readonly #advised = new Set<bigint>();
  #canStore = true;
  /** Repacking takes a whole matrix at once. */
  #whole = releasable(0);

  constructor(checkpoint: Checkpoint, isGpu: boolean, signal: AbortSignal | undefined) {
    this.#checkpoint = checkpoint;
    this.#isGpu = isGpu;
    this.#signal = signal;
    this.#reader = new TensorReader(signal);
  }

  /** A tensor that is not loaded gets zeros. */
  async fill(target: TensorPointer, tensor: Tensor, place: Place | undefined): Promise<void> {
    const buffer = bufferOf(target);
    if (!this.#isGpu && !this.#advised.has(buffer)) adviseHugePages(buffer);
    this.#advised.add(buffer);
    const bytes = ggml.nbytes(target);
    if (!place) {
      const values = tensor.values ? Float32Array.from(tensor.values) : new Uint8Array(bytes);
      return ggml.backend_tensor_set(target, values, 0, bytes);
    }
    const whole = this.#isGpu || ggml.backend_buffer_is_host(buffer) ? undefined : this.#roomFor(bytes);
    let offset = 0;
    for await (const chunk of await this.#read(tensor, place)) {
      if (whole) new Uint8Array(whole, offset, chunk.length).set(chunk);
      else ggml.backend_tensor_set(target, chunk, offset, chunk.length);
      offset += chunk.length;
    }
    if (whole) ggml.backend_tensor_set(target, whole, 0, bytes);
  }

  [Symbol.dispose](): void {
    this.#whole[Symbol.dispose]();
  }

  #roomFor(bytes: number): ArrayBuffer {
    if (this.#whole.byteLength >= bytes) return this.#whole;
    this.#whole[Symbol.dispose]();
    return (this.#whole = releasable(bytes));
  }

  async #read(tensor: Tensor, place: Place): Promise<AsyncIterable<Uint8Array>> {
    const { name, type, bytes } = tensor;
    const stored = tensor.stored!;
    const groupValues = ggml.blck_size(type);
    const groupBytes = ggml.row_size(type, groupValues);
    if (stored.type === type && !stored.rows && !stored.scale) return this.#reader.copy(stored, place, groupBytes);
    const convert = (): AsyncIterable<Uint8Array> => this.#reader.convert(tensor, place);
    if (groupValues === 1 || bytes < STORE_FROM_BYTES || !this.#canStore) return convert();
    try {
      // The name in the slice is left out: a block has another number in each.
      const key = `${stored.name}.${name.replace(/^blk\.\d+\./, '')}.${type}`;
      const path = await storeOnce(
        { ...this.#checkpoint, name: storeName(this.#checkpoint) },
        key,
        convert,
        this.#signal,
      );
      return this.#reader.copy({ ...stored, type, bytes }, { path, offset: 0 }, groupBytes);
    } catch (error) {
      if (!(error instanceof SepalError && error.code === 'CACHE_FAILED')) throw error;
      this.#canStore = false; // The next start is only slower.
      return convert();
    }
  }
}

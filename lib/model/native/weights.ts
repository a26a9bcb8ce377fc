import { open } from 'node:fs/promises';
import { toSepalError } from '../../errors.js';
import { abortedError } from '../options.js';
import { bytesOf, matrixType, type ValueType } from '../sizes.js';
import type { TensorFile, WeightType } from '../types.js';
import { cpu, type Device } from './devices.js';
import {
  type BufferType,
  type Context,
  ggml,
  type NativeBuffer,
  newContext,
  newTensor,
  outOfMemory,
  type Tensor,
  typeId,
} from './ggml.js';
import { koffi } from './library.js';
import { adviseHugePages, returnFreedPages } from './pages.js';
import type { Matrix } from './runner.js';
import { checkValues, STORED_TYPES, truncated, widen } from './stored.js';

interface Planned {
  readonly tensor: Tensor;
  readonly type: ValueType;
  readonly values: number;
  readonly source: readonly TensorFile[] | Float32Array;
  readonly repacked: boolean;
}

/** Converted at a time, between two reads. It bounds both the scratch memory and the pause of the event loop. */
const CHUNK_VALUES = 512 * 1024;

const countValues = ({ shape }: TensorFile): number => shape.reduce((a, b) => a * b);
const sumValues = (files: readonly TensorFile[]): number => files.reduce((sum, file) => sum + countValues(file), 0);

/** Weights on a device: name each tensor, then `load` them all. Any thread may compute on them until `free`. */
export class Weights {
  readonly #device: Device;
  readonly #maxTensors: number;
  /** One for each kind of memory, so that each kind is one allocation. */
  readonly #contexts = new Map<BufferType, Context>();
  readonly #buffers: NativeBuffer[] = [];
  readonly #planned: Planned[] = [];

  constructor(device: Device, maxTensors: number) {
    this.#device = device;
    this.#maxTensors = maxTensors;
  }

  /** The files' rows, one file after another, so that one product serves them all. */
  matrix(weights: WeightType, ...files: TensorFile[]): Matrix {
    const columns = files[0]!.shape[1]!;
    const rows = sumValues(files) / columns;
    const type = matrixType(weights, columns);
    const tensor = this.#plan(files, type, columns, rows, this.#repackedMemory(type, columns, rows));
    return { tensor, type, rows, columns };
  }

  vector(source: TensorFile[] | Float32Array): Tensor {
    return this.#plan(source, 'f32', source instanceof Float32Array ? source.length : sumValues(source), 1);
  }

  async load(signal: AbortSignal | undefined): Promise<void> {
    for (const [memory, context] of this.#contexts) {
      const buffer = ggml.backend_alloc_ctx_tensors_from_buft(context, memory);
      if (!buffer) throw outOfMemory(`the weights on ${this.#device.info.name}`);
      this.#buffers.push(buffer);
      if (this.#device.info.kind === 'cpu') adviseHugePages(buffer);
    }
    const planned = this.#planned.splice(0);
    const converter = new Converter(signal);
    // Repacking takes a whole matrix at once.
    const whole = new Uint8Array(Math.max(...planned.map((p) => (p.repacked ? bytesOf(p.type, p.values) : 0))));
    for (const { tensor, type, source, repacked } of planned) {
      let offset = 0;
      const put = (bytes: Uint8Array): void => {
        if (repacked) whole.set(bytes, offset);
        else ggml.backend_tensor_set(tensor, bytes, offset, bytes.length);
        offset += bytes.length;
      };
      if (source instanceof Float32Array) put(new Uint8Array(source.slice().buffer));
      else for (const file of source) await converter.read(file, type, put);
      if (repacked) ggml.backend_tensor_set(tensor, whole, 0, offset);
    }
  }

  /** Harmless to repeat. */
  free(): void {
    for (const buffer of this.#buffers.splice(0)) ggml.backend_buffer_free(buffer);
    for (const context of this.#contexts.values()) ggml.free(context);
    this.#contexts.clear();
    returnFreedPages();
  }

  #plan(source: Planned['source'], type: ValueType, columns: number, rows: number, repack?: BufferType): Tensor {
    const memory = repack ?? this.#device.memory;
    if (!this.#contexts.has(memory)) this.#contexts.set(memory, newContext(this.#maxTensors));
    const tensor = newTensor(this.#contexts.get(memory)!, type, columns, rows);
    this.#planned.push({ tensor, type, values: columns * rows, source, repacked: repack !== undefined });
    return tensor;
  }

  /** The CPU's interleaved layout, if it has kernels for this matrix. Filling one that it has none for crashes. */
  #repackedMemory(type: ValueType, columns: number, rows: number): BufferType | undefined {
    if (this.#device.info.kind !== 'cpu' || !type.startsWith('q')) return undefined;
    const list = cpu.extraBufferTypes(this.#device.handle);
    const entry = (i: number): BufferType | null => koffi.decode(list, 8 * i, 'void *') as BufferType | null;
    let i = 0;
    while (entry(i) && ggml.backend_buft_name(entry(i)!) !== 'CPU_REPACK') i++;
    const memory = entry(i);
    if (!memory) return undefined;

    const context = newContext(3);
    const matrix = newTensor(context, type, columns, rows);
    const untouched = ggml.backend_alloc_ctx_tensors_from_buft(context, memory);
    const product = ggml.mul_mat(context, matrix, newTensor(context, 'f32', columns));
    const supported = untouched && ggml.backend_dev_supports_op(this.#device.handle, product);
    if (untouched) ggml.backend_buffer_free(untouched);
    ggml.free(context);
    return supported ? memory : undefined;
  }
}

/** Reads tensors a chunk at a time. A chunk is a whole number of quantised groups, so rows do not matter. */
class Converter {
  readonly #signal: AbortSignal | undefined;
  readonly #stored = new Uint8Array(4 * CHUNK_VALUES);
  readonly #wide = new Float32Array(CHUNK_VALUES);
  readonly #converted = new Uint8Array(4 * CHUNK_VALUES);

  constructor(signal: AbortSignal | undefined) {
    this.#signal = signal;
  }

  /** `put` must copy what it is given. */
  async read(file: TensorFile, type: ValueType, put: (bytes: Uint8Array) => void): Promise<void> {
    const from = STORED_TYPES[file.dtype];
    const handle = await open(file.path).catch((error: unknown) => {
      throw toSepalError(error, 'BAD_CHECKPOINT');
    });
    try {
      for (let done = 0, total = countValues(file); done < total; done += CHUNK_VALUES) {
        if (this.#signal?.aborted) throw abortedError('Loading the model', this.#signal);
        const values = Math.min(CHUNK_VALUES, total - done);
        const stored = this.#stored.subarray(0, bytesOf(from, values));
        const { bytesRead } = await handle.read(stored, 0, stored.length, file.offset + bytesOf(from, done));
        if (bytesRead < stored.length) throw truncated(file);
        checkValues(file, stored, total === values);
        put(from === type ? stored : this.#convert(file, stored, values, type));
      }
    } finally {
      await handle.close();
    }
  }

  #convert(file: TensorFile, stored: Uint8Array, values: number, type: ValueType): Uint8Array {
    widen(file.dtype, stored, this.#wide.subarray(0, values));
    return this.#converted.subarray(
      0,
      ggml.quantize_chunk(typeId(type), this.#wide, this.#converted, 0, 1, values, null),
    );
  }
}

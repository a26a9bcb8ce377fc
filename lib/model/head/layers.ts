// The layers before a model's first block and after its last.
import { openSync, readSync } from 'node:fs';
import { broken } from '../checkpoint/files.js';
import { Context, type LifeHandles } from '../engine/context.js';
import { widen } from '../engine/ggml.js';
import { llama } from '../engine/llama.js';
import { truncated } from '../engine/read.js';
import type { ModelConfig } from '../types.js';
import { MAX_BATCH_ROWS, type StoredEmbeddings } from './protocol.js';

/** Rows are read from the checkpoint, so they are exact for every weight type and the table takes no memory. */
export class Embeddings {
  readonly #config: ModelConfig;
  readonly #stored: StoredEmbeddings;
  /** Node closes it when this thread exits. */
  readonly #file: number;

  constructor(config: ModelConfig, stored: StoredEmbeddings) {
    this.#config = config;
    this.#stored = stored;
    this.#file = openSync(stored.path, 'r');
  }

  rowsOf(ids: readonly number[]): Float32Array {
    const { hiddenSize, vocabSize } = this.#config;
    const { path, offset, name, type, bytes } = this.#stored;
    const rowBytes = bytes / vocabSize;
    const stored = new Uint8Array(ids.length * rowBytes);
    ids.forEach((id, i) => {
      if (readSync(this.#file, stored, i * rowBytes, rowBytes, offset + id * rowBytes) < rowBytes)
        throw truncated(path, name);
    });
    const rows = new Float32Array(ids.length * hiddenSize);
    widen(type, stored, rows);
    if (rows.every(Number.isFinite)) return rows;
    throw broken(path, `is damaged: "${name}" holds NaN or infinity. Delete it, and fetch it again`);
  }
}

export class OutputHead implements Disposable {
  readonly #blocks: number;
  readonly #context: Context;

  constructor(handles: LifeHandles) {
    this.#blocks = handles.part.blocks;
    this.#context = new Context(handles);
    this.#context.resize(MAX_BATCH_ROWS, 1);
  }

  /** One product for all rows. Their logits are valid until the next call. */
  project(rows: readonly Float32Array[]): Float32Array[] {
    const blocks = this.#blocks;
    llama.memory_clear(this.#context.memory, false);
    return this.#context.run(rows.map((hidden, position) => ({ id: 0, position, hidden, start: blocks, end: blocks })));
  }

  [Symbol.dispose](): void {
    this.#context[Symbol.dispose]();
  }
}

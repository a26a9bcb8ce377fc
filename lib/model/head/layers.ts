import { openSync, readSync } from 'node:fs';
import { broken } from '../checkpoint/files.js';
import { Context } from '../engine/context.js';
import { widen } from '../engine/ggml.js';
import { llama } from '../engine/llama.js';
import { truncated } from '../engine/read.js';
import type { ModelConfig } from '../types.js';
import { type LoadedHead, MAX_BATCH_ROWS } from './protocol.js';

/** The layers before the first block and after the last. */
export class OuterLayers implements Disposable {
  readonly #config: ModelConfig;
  readonly #head: LoadedHead;
  readonly #context: Context;
  /** Node closes it when this thread exits. */
  readonly #file: number;

  constructor(config: ModelConfig, head: LoadedHead) {
    this.#config = config;
    this.#head = head;
    this.#context = new Context(head.handles);
    this.#context.resize(MAX_BATCH_ROWS, 1);
    this.#file = openSync(head.embeddings.path, 'r');
  }

  /** Rows are read from the checkpoint, so they are exact for every weight type and the table takes no memory. */
  embed(ids: readonly number[]): Float32Array {
    const { hiddenSize, vocabSize } = this.#config;
    const { path, offset, name, type, bytes } = this.#head.embeddings;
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

  /** One product for all rows. Their logits are valid until the next call. */
  project(rows: readonly Float32Array[]): Float32Array[] {
    const { blocks } = this.#head.handles.part;
    llama.memory_clear(this.#context.memory, false);
    return this.#context.run(rows.map((hidden, position) => ({ id: 0, position, hidden, start: blocks, end: blocks })));
  }

  [Symbol.dispose](): void {
    this.#context[Symbol.dispose]();
  }
}

import { openSync, readSync } from 'node:fs';
import { Runner } from '../native/runner.js';
import { STORED_TYPES, truncated, widen } from '../native/stored.js';
import { bytesOf } from '../sizes.js';
import { HEAD_GRAPH_TENSORS, type HeadData } from './protocol.js';

/** The layers before the first block and after the last. */
export class OuterLayers {
  readonly #data: HeadData;
  readonly #runner: Runner;
  /** Node closes it when this thread exits. */
  readonly #file: number;
  readonly #logits: Float32Array;

  constructor(data: HeadData) {
    this.#data = data;
    this.#runner = new Runner(data.handles);
    this.#file = openSync(data.embeddings.path, 'r');
    this.#logits = new Float32Array(data.checkpoint.config.vocabSize);
  }

  /** Rows are read from the checkpoint, so they are exact for every weight type and the table takes no memory. */
  embed(ids: readonly number[]): Float32Array {
    const { embeddings, checkpoint } = this.#data;
    const rowBytes = bytesOf(STORED_TYPES[embeddings.dtype], checkpoint.config.hiddenSize);
    const stored = new Uint8Array(ids.length * rowBytes);
    ids.forEach((id, i) => {
      const bytes = readSync(this.#file, stored, i * rowBytes, rowBytes, embeddings.offset + id * rowBytes);
      if (bytes < rowBytes) throw truncated(embeddings);
    });
    const rows = new Float32Array(ids.length * checkpoint.config.hiddenSize);
    widen(embeddings.dtype, stored, rows);
    return rows;
  }

  /** One product for all rows. The function that it returns gives a row's logits, in an array that it uses again. */
  project(rows: readonly Float32Array[]): (row: number) => Float32Array {
    const { norm, output, checkpoint } = this.#data;
    const { hiddenSize, vocabSize, normEpsilon } = checkpoint.config;
    const runner = this.#runner;
    const hidden = new Float32Array(rows.length * hiddenSize);
    rows.forEach((row, i) => hidden.set(row, i * hiddenSize));
    runner.reset();
    const normed = runner.norm(runner.input('f32', hidden, rows.length), norm, normEpsilon);
    const logits = runner.multiply(output, normed, rows.length);
    runner.build(logits, HEAD_GRAPH_TENSORS);
    runner.compute();
    return (row) => {
      runner.read(logits, row * vocabSize, this.#logits);
      return this.#logits;
    };
  }
}

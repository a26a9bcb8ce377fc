import { createHash } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseConfig } from './config.js';
import type { JsonObject } from './files.js';
import { blockLayout, elements, type Expected, headLayout } from './layout.js';
import { type Dtype, DTYPE_BYTES, encodeHeader } from './safetensors.js';
import { END_TOKEN_ID, SEEDED_TOKENIZER } from './seeded-tokenizer.js';
import { INDEX_FILE, SINGLE_FILE } from './shards.js';

interface SeededOptions {
  readonly dtype?: Dtype;
  /** A shard takes tensors until the next would pass this size. */
  readonly shardBytes?: number;
  readonly seed?: number;
}

/** Every width is a multiple of 32, so that each matrix can be quantised. GPUs have no attention for a smaller head. */
const TINY = {
  model_type: 'llama',
  num_hidden_layers: 6,
  hidden_size: 64,
  intermediate_size: 128,
  num_attention_heads: 2,
  num_key_value_heads: 1,
  head_dim: 64,
  vocab_size: 288,
  max_position_embeddings: 4096,
  rms_norm_eps: 1e-5,
  tie_word_embeddings: false,
  eos_token_id: END_TOKEN_ID,
};

const CHUNK_VALUES = 1 << 20;

/**
 * Writes a checkpoint of random weights, a few megabytes at a time. With no `overrides`, which are keys of
 * config.json, it is the model `tiny`. A tensor's values depend only on its name and the seed.
 */
export async function writeSeededCheckpoint(
  folder: string,
  overrides: JsonObject = {},
  { dtype = 'F32', shardBytes = Infinity, seed = 0 }: SeededOptions = {},
): Promise<void> {
  const values = { ...TINY, ...overrides };
  const config = parseConfig(folder, values);
  const layouts = [
    ...Array.from({ length: config.blocks }, (_, block) => blockLayout(config, block)),
    headLayout(config),
  ];
  // One stored tensor can be the source of two.
  const tensors = [...new Map(layouts.flat().map((tensor) => [tensor.name, tensor])).values()];
  const shards = split(tensors, shardBytes / DTYPE_BYTES[dtype]);
  const digits = (count: number): string => String(count).padStart(5, '0');
  const files: Record<string, unknown> = { ...SEEDED_TOKENIZER, 'config.json': values };
  const weightMap: Record<string, string> = {};

  await mkdir(folder, { recursive: true });
  for (const [index, shard] of shards.entries()) {
    const file = shards.length > 1 ? `model-${digits(index + 1)}-of-${digits(shards.length)}.safetensors` : SINGLE_FILE;
    for (const { name } of shard) weightMap[name] = file;
    await writeFile(join(folder, file), shardChunks(shard, dtype, seed));
  }
  if (shards.length > 1) files[INDEX_FILE] = { metadata: {}, weight_map: weightMap };
  for (const [name, json] of Object.entries(files)) await writeFile(join(folder, name), JSON.stringify(json, null, 2));
}

function split(tensors: Expected[], shardValues: number): Expected[][] {
  const shards: Expected[][] = [];
  let room = -1;
  for (const tensor of tensors) {
    const count = elements(tensor.shape);
    if (count > room) {
      shards.push([]);
      room = shardValues;
    }
    shards.at(-1)!.push(tensor);
    room -= count;
  }
  return shards;
}

function* shardChunks(tensors: Expected[], dtype: Dtype, seed: number): Generator<Uint8Array> {
  yield encodeHeader(tensors.map((tensor) => ({ ...tensor, dtype })));
  for (const tensor of tensors) for (const values of randomChunks(tensor, seed)) yield narrow(values, dtype);
}

function distribution({ name, shape }: Expected): { mean: number; deviation: number } {
  if (name === 'model.embed_tokens.weight') return { mean: 0, deviation: 1 };
  if (shape.length === 1) return { mean: name.endsWith('bias') ? 0 : 1, deviation: 0.1 };
  // Sharp attention makes the next token depend on the context and on positions, so the output does not loop.
  const gain = name === 'lm_head.weight' ? 4 : /[qk]_proj/.test(name) ? 1.5 : 1;
  return { mean: 0, deviation: gain / Math.sqrt(shape.at(-1)!) };
}

/** Whole rows at a time. */
function* randomChunks(tensor: Expected, seed: number): Generator<Float32Array> {
  const { mean, deviation } = distribution(tensor);
  const scale = (deviation * Math.sqrt(3)) / 2 ** 31;
  const columns = tensor.shape.length > 1 ? tensor.shape.at(-1)! : 1;
  const rows = elements(tensor.shape) / columns;
  const step = Math.ceil(CHUNK_VALUES / columns);
  let state = createHash('sha256').update(`${seed} ${tensor.name}`).digest().readInt32LE() | 1;
  for (let first = 0; first < rows; first += step) {
    const values = new Float32Array(Math.min(step, rows - first) * columns);
    state = fill(values, state, mean, scale);
    if (tensor.name === 'lm_head.weight') {
      // Only printable ASCII can win a greedy step: the output is safe for a terminal, and does not end by itself.
      values.fill(0, 0, Math.max(0, 32 - first) * columns).fill(0, Math.max(0, 127 - first) * columns);
    }
    yield values;
  }
}

/** Uniform values from a xorshift generator. Returns its next state. */
function fill(values: Float32Array, state: number, mean: number, scale: number): number {
  for (let index = 0; index < values.length; index++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    values[index] = mean + state * scale;
  }
  return state;
}

/** Rounds towards zero. No value here is too large for F16, and those too small for its normal form become zero. */
function narrow(values: Float32Array, dtype: Dtype): Uint8Array {
  if (dtype === 'F32') return new Uint8Array(values.buffer);
  const words = new Uint32Array(values.buffer);
  const halves = new Uint16Array(words.length);
  for (let index = 0; index < words.length; index++) {
    const word = words[index]!;
    const rebased = ((word & 0x7fffffff) >>> 13) - ((127 - 15) << 10);
    halves[index] = dtype === 'BF16' ? word >>> 16 : ((word >>> 16) & 0x8000) | (rebased < 0x400 ? 0 : rebased);
  }
  return new Uint8Array(halves.buffer);
}

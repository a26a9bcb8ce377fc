import { open, writeFile } from 'node:fs/promises';
import type { Checkpoint } from 'sepal/model';
import { fetchBlocks, fetchHead } from '../../lib/model/checkpoint/index.js';
import type { TensorFile } from '../../lib/model/types.js';

const VERSION = 3;
const ALIGNMENT = 32;
const VALUE_TYPES = { u32: 4, f32: 6, text: 8 };
const TENSOR_TYPES = { f32: 0, bf16: 30 };

const BLOCK_NAMES = {
  attentionNorm: 'attn_norm',
  query: 'attn_q',
  key: 'attn_k',
  value: 'attn_v',
  output: 'attn_output',
  mlpNorm: 'ffn_norm',
  gate: 'ffn_gate',
  up: 'ffn_up',
  down: 'ffn_down',
} as const;

const ENCODE = {
  u32: (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer),
  u64: (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer),
  f32: (value: number): Buffer => Buffer.from(Float32Array.of(value).buffer),
  text: (value: string): Buffer => Buffer.concat([ENCODE.u64(value.length), Buffer.from(value)]),
};
const { u32, u64, text } = ENCODE;

const entry = (key: string, type: keyof typeof VALUE_TYPES, value: number | string): Buffer =>
  Buffer.concat([text(key), u32(VALUE_TYPES[type]), ENCODE[type](value as never)]);

const pad = (bytes: Buffer): Buffer => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);

async function read({ path, offset, shape }: TensorFile): Promise<Buffer> {
  const bytes = Buffer.alloc(shape.reduce((a, b) => a * b, 2));
  await using file = await open(path);
  await file.read(bytes, 0, bytes.length, offset);
  return bytes;
}

const widen = (bf16: Buffer): Buffer =>
  Buffer.from(Uint32Array.from({ length: bf16.length / 2 }, (_, i) => bf16.readUInt16LE(2 * i) << 16).buffer);

/** llama.cpp rotates neighbouring values of a head, where the checkpoint expects one from each half. */
function interleave(bytes: Buffer, rows: number, headSize: number): Buffer {
  const rowBytes = bytes.length / rows;
  return Buffer.concat(
    Array.from({ length: rows }, (_, row) => {
      const within = row % headSize;
      const from = row - within + (within >> 1) + ((within & 1) * headSize) / 2;
      return bytes.subarray(from * rowBytes, (from + 1) * rowBytes);
    }),
  );
}

/** Writes a checkpoint in llama.cpp's format, without the tokenizer, which `llama-bench` does not use. */
export async function writeGguf(checkpoint: Checkpoint, path: string): Promise<void> {
  const { config } = checkpoint;
  const head = await fetchHead(checkpoint);
  const isPlain = config.architecture === 'llama' && !config.ropeScaling && config.extraTensors.length === 0;
  if (!isPlain || head.embeddings.dtype !== 'BF16') throw new Error(`${checkpoint.name} is not a plain Llama in BF16`);

  const files = new Map([
    ['token_embd', head.embeddings],
    ['output_norm', head.norm],
  ]);
  if (head.output !== head.embeddings) files.set('output', head.output);
  for (const [i, block] of (await fetchBlocks(checkpoint, { start: 0, end: config.blocks })).entries()) {
    for (const [role, name] of Object.entries(BLOCK_NAMES)) {
      files.set(`blk.${i}.${name}`, block[role as keyof typeof BLOCK_NAMES]);
    }
  }

  const entries = [
    entry('general.architecture', 'text', 'llama'),
    entry('tokenizer.ggml.model', 'text', 'none'),
    entry('llama.vocab_size', 'u32', config.vocabSize),
    entry('llama.context_length', 'u32', config.contextTokens),
    entry('llama.block_count', 'u32', config.blocks),
    entry('llama.embedding_length', 'u32', config.hiddenSize),
    entry('llama.feed_forward_length', 'u32', config.intermediateSize),
    entry('llama.attention.head_count', 'u32', config.heads),
    entry('llama.attention.head_count_kv', 'u32', config.kvHeads),
    entry('llama.attention.key_length', 'u32', config.headSize),
    entry('llama.attention.value_length', 'u32', config.headSize),
    entry('llama.attention.layer_norm_rms_epsilon', 'f32', config.normEpsilon),
    entry('llama.rope.freq_base', 'f32', config.ropeTheta),
  ];
  const header = [Buffer.from('GGUF'), u32(VERSION), u64(files.size), u64(entries.length), ...entries];
  const tensors: Buffer[] = [];
  let offset = 0;
  for (const [name, file] of files) {
    const { shape } = file;
    const type = shape.length === 1 ? 'f32' : 'bf16';
    let bytes = await read(file);
    if (type === 'f32') bytes = widen(bytes);
    if (/attn_[qk]$/.test(name)) bytes = interleave(bytes, shape[0]!, config.headSize);
    header.push(text(`${name}.weight`), u32(shape.length), ...shape.toReversed().map(u64));
    header.push(u32(TENSOR_TYPES[type]), u64(offset));
    tensors.push(pad(bytes));
    offset += tensors.at(-1)!.length;
  }
  await writeFile(path, [pad(Buffer.concat(header)), ...tensors]);
}

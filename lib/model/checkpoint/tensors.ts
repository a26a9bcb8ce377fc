// Finds a safetensors checkpoint's tensors, and checks them against its configuration. It downloads only headers.
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { show } from '../../errors.js';
import type { StoredTensor } from '../gguf/types.js';
import { fileBytes, type Source } from '../hub/source.js';
import { fetchStart } from '../hub/spans.js';
import type { Checkpoint, FetchOptions, SafetensorsConfig } from '../types.js';
import { USE_ORIGINAL } from './config.js';
import { broken, checkAborted, unreadable, unsupported } from './files.js';
import { blockLayout, blockPrefix, type Expected, headLayout } from './layout.js';
import { type Header, headerLength, isFloatType, parseHeader } from './safetensors.js';
import { INDEX_FILE, readShards, SINGLE_FILE } from './shards.js';

/** By name in GGUF. */
type Found = Map<string, StoredTensor>;

const GGML_TYPES = { F32: 0, F16: 1, BF16: 30 };

/** It downloads no more than the header. */
export async function readHeader(source: Source, name: string, options: FetchOptions = {}): Promise<Header> {
  const path = join(source.folder, name);
  const size = await fileBytes(source, name);
  const read = async (position: number, length: number): Promise<Buffer> => {
    const start = await fetchStart(source, name, position + length, options);
    try {
      await using file = await open(start);
      const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position);
      return buffer.subarray(0, bytesRead);
    } catch (error) {
      throw unreadable(path, error);
    }
  };
  return parseHeader(path, await read(8, headerLength(path, await read(0, 32), size)), size);
}

export async function locateBlocks(
  checkpoint: Checkpoint,
  start: number,
  end: number,
  options: FetchOptions,
): Promise<Found> {
  const config = checkpoint.config as SafetensorsConfig;
  const layouts = Array.from({ length: end - start }, (_, index) => blockLayout(config, start + index));
  const { found, others } = await locate(checkpoint, layouts.flat(), options);
  for (const name of others) {
    const block = Number(name.split('.')[2]);
    if (name.startsWith(blockPrefix(block)) && ((block >= start && block < end) || block >= config.blocks)) {
      // Older checkpoints store the rotary frequencies, which follow from the configuration.
      if (!name.endsWith('.rotary_emb.inv_freq')) throw unexpected(checkpoint, name);
    }
  }
  return found;
}

export async function locateHead(checkpoint: Checkpoint, options: FetchOptions): Promise<Found> {
  const config = checkpoint.config as SafetensorsConfig;
  const { found, others } = await locate(checkpoint, headLayout(config), options);
  const bias = others.find((name) => name === 'lm_head.bias' || name === 'model.norm.bias');
  if (bias) throw unexpected(checkpoint, bias);
  // transformers uses a head that is stored, even where the configuration calls it tied.
  if (!others.includes('lm_head.weight')) return found;
  return (await locate(checkpoint, headLayout({ ...config, tiedEmbeddings: false }), options)).found;
}

/** Leaving a tensor out would change the output without a sign. */
const unexpected = ({ folder }: Checkpoint, name: string): Error =>
  broken(folder, `has the tensor ${show(name)}, for which its config.json has no place`);

/** `others` names the checkpoint's remaining tensors, as far as the index and the headers that were read tell. */
async function locate(
  checkpoint: Checkpoint,
  wanted: readonly Expected[],
  options: FetchOptions,
): Promise<{ found: Found; others: string[] }> {
  checkAborted(options.signal);
  const { folder } = checkpoint;
  const { index } = await readShards(checkpoint);
  const fileOf = ({ name }: Expected): string => {
    const file = index ? index.get(name) : SINGLE_FILE;
    if (file === undefined) throw broken(join(folder, INDEX_FILE), `has no tensor "${name}"`);
    return file;
  };
  const headers = new Map<string, Header>();
  for (const file of new Set(wanted.map(fileOf))) headers.set(file, await readHeader(checkpoint, file, options));
  const found = new Map(
    wanted.map((tensor) => [tensor.ggufName, check(tensor, folder, fileOf(tensor), headers.get(fileOf(tensor))!)]),
  );
  const names = [index ?? new Map<string, string>(), ...headers.values()].flatMap((tensors) => [...tensors.keys()]);
  const used = new Set(wanted.map(({ name }) => name));
  return { found, others: names.filter((name) => !used.has(name)) };
}

function check({ name, shape, rows }: Expected, folder: string, file: string, header: Header): StoredTensor {
  const path = join(folder, file);
  const stored = header.get(name);
  if (!stored) throw broken(path, `has no tensor "${name}"`);
  const { dtype, offset, bytes } = stored;
  if (!isFloatType(dtype)) {
    throw unsupported(path, `stores "${name}" as ${show(dtype)}, not as F32, F16 or BF16. ${USE_ORIGINAL}`);
  }
  if (stored.shape.join() !== shape.join()) {
    throw broken(path, `has "${name}" of shape ${show(stored.shape)}, where config.json calls for ${show(shape)}`);
  }
  return { name, type: GGML_TYPES[dtype], file, offset, bytes, rows };
}

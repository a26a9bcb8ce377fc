import { join } from 'node:path';
import { invalid, show } from '../../errors.js';
import type { BlockTensors, Checkpoint, FetchOptions, HeadTensors, TensorFile } from '../types.js';
import { USE_ORIGINAL } from './config.js';
import { fetchFiles } from '../hub/download.js';
import { broken, checkAborted, TOKENIZER_FILES, unsupported } from './files.js';
import { blockLayout, blockPrefix, type Expected, headLayout } from './layout.js';
import { type Header, isFloatType, readHeader } from './safetensors.js';
import { INDEX_FILE, readShards, SINGLE_FILE } from './shards.js';

/** Downloads the shards that hold blocks `start` to `end`, which is excluded, and says where their tensors are. */
export async function fetchBlocks(
  checkpoint: Checkpoint,
  { start, end }: { readonly start: number; readonly end: number },
  options: FetchOptions = {},
): Promise<BlockTensors[]> {
  const { config } = checkpoint;
  if (!Number.isInteger(start) || !Number.isInteger(end) || start < 0 || start >= end || end > config.blocks) {
    throw invalid('blocks', `a range within 0:${config.blocks}`, `${start}:${end}`);
  }
  const layouts = Array.from({ length: end - start }, (_, index) => blockLayout(config, start + index));
  const { found, others } = await locate(checkpoint, layouts.flat(), [], options);
  for (const name of others) {
    const block = Number(name.split('.')[2]);
    if (name.startsWith(blockPrefix(block)) && ((block >= start && block < end) || block >= config.blocks)) {
      // Older checkpoints store the rotary frequencies, which follow from the configuration.
      if (!name.endsWith('.rotary_emb.inv_freq')) throw unexpected(checkpoint, name);
    }
  }
  return layouts.map((layout) => byRole(layout, found));
}

/** Downloads the tokenizer, and the shards that hold the embeddings and the head. */
export async function fetchHead(checkpoint: Checkpoint, options: FetchOptions = {}): Promise<HeadTensors> {
  const layout = headLayout(checkpoint.config);
  const { found, others } = await locate(checkpoint, layout, TOKENIZER_FILES, options);
  const bias = others.find((name) => name === 'lm_head.bias' || name === 'model.norm.bias');
  if (bias) throw unexpected(checkpoint, bias);
  // transformers uses a head that is stored, even where the configuration calls it tied.
  if (checkpoint.config.tiedEmbeddings && others.includes('lm_head.weight')) {
    return fetchHead({ ...checkpoint, config: { ...checkpoint.config, tiedEmbeddings: false } }, options);
  }
  const { embeddings, norm, output } = byRole(layout, found);
  return { embeddings, norm, output: checkpoint.config.tiedEmbeddings ? embeddings : output };
}

/** Leaving a tensor out would change the output without a sign. */
const unexpected = ({ folder }: Checkpoint, name: string): Error =>
  broken(folder, `has the tensor ${show(name)}, for which its config.json has no place`);

const byRole = <Role extends string>(
  layout: Expected<Role>[],
  found: Map<string, TensorFile>,
): Record<Role, TensorFile> =>
  Object.fromEntries(layout.map(({ role, name }) => [role, found.get(name)])) as Record<Role, TensorFile>;

/** `others` names the checkpoint's remaining tensors, as far as the index and the headers that were read tell. */
async function locate(
  checkpoint: Checkpoint,
  wanted: readonly Expected[],
  alsoFetch: readonly string[],
  options: FetchOptions,
): Promise<{ found: Map<string, TensorFile>; others: string[] }> {
  checkAborted(options.signal);
  const { folder, snapshot } = checkpoint;
  const { index } = await readShards(checkpoint);
  const fileOf = ({ name }: Expected): string => {
    const file = index ? index.get(name) : SINGLE_FILE;
    if (file === undefined) throw broken(join(folder, INDEX_FILE), `has no tensor "${name}"`);
    return file;
  };
  const files = [...new Set(wanted.map(fileOf))];
  if (snapshot) await fetchFiles(folder, snapshot, [...alsoFetch, ...files], options);

  const headers = new Map<string, Header>();
  for (const file of files) headers.set(file, await readHeader(join(folder, file)));
  const found = new Map(
    wanted.map((tensor) => [tensor.name, check(tensor, join(folder, fileOf(tensor)), headers.get(fileOf(tensor))!)]),
  );
  const names = [index ?? new Map<string, string>(), ...headers.values()].flatMap((tensors) => [...tensors.keys()]);
  return { found, others: names.filter((name) => !found.has(name)) };
}

function check({ name, shape }: Expected, path: string, header: Header): TensorFile {
  const stored = header.get(name);
  if (!stored) throw broken(path, `has no tensor "${name}"`);
  const { dtype, offset } = stored;
  if (!isFloatType(dtype)) {
    throw unsupported(path, `stores "${name}" as ${show(dtype)}, not as F32, F16 or BF16. ${USE_ORIGINAL}`);
  }
  if (stored.shape.join() !== shape.join()) {
    throw broken(path, `has "${name}" of shape ${show(stored.shape)}, where config.json calls for ${show(shape)}`);
  }
  return { name, path, offset, dtype, shape };
}

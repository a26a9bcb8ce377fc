import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { show } from '../../errors.js';
import type { Checkpoint } from '../types.js';
import { broken, isObject, readJson, unsupported } from './files.js';

export const SINGLE_FILE = 'model.safetensors';
export const INDEX_FILE = 'model.safetensors.index.json';

/** Which file holds which tensor. */
interface Shards {
  readonly files: readonly string[];
  /** Undefined where one file holds them all. */
  readonly index: ReadonlyMap<string, string> | undefined;
}

/** A name that stays inside its folder. */
export const isFileName = (name: unknown): name is string =>
  typeof name === 'string' && /^[^./\\\0][^/\\\0]*$/.test(name);

export const hasSafetensors = (names: readonly string[]): boolean =>
  names.includes(SINGLE_FILE) || names.includes(INDEX_FILE);

/** Says what a folder or a repository with no GGUF model holds in place of safetensors weights. */
export function checkHasWeights(where: string, names: readonly string[]): void {
  if (hasSafetensors(names)) return;
  const pickle = names.find((name) => /^pytorch_model.*\.bin$|\.pth$/.test(name));
  if (pickle)
    throw unsupported(
      where,
      `holds ${pickle} and no safetensors weights. Convert it with transformers' save_pretrained`,
    );
  if (names.includes('adapter_config.json')) {
    throw unsupported(where, 'holds an adapter (adapter_config.json), not a whole model. Merge it into its base model');
  }
  throw broken(where, `has neither ${SINGLE_FILE} nor ${INDEX_FILE}, and no GGUF model`);
}

/** As in transformers, a single file wins over an index. */
export async function readShards({ folder, snapshot }: Pick<Checkpoint, 'folder' | 'snapshot'>): Promise<Shards> {
  const single = snapshot
    ? snapshot.files.some(({ name }) => name === SINGLE_FILE)
    : existsSync(join(folder, SINGLE_FILE));
  const path = join(folder, INDEX_FILE);
  const json = single ? undefined : await readJson(path);
  if (!json) return { files: [SINGLE_FILE], index: undefined };

  if (!isObject(json.weight_map)) throw broken(path, 'has no "weight_map"');
  const index = new Map<string, string>();
  for (const [tensor, file] of Object.entries(json.weight_map)) {
    if (!isFileName(file)) throw broken(path, `puts ${show(tensor)} in ${show(file)}, which is not a file beside it`);
    index.set(tensor, file);
  }
  return { files: [...new Set(index.values())].sort(), index };
}

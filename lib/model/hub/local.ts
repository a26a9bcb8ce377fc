// Models that are on this machine's disk already.
import { open, readdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { SepalError } from '../../errors.js';
import { broken, refuseLfsPointer, unreadable } from '../checkpoint/files.js';
import { checkHasWeights, hasSafetensors } from '../checkpoint/shards.js';
import { chooseGguf, isGgufName, isModelGguf, partsOf } from './gguf-names.js';
import type { Source } from './source.js';

export async function openFolder(folder: string, quant: string | undefined): Promise<Source> {
  const names = await readdir(folder).catch((error) => Promise.reject(unreadable(folder, error)));
  if (quant === undefined && hasSafetensors(names)) return { folder };
  // One level only: a folder given by mistake may hold a whole disk.
  const inside = async (name: string): Promise<string[]> =>
    (await readdir(join(folder, name)).catch(() => [])).map((file) => `${name}/${file}`);
  const all = [names, ...(await Promise.all(names.map(inside)))].flat().filter((name) => !/(^|\/)\./.test(name));
  if (quant === undefined && !all.some(isModelGguf)) checkHasWeights(folder, names);
  return checked(folder, chooseGguf(folder, all, quant));
}

/** A GGUF file is known by its content, because Ollama names its files by their hashes. */
export async function openFile(path: string, isRegular: boolean): Promise<Source> {
  const [folder, name] = [dirname(path), basename(path)];
  if (!isRegular || !(isGgufName(name) || (await isGguf(path)))) {
    const advice = `Give a GGUF file or the model's folder, such as ${folder}`;
    throw new SepalError('MODEL_NOT_FOUND', `${path} is a file, and not a GGUF one. ${advice}`);
  }
  const parts = partsOf(name);
  if (parts[0] !== name) {
    throw new SepalError('MODEL_NOT_FOUND', `${path} is a later part. Give the first, ${join(folder, parts[0]!)}`);
  }
  return checked(folder, parts);
}

async function checked(folder: string, ggufFiles: string[]): Promise<Source> {
  for (const path of ggufFiles.map((file) => join(folder, file))) {
    if (!(await isGguf(path))) throw broken(path, 'does not start as a GGUF file does');
  }
  return { folder, ggufFiles };
}

async function isGguf(path: string): Promise<boolean> {
  try {
    await using handle = await open(path);
    const start = (await handle.read(Buffer.alloc(32), 0, 32, 0)).buffer.toString('latin1');
    refuseLfsPointer(path, start);
    return start.startsWith('GGUF');
  } catch (error) {
    throw unreadable(path, error);
  }
}

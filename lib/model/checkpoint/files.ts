import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { messageOf, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { abortedError } from '../options.js';

/** Tokenizers, the largest text files of a checkpoint, reach a few tens of megabytes. */
const MAX_TEXT_BYTES = 128 * MB;

export const TOKENIZER_FILES = [
  'tokenizer.json',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'chat_template.jinja',
  'chat_template.json',
];

export type JsonObject = Readonly<Record<string, unknown>>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export const broken = (path: string, problem: string): SepalError =>
  new SepalError('BAD_CHECKPOINT', `${path} ${problem}`);

export const unsupported = (path: string, problem: string): SepalError =>
  new SepalError('UNSUPPORTED_MODEL', `${path} ${problem}`);

export const isMissing = (error: unknown): boolean => (error as NodeJS.ErrnoException).code === 'ENOENT';

export function unreadable(path: string, error: unknown): SepalError {
  if (error instanceof SepalError) return error;
  return broken(path, isMissing(error) ? 'is missing' : `cannot be read: ${messageOf(error)}`);
}

export function unwritable(folder: string, error: unknown): SepalError {
  if (error instanceof SepalError) return error;
  return new SepalError('CACHE_FAILED', `Cannot write to the cache in ${folder}: ${messageOf(error)}`, {
    cause: error,
  });
}

export function checkAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortedError('Fetching the model', signal);
}

export const cacheHome = (): string => process.env.XDG_CACHE_HOME || join(homedir(), '.cache');

/** `start` is the file's first characters. */
export function refuseLfsPointer(path: string, start: string): void {
  if (start.startsWith('version https://git-lfs')) {
    throw broken(path, 'is a Git LFS pointer, not the file itself. Run "git lfs pull" in its folder');
  }
}

/** Undefined if the file is absent. A BOM is dropped and line ends become "\n". */
export async function readText(path: string): Promise<string | undefined> {
  try {
    if ((await stat(path)).size > MAX_TEXT_BYTES) throw broken(path, `is larger than ${MAX_TEXT_BYTES / MB} MB`);
    const bytes = await readFile(path);
    if (bytes.subarray(0, 4).includes(0)) throw broken(path, 'is not UTF-8 text. If it is UTF-16, save it as UTF-8');
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n');
    refuseLfsPointer(path, text);
    return text;
  } catch (error) {
    if (isMissing(error)) return undefined;
    throw unreadable(path, error);
  }
}

export function parseObject(path: string, text: string): JsonObject {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw broken(path, `is not valid JSON: ${messageOf(error)}`);
  }
  if (!isObject(value)) throw broken(path, 'must hold a JSON object');
  return value;
}

/** Undefined if the file is absent. */
export async function readJson(path: string): Promise<JsonObject | undefined> {
  const text = await readText(path);
  return text === undefined ? undefined : parseObject(path, text);
}

/** Other processes see the old contents or the new, never a part. */
export async function replaceFile(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const draft = `${path}.${randomUUID()}`;
  try {
    await writeFile(draft, text);
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}

// The variables that Python's huggingface_hub reads, and the JavaScript client does not.
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { getHFHubCachePath, getRepoFolderName, HUB_URL } from '@huggingface/hub';
import { invalid, SepalError } from '../../errors.js';
import { LARGEST_MS } from '../../limits.js';
import { cacheHome, readText } from '../checkpoint/files.js';

const DEFAULT_TIMEOUT_SECONDS = 10;

const variable = (name: string): string | undefined => process.env[name]?.trim() || undefined;
const isOn = (name: string): boolean => /^(1|true|yes|on)$/i.test(variable(name) ?? '');

export const hubUrl = (): string => (variable('HF_ENDPOINT') ?? HUB_URL).replace(/\/+$/, '');
export const isOffline = (): boolean => isOn('HF_HUB_OFFLINE');

const expandHome = (path: string): string => path.replace(/^~(?=$|[\\/])/, homedir);

export const hubCache = (): string => resolve(expandHome(getHFHubCachePath()));
export const repositoryCache = (name: string): string => join(hubCache(), getRepoFolderName({ type: 'model', name }));

/** How long a request may go without a byte. */
export function stallTimeoutMs(): number {
  const text = variable('HF_HUB_DOWNLOAD_TIMEOUT');
  const seconds = Number(text ?? DEFAULT_TIMEOUT_SECONDS);
  if (!(seconds >= 0)) throw invalid('HF_HUB_DOWNLOAD_TIMEOUT', 'a number of seconds', text);
  return Math.min(LARGEST_MS, 1000 * (seconds || DEFAULT_TIMEOUT_SECONDS));
}

export interface Token {
  readonly value: string;
  /** The variable or the file that holds it, for messages. */
  readonly source: string;
}

export async function readToken(): Promise<Token | undefined> {
  if (isOn('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return undefined;
  const name = ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN'].find(variable);
  const home = variable('HF_HOME') ?? join(cacheHome(), 'huggingface');
  const source = name ?? expandHome(variable('HF_TOKEN_PATH') ?? join(home, 'token'));
  const value = name ? variable(name) : (await readText(source))?.trim();
  if (!value) return undefined;
  // fetch would refuse it too, with the token in its message.
  if (/^[!-~]+$/.test(value)) return { value, source };
  throw new SepalError('INVALID_ARGUMENT', `The token in ${source} has a space or another stray character in it`);
}

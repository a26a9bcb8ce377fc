import { homedir } from 'node:os';
import { join } from 'node:path';
import { HUB_URL, HubApiError, listFiles, modelInfo } from '@huggingface/hub';
import { messageOf, SepalError } from '../../errors.js';
import type { HubSnapshot } from '../types.js';
import { cacheHome, checkAborted, readText } from './files.js';
import { isFileName } from './shards.js';

/** Of a repository's top folder. The largest models have a few hundred. */
const MAX_LISTED_FILES = 10_000;

export const isCommit = (revision: string): boolean => /^[0-9a-f]{40}$/.test(revision);

/** One call's access to a repository. It reads the settings that Python's client reads and the JavaScript one does not. */
export class Hub {
  readonly #url = (process.env.HF_ENDPOINT?.trim() || HUB_URL).replace(/\/+$/, '');
  readonly #repository: string;
  readonly #signal: AbortSignal | undefined;

  constructor(repository: string, signal: AbortSignal | undefined) {
    this.#repository = repository;
    this.#signal = signal;
  }

  async list(revision: string): Promise<HubSnapshot> {
    const repository = this.#repository;
    const access = { hubUrl: this.#url, fetch: this.#fetch as typeof fetch };
    try {
      const { sha: commit } = await modelInfo({ ...access, name: repository, revision, additionalFields: ['sha'] });
      if (!isCommit(commit)) throw new Error('its answer names no commit');
      const files = [];
      let listed = 0;
      for await (const { type, path, size, oid, lfs } of listFiles({ ...access, repo: repository, revision: commit })) {
        if (++listed > MAX_LISTED_FILES) throw new Error(`it lists more than ${MAX_LISTED_FILES} files`);
        if (type !== 'file' || !isFileName(path)) continue;
        const hash = lfs?.oid ?? oid ?? '';
        // The hub lists a gated repository to anyone, with stars for its hashes.
        if (hash.startsWith('*')) throw await this.#denied();
        if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(hash) || !Number.isSafeInteger(size)) {
          throw new Error(`it lists ${path} without a hash or a size`);
        }
        files.push({ name: path, bytes: size, hash });
      }
      return { repository, commit, files };
    } catch (error) {
      throw await this.#explain(`revision "${revision}" of ${repository}`, error);
    }
  }

  /** A file's bytes, from `offset` on. */
  async *read(commit: string, name: string, offset: number): AsyncGenerator<Uint8Array> {
    try {
      const url = `${this.#url}/${this.#repository}/resolve/${commit}/${encodeURIComponent(name)}`;
      const response = await this.#fetch(url, { headers: offset > 0 ? { range: `bytes=${offset}-` } : {} });
      if (!response.ok) {
        await response.body?.cancel();
        throw new HubApiError(url, response.status);
      }
      // A server may ignore the range, and send the whole file.
      let surplus = response.status === 206 ? 0 : offset;
      for await (const chunk of response.body as AsyncIterable<Uint8Array>) {
        if (surplus < chunk.length) yield chunk.subarray(surplus);
        surplus = Math.max(0, surplus - chunk.length);
      }
    } catch (error) {
      throw await this.#explain(`${name} of ${this.#repository}`, error);
    }
  }

  unreachable(what: string, why: string, cause?: unknown): SepalError {
    const waysOut =
      'Try again, or give a folder that holds the model, or use the model "tiny", which needs no download';
    return new SepalError('HUB_UNREACHABLE', `Cannot fetch ${what} from ${this.#url}: ${why}. ${waysOut}`, { cause });
  }

  readonly #fetch = async (url: string, init?: RequestInit): Promise<Response> => {
    if (/^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE?.trim() ?? '')) {
      throw new Error('it is not in the cache, and HF_HUB_OFFLINE is set');
    }
    const headers = new Headers(init?.headers);
    const token = await readToken();
    // A listing's next page can be on any host. Redirects to other hosts lose the header in fetch itself.
    if (token && new URL(url).origin === new URL(this.#url).origin) headers.set('authorization', `Bearer ${token}`);
    return fetch(url, { ...init, headers, signal: this.#signal });
  };

  async #explain(what: string, error: unknown): Promise<SepalError> {
    checkAborted(this.#signal);
    if (error instanceof SepalError) return error;
    if (!(error instanceof HubApiError)) {
      const { cause } = error as { cause?: NodeJS.ErrnoException };
      return this.unreachable(what, cause?.message || cause?.code || messageOf(error), error);
    }
    if (error.statusCode === 401 || error.statusCode === 403) return this.#denied();
    if (error.statusCode === 404) return new SepalError('MODEL_NOT_FOUND', `${this.#url} has no ${what}`);
    return this.unreachable(what, `it answered ${error.statusCode}`, error);
  }

  async #denied(): Promise<SepalError> {
    const step = (await readToken()) ? 'check that the token in HF_TOKEN may read it' : 'set HF_TOKEN';
    return new SepalError(
      'HUB_DENIED',
      `${this.#url} refuses access to ${this.#repository}, and there is no folder of that name. Check the spelling. ` +
        `If the model is gated or private, get access on its page and ${step}`,
    );
  }
}

/** As Python's client does for the folders that its variables name. */
export const expandHome = (path: string): string => path.replace(/^~(?=$|[\\/])/, homedir);

async function readToken(): Promise<string | undefined> {
  const { HF_TOKEN, HF_HOME } = process.env;
  const token =
    HF_TOKEN?.trim() ||
    (await readText(join(expandHome(HF_HOME || join(cacheHome(), 'huggingface')), 'token')))?.trim();
  // fetch would refuse it too, with the token in its message.
  if (token && /[^!-~]/.test(token))
    throw new SepalError('INVALID_ARGUMENT', 'HF_TOKEN has a space or another stray character in it');
  return token;
}

import { buffer } from 'node:stream/consumers';
import { listFiles, modelInfo } from '@huggingface/hub';
import { messageOf, SepalError, show } from '../../errors.js';
import type { HubFile, HubSnapshot } from '../types.js';
import { checkAborted } from '../checkpoint/files.js';
import { isGgufName } from './gguf-names.js';
import { hubUrl, isOffline, readToken, type Token } from './hub-settings.js';
import type { Reply, RequestError, Requests } from './requests.js';
import { isFileName } from '../checkpoint/shards.js';

/** The largest models have a few hundred, and a repository of all their quantisations a few thousand. */
const MAX_LISTED_FILES = 10_000;

export const isCommit = (revision: string): boolean => /^[0-9a-f]{40}$/.test(revision);

/** Gets a sentence that says why a request waits, and for how long. */
type RetryListener = (notice: string) => void;

/** From `start` up to `end`, which is excluded. */
export interface ByteRange {
  readonly commit: string;
  readonly file: HubFile;
  readonly start: number;
  readonly end: number;
  /** If not, the range is cut out of a reply that has the whole file. */
  readonly mustBeHonoured: boolean;
}

class IgnoredRange extends Error {}
class WrongBody extends Error {}

export const ignoresRanges = (error: unknown): boolean => (error as Error).cause instanceof IgnoredRange;
/** Whether the bytes that came before this error are in doubt. */
export const isWrongBody = (error: unknown): boolean => (error as Error).cause instanceof WrongBody;

/** One call's access to a repository. */
export class Hub implements AsyncDisposable {
  readonly #url = hubUrl();
  readonly #repository: string;
  readonly #signal: AbortSignal | undefined;
  #requests: Requests | undefined;
  #token: Token | undefined;

  constructor(repository: string, signal: AbortSignal | undefined) {
    this.#repository = repository;
    this.#signal = signal;
  }

  /** The top folder's files and, if `recursive`, the GGUF files of the folders in it. */
  async list(revision: string, recursive: boolean, onRetry: RetryListener): Promise<HubSnapshot> {
    const repository = this.#repository;
    const whole = async ({ body, headers }: Reply): Promise<Response> =>
      new Response(await buffer(body), { headers: [...headers] });
    const get = (url: string): Promise<Response> => this.#get(url, () => ({}), whole, onRetry);
    const access = { hubUrl: this.#url, fetch: get as typeof fetch };
    try {
      const { sha: commit } =
        recursive && isCommit(revision)
          ? { sha: revision }
          : await modelInfo({ ...access, name: repository, revision, additionalFields: ['sha'] });
      if (!isCommit(commit)) throw new Error('its answer names no commit');
      const files = [];
      let listed = 0;
      const entries = listFiles({ ...access, repo: repository, revision: commit, recursive });
      for await (const { type, path, size, oid, lfs } of entries) {
        if (++listed > MAX_LISTED_FILES) throw new Error(`it lists more than ${MAX_LISTED_FILES} files`);
        if (type !== 'file' || !(isGgufName(path) ? path.split('/') : [path]).every(isFileName)) continue;
        const hash = lfs?.oid ?? oid ?? '';
        // The hub lists a gated repository to anyone, with stars for its hashes.
        if (hash.startsWith('*')) throw this.#denied();
        if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(hash) || !Number.isSafeInteger(size)) {
          throw new Error(`it lists ${path} without a hash or a size`);
        }
        files.push({ name: path, bytes: size, hash });
      }
      return { repository, commit, files };
    } catch (error) {
      throw this.#explain(`revision "${revision}" of ${repository}`, error);
    }
  }

  /** Passes a file's bytes from `offset` on to `write`, in order and once each, however often the connection breaks. */
  async read(
    commit: string,
    file: HubFile,
    offset: number,
    write: (chunk: Uint8Array, position: number) => Promise<void>,
    onRetry: RetryListener,
  ): Promise<void> {
    const range = (): Record<string, string> => (offset > 0 ? { range: `bytes=${offset}-` } : {});
    const copy = async ({ status, body, progressed }: Reply): Promise<void> => {
      // A server may ignore the range, and send the whole file.
      let position = status === 206 ? offset : 0;
      for await (const chunk of body) {
        const fresh = chunk.subarray(Math.max(0, offset - position), file.bytes - position);
        position += chunk.length;
        if (fresh.length === 0) continue;
        await write(fresh, offset);
        progressed();
        if ((offset += fresh.length) === file.bytes) return;
      }
    };
    await this.#getFile(commit, file, range, copy, onRetry);
  }

  /** As `read`, but no hash will check these bytes. So a reply must say that it has them, and be as long as it says. */
  async readRange(
    { commit, file, start, end, mustBeHonoured }: ByteRange,
    write: (chunk: Uint8Array) => Promise<void>,
    onRetry: RetryListener,
  ): Promise<void> {
    const copy = async ({ status, headers, body, progressed }: Reply): Promise<void> => {
      const isPart = status === 206;
      if (!isPart && mustBeHonoured) throw new IgnoredRange();
      const stated = headers.get('content-range');
      const [, first, last, size] = /^bytes (\d+)-(\d+)\/(\d+|\*)$/.exec(stated ?? '') ?? [];
      let position = isPart ? Number(first) : 0;
      const limit = isPart ? Number(last) + 1 : file.bytes;
      if (
        isPart &&
        !(position <= start && limit > Math.min(start, end - 1) && [String(file.bytes), '*'].includes(size!))
      ) {
        throw new Error(`it sent the range ${show(stated)} for bytes ${start}-${end - 1}/${file.bytes}`);
      }
      const length = headers.get('content-length');
      if (length !== null && Number(length) !== limit - position) {
        throw new Error(`it gave ${show(length)} as the length of ${limit - position} bytes`);
      }
      for await (const chunk of body) {
        const fresh = chunk.subarray(Math.max(0, start - position), end - position);
        if ((position += chunk.length) > limit) throw new WrongBody('it sent more bytes than it said');
        if (fresh.length === 0) continue;
        await write(fresh);
        progressed();
        // A reply that ends here is read to its end, which keeps its connection for the next.
        if ((start += fresh.length) === end && limit > end) return;
      }
      if (position < limit) throw new WrongBody('it sent fewer bytes than it said');
    };
    // A server may send less than it is asked for.
    while (start < end) {
      const range = (): Record<string, string> => ({ range: `bytes=${Math.min(start, end - 1)}-${end - 1}` });
      await this.#getFile(commit, file, range, copy, onRetry);
    }
  }

  unreachable(what: string, why: string, cause?: unknown): SepalError {
    const waysOut =
      'Try again, or give a folder that holds the model, or use the model "tiny", which needs no download';
    return new SepalError('HUB_UNREACHABLE', `Cannot fetch ${what} from ${this.#url}: ${why}. ${waysOut}`, { cause });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#requests?.[Symbol.asyncDispose]();
  }

  async #getFile(
    commit: string,
    { name }: HubFile,
    headers: () => Record<string, string>,
    read: (reply: Reply) => Promise<void>,
    onRetry: RetryListener,
  ): Promise<void> {
    const url = `${this.#url}/${this.#repository}/resolve/${commit}/${name.split('/').map(encodeURIComponent).join('/')}`;
    try {
      await this.#get(url, headers, read, onRetry);
    } catch (error) {
      // What `read` threw while writing is the disk's fault, not the hub's.
      throw (error as NodeJS.ErrnoException).syscall ? error : this.#explain(`${name} of ${this.#repository}`, error);
    }
  }

  async #get<T>(
    url: string,
    headers: () => Record<string, string>,
    read: (reply: Reply) => Promise<T>,
    onRetry: RetryListener,
  ): Promise<T> {
    if (isOffline()) throw new Error('it is not in the cache, or is damaged there, and HF_HUB_OFFLINE is set');
    // Only now, so that a start from the cache does not load an HTTP client.
    const http = await import('./requests.js');
    this.#requests ??= new http.Requests(this.#signal);
    const token = (this.#token = await readToken());
    // A listing's next page can be on any host. Redirects to other hosts lose the header in fetch itself.
    const isHub = new URL(url).origin === new URL(this.#url).origin;
    const all = (): Record<string, string> => ({
      ...headers(),
      ...(token && isHub && { authorization: `Bearer ${token.value}` }),
    });
    return this.#requests.get(url, all, read, (why, pauseMs) =>
      onRetry(`Trying ${this.#url} again in ${Math.ceil(pauseMs / 1000)} s: ${why}`),
    );
  }

  #explain(what: string, error: unknown): SepalError {
    checkAborted(this.#signal);
    if (error instanceof SepalError) return error;
    const { status } = (error as Partial<RequestError>).details ?? {};
    if (status === 401 && this.#token) {
      const advice = 'Make a new one, run "hf auth login", or for a public model remove it';
      const message = `${this.#url} does not accept the token in ${this.#token.source}: it is invalid or has expired`;
      return new SepalError('HUB_DENIED', `${message}. ${advice}`);
    }
    if (status === 401 || status === 403) return this.#denied();
    if (status === 404) return new SepalError('MODEL_NOT_FOUND', `${this.#url} has no ${what}`);
    return this.unreachable(what, messageOf(error), error);
  }

  #denied(): SepalError {
    const step = this.#token ? `check that the token in ${this.#token.source} may read it` : 'set HF_TOKEN';
    return new SepalError(
      'HUB_DENIED',
      `${this.#url} refuses access to ${this.#repository}, and there is no folder of that name. Check the spelling. ` +
        `If the model is gated or private, get access on its page and ${step}`,
    );
  }
}

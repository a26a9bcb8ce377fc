import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, sep } from 'node:path';

const digest = (algorithm, ...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest('hex');

const readFolder = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => statSync(join(folder, name)).isFile())
    .map((name) => [name.replaceAll(sep, '/'), readFileSync(join(folder, name))]);

/** Serves the repository `owner/model` on loopback, through the three requests that read-only mirrors answer too. */
export class MockHub {
  /** Every request, as { path, range, authorization }. */
  requests = [];
  /** If set, the repository is gated: it is listed without hashes, and serves no file, unless this token is sent. */
  token;
  /** Of files, as handed to the socket. What `intercept` sends is not counted. */
  bytesServed = 0;
  honoursRanges = true;
  keepsWeightsInGit = false;
  /** May answer a download itself, and then returns true. */
  intercept = (_name, _bytes, _response, _range) => false;
  #refs = new Map();
  #commits = new Map();
  #server = createServer((request, response) => this.#answer(request, response));

  async listen() {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  async close() {
    this.#server.closeAllConnections();
    await new Promise((resolve) => this.#server.close(resolve));
  }

  /** Takes a folder's path, or an object of names and Buffers. Returns the commit. */
  publish(folder, ref = 'main') {
    const files = new Map(typeof folder === 'string' ? readFolder(folder) : Object.entries(folder));
    const commit = digest('sha1', ...files.values());
    this.#commits.set(commit, files);
    this.#refs.set(ref, commit).set(commit, commit);
    return commit;
  }

  downloads() {
    return this.requests.filter(({ path }) => path.includes('/resolve/')).map(({ path }) => path.split('/').at(-1));
  }

  #answer({ url, headers: { range, authorization } }, response) {
    const { pathname: path, searchParams } = new URL(url, this.url);
    this.requests.push({ path, range, authorization });
    response.setHeader('connection', 'close');
    const json = (status, body) =>
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    const allowed = !this.token || authorization === `Bearer ${this.token}`;
    const [, action, revision, name] = /\/owner\/model\/(\w+)\/([^/]+)\/?(.*)/.exec(path) ?? [];
    if (!action) return json(401, { error: 'Invalid username or password.' });
    const commit = this.#refs.get(decodeURIComponent(revision));
    const files = this.#commits.get(commit);
    if (!files) return json(404, { error: 'Invalid rev id' });
    if (action === 'revision') return json(200, { sha: commit });
    if (action === 'tree') {
      const listed = [...files].filter(([file]) => searchParams.get('recursive') === 'true' || !file.includes('/'));
      return json(
        200,
        listed.map(([file, bytes]) => this.#entry(file, bytes, allowed)),
      );
    }
    if (!allowed) return json(401, { error: 'Access to this model is restricted.' });

    const file = decodeURIComponent(name);
    const bytes = files.get(file);
    if (!bytes) return json(404, { error: 'Entry not found' });
    const [, first, last] = (this.honoursRanges && /^bytes=(\d+)-(\d*)$/.exec(range)) || [];
    const [start, end] = [Number(first ?? 0), Math.min(bytes.length, last ? Number(last) + 1 : Infinity)];
    if (this.intercept(file, bytes, response, { start, end })) return undefined;
    this.bytesServed += end - start;
    if (first) response.writeHead(206, { 'content-range': `bytes ${start}-${end - 1}/${bytes.length}` });
    return response.end(bytes.subarray(start, end));
  }

  #entry(path, bytes, allowed) {
    const size = bytes.length;
    const entry = { type: 'file', path, size, oid: digest('sha1', `blob ${size}\0`, bytes) };
    if (!/\.(safetensors|gguf)$/.test(path) || this.keepsWeightsInGit) return entry;
    return { ...entry, lfs: { size, oid: allowed ? digest('sha256', bytes) : '*'.repeat(64) } };
  }
}

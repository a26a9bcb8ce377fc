import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';

const digest = (algorithm, ...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest('hex');

/** Serves the repository `owner/model` on loopback, through the three requests that read-only mirrors answer too. */
export class MockHub {
  /** Every request, as { path, range, authorization }. */
  requests = [];
  /** If set, the repository is gated: it is listed without hashes, and serves no file, unless this token is sent. */
  token;
  honoursRanges = true;
  keepsWeightsInGit = false;
  /** May answer a download itself, and then returns true. */
  intercept = (_name, _bytes, _response) => false;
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

  /** Returns the commit. */
  publish(folder, ref = 'main') {
    const files = new Map(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
    const commit = digest('sha1', ...files.values());
    this.#commits.set(commit, files);
    this.#refs.set(ref, commit).set(commit, commit);
    return commit;
  }

  downloads() {
    return this.requests.filter(({ path }) => path.includes('/resolve/')).map(({ path }) => path.split('/').at(-1));
  }

  #answer({ url, headers: { range, authorization } }, response) {
    const { pathname: path } = new URL(url, this.url);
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
    if (action === 'tree')
      return json(
        200,
        [...files].map(([file, bytes]) => this.#entry(file, bytes, allowed)),
      );
    if (!allowed) return json(401, { error: 'Access to this model is restricted.' });

    const bytes = files.get(name);
    if (this.intercept(name, bytes, response)) return undefined;
    const from = this.honoursRanges && range ? Number(/\d+/.exec(range)[0]) : 0;
    return response.writeHead(from > 0 ? 206 : 200).end(bytes.subarray(from));
  }

  #entry(path, bytes, allowed) {
    const size = bytes.length;
    const entry = { type: 'file', path, size, oid: digest('sha1', `blob ${size}\0`, bytes) };
    if (!path.endsWith('.safetensors') || this.keepsWeightsInGit) return entry;
    return { ...entry, lfs: { size, oid: allowed ? digest('sha256', bytes) : '*'.repeat(64) } };
  }
}

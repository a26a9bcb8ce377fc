import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import {
  existsSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import fsPromises from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import { deferred } from '#lib/async.js';
import { blocksProcessor, Head, openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { stepsProcessor } from '#lib/model/steps/load.js';
import { fetchSpans } from '#lib/model/hub/spans.js';
import { MockHub } from './mock-hub.js';
import { fetchBlocks, fixture, refusal, useScratch } from './support.js';

const NAME = 'owner/model';
const ALL = { start: 0, end: 2 };
const shard = (number) => `model-0000${number}-of-00003.safetensors`;
const WEIGHTS = readFileSync(join(fixture('plain'), 'model.safetensors'));
const WEIGHTS_HASH = createHash('sha256').update(WEIGHTS).digest('hex');

const fetchWhole = (checkpoint, options) =>
  fetchSpans(checkpoint, [{ file: 'model.safetensors', offset: 0, bytes: 8 }], { ...options, whole: true });

describe('checkpoints from the hub', () => {
  const scratch = useScratch();
  const cached = (...names) => scratch.path('cache/huggingface/hub/models--owner--model', ...names);
  const parts = () => readdirSync(cached('blobs')).filter((name) => name.includes('.'));
  let hub;
  let commit;

  beforeEach(async () => {
    hub = await new MockHub().listen();
    commit = hub.publish(fixture('plain'));
    process.env.HF_ENDPOINT = `${hub.url}/`;
    delete process.env.HF_HUB_OFFLINE;
  });
  afterEach(() => hub.close());

  async function assertFetchesIntact(checkpoint, options) {
    const [{ path }] = await fetchWhole(checkpoint, options);
    assert.ok(readFileSync(path).equals(WEIGHTS));
  }

  /** The next download gets 20,000 bytes, and then waits. Returns options that call `then` once those are on disk. */
  function stallNext(then) {
    let stalled;
    hub.intercept = (_, bytes, response) => {
      if (stalled) return false;
      stalled = response.writeHead(200, { 'content-length': bytes.length });
      response.write(bytes.subarray(0, 20_000));
      return true;
    };
    return { onProgress: ({ doneBytes, notice }) => doneBytes === 20_000 && !notice && then(stalled) };
  }

  it("fills Python's cache layout, and has the identity of a copy in a folder", async () => {
    const checkpoint = await openCheckpoint(NAME);
    assert.deepEqual(hub.downloads(), ['config.json', 'generation_config.json']);
    assert.equal(checkpoint.identity, (await openCheckpoint(fixture('plain'))).identity);
    await assertFetchesIntact(structuredClone(checkpoint));
    assert.equal(readFileSync(cached('refs/main'), 'utf8'), commit);
    assert.equal(
      realpathSync(cached('snapshots', commit, 'model.safetensors')),
      realpathSync(cached('blobs', WEIGHTS_HASH)),
    );
    assert.deepEqual(parts(), []);
  });

  it('has the same identity where the weights are not in LFS', async () => {
    hub.keepsWeightsInGit = true;
    assert.equal((await openCheckpoint(NAME)).identity, (await openCheckpoint(fixture('plain'))).identity);
  });

  it('keeps its cache under HF_HOME, or in HF_HUB_CACHE', async () => {
    process.env.HF_HOME = scratch.path('home');
    assert.ok((await openCheckpoint(NAME)).folder.startsWith(scratch.path('home/hub/models--owner--model')));
    process.env.HF_HUB_CACHE = scratch.path('models');
    assert.ok((await openCheckpoint(NAME)).folder.startsWith(scratch.path('models/models--owner--model')));
  });

  it('downloads only the tensors of its blocks, and says how much before it starts', async () => {
    await writeSeededCheckpoint(scratch.path('seeded'));
    hub.publish(scratch.path('seeded'));
    const checkpoint = await openCheckpoint(NAME);
    const load = async (start, end) => {
      const [before, reports] = [hub.bytesServed, []];
      const options = { start, end, threads: 1, budgetBytes: 1, onProgress: (report) => reports.push(report) };
      await (await blocksProcessor(checkpoint, options)).dispose();
      return { bytes: hub.bytesServed - before, reports: reports.filter(({ memoryBytes }) => memoryBytes) };
    };
    const blockBytes = 4 * 64 * (2 * 128 + 2 * 64 + 3 * 128 + 2);
    const { bytes, reports } = await load(1, 3);
    assert.ok(bytes > 2 * blockBytes && bytes < 2 * blockBytes + 8192, `${bytes} bytes came`);
    assert.deepEqual([reports[0].doneBytes, reports[0].totalBytes], [0, 2 * blockBytes]);
    assert.equal((await load(2, 4)).bytes, blockBytes, 'A move fetches only what it lacks');
    assert.ok(!existsSync(join(checkpoint.folder, 'model.safetensors')));
    await load(0, 6);
    assert.ok(existsSync(join(checkpoint.folder, 'model.safetensors')), 'A whole model goes where Python finds it');
  });

  it('downloads the embeddings only with the first block, and the head only with the last', async () => {
    await writeSeededCheckpoint(scratch.path('seeded'));
    hub.publish(scratch.path('seeded'));
    const checkpoint = await openCheckpoint(NAME);
    const finishedDownloads = async (start, end) => {
      const sizes = [];
      const onProgress = ({ doneBytes, totalBytes }) => doneBytes === totalBytes && sizes.push(totalBytes);
      const before = hub.bytesServed;
      await (await stepsProcessor(checkpoint, { start, end, threads: 1, budgetBytes: 1, onProgress })).dispose();
      const weights = [...new Set(sizes)].filter((bytes) => bytes > 8192);
      assert.ok(hub.bytesServed - before < weights.reduce((a, b) => a + b) + 8192, 'All but the header is reported');
      return weights;
    };
    const [block, table, norm] = [4 * 64 * (2 * 128 + 2 * 64 + 3 * 128 + 2), 4 * 64 * 288, 4 * 64];
    assert.deepEqual(await finishedDownloads(2, 3), [block]);
    assert.deepEqual(await finishedDownloads(0, 1), [block, table]);
    assert.deepEqual(await finishedDownloads(5, 6), [block, table + norm]);
  });

  it('fetches the tokenizer with the head, and not with blocks', async () => {
    await writeSeededCheckpoint(scratch.path('seeded'), { num_hidden_layers: 2 });
    hub.publish(scratch.path('seeded'));
    const checkpoint = await openCheckpoint(NAME);
    const tokenizerFiles = () => hub.downloads().filter((name) => name.startsWith('tokenizer'));
    await fetchBlocks(checkpoint, { start: 0, end: 1 });
    assert.deepEqual(tokenizerFiles(), []);
    await (await Head.start(checkpoint, { threads: 1 })).close();
    assert.deepEqual(tokenizerFiles(), ['tokenizer.json', 'tokenizer_config.json']);
  });

  it('starts from the cache with no request, even where it holds only some shards', async () => {
    hub.publish(fixture('shards'));
    const first = await openCheckpoint(NAME);
    await fetchBlocks(first, { start: 1, end: 2 });
    hub.requests = [];
    const second = await openCheckpoint(NAME);
    await fetchBlocks(second, { start: 1, end: 2 });
    assert.deepEqual(second, first);
    process.env.HF_HUB_OFFLINE = '1';
    await assert.rejects(fetchBlocks(second, ALL), refusal('HUB_UNREACHABLE', shard(1), 'HF_HUB_OFFLINE'));
    await assert.rejects(openCheckpoint('owner/other'), refusal('HUB_UNREACHABLE', 'HF_HUB_OFFLINE'));
    assert.deepEqual(hub.requests, []);
  });

  it('uses a snapshot that Python downloaded, with the hub or without', async () => {
    const checkpoint = await openCheckpoint(NAME);
    await fetchWhole(checkpoint);
    rmSync(cached('.sepal'), { recursive: true });
    hub.requests = [];
    for (const offline of ['true', '0']) {
      process.env.HF_HUB_OFFLINE = offline;
      const again = await openCheckpoint(NAME);
      assert.equal(again.identity, checkpoint.identity);
      await assertFetchesIntact(again);
    }
    assert.deepEqual(hub.downloads(), []);
  });

  it('blames the hub, not the files, where such a snapshot has no weights', async () => {
    await openCheckpoint(NAME);
    rmSync(cached('.sepal'), { recursive: true });
    process.env.HF_HUB_OFFLINE = '1';
    await assert.rejects(openCheckpoint(NAME), refusal('HUB_UNREACHABLE', 'HF_HUB_OFFLINE'));
  });

  it('opens a branch or a commit, and stays on the cached commit when the branch moves', async () => {
    const main = await openCheckpoint(NAME);
    const other = hub.publish(fixture('untied'), 'refs/pr/1');
    hub.publish(fixture('untied'));
    for (const revision of ['refs/pr/1', other]) {
      assert.equal((await openCheckpoint(NAME, { revision })).config.tiedEmbeddings, false);
    }
    assert.equal((await openCheckpoint(NAME)).identity, main.identity);
    await assert.rejects(openCheckpoint(NAME, { revision: 'v9' }), refusal('MODEL_NOT_FOUND', '"v9"', NAME));
    await assert.rejects(openCheckpoint(NAME, { revision: '../x' }), refusal('INVALID_ARGUMENT', 'revision'));
  });

  it('names the ways out when the hub is down or failing', async () => {
    hub.intercept = (_name, _bytes, response) => response.writeHead(502, { 'retry-after': 0 }).end();
    await assert.rejects(openCheckpoint(NAME), refusal('HUB_UNREACHABLE', '502', 'config.json', 'folder', '"tiny"'));
    assert.equal(hub.downloads().length, 6);
    await hub.close();
    await assert.rejects(openCheckpoint(NAME), refusal('HUB_UNREACHABLE', hub.url, 'ECONNREFUSED', 'folder', '"tiny"'));
  });

  it('opens a gated model only with its token, from HF_TOKEN or from a login', async () => {
    hub.token = 'spec-token';
    await assert.rejects(openCheckpoint(NAME), refusal('HUB_DENIED', NAME, 'gated', 'set HF_TOKEN'));
    process.env.HF_TOKEN = 'another';
    await assert.rejects(openCheckpoint(NAME), refusal('HUB_DENIED', 'token in HF_TOKEN', 'may read'));
    process.env.HF_TOKEN = 'spec\ntoken';
    await assert.rejects(
      openCheckpoint(NAME),
      (error) => error.code === 'INVALID_ARGUMENT' && !error.message.includes('spec'),
    );
    process.env.HF_TOKEN = ' spec-token\r\n';
    const checkpoint = await openCheckpoint(NAME);
    assert.ok(!JSON.stringify(checkpoint).includes('spec-token'));

    delete process.env.HF_TOKEN;
    await assert.rejects(fetchWhole(checkpoint), refusal('HUB_DENIED'));
    writeFileSync(scratch.path('cache/huggingface/token'), 'old-token\n');
    await assert.rejects(fetchWhole(checkpoint), refusal('HUB_DENIED', 'huggingface/token', 'has expired'));
    writeFileSync((process.env.HF_TOKEN_PATH = scratch.path('token')), '\ufeffspec-token\r\n');
    await assertFetchesIntact(checkpoint);
  });

  it("takes the token's older variable, and sends none if that is turned off", async () => {
    process.env.HUGGING_FACE_HUB_TOKEN = hub.token = 'spec-token';
    const checkpoint = await openCheckpoint(NAME);
    process.env.HF_HUB_DISABLE_IMPLICIT_TOKEN = '1';
    await assert.rejects(fetchWhole(checkpoint), refusal('HUB_DENIED', 'set HF_TOKEN'));
  });

  it('follows a redirect to the file store without the token', async () => {
    const store = await new MockHub().listen();
    try {
      store.publish(fixture('plain'));
      process.env.HF_TOKEN = hub.token = 'spec-token';
      hub.intercept = (name, _, response) =>
        response.writeHead(302, { location: `${store.url}/${NAME}/resolve/main/${name}` }).end();
      await assertFetchesIntact(await openCheckpoint(NAME));
      assert.deepEqual(
        store.requests.map(({ authorization }) => authorization),
        [undefined, undefined, undefined],
      );
    } finally {
      await store.close();
    }
  });

  for (const honoursRanges of [true, false]) {
    it(`resumes a broken download from a server that ${honoursRanges ? 'honours' : 'ignores'} ranges`, async () => {
      hub.honoursRanges = honoursRanges;
      const checkpoint = await openCheckpoint(NAME);
      const options = stallNext((response) => response.destroy());
      await assertFetchesIntact(checkpoint, options);
      assert.equal(hub.requests.at(-1).range, 'bytes=20000-');
      assert.deepEqual(parts(), []);
    });
  }

  it('stops a stalled download when its signal fires, and goes on in the same file', async () => {
    const checkpoint = await openCheckpoint(NAME);
    const stop = new AbortController();
    const options = { ...stallNext(() => setImmediate(() => stop.abort())), signal: stop.signal };
    await assert.rejects(fetchWhole(checkpoint, options), refusal('FETCH_ABORTED'));
    assert.ok(!existsSync(join(checkpoint.folder, 'model.safetensors')) && !existsSync(cached('blobs', WEIGHTS_HASH)));
    const { ino } = statSync(cached('blobs', ...parts()));
    await assertFetchesIntact(checkpoint);
    assert.deepEqual([hub.requests.at(-1).range, statSync(cached('blobs', WEIGHTS_HASH)).ino], ['bytes=20000-', ino]);
  });

  it('gives up a stalled request by itself, and goes on where it was', async () => {
    const checkpoint = await openCheckpoint(NAME);
    process.env.HF_HUB_DOWNLOAD_TIMEOUT = '1';
    stallNext();
    const notices = [];
    await assertFetchesIntact(checkpoint, { onProgress: ({ notice }) => notice && notices.push(notice) });
    assert.match(notices[0], /again in 1 s: nothing came for 1 s/);
    assert.equal(hub.requests.at(-1).range, 'bytes=20000-');
  });

  it('waits out a 429 for as long as the hub says, unless its signal fires', async () => {
    const stop = new AbortController();
    const notices = [];
    const onProgress = ({ notice }) => notice && notices.push(notice.replace(hub.url, 'HUB')) === 2 && stop.abort();
    const limits = [{ 'retry-after': 0 }, { 'retry-after': 1, ratelimit: '"resolvers";r=0;t=240' }];
    hub.intercept = (_name, _bytes, response) => limits.length > 0 && response.writeHead(429, limits.shift()).end();
    await assert.rejects(openCheckpoint(NAME, { onProgress, signal: stop.signal }), refusal('FETCH_ABORTED'));
    assert.deepEqual(notices, [
      'Trying HUB again in 0 s: it answered 429',
      'Trying HUB again in 240 s: it answered 429',
    ]);
  });

  it('goes through the proxy, unless NO_PROXY names the hub', async () => {
    // A proxy is sent whole URLs, which the mock reads as well.
    const proxy = await new MockHub().listen();
    try {
      proxy.publish(fixture('plain'));
      process.env.HTTP_PROXY = proxy.url;
      const checkpoint = await openCheckpoint(NAME);
      process.env.NO_PROXY = 'other.test, 127.0.0.1';
      await assertFetchesIntact(checkpoint);
      assert.deepEqual([proxy.requests.length, hub.requests.length], [4, 1]);
      process.env.HTTPS_PROXY = 'user:secret@';
      await assert.rejects(openCheckpoint('owner/other'), { code: 'INVALID_ARGUMENT', message: /^HTTPS_PROXY[^@]*$/ });
    } finally {
      await proxy.close();
    }
  });

  it('works where there are no symbolic links', async () => {
    const { symlink } = fsPromises;
    fsPromises.symlink = () => Promise.reject(Object.assign(new Error('EPERM'), { code: 'EPERM', syscall: 'symlink' }));
    syncBuiltinESMExports();
    try {
      const checkpoint = await openCheckpoint(NAME);
      await Promise.all([assertFetchesIntact(checkpoint), assertFetchesIntact(checkpoint)]);
      hub.requests = [];
      await assertFetchesIntact(await openCheckpoint(NAME));
      assert.deepEqual([hub.requests, readdirSync(cached('blobs'))], [[], []]);
    } finally {
      fsPromises.symlink = symlink;
      syncBuiltinESMExports();
    }
  });

  it('goes on from the longest of the parts that the first release left', async () => {
    const checkpoint = await openCheckpoint(NAME);
    writeFileSync(cached('blobs', `${WEIGHTS_HASH}.sepal-stopped.incomplete`), WEIGHTS.subarray(0, 100));
    writeFileSync(cached('blobs', `${WEIGHTS_HASH}.sepal-0b1c.incomplete`), WEIGHTS.subarray(0, 5000));
    await assertFetchesIntact(checkpoint);
    assert.deepEqual([hub.requests.at(-1).range, parts()], ['bytes=5000-', []]);
  });

  it('lets a second download overtake a first, and both succeed', async () => {
    const [checkpoint] = await Promise.all([openCheckpoint(NAME), openCheckpoint(NAME), openCheckpoint(NAME)]);
    const second = deferred();
    const overtake = (response) => {
      second.resolve(assertFetchesIntact(checkpoint).finally(() => response.end(WEIGHTS.subarray(20_000))));
    };
    await assertFetchesIntact(checkpoint, stallNext(overtake));
    await second.promise;
    assert.equal(hub.requests.at(-1).range, 'bytes=20000-');
    assert.deepEqual(parts(), []);
  });

  it('recovers from a damaged part that a killed process left', async () => {
    const checkpoint = await openCheckpoint(NAME);
    writeFileSync(cached('blobs', `${WEIGHTS_HASH}.sepal-killed.incomplete`), Buffer.alloc(4096));
    await assertFetchesIntact(checkpoint);
    assert.deepEqual(parts(), []);
  });

  it('keeps no bytes that differ from the listing', async () => {
    const checkpoint = await openCheckpoint(NAME);
    for (const wrong of [Buffer.alloc(WEIGHTS.length), WEIGHTS.subarray(1), Buffer.concat([Buffer.of(1), WEIGHTS])]) {
      hub.intercept = (_name, _bytes, response) => response.end(wrong);
      await assert.rejects(fetchWhole(checkpoint), refusal('HUB_UNREACHABLE', 'model.safetensors', 'hash'));
      assert.deepEqual(
        readdirSync(cached('blobs')).filter((name) => name.startsWith(WEIGHTS_HASH)),
        [],
      );
    }
  });

  it('downloads a cached file again if it was cut short, or changed at the same length', async () => {
    const checkpoint = await openCheckpoint(NAME);
    await fetchWhole(checkpoint);
    truncateSync(cached('blobs', WEIGHTS_HASH), 1000);
    await assertFetchesIntact(checkpoint);
    writeFileSync(cached('blobs', WEIGHTS_HASH), Buffer.from(WEIGHTS).fill(0, 20_000, 20_100));
    const config = join(checkpoint.folder, 'config.json');
    writeFileSync(config, readFileSync(config, 'utf8').replace(/\d/, '7'));
    const again = await openCheckpoint(NAME);
    assert.equal(again.identity, checkpoint.identity);
    await assertFetchesIntact(again);
  });

  it('refuses a repository that lacks a shard, before any weights are fetched', async () => {
    rmSync(join(scratch.copy('shards'), shard(2)));
    hub.publish(scratch.path('shards'));
    await assert.rejects(openCheckpoint(NAME), refusal('BAD_CHECKPOINT', shard(2)));
    assert.deepEqual(
      hub.downloads().filter((name) => !name.endsWith('.json')),
      [],
    );
  });

  it('names a cache that cannot be written', async () => {
    writeFileSync((process.env.HF_HUB_CACHE = scratch.path('a-file')), '');
    await assert.rejects(openCheckpoint(NAME), refusal('CACHE_FAILED', scratch.path('a-file')));
  });
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { appendFileSync, readFileSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { storeFolder, storeOnce } from '#lib/model/hub/store.js';
import { refusal, useScratch } from '../checkpoint/support.js';
import { filesIn, gguf, spawnWith } from './support.js';

const MODEL = { name: 'owner/model', identity: 'one' };
const BYTES = gguf(100_000);

describe('the store', () => {
  const scratch = useScratch();
  const drafts = () => filesIn(join(storeFolder(), 'drafts'));
  let calls;
  beforeEach(() => void (calls = 0));

  async function* produce() {
    calls++;
    yield BYTES.subarray(0, 10);
    yield BYTES.subarray(10);
  }

  async function store(key = 'q8_0/blk.3.attn_q.weight', model = MODEL) {
    const path = await storeOnce(model, key, produce);
    assert.ok(readFileSync(path).equals(BYTES));
    return path;
  }

  it('produces a file once for each identity and key, and keeps it in the store whatever they are', async () => {
    const all = async () => [
      ...(await Promise.all(['a/b', 'a-b', 'A/b', '../../../../x', 'x'.repeat(999)].map((key) => store(key)))),
      await store('a/b', { ...MODEL, identity: '../../../..' }),
      await store('a/b', { ...MODEL, name: '../..' }),
    ];
    const paths = await all();
    assert.deepEqual([await all(), calls], [paths, 7]);
    assert.equal(new Set(paths.map((path) => path.toLowerCase())).size, 7);
    assert.deepEqual(filesIn(scratch.root), filesIn(storeFolder()));
  });

  it('produces a damaged file again, but not one that was only touched', async () => {
    const path = await store();
    utimesSync(path, 1, 1);
    await store();
    assert.equal(calls, 1);
    for (const damage of [
      () => writeFileSync(path, Buffer.from(BYTES).fill(0, 50, 60)),
      () => truncateSync(path, 10),
      () => appendFileSync(path, 'x'),
    ]) {
      damage();
      await store();
    }
  });

  it('reads a large file through only once its times have changed', async () => {
    const path = await store();
    // Only reading it can show that this hash is wrong.
    writeFileSync(`${path}.seal`, JSON.stringify({ ...JSON.parse(readFileSync(`${path}.seal`)), hash: '0' }));
    await store();
    assert.equal(calls, 1);
    utimesSync(path, 1, 1);
    await store();
    assert.equal(calls, 2);
  });

  it("passes on its producer's error and obeys its signal, and leaves nothing behind", async () => {
    const error = Object.assign(new Error('cannot read'), { syscall: 'read' });
    const stop = new AbortController();
    const after = (action) =>
      async function* () {
        yield BYTES;
        action();
        yield BYTES;
      };
    await assert.rejects(
      storeOnce(
        MODEL,
        'key',
        after(() => assert.fail(error)),
      ),
      (thrown) => thrown === error,
    );
    await assert.rejects(
      storeOnce(
        MODEL,
        'key',
        after(() => stop.abort()),
        stop.signal,
      ),
      refusal('FETCH_ABORTED'),
    );
    assert.deepEqual(filesIn(scratch.root), []);
  });

  it('names a cache that cannot be written', async () => {
    writeFileSync(scratch.path('cache'), '');
    await assert.rejects(store(), refusal('CACHE_FAILED', scratch.path('cache')));
  });

  it("leaves a running process's draft alone, and removes it once that is killed", async () => {
    const forever = "async function* () { yield Buffer.of(1); console.log('writing'); yield* process.stdin; }";
    const child = spawnWith('store', `await lib.storeOnce(${JSON.stringify(MODEL)}, 'key', ${forever})`);
    const closed = once(child, 'close');
    try {
      await once(child.stdout, 'data');
      await store('key');
      assert.equal(drafts().length, 1);
    } finally {
      child.kill('SIGKILL');
      await closed;
    }
    await store('another');
    assert.deepEqual(drafts(), []);
  });

  it("removes another machine's draft only when it is old", async () => {
    await store();
    const [old, recent] = ['old', 'recent'].map((name) => join(storeFolder(), 'drafts', `elsewhere.99999999.${name}`));
    for (const path of [old, recent]) writeFileSync(path, '');
    utimesSync(old, 1, 1);
    await store('another');
    assert.deepEqual(drafts(), [recent]);
  });
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deferred } from '#lib/async.js';
import { findSource } from '#lib/model/hub/source.js';
import { fetchSpans, fetchStart } from '#lib/model/hub/spans.js';
import { refusal, useScratch } from '../checkpoint/support.js';
import { filesIn, gguf, NAME, spawnWith, useHub } from './support.js';

const FILE = 'big/m-Q4_K_M.gguf';
const BYTES = gguf(1_000_000);
const span = (offset, bytes) => ({ file: FILE, offset, bytes });
const LARGE = span(500_000, 100_000);
const MANY = Array.from({ length: 20 }, (_, at) => span(1000 + 3000 * at, 2000));
const stated = (start, end, size = BYTES.length) => ({ 'content-range': `bytes ${start}-${end - 1}/${size}` });

describe('spans of a file on the hub', () => {
  const scratch = useScratch();
  const current = useHub();
  let hub;
  let source;

  beforeEach(async () => {
    ({ hub } = current);
    hub.publish({ [FILE]: BYTES });
    source = await findSource(NAME);
    hub.requests = [];
  });

  const ranges = () => hub.requests.splice(0).map(({ range }) => range);
  const stored = () => filesIn(scratch.path('cache/sepal')).filter((path) => /\d-\d+$/.test(path));
  const damage = (path, at) => writeFileSync(path, readFileSync(path).fill(0, at, at + 8));

  async function assertFetches(spans, options, file = BYTES) {
    const places = await fetchSpans(source, spans, options);
    for (const [at, { offset, bytes }] of spans.entries()) {
      const found = readFileSync(places[at].path).subarray(places[at].offset, places[at].offset + bytes);
      assert.ok(found.equals(file.subarray(offset, offset + bytes)), `the span at ${offset} differs`);
    }
    return places;
  }

  /** The next reply stops after `count` bytes. Returns options that call `then` once those are on disk. */
  function stallNext(then, count = 20_000) {
    let stalled;
    hub.intercept = (_, bytes, response, { start, end }) => {
      if (stalled) return false;
      stalled = response.writeHead(206, stated(start, end, bytes.length));
      response.write(bytes.subarray(start, start + count));
      return true;
    };
    return { onProgress: ({ doneBytes, notice }) => doneBytes === count && !notice && then(stalled) };
  }

  async function interrupt() {
    const stop = new AbortController();
    const options = { ...stallNext(() => setImmediate(() => stop.abort())), signal: stop.signal };
    await assert.rejects(fetchSpans(source, [LARGE], options), refusal('FETCH_ABORTED'));
    hub.requests = [];
  }

  it('fetches only what it lacks, once, from one commit, and reports it', async () => {
    await assertFetches([...MANY, MANY[0], span(7, 0)]);
    assert.equal(hub.bytesServed, 40_000);
    assert.ok(hub.requests.splice(0).every(({ path }) => path.includes(source.snapshot.commit)));
    const reports = [];
    await assertFetches([...MANY, LARGE], { onProgress: (report) => reports.push(report) });
    assert.deepEqual(ranges(), ['bytes=500000-599999']);
    assert.deepEqual(reports[0], { file: FILE, doneBytes: 0, totalBytes: 100_000 });
    assert.deepEqual(reports.at(-1), { file: FILE, doneBytes: 100_000, totalBytes: 100_000 });

    process.env.HF_HUB_OFFLINE = '1';
    source = await findSource(NAME);
    await assertFetches([LARGE, ...MANY]);
    await assert.rejects(fetchSpans(source, [span(0, 5)]), refusal('HUB_UNREACHABLE', FILE, 'HF_HUB_OFFLINE'));
  });

  it('fetches several at once', async () => {
    const held = [];
    hub.intercept = (_, bytes, response, { start, end }) => {
      if (start === MANY[0].offset) return false;
      held.push(() => response.writeHead(206, stated(start, end)).end(bytes.subarray(start, end)));
      if (held.length === 3) for (const answer of held.toReversed()) answer();
      return true;
    };
    await assertFetches(MANY.slice(0, 4));
    assert.equal(hub.requests.length, 4);
  });

  for (const [why, spans, options] of [
    ['nearly all of it is lacking', [span(0, 500_000), span(580_000, 420_000)], {}],
    ['it is asked to', [LARGE], { whole: true }],
  ]) {
    it(`puts the whole file in the hub's cache if ${why}, and then uses that`, async () => {
      await assertFetches(spans, options);
      const path = join(source.folder, FILE);
      assert.deepEqual(await fetchSpans(source, [span(9, 9)]), [{ path, offset: 9 }]);
      assert.equal(await fetchStart(source, FILE, 9), path);
      assert.deepEqual([ranges(), stored()], [[undefined], []]);
    });
  }

  it('does not count stored spans towards fetching the whole file', async () => {
    await assertFetches([span(0, 500_000)]);
    await assertFetches([span(0, 500_000), span(500_000, 500_000)]);
    assert.equal(hub.bytesServed, BYTES.length);
  });

  it('uses no damaged whole file, and no span of another version of the file', async () => {
    damage((await assertFetches([LARGE], { whole: true }))[0].path, LARGE.offset);
    await assertFetches([LARGE]);
    const other = gguf(BYTES.length, 'other');
    source = await findSource(NAME, { revision: hub.publish({ [FILE]: other }) });
    await assertFetches([LARGE], {}, other);
  });

  it('fetches the whole file from a server that ignores ranges, and not once for each span', async () => {
    hub.honoursRanges = false;
    let last;
    await assertFetches(MANY, { onProgress: (report) => (last = report) });
    await assertFetches([LARGE]);
    assert.deepEqual(ranges(), ['bytes=1000-2999', undefined]);
    assert.deepEqual(last, { file: FILE, doneBytes: BYTES.length, totalBytes: BYTES.length });
  });

  it('takes a range in the pieces that a server chooses', async () => {
    hub.intercept = (_, bytes, response, { start }) =>
      response.writeHead(206, stated(start - 7, start + 60_000)).end(bytes.subarray(start - 7, start + 60_000));
    await assertFetches([LARGE]);
    assert.deepEqual(ranges(), ['bytes=500000-599999', 'bytes=560000-599999']);
  });

  for (const [what, headers, start, end] of [
    ['a later range', stated(500_001, 600_001), 500_001, 600_001],
    ['an earlier range', stated(0, 100_000), 0, 100_000],
    ['no Content-Range', {}, 0, 100_000],
    ['a range of a file of another size', stated(500_000, 600_000, 2_000_000), 0, 100_000],
    ['a Content-Length that disagrees', { ...stated(500_000, 600_000), 'content-length': 99_999 }, 500_001, 600_000],
    ['a short body', stated(500_000, 600_000), 500_001, 600_000],
    ['a long body', stated(500_000, 600_000), 499_999, 600_000],
  ]) {
    it(`keeps nothing of a reply with ${what}`, async () => {
      hub.intercept = (_, bytes, response) => response.writeHead(206, headers).end(bytes.subarray(start, end));
      await assert.rejects(fetchSpans(source, [LARGE]), refusal('HUB_UNREACHABLE', FILE));
      hub.intercept = () => false;
      await assertFetches([LARGE]);
    });
  }

  it('goes on after a broken connection', async () => {
    await assertFetches(
      [LARGE],
      stallNext((response) => response.destroy()),
    );
    assert.deepEqual(ranges(), ['bytes=500000-599999', 'bytes=520000-599999']);
  });

  it('counts the retries of each span by themselves, and stops the others at a failure', async () => {
    hub.intercept = (_name, _bytes, response, { start }) =>
      start === MANY[1].offset ? response.writeHead(429, { 'retry-after': 0 }).end() : start === MANY[2].offset;
    await assert.rejects(fetchSpans(source, MANY), refusal('HUB_UNREACHABLE', '429'));
    assert.equal(ranges().filter((range) => range === 'bytes=4000-5999').length, 6);
  });

  it('stops at its signal, and goes on in the same file', async () => {
    await interrupt();
    const before = stored().map((path) => statSync(path).ino);
    await assertFetches([LARGE]);
    assert.deepEqual([ranges(), stored().map((path) => statSync(path).ino)], [['bytes=520000-599999'], before]);
  });

  it('does not go on from damaged bytes', async () => {
    await interrupt();
    damage(stored()[0], 100);
    await assertFetches([LARGE]);
  });

  it('keeps most of what a killed process fetched', async () => {
    const file = gguf(24e6);
    source = await findSource(NAME, { revision: hub.publish({ [FILE]: file }) });
    const spans = [span(0, 20e6)];
    stallNext(undefined, 19e6);
    const options = "{ onProgress: ({ doneBytes }) => doneBytes === 19e6 && process.kill(process.pid, 'SIGKILL') }";
    await once(spawnWith('spans', `lib.fetchSpans(...${JSON.stringify([source, spans])}, ${options})`), 'close');
    await assertFetches(spans, {}, file);
    assert.ok(hub.bytesServed < 4e6, `it fetched ${hub.bytesServed} bytes`);
  });

  it('lets a second download overtake a first, and both succeed', async () => {
    const second = deferred();
    const overtake = (response) => {
      second.resolve(assertFetches([LARGE]).finally(() => response.end(BYTES.subarray(520_000, 600_000))));
    };
    await assertFetches([LARGE], stallNext(overtake));
    await second.promise;
    await assertFetches([LARGE]);
    assert.equal(hub.requests.length, 2);
  });

  it('shares the store between processes', async () => {
    const spans = [LARGE, ...MANY];
    const code = `await lib.fetchSpans(...${JSON.stringify([source, spans])})`;
    const ends = await Promise.all([1, 2, 3].map(() => once(spawnWith('spans', code), 'close')));
    assert.deepEqual(
      ends.map(([status]) => status),
      [0, 0, 0],
    );
    process.env.HF_HUB_OFFLINE = '1';
    await assertFetches(spans);
  });

  it('fetches a span again that was changed or cut short, or whose seal was', async () => {
    const spans = [LARGE, ...MANY.slice(0, 4)];
    const paths = (await assertFetches(spans)).map(({ path }) => path);
    damage(paths[0], 50_000);
    damage(paths[1], 5);
    truncateSync(paths[2], 1999);
    writeFileSync(`${paths[3]}.seal`, 'null');
    hub.bytesServed = 0;
    await assertFetches(spans);
    assert.equal(hub.bytesServed, 106_000);
  });

  it('refuses a span that the file does not have, and names a store that cannot be written', async () => {
    for (const wrong of [span(999_999, 2), span(-1, 2), span(0, NaN)]) {
      await assert.rejects(fetchSpans(source, [wrong]), refusal('BAD_CHECKPOINT', FILE));
    }
    writeFileSync(scratch.path('cache/sepal'), '');
    await assert.rejects(fetchSpans(source, MANY), refusal('CACHE_FAILED', scratch.path('cache/sepal')));
  });

  it('gives a local file itself', async () => {
    const path = scratch.path('local');
    writeFileSync(path, BYTES);
    const local = await findSource(path);
    assert.deepEqual(await fetchSpans(local, [{ file: 'local', offset: 5, bytes: 5 }]), [{ path, offset: 5 }]);
    assert.equal(await fetchStart(local, 'local', 5), path);
  });

  describe("a file's start", () => {
    const start = async (bytes) => readFileSync(await fetchStart(source, FILE, bytes));

    it('grows by what it lacks, up to the size of the file', async () => {
      for (const bytes of [1000, 200_000, 2e6]) assert.ok((await start(bytes)).equals(BYTES.subarray(0, bytes)));
      for (const bytes of [1000, 2e6]) await start(bytes);
      assert.deepEqual(ranges(), ['bytes=0-999', 'bytes=1000-199999', 'bytes=200000-999999']);
    });

    it('is mended beyond the bytes that are asked for', async () => {
      damage(await fetchStart(source, FILE, 5000), 4000);
      assert.ok((await start(1000)).equals(BYTES.subarray(0, 5000)));
    });

    it('comes from a server that ignores ranges', async () => {
      hub.honoursRanges = false;
      for (const bytes of [1000, 200_000]) assert.ok((await start(bytes)).equals(BYTES.subarray(0, bytes)));
    });
  });
});

import assert from 'node:assert/strict';
import { cp, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Head, openCheckpoint } from 'sepal/model';
import { device } from './support/blocks.js';
import { localLayers } from './support/local.js';
import { noise } from './support/values.js';

const OPTIONS = { weights: 'f32', threads: 1, device };
const AT_REST = { sequences: 0, sequencesOnThread: 0, requests: 0, promptCharacters: 0 };

describe('The head', () => {
  let tiny, outer;
  before(async () => (outer = await localLayers((tiny = await openCheckpoint('tiny')))));
  after(() => outer.close());

  function likeliest(hidden) {
    const logits = outer.layers.project([hidden])[0];
    return logits.indexOf(Math.max(...logits));
  }

  describe('while it runs', () => {
    let head, endId;
    before(async () => {
      endId = likeliest(noise(64, 0));
      head = await Head.start({ ...tiny, config: { ...tiny.config, endTokenIds: [257, endId] } }, OPTIONS);
    });
    afterEach(async () => assert.deepEqual(await head.gauges(), AT_REST));
    after(() => head.close());

    it('applies the chat template unless the prompt is raw, and embeds any part of it', async () => {
      const text = 'abcdefg'.repeat(100);
      const [raw, chat] = await Promise.all([
        head.begin(text, { raw: true }),
        head.begin([{ role: 'a', content: 'b' }]),
      ]);
      assert.deepEqual(raw.promptIds, [...Buffer.from(text)]);
      assert.deepEqual(chat.promptIds.slice(0, 6), [256, 97, 10, 98, 257, 256]);
      assert.deepEqual(await raw.embedPrompt(3, 600), outer.layers.embed(raw.promptIds.slice(3, 600)));
      await assert.rejects(raw.embedPrompt(0, 701), { status: 400 });
      assert.deepEqual(await head.gauges(), { ...AT_REST, sequences: 2, sequencesOnThread: 2 });
      await Promise.all([raw.finish(), chat.finish()]);
    });

    it('gives each of many sequences the token for its own last row', async () => {
      const sequences = await Promise.all(Array.from({ length: 70 }, () => head.begin('a')));
      const tokens = await Promise.all(
        sequences.map((each, i) => each.next(Float32Array.of(...noise(64), ...noise(64, i)))),
      );
      tokens.forEach((token, i) => {
        const id = likeliest(noise(64, i));
        const isEnd = id === endId;
        assert.deepEqual(token, {
          id,
          isEnd,
          text: isEnd ? '' : String.fromCharCode(id),
          name: isEnd ? String.fromCharCode(id) : '',
          embedding: outer.layers.embed([id]),
        });
      });
      await Promise.all(sequences.map((each) => each.finish()));
    });

    it('streams whole characters, and gives what it held back once', async () => {
      let heldBack = 0;
      for (let seed = 0; seed < 20; seed++) {
        const sequence = await head.begin('a', { temperature: 1, seed });
        const tokens = [];
        // A row of zeros makes every byte as likely as any other.
        for (let i = 0; i < 30; i++) tokens.push(await sequence.next(new Float32Array(64)));
        const rest = await sequence.finish();
        const bytes = Buffer.from(tokens.filter(({ id, isEnd }) => id < 256 && !isEnd).map(({ id }) => id));
        assert.equal(tokens.map(({ text }) => text).join('') + rest, bytes.toString());
        assert.equal(await sequence.finish(), '');
        if (rest) heldBack++;
      }
      assert.ok(heldBack > 0);
    });

    it('fails only the sequence whose row is bad', async () => {
      const [bad, good] = await Promise.all([head.begin('a'), head.begin('a')]);
      const [, token] = await Promise.all([
        assert.rejects(bad.next(noise(64).fill(NaN)), { code: 'BAD_OUTPUT' }),
        good.next(noise(64, 5)),
        assert.rejects(good.next(noise(64)), /one token at a time/),
      ]);
      assert.equal(token.id, likeliest(noise(64, 5)));
      await assert.rejects(bad.next(noise(65)), { status: 400 });
      await Promise.all([bad.finish(), good.finish()]);
      await assert.rejects(good.next(noise(64)), { code: 'SESSION_CLOSED' });
    });

    it('refuses a prompt that is empty, malformed or leaves no room', async () => {
      for (const prompt of ['', [], 5, [null], [{ role: 'user', content: null }]]) {
        await assert.rejects(head.begin(prompt), { code: 'INVALID_ARGUMENT' });
      }
      await (await head.begin('a'.repeat(4095), { raw: true })).finish();
      const exceeded = { code: 'CONTEXT_EXCEEDED', status: 400 };
      await assert.rejects(head.begin('a'.repeat(4096), { raw: true }), { ...exceeded, message: /4096 tokens leaves/ });
      await assert.rejects(head.begin('a'.repeat(1e8)), { ...exceeded, message: /characters/ });
    });

    it('releases a caller whose signal fires', async () => {
      const stop = new AbortController();
      const first = head.begin('a');
      const second = assert.rejects(head.begin('b', { signal: stop.signal }), { status: 499 });
      stop.abort();
      await second;
      await (await first).finish();
    });
  });

  it('rejects what is in flight when it closes, and all that follows', async () => {
    const head = await Head.start(tiny, OPTIONS);
    const sequence = await head.begin('a');
    const closed = { code: 'POOL_CLOSED' };
    await Promise.all([
      assert.rejects(sequence.next(noise(64)), closed),
      assert.rejects(head.begin('a'), closed),
      head.close(),
    ]);
    await assert.rejects(head.begin('a'), closed);
    assert.equal(await sequence.finish(), '');
    assert.deepEqual(await head.gauges(), AT_REST);
    await head.close();
  });

  it('leaves nothing behind when its start is aborted or fails', async () => {
    const stop = new AbortController();
    process.once('worker', () => stop.abort());
    await assert.rejects(Head.start(tiny, { ...OPTIONS, signal: stop.signal }), { code: 'FETCH_ABORTED' });

    const folder = await mkdtemp(join(tmpdir(), 'sepal-head-'));
    await cp(tiny.folder, folder, { recursive: true, filter: (path) => !path.endsWith('tokenizer.json') });
    const missing = { code: 'BAD_CHECKPOINT', message: /tokenizer\.json is missing/ };
    await assert
      .rejects(Head.start({ ...tiny, folder }, OPTIONS), missing)
      .finally(() => rm(folder, { recursive: true }));
  });

  it('fails the sequences of a thread that dies, and begins new ones on its replacement', async () => {
    const workers = [];
    const collect = (worker) => workers.push(worker);
    process.on('worker', collect);
    const head = await Head.start(tiny, OPTIONS).finally(() => process.off('worker', collect));
    try {
      const lost = await head.begin('a');
      await Promise.all(workers.map((worker) => worker.terminate()));
      await assert.rejects(lost.next(noise(64)), { code: 'THREAD_DIED' });
      const sequence = await head.begin('a');
      assert.equal((await sequence.next(noise(64, 5))).id, likeliest(noise(64, 5)));
      await Promise.all([lost.finish(), sequence.finish()]);
      assert.deepEqual(await head.gauges(), AT_REST);
    } finally {
      await head.close();
    }
  });
});

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cp, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { SepalError } from 'sepal';
import { openCheckpoint } from 'sepal/model';
import { Prompts } from '#lib/model/head/prompts.js';
import { survivorsNow } from '../support/hooks.js';

const LONG = 'ab '.repeat(6000);
const RAW = { raw: true };
const CLOSED = new SepalError('POOL_CLOSED', 'Closed');
/** It takes a million million turns, so a prompt that is not raw holds its thread until that is stopped. */
const ENDLESS = '{% for i in range(10000) %}'.repeat(3) + '{% endfor %}'.repeat(3);

const threads = () => survivorsNow().filter((what) => what.startsWith('  thread,')).length;

describe('Prompts', () => {
  let folder, prompts;

  beforeEach(async () => {
    const tiny = await openCheckpoint('tiny');
    await cp(tiny.folder, (folder = await mkdtemp(join(tmpdir(), 'sepal-'))), { recursive: true });
    await writeFile(join(folder, 'chat_template.jinja'), ENDLESS);
    prompts = new Prompts({ ...tiny, folder, config: { ...tiny.config, contextTokens: 131_072 } });
  });
  afterEach(() => prompts.stop(CLOSED).then(() => rm(folder, { recursive: true })));

  it('that are long get a thread of their own when the first comes, and hold up no short one', async () => {
    await prompts.start();
    assert.deepEqual([await prompts.encode('a', RAW), threads()], [[97], 1]);
    assert.deepEqual([await prompts.encode(LONG, RAW), threads()], [[...Buffer.from(LONG)], 2]);

    const held = [false, true].map((raw) => assert.rejects(prompts.encode(LONG, { raw }), CLOSED));
    assert.deepEqual([await prompts.encode('b', RAW), threads()], [[98], 2]);
    assert.ok(prompts.characters >= 2 * LONG.length);
    await Promise.all([prompts.stop(CLOSED), ...held]);
    await assert.rejects(prompts.encode(LONG, RAW), CLOSED);
    assert.equal(prompts.characters, 0);
  });

  it('that are long are encoded again after their thread failed to start', async () => {
    const [file, away] = [join(folder, 'tokenizer.json'), join(folder, 'away')];
    await rename(file, away);
    await assert.rejects(prompts.encode(LONG, RAW), /tokenizer\.json.* is missing/);
    await rename(away, file);
    assert.equal((await prompts.encode(LONG, RAW)).length, LONG.length);
  });

  it('fail when their thread dies, and the next gets a new thread', async () => {
    const started = once(process, 'worker');
    await prompts.start();
    const [worker] = await started;
    const lost = assert.rejects(prompts.encode('a', {}), { code: 'THREAD_DIED' });
    const next = prompts.encode('bc', RAW);
    await new Promise(setImmediate);
    await Promise.all([worker.terminate(), lost]);
    assert.deepEqual([await next, prompts.characters, threads()], [[98, 99], 0, 1]);
  });

  it('fail when their thread dies before it has loaded', async () => {
    process.once('worker', (worker) => void worker.terminate());
    await assert.rejects(prompts.encode('a', RAW), { code: 'THREAD_DIED' });
    assert.deepEqual(await prompts.encode('a', RAW), [97]);
  });

  it('start no thread that outlives a stop', async () => {
    await Promise.all([assert.rejects(prompts.encode(LONG, RAW), CLOSED), prompts.stop(CLOSED)]);
    await assert.rejects(prompts.encode(LONG, RAW), CLOSED);
  });
});

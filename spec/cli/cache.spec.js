import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { findSource, storeName } from '#lib/model/hub/source.js';
import { fetchSpans } from '#lib/model/hub/spans.js';
import { STORE_VERSION, storeFolder, storeOnce } from '#lib/model/hub/store.js';
import { useScratch } from '../model/checkpoint/support.js';
import { filesIn, gguf, NAME, useHub } from '../model/hub/support.js';
import { sepal } from './support.js';

describe('sepal cache', () => {
  const scratch = useScratch();
  const current = useHub();
  const listed = async () => JSON.parse((await sepal('cache', '--json')).stdout);
  const kinds = async () => (await listed()).map(({ model, kind }) => `${model} ${kind}`).sort();

  const convert = (name) =>
    storeOnce({ name, identity: 'one' }, 'key', async function* () {
      yield gguf(5000);
    });

  /** Stores a span of two quantisations, and fetches a third whole. */
  async function download() {
    const quants = ['Q4_0', 'Q8_0', 'F16'];
    current.hub.publish(Object.fromEntries(quants.map((quant) => [`${quant}.gguf`, gguf(90_000, quant)])));
    for (const quant of quants) {
      const spans = [{ file: `${quant}.gguf`, offset: 0, bytes: 20_480 }];
      await fetchSpans(await findSource(`${NAME}:${quant}`), spans, { whole: quant === 'F16' });
    }
  }

  it('lists every kind, also of other formats, and removes all that is its own', async () => {
    assert.match((await sepal('cache')).stdout, /^Sepal has stored nothing/);
    await convert('owner/older');
    cpSync(storeFolder(), scratch.path(`cache/sepal/store-${STORE_VERSION + 1}`), { recursive: true });
    await download();
    await findSource('tiny');
    mkdirSync(scratch.path('cache/sepal/hashes'));
    for (const name of ['hashes/entry', 'notes']) writeFileSync(scratch.path('cache/sepal', name), 'text');
    assert.deepEqual(await kinds(), [
      'null hashes',
      `${NAME}:Q4_0 downloaded`,
      `${NAME}:Q8_0 downloaded`,
      'owner/older converted',
      `owner/older format ${STORE_VERSION + 1}`,
      'tiny seeded',
    ]);
    const { stdout } = await sepal('cache');
    assert.ok(existsSync(/^owner\/model:Q4_0 +downloaded +20 KB +(.+)$/m.exec(stdout)[1]));

    const hubFiles = filesIn(scratch.path('cache/huggingface'));
    assert.match((await sepal('cache', 'remove', '--all')).stdout, /^Removed .*Hugging Face cache/);
    assert.deepEqual(readdirSync(scratch.path('cache/sepal')), ['notes']);
    assert.deepEqual(filesIn(scratch.path('cache/huggingface')), hubFiles);
  });

  it("removes one quantisation or all of a repository's, and says what stays", async () => {
    await download();
    for (const name of [NAME, `${NAME}-2`]) await convert(name);
    assert.match((await sepal('cache', 'remove', `${NAME}:q4_0`)).stdout, /^Removed 20 KB\. .*models--owner--model/);
    assert.deepEqual(await kinds(), [`${NAME} converted`, `${NAME}-2 converted`, `${NAME}:Q8_0 downloaded`]);
    await sepal('cache', 'remove', NAME);
    assert.deepEqual(await kinds(), [`${NAME}-2 converted`]);
    const { code, stderr } = await sepal('cache', 'remove', `${NAME}:F16`);
    assert.deepEqual([code, /stored nothing of .*Hugging Face cache/.test(stderr)], [1, true]);
  });

  it("removes what came from a folder by a relative path, and leaves the model's own files", async () => {
    const folder = scratch.copy('plain');
    await convert(storeName(await findSource(folder)));
    assert.match((await sepal('cache', 'remove', relative('.', folder))).stdout, /^Removed [\d.]+ KB\.\n$/);
    assert.deepEqual([await listed(), existsSync(join(folder, 'model.safetensors'))], [[], true]);
  });

  it('removes nothing unless it is told exactly what', async () => {
    await convert(NAME);
    for (const args of [['remove'], ['remove', NAME, '--all'], ['remov', NAME]]) {
      assert.equal((await sepal('cache', ...args)).code, 2);
    }
    assert.equal((await sepal('cache', 'remove', '')).code, 1);
    assert.equal((await listed()).length, 1);
  });
});

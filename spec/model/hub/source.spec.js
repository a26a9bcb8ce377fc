import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileBytes, fileHash, findSource, storeName } from '#lib/model/hub/source.js';
import { fetchSpans } from '#lib/model/hub/spans.js';
import { refusal, useScratch } from '../checkpoint/support.js';
import { gguf, NAME, useHub } from './support.js';

const PARTS = [1, 2, 3].map((part) => `Q8_0/m-Q8_0-0000${part}-of-00003.gguf`);
const NAMES = [
  ...['mmproj-F16.gguf', 'imatrix-Q6_K.gguf', 'm-BF16.gguf', 'm-IQ4_XS.gguf', 'm.q4_k_m.gguf', 'm-Q4_K_S.gguf'],
  ...['m-UD-Q4_K_XL.gguf', 'm-UD-Q5_K_XL.gguf', 'longer-name-Q5_K_XL.gguf', 'Q2_K/a b#.gguf', ...PARTS.toReversed()],
];
const filesOf = (names) => Object.fromEntries(names.map((name) => [name, gguf(100, name)]));

describe('finding a model', () => {
  const scratch = useScratch();
  const current = useHub();
  const cached = (...names) => scratch.path('cache/huggingface/hub/models--owner--model', ...names);
  const chosen = async (model) => (await findSource(model)).ggufFiles;

  function writeFolder(files) {
    for (const [name, bytes] of Object.entries(files)) {
      mkdirSync(dirname(scratch.path('local', name)), { recursive: true });
      writeFileSync(scratch.path('local', name), bytes);
    }
    return scratch.path('local');
  }

  for (const [where, put] of [
    ['on the hub', (files) => current.hub.publish(files) && NAME],
    ['in a folder', writeFolder],
  ]) {
    describe(where, () => {
      it('chooses by quantisation, and Q4_K_M without one', async () => {
        const model = put(filesOf(NAMES));
        for (const [suffix, expected] of [
          ['', ['m.q4_k_m.gguf']],
          [':Q4_k_M', ['m.q4_k_m.gguf']],
          [':ud-q4_k_xl', ['m-UD-Q4_K_XL.gguf']],
          [':Q4_K_XL', ['m-UD-Q4_K_XL.gguf']],
          [':Q5_K_XL', ['longer-name-Q5_K_XL.gguf']],
          [':Q2_K', ['Q2_K/a b#.gguf']],
          [':m-BF16.gguf', ['m-BF16.gguf']],
          [':Q8_0', PARTS],
        ]) {
          assert.deepEqual(await chosen(model + suffix), expected, suffix);
        }
        assert.deepEqual(current.hub.downloads(), []);
      });

      it('takes no part of a name, nor a companion file, and lists what there is', async () => {
        const model = put(filesOf(NAMES.filter((name) => name !== 'm.q4_k_m.gguf')));
        const list = ': BF16, IQ4_XS, Q2_K, Q4_K_S, Q5_K_XL, Q8_0, UD-Q4_K_XL, UD-Q5_K_XL';
        for (const suffix of ['', ':Q4_K', ':Q4_XS', ':F16', ':Q6_K', ':Q4.K.S']) {
          await assert.rejects(findSource(model + suffix), refusal('MODEL_NOT_FOUND', model, list));
        }
      });

      it('prefers safetensors unless a quantisation is given', async () => {
        const model = put(filesOf(['model.safetensors', 'm-Q4_K_M.gguf']));
        assert.equal(await chosen(model), undefined);
        assert.deepEqual(await chosen(`${model}:Q4_K_M`), ['m-Q4_K_M.gguf']);
        assert.equal(await chosen(model), undefined);
      });

      it('names a missing part', async () => {
        const model = put(filesOf(PARTS.slice(1)));
        await assert.rejects(findSource(`${model}:Q8_0`), refusal('BAD_CHECKPOINT', PARTS[0]));
      });

      it("gives a file's size and hash", async () => {
        const source = await findSource(`${put(filesOf(PARTS))}:Q8_0`);
        assert.equal(await fileBytes(source, PARTS[1]), 100);
        assert.equal(await fileHash(source, PARTS[1]), createHash('sha256').update(gguf(100, PARTS[1])).digest('hex'));
        await assert.rejects(fileBytes(source, 'other.gguf'), refusal('BAD_CHECKPOINT', 'other.gguf'));
        assert.deepEqual(current.hub.downloads(), []);
      });
    });
  }

  it('knows a GGUF file by its content', async () => {
    const folder = writeFolder({
      'sha256-ab': gguf(9),
      'a.gguf': 'GG',
      'b.gguf': 'version https://git-lfs',
      c: 'text',
    });
    assert.deepEqual(await findSource(join(folder, 'sha256-ab')), { folder, ggufFiles: ['sha256-ab'] });
    await assert.rejects(findSource(join(folder, 'a.gguf')), refusal('BAD_CHECKPOINT', 'a.gguf'));
    await assert.rejects(findSource(join(folder, 'b.gguf')), refusal('BAD_CHECKPOINT', 'git lfs pull'));
    await assert.rejects(findSource(join(folder, 'c')), refusal('MODEL_NOT_FOUND', "model's folder"));
    await assert.rejects(findSource('absent.gguf'), refusal('MODEL_NOT_FOUND', 'no folder or file'));
  });

  it('takes the first of several parts, and names it when given another', async () => {
    const folder = writeFolder(filesOf(PARTS));
    const [first, second, third] = PARTS.map((part) => join(folder, part));
    assert.deepEqual(
      (await chosen(first)).map((name) => `Q8_0/${name}`),
      PARTS,
    );
    await assert.rejects(findSource(second), refusal('MODEL_NOT_FOUND', `Give the first, ${first}`));
    rmSync(third);
    await assert.rejects(findSource(first), refusal('BAD_CHECKPOINT', `${third} is missing`));
  });

  it('ignores listed names that would leave their folder', async () => {
    current.hub.publish(
      filesOf(['../a-Q4_0.gguf', 'b/../../c-Q4_0.gguf', '/d-Q4_0.gguf', 'e\\f-Q4_0.gguf', 'Q8_0.gguf']),
    );
    await assert.rejects(findSource(`${NAME}:Q4_0`), { message: /colon: Q8_0$/ });
  });

  it('finds a model again with no request, under one name however it is spelt', async () => {
    current.hub.publish(filesOf(NAMES));
    const first = await findSource(NAME);
    current.hub.requests = [];
    assert.deepEqual(await findSource(`${NAME}:q4_k_m`), first);
    assert.deepEqual(current.hub.requests, []);
    assert.deepEqual([storeName(first), storeName(await findSource('tiny'))], [`${NAME}:Q4_K_M`, 'tiny']);
  });

  it("opens a listing of the top folder only, as version 0.1.0 stored, and lists its commit's subfolders", async () => {
    const commit = current.hub.publish(filesOf(['model.safetensors', ...PARTS]));
    current.hub.publish(filesOf(['newer-Q8_0.gguf']));
    const snapshot = {
      repository: NAME,
      commit,
      files: [{ name: 'model.safetensors', bytes: 9, hash: 'a'.repeat(64) }],
    };
    for (const folder of ['.sepal', 'refs']) mkdirSync(cached(folder), { recursive: true });
    writeFileSync(cached('.sepal', `${commit}.json`), JSON.stringify(snapshot));
    writeFileSync(cached('refs/main'), commit);
    assert.deepEqual((await findSource(NAME)).snapshot, snapshot);
    assert.deepEqual(current.hub.requests, []);
    assert.deepEqual(await chosen(`${NAME}:Q8_0`), PARTS);
  });

  it('uses GGUF files that another program cached, without the hub', async () => {
    current.hub.publish(filesOf(NAMES));
    const spans = [{ file: 'Q2_K/a b#.gguf', offset: 0, bytes: 4 }];
    await fetchSpans(await findSource(`${NAME}:Q2_K`), spans, { whole: true });
    rmSync(cached('.sepal'), { recursive: true });
    process.env.HF_HUB_OFFLINE = '1';
    const [{ path }] = await fetchSpans(await findSource(`${NAME}:Q2_K`), spans);
    assert.deepEqual(readFileSync(path), gguf(100, spans[0].file));
    await assert.rejects(findSource(`${NAME}:Q8_0`), refusal('HUB_UNREACHABLE', 'HF_HUB_OFFLINE'));
  });
});

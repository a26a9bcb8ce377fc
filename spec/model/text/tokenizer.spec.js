import assert from 'node:assert/strict';
import { copyFileSync, rmSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { openCheckpoint } from 'sepal/model';
import { loadTokenBytes } from '#lib/model/steps/token-bytes.js';
import { loadTokenizer } from '#lib/model/text/index.js';
import { editJson, readJson, refusal, useScratch } from '../checkpoint/support.js';

const fixture = (name) => fileURLToPath(new URL(`fixtures/${name}.json`, import.meta.url));
const RAW = { raw: true };

function stream(tokenizer, promptIds, ids) {
  const decoder = tokenizer.decoder(promptIds);
  return [...ids.map((id) => decoder.push(id)), decoder.flush()];
}

describe('the tokenizer', () => {
  const scratch = useScratch();
  const reload = (config) =>
    loadTokenizer({ folder: scratch.root, config: { vocabSize: 400, contextTokens: 256, endTokenIds: [], ...config } });

  function load(name, files = {}) {
    copyFileSync(fixture(name), scratch.path('tokenizer.json'));
    for (const [file, content] of Object.entries(files)) {
      writeFileSync(scratch.path(file), typeof content === 'string' ? content : JSON.stringify(content));
    }
    return reload();
  }

  for (const [name, cases] of Object.entries(readJson(fixture('expected')))) {
    it(`gives the ids and the text of the reference library: ${name}`, async () => {
      const tokenizer = await load(name);
      for (const { text, ids, decoded } of cases) {
        assert.deepEqual(tokenizer.encode(text, RAW).ids, ids, text);
        assert.equal(stream(tokenizer, [], ids).join(''), decoded);
      }
    });

    it(`gives a node the same bytes for each token as a client: ${name}`, async () => {
      const { bytes, offsets } = (await load(name)).listTokens();
      const own = await loadTokenBytes({ folder: scratch.root, config: { vocabSize: 400 } }, {});
      assert.deepEqual([[...own.bytes], [...own.offsets]], [[...bytes], [...offsets]]);
    });

    it(`streams whole characters and every space, wherever the prompt ends: ${name}`, async () => {
      const tokenizer = await load(name);
      const texts = fc.string({ unit: fc.constantFrom(' ', ' ', 'the', 'fox', '\n', '.', 'é', '語', '🦊') });
      const property = fc.property(texts, fc.nat(), (rest, at) => {
        const { ids } = tokenizer.encode(`a${rest}`, RAW);
        const cut = at % (ids.length + 1);
        const parts = [
          ...stream(tokenizer, [], ids.slice(0, cut)).slice(0, -1),
          ...stream(tokenizer, ids.slice(0, cut), ids.slice(cut)),
        ];
        assert.equal(parts.join(''), `a${rest}`);
        assert.ok(parts.every((part) => part.isWellFormed()));
      });
      fc.assert(property, { numRuns: 200 });
    });
  }

  it('holds back no more than one character, and ends a cut one with U+FFFD', async () => {
    const tokenizer = await loadTokenizer(await openCheckpoint('tiny'));
    const ids = [0xff, 0xff, 0xc3, 0xa9, 257, 287, 0xe8, 0xaa];
    assert.deepEqual(stream(tokenizer, Uint32Array.of(65), ids), [
      '\ufffd',
      '\ufffd',
      '',
      'é',
      '',
      '',
      '',
      '',
      '\ufffd',
    ]);
  });

  it("frames a string as one user message in tiny's template", async () => {
    const tokenizer = await loadTokenizer(await openCheckpoint('tiny'));
    const expected = [256, ...Buffer.from('user\n{{ 1 + 1 }}'), 257, 256, ...Buffer.from('assistant\n')];
    assert.deepEqual(tokenizer.encode('{{ 1 + 1 }}').ids, expected);
    assert.deepEqual(tokenizer.encode([{ role: 'user', content: '{{ 1 + 1 }}' }]).ids, expected);
  });

  const TEMPLATE =
    '{{ bos_token }}{% for m in messages %}\n[{{ m.role }}]\n{{ m.content }}{{ eos_token }}{% endfor %}\n{% if add_generation_prompt %}go{% endif %}\n';
  const tokens = { bos_token: '<s>', eos_token: { content: '</s>' } };
  const places = {
    'in tokenizer_config.json': { 'tokenizer_config.json': { ...tokens, chat_template: TEMPLATE } },
    'in a list of named ones': {
      'tokenizer_config.json': {
        ...tokens,
        chat_template: [
          { name: 'tool_use', template: 'no' },
          { name: 'default', template: TEMPLATE },
        ],
      },
    },
    'in chat_template.jinja, which wins': {
      'tokenizer_config.json': { ...tokens, chat_template: 'no' },
      'chat_template.jinja': TEMPLATE,
    },
    'in chat_template.json': { 'special_tokens_map.json': tokens, 'chat_template.json': { chat_template: TEMPLATE } },
    'saved with a BOM and CRLF': {
      'tokenizer_config.json': `\ufeff${JSON.stringify(tokens)}\r\n`,
      'chat_template.jinja': `\ufeff${TEMPLATE.replaceAll('\n', '\r\n')}`,
    },
  };
  for (const [place, files] of Object.entries(places)) {
    it(`applies a template ${place}, with one start-of-text token`, async () => {
      const tokenizer = await load('byte-level', files);
      assert.deepEqual(tokenizer.encode('the fox').ids, tokenizer.encode('[user]\nthe fox</s>go', RAW).ids);
    });
  }

  it('takes raw prompts where the template is missing or broken, and says why it takes no others', async () => {
    for (const [template, ...expected] of [
      [undefined, 'INVALID_ARGUMENT', '--raw'],
      ['{% if %}', 'UNSUPPORTED_MODEL', 'tokenizer_config.json'],
      ['{{ raise_exception("Roles must alternate") }}', 'INVALID_ARGUMENT', 'Roles must alternate'],
    ]) {
      const tokenizer = await load('byte-level', { 'tokenizer_config.json': { chat_template: template } });
      assert.equal(tokenizer.encode('a', RAW).ids.length, 2);
      assert.throws(() => tokenizer.encode('a'), refusal(...expected));
    }
  });

  it('refuses a prompt that is empty, or raw and not a string', async () => {
    const tokenizer = await loadTokenizer(await openCheckpoint('tiny'));
    assert.throws(() => tokenizer.encode('', RAW), refusal('INVALID_ARGUMENT', 'prompt'));
    assert.throws(() => tokenizer.encode([{ role: 'user', content: 'a' }], RAW), refusal('INVALID_ARGUMENT', 'raw'));
  });

  it('refuses a tokenizer that it cannot use, and names the file', async () => {
    const path = scratch.path('tokenizer.json');
    await load('byte-level');
    const small = await reload({ vocabSize: 300 });
    assert.throws(() => small.encode('<think>', RAW), refusal('BAD_CHECKPOINT', path, 'vocab_size'));
    editJson(path, (json) => delete json.model);
    await assert.rejects(reload(), refusal('BAD_CHECKPOINT', path, 'model'));
    editJson(path, (json) => (json.decoder = { type: 'WordPiece' }));
    await assert.rejects(reload(), refusal('UNSUPPORTED_MODEL', path, 'WordPiece'));
    writeFileSync(path, 'version https://git-lfs.github.com/spec/v1\n');
    await assert.rejects(reload(), refusal('BAD_CHECKPOINT', path, 'LFS'));
    rmSync(path);
    await assert.rejects(reload(), refusal('BAD_CHECKPOINT', path, 'missing'));
    writeFileSync(scratch.path('tokenizer.model'), '');
    await assert.rejects(reload(), refusal('UNSUPPORTED_MODEL', 'tokenizer.model'));
  });
});

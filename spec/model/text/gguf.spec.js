import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { Head, openCheckpoint } from 'sepal/model';
import { modelNamed } from '../../architectures/models.js';
import { wholeTokenize } from '../../architectures/whole.js';
import { writeModel } from '../../architectures/write.js';

const SIZE = 288;
const [BOS, EOS, TURN, END, THINK, UNKNOWN] = [256, 257, 258, 259, 260, 261];
const [NORMAL, CONTROL, USER_DEFINED, BYTE] = [1, 3, 4, 6];
const NAMED = {
  '<s>': CONTROL,
  '</s>': CONTROL,
  '<turn>': USER_DEFINED,
  '<|im_end|>': CONTROL,
  '<think>': 4,
  '<unk>': 2,
};
const TURNS = '{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}';
const TEMPLATE = `${TURNS}{% if add_generation_prompt %}<turn>assistant\n{% endif %}`;

const range = (length) => Array.from({ length }, (_, index) => index);
const bytes = (text) => [...Buffer.from(text)];
const prefixed = (keys) =>
  Object.fromEntries(Object.entries(keys).map(([key, value]) => [`tokenizer.ggml.${key}`, value]));

/** A byte's id is its value. The named tokens follow, and then `words`. */
function vocabulary(byteNames, byteType, words, keys) {
  const tokens = [...byteNames, ...Object.keys(NAMED), ...words];
  const token_type = tokens.map((token, id) => (id < 256 ? byteType : (NAMED[token] ?? NORMAL)));
  const ends = { bos_token_id: BOS, eos_token_id: EOS, unknown_token_id: UNKNOWN, add_bos_token: true };
  return { ...prefixed({ tokens, token_type, ...ends, ...keys }), 'tokenizer.chat_template': TEMPLATE };
}

let spare = 256;
const isVisible = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
const BYTE_LEVEL = range(256).map((byte) => String.fromCharCode(isVisible(byte) ? byte : spare++));
const MERGES = ['a b', 'Ġ ab', 'ab ab', 'Ġ Ġ', '1 1', '11 1', 'Ċ Ċ', '. Ċ'];
const BPE = vocabulary(
  BYTE_LEVEL,
  NORMAL,
  MERGES.map((merge) => merge.replace(' ', '')),
  { pre: 'qwen2', merges: MERGES },
);
/** libllama runs this one with std::regex, which is slow and recurses. */
const REGEX = prefixed({ pre: 'gpt-4o' });
const HEX = range(256).map((byte) => `<0x${Buffer.of(byte).toString('hex').toUpperCase()}>`);
// `b▁` spans two words, and `<s` merges with `>` into a control token.
const SPM = vocabulary(HEX, BYTE, ['▁', 'ab', '▁ab', 'b▁', '▁▁', '<s'], {
  model: 'llama',
  pre: undefined,
  merges: undefined,
});
const idIn = (keys, token) => keys['tokenizer.ggml.tokens'].indexOf(token);

describe("a GGUF's tokenizer", () => {
  let folder, path, head;
  beforeEach(() => (path = join((folder = mkdtempSync(join(tmpdir(), 'sepal-'))), 'model.gguf')));
  afterEach(async () => {
    await head?.close();
    rmSync(folder, { recursive: true });
  });

  /** Talkie runs only whole, so its blocks give logits, and a spec can choose the head's tokens. */
  function open(keys, { name = 'llama', context = 2 ** 22 } = {}) {
    const model = modelNamed(name);
    const sized = { ...model, vocabulary: SIZE, keys: { ...model.keys, vocab_size: SIZE } };
    writeModel(path, sized, { keys: { ...(name === 'llama' && { context_length: context }), ...keys } });
    return openCheckpoint(path);
  }

  async function start(...args) {
    await head?.close();
    head = await Head.start(await open(...args), { threads: 1, device: 'cpu' });
  }

  async function encode(prompt, options) {
    const sequence = await head.begin(prompt, options);
    await sequence.finish();
    return sequence.promptIds;
  }

  async function answer(prompt, ids, options) {
    const sequence = await head.begin(prompt, { raw: true, ...options });
    const tokens = [];
    for (const id of ids)
      tokens.push(await sequence.next(Float32Array.from(range(SIZE), (i) => (i === id ? 99 : i === 65))));
    return { tokens, rest: await sequence.finish() };
  }

  const reference = (texts) => wholeTokenize(path, texts, { addSpecial: true });
  const namesFile = (code, pattern) => (error) => {
    assert.equal(error.code, code);
    assert.match(error.message, pattern);
    return error.message.includes(path);
  };

  for (const [kind, keys] of Object.entries({ 'byte-level': BPE, SentencePiece: SPM })) {
    describe(kind, () => {
      const spell = (ids) =>
        Buffer.concat(ids.map((id) => (id < 256 ? Buffer.of(id) : Buffer.from(keys['tokenizer.ggml.tokens'][id]))))
          .toString()
          .replace(/[Ġ▁]/g, ' ')
          .replaceAll('Ċ', '\n');

      it("gives llama.cpp's ids for raw prompts, short and long", async () => {
        await start(keys);
        const plain = ['ab', 'a', 'b', ' ', '  ', '\n', '.', '1', '1111', "'s", '漢', '🦙', '\0', '\ud800', '<think>'];
        const text = (units, minLength) => fc.string({ unit: fc.constantFrom(...units), minLength });
        const texts = [text([...plain, ...Object.keys(NAMED)], 1), text(plain, 3000)].flatMap((each) =>
          fc.sample(each, 40),
        );
        // Like the end of nested code, where few places are good for a cut.
        texts.push(`${'ab'.repeat(50)}${`.\n${' '.repeat(21)}`.repeat(20)}`.repeat(20));
        const expected = reference(texts);
        for (const [i, prompt] of texts.entries()) assert.deepEqual(await encode(prompt, { raw: true }), expected[i]);
      });

      it('starts a conversation with one BOS, whether or not the template writes it', async () => {
        for (const opening of ['', '{{ bos_token }}']) {
          await start({ ...keys, 'tokenizer.chat_template': `${opening}${TEMPLATE}{{ eos_token }}` });
          const expected = reference('<turn>user\n ab <think> <<|im_end|><turn>assistant\n</s>');
          assert.deepEqual(await encode(' ab <think> <'), expected);
        }
      });

      it("keeps a message's content text, whatever it spells", async () => {
        await start(keys);
        const unit = fc.constantFrom(
          ...Object.keys(NAMED).filter((name) => name !== '<think>'),
          '<',
          's>',
          ' ab',
          '\ufdd0',
        );
        const pad = keys === SPM ? ' ' : '';
        await fc.assert(
          fc.asyncProperty(fc.string({ unit, minLength: 1 }), async (content) => {
            const ids = await encode(content);
            assert.deepEqual(
              ids.filter((id) => id >= BOS && id <= UNKNOWN),
              [BOS, TURN, END, TURN],
            );
            assert.equal(spell(ids), `<s><turn>${pad}user\n${content}<|im_end|><turn>${pad}assistant\n`);
          }),
        );
      });

      it('takes very long runs, and loses none of their text', async () => {
        await start({ ...keys, ...REGEX });
        for (const unit of ['a', 'A', '1', ' ', '\n', '!', '漢', '🦙', '\0', '<s>', '<think>']) {
          const text = `x${unit.repeat(100_000)}`;
          const spelt = spell(await encode(text, { raw: true }));
          assert.ok(spelt === `<s>${keys === SPM ? ' ' : ''}${text}`, `a run of ${JSON.stringify(unit)}`);
        }
      });

      it('streams whole characters, names special tokens, and ends at every end token', async () => {
        await start(keys, { name: 'talkie' });
        const word = idIn(keys, keys === SPM ? '▁ab' : 'Ġab');
        const { tokens, rest } = await answer('a', [word, ...bytes('漢'), BOS, THINK, SIZE - 1, END, EOS, 0xe6]);
        assert.deepEqual(
          tokens.map(({ text }) => text),
          [' ab', '', '', '漢', '', '<think>', '', '', '', ''],
        );
        assert.deepEqual(
          tokens.flatMap(({ name }) => name || []),
          ['<s>', '<|im_end|>', '</s>'],
        );
        assert.deepEqual(
          tokens.flatMap(({ id, isEnd }) => (isEnd ? id : [])),
          [END, EOS],
        );
        assert.equal(rest, '\ufffd');
        assert.equal((await answer('<s>', [word])).tokens[0].text, keys === SPM ? 'ab' : ' ab');
      });
    });
  }

  it('trims after a control token where llama.cpp does', async () => {
    const tokens = SPM['tokenizer.ggml.tokens'].with(END, '<|endoftext|>');
    await start({ ...SPM, ...prefixed({ tokens }), 'general.name': 'Phi3' });
    const text = '<s> \nab<turn> \nab</s>\t ab';
    assert.deepEqual(await encode(text, { raw: true }), reference(text));
  });

  it('never samples a suppressed token', async () => {
    await start({ ...BPE, ...prefixed({ suppress_tokens: [66] }) }, { name: 'talkie' });
    for (const options of [{}, { temperature: 0.01, seed: 1 }]) {
      const { tokens } = await answer('a', [66, 67], options);
      assert.deepEqual(
        tokens.map(({ id }) => id),
        [65, 67],
      );
    }
  });

  it('closes in the middle of a huge prompt', async () => {
    await start({ ...BPE, ...REGEX });
    await encode('a '.repeat(10_000));
    const huge = assert.rejects(encode('a<s>'.repeat(2 ** 20), { raw: true }), { code: 'POOL_CLOSED' });
    await encode('ab '.repeat(5000));
    const startedMs = performance.now();
    await Promise.all([head.close(), huge]);
    assert.ok(performance.now() - startedMs < 5000);
  });

  it('stops encoding once the context is full', async () => {
    await start(BPE, { context: 1000 });
    await assert.rejects(encode('x'.repeat(15_000)), { code: 'CONTEXT_EXCEEDED', message: /over 1000 tokens/ });
  });

  it('takes raw prompts without a template', async () => {
    await start({ ...BPE, 'tokenizer.chat_template': undefined });
    assert.deepEqual(await encode('x', { raw: true }), [BOS, 120]);
    await assert.rejects(encode('x'), namesFile('INVALID_ARGUMENT', /no chat template/));
  });

  it('refuses a token that the model has no row for', async () => {
    const padded = (key, fill) => range(SIZE + 1).map((id) => BPE[`tokenizer.ggml.${key}`][id] ?? fill(id));
    await start({
      ...BPE,
      ...prefixed({ tokens: padded('tokens', (id) => `<${id}>`), token_type: padded('token_type', () => CONTROL) }),
    });
    await assert.rejects(encode(`<${SIZE}>`, { raw: true }), namesFile('BAD_CHECKPOINT', /the id 288/));
  });

  it('is needed only by a head', async () => {
    const checkpoint = await open(prefixed({ model: 'none' }));
    await assert.rejects(
      Head.start(checkpoint, { threads: 1, device: 'cpu' }),
      namesFile('UNSUPPORTED_MODEL', /no tokenizer/),
    );
  });

  const spmWith = (id, token) => ({
    tokens: SPM['tokenizer.ggml.tokens'].with(id, token),
    token_type: SPM['tokenizer.ggml.token_type'].with(id, NORMAL),
  });
  for (const [fault, keys, changes, code, pattern] of [
    ['an unknown kind', BPE, { model: 'novel' }, 'UNSUPPORTED_MODEL', /novel/],
    ['an unknown pre-tokenizer', BPE, { pre: 'novel' }, 'UNSUPPORTED_MODEL', /novel/],
    ['no token for a byte', SPM, spmWith(0xf1, 'other'), 'BAD_CHECKPOINT', /tokenizer/],
    ['a token twice', SPM, spmWith(UNKNOWN, 'ab'), 'BAD_CHECKPOINT', /tokenizer/],
    ['an end token out of range', BPE, { eos_token_id: 9999 }, 'BAD_CHECKPOINT', /eos_token_id": 9999/],
    ['a list of the wrong type', BPE, { token_type: ['a'] }, 'BAD_CHECKPOINT', /token_type/],
  ]) {
    it(`is refused with ${fault}`, () =>
      assert.rejects(open({ ...keys, ...prefixed(changes) }), namesFile(code, pattern)));
  }
});

// Real quantised models, from a hub, beside llama.cpp's own programs. SEPAL_LLAMA_DIR names the folder for both.
import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openCheckpoint } from 'sepal/model';
import { blockOf, totalBytes } from '#lib/model/gguf/types.js';
import { Tokenizer } from '#lib/model/head/tokenizer.js';
import { sepalIn, Servers } from '../cli/support.js';
import { MockHub } from '../model/checkpoint/mock-hub.js';

const FOLDER = resolve(process.env.SEPAL_LLAMA_DIR ?? '.llama');
const MODEL = 'owner/model:Q4_K_M';
const TOKENS = 32;
const MB = 2 ** 20;

const PROMPTS = [
  'Once upon a time, in a village by the sea,',
  'def fibonacci(n):\n    """Returns the n-th Fibonacci number."""\n',
  'The three laws of motion are',
  // More than one slice.
  'A river begins as rain on a hill. It gathers into streams, cuts a valley, and slows as it nears the plain. '.repeat(
    4,
  ) + 'In short,',
];
const TEXTS = [...PROMPTS, "  It's 12,345.678 \t\n\n naïve café 世界 🙂 <|endoftext|> <|end_of_text|> a\r\nb  "];

/**
 * A build by another compiler rounds differently, which in 4 bits changes a token within a few dozen. So llama.cpp's
 * programs get the kernels that Sepal has loaded, through links in `folder`.
 */
async function shareKernels(folder) {
  await import('#lib/model/engine/devices.js');
  const loaded = process.report.getReport().sharedObjects;
  for (const name of ['libggml-base', 'libggml-cpu']) {
    symlinkSync(
      loaded.find((path) => path.includes(name)),
      join(folder, `${name}.so.0`),
    );
  }
}

/** A range's tensors. The first node has the embeddings too, and the last has the head, which may be the embeddings. */
function partOf(tensors, start, end, blocks) {
  const isTied = !tensors.some(({ name }) => name === 'output.weight');
  return tensors.filter((tensor) => {
    if (tensor.name === 'token_embd.weight') return start === 0 || (isTied && end === blocks);
    if (tensor.name.startsWith('output')) return end === blocks;
    return blockOf(tensor) >= start && blockOf(tensor) < end;
  });
}

for (const name of ['granite-3.1-1b-a400m-instruct', 'SmolLM2-1.7B-Instruct']) {
  describe(`${name} in Q4_K_M`, () => {
    const path = join(FOLDER, 'gguf', `${name}-Q4_K_M.gguf`);
    const servers = new Servers();
    const expected = [];
    let hub, scratch;

    async function tool(program, ...args) {
      const options = { timeout: 300_000, env: { ...process.env, LD_LIBRARY_PATH: scratch } };
      return (await promisify(execFile)(join(FOLDER, 'llama.cpp/build/bin', program), args, options)).stdout;
    }
    const fileOf = (text) => (writeFileSync(join(scratch, 'prompt'), text), join(scratch, 'prompt'));
    /** A machine with caches of its own. */
    const machine = (id) => [
      'env',
      `HF_ENDPOINT=${hub.url}`,
      `HF_HUB_CACHE=${scratch}/${id}/hub`,
      `XDG_CACHE_HOME=${scratch}/${id}`,
    ];

    before(async () => {
      execFileSync(fileURLToPath(new URL('./make.sh', import.meta.url)), [FOLDER], { stdio: ['ignore', 2, 2] });
      scratch = mkdtempSync(join(tmpdir(), 'sepal-spec-'));
      await shareKernels(scratch);
      hub = await new MockHub().listen();
      hub.publish({ [basename(path)]: readFileSync(path) });
      // Sepal reads a prompt 64 tokens at a time.
      const settings = `-n ${TOKENS} --temp 0 -t 1 -c 256 -ub 64 -no-cnv --no-display-prompt --no-escape`.split(' ');
      for (const prompt of PROMPTS) {
        // It drops a file's last newline.
        const text = await tool('llama-completion', '-m', path, '-f', fileOf(`${prompt}\n`), ...settings);
        expected.push(text.replace(/( \[end of text\]\n)?\n\n$/, ''));
      }
    });
    afterEach(() => servers.close());
    after(async () => {
      await hub.close();
      rmSync(scratch, { recursive: true });
    });

    /** Without drafts, which make batches that round differently. Each client starts with an empty cache. */
    async function assertAnswers(address, id) {
      const before = hub.bytesServed;
      const texts = [];
      for (const prompt of PROMPTS) {
        const flags = ['--raw', '--temperature', '0', '--max-tokens', `${TOKENS}`, '--no-draft', '--json'];
        const { stdout, stderr } = await sepalIn(machine(id), 'generate', MODEL, prompt, ...flags, '--join', address);
        texts.push(stdout ? JSON.parse(stdout).text : stderr);
      }
      assert.deepEqual(texts, expected);
      const { header } = (await openCheckpoint(path)).gguf;
      const bytes = hub.bytesServed - before;
      assert.ok(
        bytes <= 2 * header.bytes + 2 * MB,
        `the client fetched ${bytes} bytes, for a header of ${header.bytes}`,
      );
    }

    it("has llama.cpp's token ids", async () => {
      const tokenizer = await Tokenizer.start(await openCheckpoint(path), {});
      try {
        for (const text of TEXTS) {
          const ids = await tool(
            'llama-tokenize',
            '-m',
            path,
            '-f',
            fileOf(text),
            '--ids',
            '--no-escape',
            '--log-disable',
          );
          assert.deepEqual([...(await tokenizer.prompts.encode(text, { raw: true }))], JSON.parse(ids));
        }
      } finally {
        await tokenizer.close();
      }
    });

    it("gives llama.cpp's greedy text on one node", async () => {
      await assertAnswers(
        (await servers.startIn(machine('whole'), 'serve', MODEL, '--threads', '1')).address,
        'client-1',
      );
    });

    it('gives it on three nodes, each of which downloads only its own part', async () => {
      const { gguf, config } = await openCheckpoint(path);
      let first;
      for (const start of [0, 8, 16]) {
        const before = hub.bytesServed;
        const flags = [
          '--blocks',
          `${start}:${start + 8}`,
          '--threads',
          '1',
          ...(first ? ['--join', first.address] : []),
        ];
        const node = await servers.startIn(machine(start), 'serve', MODEL, ...flags);
        first ??= node;
        const own = totalBytes(partOf(gguf.tensors, start, start + 8, config.blocks));
        const bytes = hub.bytesServed - before;
        console.log(`      ${(bytes / MB).toFixed(1)} MB came, for ${(own / MB).toFixed(1)} MB of tensors`);
        assert.ok(bytes >= own && bytes <= 1.1 * own + gguf.header.bytes);
      }
      await assertAnswers(first.address, 'client-3');
    });
  });
}

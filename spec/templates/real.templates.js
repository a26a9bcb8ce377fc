// The real chat templates in llama.cpp's source. SEPAL_LLAMA_DIR names the folder for that.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { assistant, CALLS, itHandlesCalls, renderer, result, TOOLS, user } from '../model/reply/support.js';

const FOLDER = resolve(process.env.SEPAL_LLAMA_DIR ?? '.llama');
const TEMPLATES = join(FOLDER, 'llama.cpp/models/templates');
const load = (name) => renderer(readFileSync(join(TEMPLATES, `${name}.jinja`), 'utf8'));

const FORMATS = {
  'NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use': { calls: 'hermes' },
  'NousResearch-Hermes-3-Llama-3.1-8B-tool_use': { calls: 'hermes' },
  'Qwen-Qwen2.5-7B-Instruct': { calls: 'hermes' },
  'Qwen-Qwen3-0.6B': { calls: 'hermes', thinks: true },
  'Qwen3-Coder': { calls: 'xml' },
  'Qwen3.5-4B': { calls: 'xml', thinks: true },
  'meta-llama-Llama-3.1-8B-Instruct': { calls: 'llama', parallel: false },
  'meta-llama-Llama-3.2-3B-Instruct': { calls: 'llama', parallel: false },
  'meta-llama-Llama-3.3-70B-Instruct': { calls: 'llama', parallel: false },
  'mistralai-Mistral-Nemo-Instruct-2407': { calls: 'mistral' },
  'Mistral-Small-3.2-24B-Instruct-2506': { calls: 'mistralArgs' },
  'mistralai-Ministral-3-14B-Reasoning-2512': { calls: 'mistralArgs', thinks: true },
  'unsloth-mistral-Devstral-Small-2507': { calls: 'mistralArgs' },
  'ibm-granite-granite-3.3-2B-Instruct': { calls: 'granite' },
  'ibm-granite-granite-4.0': { calls: 'hermes' },
  'ibm-granite-granite-4.1': { calls: 'hermes' },
  'openai-gpt-oss-120b': { calls: 'harmony', parallel: false, thinks: true },
};

const RESULTS = CALLS.map(({ id }) => result(id, `result of ${id}`));

/** They use `str.format` or integer keys, which the Jinja library lacks, or want variables of their own. */
const FAILING = ['ByteDance-Seed-OSS', 'fireworks-ai-llama-3-firefunction-v2', 'tencent-Hy3'];

describe("llama.cpp's templates", () => {
  before(() => {
    const script = fileURLToPath(new URL('../../bench/llama/source.sh', import.meta.url));
    execFileSync('bash', [script, FOLDER], { stdio: 'inherit' });
  });

  for (const [name, expected] of Object.entries(FORMATS)) {
    describe(name, () => {
      it('lists the tools itself', () => assert.ok(load(name).isNative()));
      it('keeps a system message through calls', () => {
        const messages = [{ role: 'system', content: 'Be brief.' }, user('a'), assistant('', { toolCalls: CALLS })];
        assert.match(load(name)([...messages, ...RESULTS], { tools: TOOLS }).text, /Be brief\./);
      });
      itHandlesCalls(() => load(name), expected);
    });
  }

  it('show the model its tools, past calls and results, natively or in the generic form', () => {
    const names = readdirSync(TEMPLATES).flatMap((file) => /^(.*)\.jinja$/.exec(file)?.[1] ?? []);
    const messages = [
      user('Write it.'),
      assistant('', { toolCalls: [{ ...CALLS[0], arguments: '{"text": "é 天"}' }, CALLS[1]] }),
      ...RESULTS,
    ];
    const kinds = { native: [], generic: [], failing: [] };
    for (const name of names) {
      const render = load(name);
      try {
        assert.match(render(messages, { tools: TOOLS }).text, /Writes a file.*é 天.*of call_first.*of call_second/s);
        kinds[render.isNative() ? 'native' : 'generic'].push(name);
      } catch {
        kinds.failing.push(name);
      }
    }
    console.log(
      Object.entries(kinds)
        .map(([kind, { length }]) => `${length} ${kind}`)
        .join(', '),
    );
    assert.deepEqual(kinds.failing, FAILING);
  });
});

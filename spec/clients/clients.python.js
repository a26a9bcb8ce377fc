// PYTHON names an interpreter that has the packages of requirements.txt.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { SMALL } from '../real/support.js';
import { GRANITE, KEY, serveOnTwoNodes } from './support.js';

/** The clients talk only to the gateway. */
const OFFLINE = { HF_HUB_OFFLINE: '1', HF_HUB_DISABLE_TELEMETRY: '1', LITELLM_LOCAL_MODEL_COST_MAP: 'True' };

async function python(script, ...args) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const options = { env: { ...process.env, ...OFFLINE, OPENAI_API_KEY: KEY }, timeout: 1_200_000 };
  const { stdout } = await promisify(execFile)(process.env.PYTHON ?? 'python3', [path, ...args], options);
  return JSON.parse(stdout.trim().split('\n').at(-1));
}

describe("Python's clients", () => {
  const served = serveOnTwoNodes(GRANITE, 'q8_0');

  it('get structured output, and run tool loops', async () => {
    const { people, forecasts } = await python('clients.py', served.url, KEY, GRANITE);
    assert.deepEqual([Object.keys(people).length, Object.keys(forecasts).length], [4, 3]);
    for (const [name, person] of Object.entries(people))
      assert.deepEqual(person, { name: 'Ada Lovelace', age: 36 }, name);
    for (const [name, forecast] of Object.entries(forecasts)) assert.match(forecast, /17/, name);
  });
});

describe('lm-evaluation-harness', () => {
  const served = serveOnTwoNodes(SMALL, 'f32');

  it("gets transformers' log-likelihoods", async () => {
    const { transformers, ...runs } = await python('harness.py', served.url, SMALL, served.model.folder);
    assert.equal(transformers.scores.length, 24);
    for (const [name, { accuracy, scores }] of Object.entries(runs)) {
      const furthest = Math.max(...transformers.scores.map(([expected], i) => Math.abs(scores[i][0] - expected)));
      console.log(`      ${name}: accuracy ${accuracy.toFixed(2)}, off by at most ${furthest.toExponential(1)}`);
      assert.ok(furthest < 1e-3);
      const isGreedy = ([, greedy]) => greedy;
      assert.deepEqual([accuracy, scores.map(isGreedy)], [transformers.accuracy, transformers.scores.map(isGreedy)]);
    }
  });
});

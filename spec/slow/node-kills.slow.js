import assert from 'node:assert/strict';
import { SwarmClient } from 'sepal/swarm';
import { Servers } from '../cli/support.js';
import { openOrSkip, SMALL } from '../real/support.js';
import { LOCKSTEP } from '../swarm/support.js';
import { until } from '../support/until.js';

const RANGES = { first: '0:10', middle: '10:20', last: '20:30' };
const PROMPT = `${'A river begins as rain on a hill. It gathers into streams, cuts a valley, and slows as it nears the plain. '.repeat(7)}Here is a long story about one such river. Once upon a time,`;
/** Of the prompt and the answer together. */
const KILL_AT_TOKENS = 200;
const MAX_TOKENS = 32;

describe(`${SMALL} in f32, on three processes,`, () => {
  const servers = new Servers();
  const nodes = [];
  let client;

  async function serve(blocks) {
    const join = nodes.slice(-2).flatMap(({ address }) => ['--join', address]);
    nodes.push(await servers.start('serve', SMALL, '--weights', 'f32', '--blocks', blocks, '--threads', '1', ...join));
  }

  /** Kills the node at `hop` in mid-answer. Returns the longest wait for text after that. */
  async function killDuring(generation, hop) {
    const pieces = generation[Symbol.asyncIterator]();
    const length = () => generation.result.promptTokens + generation.result.tokenIds.length;
    while (length() < KILL_AT_TOKENS) assert.ok(!(await pieces.next()).done, 'the answer ended too soon');
    const victim = nodes.findIndex(({ address }) => address === generation.result.route[hop].address);
    nodes.splice(victim, 1)[0].child.kill('SIGKILL');
    let pauseMs = 0;
    for (let atMs = performance.now(); !(await pieces.next()).done; atMs = performance.now()) {
      pauseMs = Math.max(pauseMs, performance.now() - atMs);
    }
    return pauseMs;
  }

  before(async function () {
    await openOrSkip(this, SMALL);
  });
  afterEach(() => Promise.all([servers.close(), client?.close()]));

  it('gives the same text, greedy and seeded, when the first, middle or last node is killed', async () => {
    for (const blocks of Object.values(RANGES)) await serve(blocks);
    // Or the nodes could finish the answer before the kill.
    client = await SwarmClient.connect({ model: SMALL, join: nodes.map(({ address }) => address), ...LOCKSTEP });
    for (const [kind, sampling] of Object.entries({ greedy: {}, seeded: { temperature: 0.8, seed: 7 } })) {
      const generate = () => client.generate(PROMPT, { raw: true, maxTokens: MAX_TOKENS, ...sampling });
      const expected = await generate().complete();
      assert.ok(expected.promptTokens < KILL_AT_TOKENS);
      for (const [hop, [place, blocks]] of Object.entries(RANGES).entries()) {
        await serve(blocks);
        const knows = async () => (await client.status()).nodes.some(({ address }) => address === nodes.at(-1).address);
        await until(knows, 'the client to know the spare');
        const generation = generate();
        const pauseMs = await killDuring(generation, hop);
        const { text, tokenIds, failovers } = generation.result;
        console.log(`      ${kind}, ${place} node: a pause of ${Math.round(pauseMs)} ms at ${KILL_AT_TOKENS} tokens`);
        assert.deepEqual([text, tokenIds, failovers], [expected.text, expected.tokenIds, 1]);
      }
    }
  });
});

import assert from 'node:assert/strict';
import { SwarmClient } from 'sepal/swarm';
import { Servers } from '../cli/support.js';
import { openOrSkip, SMALL } from '../real/support.js';
import { LOCKSTEP } from '../swarm/support.js';

const RANGES = { first: '0:10', middle: '10:20', last: '20:30' };
const PROMPT = `${'A river begins as rain on a hill. It gathers into streams, cuts a valley, and slows as it nears the plain. '.repeat(6)}Here is a long story about one such river. Once upon a time,`;
/** Of the prompt and the answer together. */
const KILL_AT_TOKENS = 200;
const MAX_TOKENS = 36;

describe(`${SMALL} in f32, on three processes,`, () => {
  const servers = new Servers();
  let nodes, client;

  const serve = (blocks, ...more) =>
    servers.start('serve', SMALL, '--weights', 'f32', '--blocks', blocks, '--threads', '1', '--handlers', '1', ...more);

  /** Kills the node at `hop` in mid-answer. Returns the longest wait for text after that. */
  async function killDuring(generation, hop) {
    const pieces = generation[Symbol.asyncIterator]();
    const length = () => generation.result.promptTokens + generation.result.tokenIds.length;
    while (length() < KILL_AT_TOKENS) assert.ok(!(await pieces.next()).done, 'the answer ended too soon');
    nodes.find(({ address }) => address === generation.result.route[hop].address).child.kill('SIGKILL');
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

  for (const [kind, sampling] of Object.entries({ greedy: {}, seeded: { temperature: 0.8, seed: 7 } })) {
    it(`gives the same ${kind} text when the first, middle or last node is killed`, async () => {
      // Each range has a spare.
      const [firstRange, ...ranges] = [...Object.values(RANGES), ...Object.values(RANGES)];
      const first = await serve(firstRange);
      nodes = [first, ...(await Promise.all(ranges.map((blocks) => serve(blocks, '--join', first.address))))];
      // In lockstep, or the nodes could finish the answer before the kill.
      client = await SwarmClient.connect({ model: SMALL, join: nodes.map(({ address }) => address), ...LOCKSTEP });
      const generate = () => client.generate(PROMPT, { raw: true, maxTokens: MAX_TOKENS, ...sampling });
      const expected = await generate().complete();
      assert.ok(expected.promptTokens < KILL_AT_TOKENS);
      for (const [hop, place] of Object.keys(RANGES).entries()) {
        const generation = generate();
        const pauseMs = await killDuring(generation, hop);
        const { text, tokenIds, failovers } = generation.result;
        console.log(`      the ${place} node: a pause of ${Math.round(pauseMs)} ms at ${KILL_AT_TOKENS} tokens`);
        assert.deepEqual([text, tokenIds, failovers], [expected.text, expected.tokenIds, 1]);
      }
    });
  }
});

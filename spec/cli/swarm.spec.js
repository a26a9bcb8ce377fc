import assert from 'node:assert/strict';
import { post } from '../gateway/support.js';
import { until } from '../support/until.js';
import { sepal, Servers } from './support.js';

describe('the command line', function () {
  this.timeout(120_000);
  const servers = new Servers();
  afterEach(() => servers.close());

  it('drafts unless a command has --no-draft, and gives the same tokens either way', async () => {
    const node = await servers.start('serve', 'tiny', '--weights', 'f32', '--handlers', '1');
    // A client still takes the flags for weights.
    const flags = ['--weights', 'f32', '--device', 'cpu', '--threads', '1', '--join', node.address];
    const repeating = ['--repetition-penalty', '0.01', '--max-tokens', '40', '--json'];
    const generate = async (...more) =>
      JSON.parse((await sepal('generate', 'tiny', 'Hi', ...flags, ...repeating, ...more)).stdout);
    const [drafted, plain] = [await generate(), await generate('--no-draft')];
    assert.ok(drafted.keptDraftTokens > 0);
    assert.deepEqual([plain.draftedTokens, plain.tokenIds], [0, drafted.tokenIds]);

    const gateway = await servers.start('gateway', 'tiny', '--port', '0', '--no-draft', ...flags);
    const fields = { messages: [{ role: 'user', content: 'Hi' }], repetition_penalty: 0.01, max_tokens: 40 };
    await (await post(gateway.address, fields, { connection: 'close' })).json();
    await until(() => gateway.log.includes('"completionTokens":40'), 'the log');
    assert.match(gateway.log, /"draftedTokens":0,/);
  });

  it('shows a recovery and then holds nothing in `demo --chaos`', async () => {
    const { code, stdout } = await sepal('demo', '--model', 'tiny', '--chaos', '--max-tokens', '40');
    assert.match(stdout, /was killed after \d+ tokens\. Node \d took its place/);
    assert.match(
      stdout,
      /40 tokens at [\d.]+ tokens per second\nDrafts: \d+ tokens guessed, \d+ kept\nPushes: \d+ sent, [1-9]\d* used, \d+ crossed the mesh/,
    );
    assert.match(stdout, /Still held: 0 sessions, 0 queue entries, 0 KV bytes\n$/);
    assert.equal(code, 0);
  });

  it('exits with 2 on bad usage, and names the cause', async () => {
    const cases = [
      [['serve', 'tiny', '--blocks', '3:2'], /A below B/],
      [['serve', 'tiny', '--blocks', '0:7'], /within 0:6/],
      [['serve', 'tiny', '--max-memory', 'lots'], /512MB or 8GB/],
      [['serve', 'tiny', '--swarm', 'abc'], /--swarm alone joins no swarm/],
      [['generate', 'tiny', 'Hello'], /--join/],
    ];
    for (const [args, message] of cases) {
      const { code, stderr } = await sepal(...args);
      assert.match(stderr, message);
      assert.equal(code, 2);
    }
  });
});

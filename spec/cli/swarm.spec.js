import assert from 'node:assert/strict';
import { sepal } from './support.js';

describe('the command line', function () {
  this.timeout(120_000);

  it('shows a recovery and then holds nothing in `demo --chaos`', async () => {
    const { code, stdout } = await sepal('demo', '--model', 'tiny', '--chaos', '--max-tokens', '40');
    assert.match(stdout, /was killed after \d+ tokens\. Node \d replayed/);
    assert.match(
      stdout,
      /40 tokens at [\d.]+ tokens per second\nPushes: \d+ sent, [1-9]\d* used, \d+ crossed the mesh/,
    );
    assert.match(stdout, /Still held: 0 sessions, 0 queue entries, 0 KV bytes\n$/);
    assert.equal(code, 0);
  });

  it('exits with 2 on bad usage, and names the cause', async () => {
    const cases = [
      [['serve', 'tiny', '--blocks', '3:2'], /A below B/],
      [['serve', 'tiny', '--blocks', '0:7'], /within 0:6/],
      [['serve', 'tiny', '--max-memory', 'lots'], /512MB or 8GB/],
      [['generate', 'tiny', 'Hello'], /--join/],
    ];
    for (const [args, message] of cases) {
      const { code, stderr } = await sepal(...args);
      assert.match(stderr, message);
      assert.equal(code, 2);
    }
  });
});

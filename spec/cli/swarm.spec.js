import assert from 'node:assert/strict';
import { SwarmClient } from 'sepal/swarm';
import { PROMPT } from '../swarm/support.js';
import { sepal, Servers } from './support.js';

describe('the command line', function () {
  this.timeout(120_000);
  const servers = new Servers();
  let client;
  afterEach(() => Promise.all([servers.close(), client?.close()]));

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

  it('keeps the tokens when the first, middle and last node are killed, one is frozen and one drains', async () => {
    const serve = (blocks, ...more) => servers.start('serve', 'tiny', '--weights', 'f32', '--blocks', blocks, ...more);
    const first = await serve('0:2');
    const join = ['--join', first.address];
    const nodes = [first, ...(await Promise.all(['2:4', '4:6'].map((blocks) => serve(blocks, ...join))))];
    const flags = ['--weights', 'f32', '--max-tokens', '60', '--json', ...join];
    const [undisturbed, status] = await Promise.all([
      sepal('generate', 'tiny', PROMPT, ...flags),
      sepal('status', ...join),
    ]);
    assert.match(status.stdout, /^tiny: 6 blocks, all are served\n\[111111\][^]* 2:4 +online/);

    client = await SwarmClient.connect({
      model: 'tiny',
      weights: 'f32',
      join: [first.address],
      heartbeatTimeoutMs: 3000,
    });
    const generation = client.generate(PROMPT, { maxTokens: 60 });
    const pieces = generation[Symbol.asyncIterator]();
    await pieces.next();
    nodes.push(...(await Promise.all(['0:2', '2:4', '2:4', '4:6', '4:6'].map((blocks) => serve(blocks, ...join)))));
    const faults = [
      [0, 'SIGKILL'],
      [1, 'SIGKILL'],
      [2, 'SIGKILL'],
      [1, 'SIGSTOP'],
      [2, 'SIGTERM'],
    ];
    for (const [hop, signal] of faults) {
      const node = nodes.find(({ address }) => address === generation.result.route[hop].address);
      node.child.kill(signal);
      if (signal === 'SIGTERM') assert.deepEqual(await node.exited, [0, null]);
      else if (signal === 'SIGKILL') await node.exited;
      for (let i = 0; i < 4; i++) await pieces.next();
    }
    const { tokenIds, failovers } = await generation.complete();
    assert.deepEqual(tokenIds, JSON.parse(undisturbed.stdout).tokenIds);
    assert.equal(failovers, faults.length);
  });
});

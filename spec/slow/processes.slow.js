import assert from 'node:assert/strict';
import { SwarmClient } from 'sepal/swarm';
import { sepal, Servers } from '../cli/support.js';
import { LOCKSTEP, PROMPT } from '../swarm/support.js';

describe('a swarm of separate processes', () => {
  const servers = new Servers();
  let client;
  afterEach(() => Promise.all([servers.close(), client?.close()]));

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
      ...LOCKSTEP,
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

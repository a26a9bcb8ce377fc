import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { brake, LOCKSTEP, midAnswer, PROMPT, range, Swarm } from '../support.js';

const OPTIONS = { maxTokens: 30 };

describe('a client in a changing swarm', () => {
  const swarm = new Swarm('tiny', { clientOptions: LOCKSTEP });
  const undisturbed = async (client) => (await client.generate(PROMPT, OPTIONS).complete()).tokenIds;
  afterEach(() => swarm.close());

  it('replaces a dead node with two, and has the whole new route read the tokens again', async () => {
    const [first, second] = await swarm.start(['0:2', '2:6'], { pushLoss: 0.3 });
    const client = await swarm.client();
    const expected = await undisturbed(client);
    const generation = client.generate(PROMPT, OPTIONS);
    const result = await midAnswer(generation, 5, async () => {
      await Promise.all([swarm.node('2:4'), swarm.node('3:6')]);
      await second.destroy();
    });
    assert.deepEqual(result.tokenIds, expected);
    assert.equal(result.failovers, 1);
    assert.equal(result.route.length, 3);
    assert.equal((await first.stats()).pool.sessions.opened, 3);
    await swarm.atRest();
  });

  it('names missing blocks to a new request, and waits for them in mid-answer', async () => {
    const [, second] = await swarm.start(['0:3', '3:6']);
    const client = await swarm.client();
    const expected = await undisturbed(client);
    let returned = Promise.resolve();
    const result = await midAnswer(client.generate(PROMPT, OPTIONS), 5, async () => {
      await second.destroy();
      await until(() => client.missingBlocks().length > 0, 'the node to be missed');
      await assert.rejects(undisturbed(client), { code: 'BLOCKS_MISSING', status: 503, message: /blocks 3:6/ });
      returned = swarm.node('3:6');
    });
    await returned;
    assert.deepEqual(result.tokenIds, expected);
  });

  it('gives up on missing blocks after its time', async () => {
    const node = await swarm.node('0:6');
    const client = await swarm.client({ failoverTimeoutMs: 100 });
    await assert.rejects(
      midAnswer(client.generate(PROMPT), 2, () => node.destroy()),
      { code: 'BLOCKS_MISSING' },
    );
  });

  it('leaves a draining node at once, and stays on one that has no stand-in', async () => {
    const first = await swarm.node('0:6', { drainTimeoutMs: Infinity });
    const client = await swarm.client();
    const expected = await undisturbed(client);
    let second;
    const moved = await midAnswer(client.generate(PROMPT, OPTIONS), 5, async () => {
      second = await swarm.node('0:6', { drainTimeoutMs: Infinity });
      await first.close();
    });
    assert.deepEqual([moved.tokenIds, moved.failovers], [expected, 1]);

    let closed = Promise.resolve();
    const stayed = await midAnswer(client.generate(PROMPT, OPTIONS), 5, async () => {
      closed = second.close();
      await assert.rejects(undisturbed(client), { status: 503 });
    });
    await closed;
    assert.deepEqual([stayed.tokenIds, stayed.failovers], [expected, 0]);
  });

  it('survives a node whose model hangs while its heartbeats go on', async () => {
    const model = brake();
    const node = await swarm.node('0:6', { wrapProcessor: model.wrapProcessor, stallTimeoutMs: 500 });
    const client = await swarm.client();
    const expected = await undisturbed(client);
    node.pool.once('threadExit', model.go);
    const result = await midAnswer(client.generate(PROMPT, OPTIONS), 5, model.stop);
    assert.deepEqual([result.tokenIds, result.failovers], [expected, 1]);
  });

  it("follows a node's move, and a kept cache fails over whole", async () => {
    const [mover] = await swarm.start(['0:3', '3:6']);
    const client = await swarm.client();
    const raw = { ...OPTIONS, raw: true };
    const opening = PROMPT.repeat(4);
    const expected = await client.generate(`${opening}?`, raw).complete();
    await client.generate(opening, { ...raw, reuseKey: 'a' }).complete();
    const result = await midAnswer(client.generate(`${opening}?`, { ...raw, reuseKey: 'a' }), 5, async () => {
      await swarm.node('0:4');
      await mover.move(range('4:6'));
    });
    assert.deepEqual([result.tokenIds, result.failovers, result.reusedTokens], [expected.tokenIds, 1, opening.length]);
    assert.deepEqual(mover.blocks, range('4:6'));
  });

  it('waits for a node that withdraws its blocks while its model cannot start', async () => {
    let broken = false;
    const wrapProcessor = (processor) => ({
      ...processor,
      beforeStart: (life) => (broken ? Promise.reject(new Error('no device')) : processor.beforeStart(life)),
    });
    const node = await swarm.node('0:6', { wrapProcessor });
    const client = await swarm.client();
    const expected = await undisturbed(client);
    const result = await midAnswer(client.generate(PROMPT, OPTIONS), 5, async () => {
      broken = true;
      await node.pool.restart({ kind: 'processor', index: 0 });
      await until(() => client.missingBlocks().length > 0, 'the blocks to be withdrawn');
      broken = false;
    });
    assert.deepEqual([result.tokenIds, node.state], [expected, 'online']);
  });

  it('is served by nodes that start together, and one of them moves to fill a gap', async () => {
    const logged = [];
    const logger = { debug() {}, warn() {}, info: (_, message) => logged.push(message) };
    await swarm.start([3, 3, 3], { logger });
    const client = await swarm.client();
    const expected = await undisturbed(client);
    const lone = swarm.nodes.find((node) =>
      swarm.nodes.every((other) => other === node || other.blocks.start !== node.blocks.start),
    );
    await lone.destroy();
    await until(() => client.missingBlocks().length > 0, 'the gap');
    await until(() => client.missingBlocks().length === 0, 'the gap to be filled');
    assert.deepEqual(await undisturbed(client), expected);
    assert.equal(logged.filter((message) => /^Moving from blocks .* No node has blocks/.test(message)).length, 1);
  });
});

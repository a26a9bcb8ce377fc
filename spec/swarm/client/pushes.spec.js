import assert from 'node:assert/strict';
import { mock } from 'node:test';
import { openCheckpoint } from 'sepal/model';
import { ringRoutes } from '#lib/swarm/client/ring.js';
import { createHost } from '#lib/swarm/net/host.js';
import { RingService } from '#lib/swarm/node/main/ring-service.js';
import { RING_PUSH } from '#lib/swarm/wire/protocols.js';
import { decodeStep, encodeStep, tokenOf } from '#lib/swarm/wire/ring.js';
import { until } from '../../support/until.js';
import { ANSWER } from '../node/ring-peer.js';
import { brake, PROMPT, range, readTo, Swarm, tasksOf } from '../support.js';
import { isStep, tap, waitForEveryPush } from '../tap.js';

const THIRDS = ['0:2', '2:4', '4:6'];
/** Of three slices. */
const LONG = PROMPT.repeat(7);
const OPTIONS = { raw: true, maxTokens: 20, drafts: false };
const STEPS = 3 + 19;

describe('steps in a ring', () => {
  const swarm = new Swarm();
  let expected;
  const start = (options) => swarm.start(THIRDS, { handlers: 1, ...options });

  before(async () => {
    await swarm.node('0:6', { handlers: 1 });
    expected = (await (await swarm.client()).generate(LONG, OPTIONS).complete()).tokenIds;
    await swarm.close();
  });
  afterEach(() => (mock.reset(), swarm.close()));

  /** Checks the text, and that each node ran each step once. `relayed` counts the steps that came to the client. */
  async function answer(options) {
    const client = await swarm.client();
    const before = await tasksOf(swarm.nodes);
    let relayed = 0;
    tap((frame, way) => void (relayed += way === 'toClient' && isStep(frame)));
    const result = await client.generate(LONG, { ...OPTIONS, ...options }).complete();
    await swarm.atRest();
    assert.deepEqual([result.tokenIds, result.failovers], [expected, 0]);
    assert.deepEqual(
      await tasksOf(swarm.nodes),
      before.map((tasks) => tasks + STEPS),
    );
    const pushed = result.route.map(({ pushesUsed }) => pushesUsed);
    return { relayed, pushed };
  }

  it('never come to the client while pushes work', async () => {
    waitForEveryPush();
    await start();
    assert.deepEqual(await answer(), { relayed: 0, pushed: [19, STEPS, STEPS] });
  });

  it('all go through the client with `pushes: false`, and no node dials another for them', async () => {
    await start();
    assert.deepEqual(await answer({ pushes: false }), { relayed: 19 + 2 * STEPS, pushed: [0, 0, 0] });
    for (const node of swarm.nodes) assert.equal((await node.stats()).connections.outgoingPushStreams, 0);
  });

  it('run once when pushes are lost at random', async () => {
    await start({ pushLoss: 0.3 });
    const { relayed, pushed } = await answer();
    assert.ok(relayed > 0 && pushed.some((count) => count > 0));
  });

  it('run once when every push is lost', async () => {
    await start({ pushLoss: 1 });
    assert.deepEqual((await answer()).pushed, [0, 0, 0]);
  });

  it('run once when every third push is refused', async () => {
    waitForEveryPush();
    const deliver = Reflect.get(RingService.prototype, 'deliver');
    let count = 0;
    mock.method(RingService.prototype, 'deliver', function (step) {
      return ++count % 3 === 0 ? Promise.resolve(false) : deliver.call(this, step);
    });
    await start();
    assert.ok((await answer()).relayed >= Math.floor(count / 3));
  });

  it('run once when a push arrives, and its answer says that it did not', async () => {
    const deliver = Reflect.get(RingService.prototype, 'deliver');
    mock.method(RingService.prototype, 'deliver', function (step) {
      return deliver.call(this, step).then(() => false);
    });
    await start();
    assert.ok((await answer()).relayed > STEPS);
  });

  it('go through the client only between two nodes that cannot push', async () => {
    waitForEveryPush();
    const [, second] = await start();
    await second.host.unhandle(RING_PUSH);
    assert.deepEqual(await answer(), { relayed: STEPS, pushed: [19, 0, STEPS] });
  });

  it('of a long prompt are in all nodes at once, and only a few are under way', async () => {
    const models = THIRDS.map(brake);
    for (const [i, { wrapProcessor }] of models.entries()) await swarm.node(THIRDS[i], { handlers: 1, wrapProcessor });
    const client = await swarm.client();
    const before = await tasksOf(swarm.nodes);
    const done = async () => (await tasksOf(swarm.nodes)).map((tasks, i) => tasks - before[i]);
    let sent = 0;
    tap((frame, way) => void (sent += way === 'toNode' && isStep(frame) && !decodeStep(frame).hidden));
    models[2].stop();
    const result = client.generate('x'.repeat(20 * 64), { raw: true, maxTokens: 1 }).complete();
    try {
      await until(async () => (await done()).join() === '7,7,0', 'two nodes to read on while the last has its first');
      assert.equal(sent, 7);
    } finally {
      models[2].go();
    }
    await result;
    assert.deepEqual(await done(), [20, 20, 20]);
  });

  it('go round a route that enters one node twice, which takes its own pushes without a stream', async () => {
    waitForEveryPush();
    const [outer, inner] = await swarm.start(['0:6', '1:5']);
    // Routing seldom chooses such a route, so this one is made by hand.
    const spans = [
      [outer, '0:1'],
      [inner, '1:5'],
      [outer, '5:6'],
    ].map(([{ peerId, addresses }, blocks]) => ({
      member: { peerId, address: addresses[0] },
      ...range(blocks),
    }));
    const host = await createHost();
    const [reports, failures] = [[], []];
    const route = ringRoutes(host, { hold: () => () => {} }, await openCheckpoint('tiny'))(
      spans,
      { maxLength: 256, priority: 0, pushes: true },
      { ran: (_, report) => reports.push(report), failed: (_, __, error) => failures.push(error) },
    );
    try {
      const ids = [...Buffer.from(LONG)];
      await route.open({ tokens: ids.length, sinceMs: 1, waits: false });
      route.answer(ids, 0, { ...ANSWER, promptTokens: ids.length }, ids.length + 20, () => undefined);
      await until(() => reports.length === STEPS || failures.length > 0, 'the answer');
      assert.deepEqual([failures, reports.flatMap(({ ids }) => ids)], [[], expected]);
      assert.deepEqual(reports.at(-1).pushed, [true, true, true]);
      assert.equal((await outer.stats()).connections.incomingPushStreams, 1);
    } finally {
      await route.close();
      await host.stop();
    }
    await swarm.atRest();
  });

  const DAMAGE = {
    'a token past the vocabulary': (step) => ({ ...step, tokens: [100_000] }),
    'a jump forward': (step) => ({ ...step, position: step.position + 1 }),
  };
  for (const [culprit, pushes, damage] of [
    [0, true, 'a token past the vocabulary'],
    [1, false, 'a jump forward'],
    [2, true, 'a jump forward'],
    [2, false, 'a token past the vocabulary'],
  ]) {
    it(`with ${damage}, ${pushes ? 'pushed' : 'relayed'} by node ${culprit + 1}, make the client leave that node`, async () => {
      waitForEveryPush();
      const blamed = [];
      const logger = { debug() {}, warn() {}, info: ({ code, peerId }) => code && blamed.push([code, peerId]) };
      await start();
      const client = await swarm.client({ logger, maxAheadTokens: 4 });
      const generation = await readTo(client.generate(LONG, { ...OPTIONS, pushes }), 1);
      const bad = swarm.nodes.find(({ blocks }) => blocks.start === 2 * culprit);
      const spare = await swarm.node(THIRDS[culprit], { handlers: 1 });
      await client.status();
      tap((frame, way) => {
        if (way === 'toNode' || !isStep(frame) || blamed.length > 0) return undefined;
        const step = decodeStep(frame);
        return step.pushed.length === (culprit + 1) % 3 && encodeStep(DAMAGE[damage](step), tokenOf(frame));
      });
      const { tokenIds, route } = await generation.complete();
      assert.deepEqual([tokenIds, blamed], [expected, [['PUSH_MISMATCH', bad.peerId]]]);
      assert.equal(route[culprit].peerId, spare.peerId);
      await swarm.atRest();
    });
  }
});

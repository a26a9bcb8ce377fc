// Sessions of hidden states on a node with --petals, as a peer that writes its own frames meets them.
import assert from 'node:assert/strict';
import { kvBytes, KV_STEP_TOKENS, openCheckpoint } from 'sepal/model';
import { createHost } from '#lib/swarm/net/host.js';
import { callUnary } from '#lib/swarm/net/unary.js';
import { decodeInfo } from '#lib/swarm/wire/info.js';
import { encodeExpertUid } from '#lib/swarm/wire/messages.js';
import { HEARTBEAT, RPC_INFO } from '#lib/swarm/wire/protocols.js';
import { fromFloat32, NO_HYPO_IDS } from '#lib/petals/wire/tensor.js';
import { keepForSuite } from '../support/hooks.js';
import { until } from '../support/until.js';
import { brake, Swarm } from '../swarm/support.js';
import { RawPeer, request, states, uids, WIDTH } from './raw-peer.js';

describe('a session of hidden states', () => {
  const swarm = new Swarm();
  const model = brake();
  const owned = { sessionId: 'mine' };
  let node, peer, other, stepBytes;
  const gauges = async () => (await node.stats()).gauges;

  before(async () => {
    // Its sessions use two of its blocks, and pay for all four.
    stepBytes = 4 * KV_STEP_TOKENS * kvBytes((await openCheckpoint('tiny')).config, 'f32');
    const limits = {
      kvBudgetBytes: 8 * stepBytes,
      maxPeerSessions: 7,
      maxFrameBytes: 2 ** 20,
      heartbeatTimeoutMs: 1000,
    };
    node = await swarm.node('0:4', { ...limits, petals: true, wrapProcessor: model.wrapProcessor });
    [peer, other] = [new RawPeer(await createHost(), node), new RawPeer(await createHost(), node)];
  });
  afterEach(async () => {
    model.go();
    for (const each of [peer, other]) each.abortAll();
    await swarm.atRest();
  });
  after(() => Promise.all([swarm.close(), peer.host.stop(), other.host.stop()]));
  afterEach(keepForSuite); // Heartbeats and push targets outlive a session.

  it('answers rpc_info for its own blocks', async () => {
    const info = (uid) => callUnary(peer.host, peer.address, RPC_INFO, encodeExpertUid(uid)).then(decodeInfo);
    const { hiddenSize, cacheTokensAvailable } = await info(uids(3));
    assert.deepEqual([hiddenSize, cacheTokensAvailable], [WIDTH, 32 * KV_STEP_TOKENS]);
    await assert.rejects(info(uids(4)), { code: 'BLOCKS_NOT_SERVED' });
  });

  const flat = fromFloat32(new Float32Array(WIDTH), [1, WIDTH]);
  const BAD = {
    'no max_length': [{ maxLength: undefined }, /max_length/],
    'a max_length past the context': [{ maxLength: 5000 }, /context is 4096/],
    'more tokens than max_length': [{ maxLength: 2, hidden: states(3) }, /past "max_length"/],
    'a jump forward': [{ startFromPosition: 1 }, /only 0 tokens/],
    'a negative position': [{ startFromPosition: -1 }, /start_from_position/],
    'another width': [{ hidden: states(1, 0, 32) }, /size \[1, tokens, 64\]|64/],
    'a NaN': [{ hidden: states(1, NaN) }, /NaN/],
    'two dimensions': [{ hidden: flat }, /size/],
    'a short buffer': [{ hidden: { ...states(1), size: [1, 9, WIDTH] } }, /bytes/],
    'one tensor': [{ tensors: [states(1)] }, /not 1 tensors/],
    'deep prompts': [{ tensors: [states(1), states(1), NO_HYPO_IDS] }, /deep prompts/],
    'an adapter': [{ activeAdapter: 'x' }, /adapters/],
    'blocks out of order': [{ uid: uids(1, 0) }, /consecutive/],
    'a block twice': [{ uid: uids(1, 1) }, /consecutive/],
    'blocks that it lacks': [{ uid: uids(3, 4) }, /serves blocks 0:4, not 3:5/],
    'a frame past the limit': [{ hidden: states(4096) }, /1048576/],
  };
  for (const [name, [fields, message]] of Object.entries(BAD)) {
    it(`refuses ${name}, before the model sees it`, async () => {
      const admitted = async () => (await node.stats()).pool.scheduler.counts.admitted;
      const before = await admitted();
      await assert.rejects((await peer.stream()).step({ maxLength: 64, ...fields }), (error) => {
        assert.match(error.message, message);
        return error.status >= 400 && error.status < 500;
      });
      assert.equal(await admitted(), before);
    });
  }

  it('rewinds', async () => {
    const session = await peer.open();
    await session.step({ hidden: states(5) });
    const first = await session.step({ hidden: states(1, 7) });
    const later = await session.step({ hidden: states(1, 7) });
    const again = await session.step({ hidden: states(1, 7), startFromPosition: 5 });
    assert.deepEqual(again.hidden, first.hidden);
    assert.notDeepEqual(later.hidden, first.hidden);
  });

  it('runs a step once, from whichever copy comes first', async () => {
    const session = await peer.open(owned);
    await other.push({ ...owned, stepId: 'a', hidden: states(1) });
    await session.frames.write(request({ stepId: 'a', hidden: states(1) }));
    const replies = [await session.reply(), await session.step({ stepId: 'b', hidden: states(2) })];
    await other.push({ ...owned, stepId: 'b', hidden: states(2) });
    replies.push(await session.step({ stepId: 'c', hidden: states(3) }));
    assert.deepEqual(
      replies.map(({ hidden, copy }) => `${hidden.length / WIDTH} ${copy}`),
      ['1 pushed', '2 client', '3 client'],
    );
  });

  it('takes no push for another session, for other blocks, or that would end the session', async () => {
    const session = await peer.open(owned);
    const push = (fields) => other.push({ ...owned, stepId: 'a', ...fields });
    await Promise.all([
      assert.rejects(push({ sessionId: 'yours' }), { code: 'PUSH_REFUSED', status: 403 }),
      assert.rejects(push({ uid: uids(0) }), { status: 403 }),
      assert.rejects(push({ stepId: undefined }), /must have a step id/),
      assert.rejects(push({ tensors: [] }), /must hold a step/),
      assert.rejects(push({ hidden: states(1, 0, 32) }), { status: 400 }),
    ]);
    assert.equal((await session.step({ stepId: 'a' })).copy, 'client');
  });

  it('refuses a session id that is open on another handler', async () => {
    const session = await peer.open(owned);
    await assert.rejects(other.open(owned), { status: 409 });
    await other.push({ ...owned, stepId: 'a' });
    assert.equal((await session.reply()).copy, 'pushed');
  });

  it('bounds the pushes that wait for a session, and drops its queued work when it ends', async () => {
    const session = await peer.open(owned);
    const completed = async () => (await node.stats()).pool.scheduler.counts.completed;
    const before = await completed();
    model.stop();
    const pushes = Array.from({ length: 100 }, (_, i) => other.push({ ...owned, stepId: `${i}` }));
    const refusals = (await Promise.allSettled(pushes)).flatMap(({ reason }) => reason?.status ?? []);
    assert.deepEqual([...new Set(refusals)], [429]);
    assert.ok((await gauges()).queuedSteps <= 64);
    session.frames.abort();
    await until(async () => (await gauges()).sessions === 0, 'the session to end');
    model.go();
    await swarm.atRest();
    assert.ok((await completed()) - before <= 1);
  });

  it('closes cleanly after an end frame, or a request without tensors', async () => {
    for (const end of [(frames) => frames.writeEnd(), (frames) => frames.write(request({ uid: '', tensors: [] }))]) {
      const { frames } = await peer.open();
      await end(frames);
      assert.equal(await frames.read(), undefined);
      await frames.close();
    }
  });

  it('grows a cache in steps, and reserves all of it for a peer that does not ask for that', async () => {
    const session = await peer.open({ maxLength: 4096 });
    assert.equal((await gauges()).kvBytes, stepBytes);
    await session.step({ hidden: states(KV_STEP_TOKENS + 1) });
    assert.equal((await gauges()).kvBytes, 2 * stepBytes);
    await peer.open({ reserve: undefined, maxLength: 3 * KV_STEP_TOKENS });
    assert.equal((await gauges()).kvBytes, 5 * stepBytes);
  });

  it('lets a session wait for room, and preempts none whose client cannot replay it', async () => {
    const steps = (count) => ({ maxLength: 4096, reserve: count * KV_STEP_TOKENS });
    await assert.rejects(peer.open(steps(9)), { code: 'BUDGET_EXCEEDED', message: /--kv-budget/ });
    const large = await peer.open(steps(8));
    for (const allocTimeoutSeconds of [0, 0.01]) {
      await assert.rejects(other.open({ ...steps(1), allocTimeoutSeconds }), { code: 'BUDGET_FULL', status: 429 });
    }
    const waiting = other.open({ ...steps(1), sinceMs: 0 });
    await until(async () => (await gauges()).waitingSessions === 1, 'the wait');
    large.frames.abort();
    await waiting;
  });

  it("limits a peer's sessions", async () => {
    await Promise.all(Array.from({ length: 7 }, () => peer.open({ reserve: 0 })));
    await assert.rejects(peer.open(), { code: 'PEER_LIMIT', status: 429 });
    await other.open();
  });

  it('goes on when it cannot push, and counts that', async () => {
    const session = await peer.open({ nextServers: [{ peerId: 'no peer ID', sessionId: 's', start: 2, end: 4 }] });
    assert.equal((await session.step({ stepId: 'a' })).hidden.length, WIDTH);
    await until(async () => (await node.stats()).outgoingPushes.dropped === 1, 'the push to be dropped');
    assert.equal((await node.stats()).outgoingPushes.sent, 0);
  });

  it('gives up a kept cache to a session that needs its room', async () => {
    const whole = { maxLength: 4096, reserve: 8 * KV_STEP_TOKENS };
    const kept = await peer.open({ ...whole, sinceMs: 1 });
    await kept.step({ hidden: states(0), sinceMs: 2, kept: true });
    await other.open(whole);
    await assert.rejects(kept.reply(), { code: 'BUDGET_FULL' });
  });

  it('frees the sessions of a client whose heartbeats stop', async () => {
    const session = await peer.open();
    await peer.stream(HEARTBEAT);
    await assert.rejects(session.reply(), { code: 'PEER_LOST' });
  });
});

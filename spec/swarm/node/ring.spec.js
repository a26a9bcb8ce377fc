// A node as a peer that writes its own frames of the ring meets it.
import assert from 'node:assert/strict';
import { kvBytes, KV_STEP_TOKENS, openCheckpoint } from 'sepal/model';
import { createHost } from '#lib/swarm/net/host.js';
import { HEARTBEAT, RING_PUSH } from '#lib/swarm/wire/protocols.js';
import { answerTo, encodeMessage, newToken } from '#lib/swarm/wire/ring.js';
import { assertSame } from '../../model/support/values.js';
import { keepForSuite } from '../../support/hooks.js';
import { until } from '../../support/until.js';
import { brake, Swarm, tasksOf } from '../support.js';
import { ANSWER, RingPeer, stepFrame, WIDTH } from './ring-peer.js';

const WHOLE = { end: 6, next: undefined };
const LAST = { start: 4, end: 6 };
const tokens = (count) => Array(count).fill(97);

describe('a node of a ring', () => {
  const swarm = new Swarm();
  const model = brake();
  let node, peer, other, stepBytes, identity;
  const gauges = async () => (await node.stats()).gauges;
  const admitted = async () => (await node.stats()).pool.scheduler.counts.admitted;

  before(async () => {
    const checkpoint = await openCheckpoint('tiny');
    identity = checkpoint.identity;
    stepBytes = 6 * KV_STEP_TOKENS * kvBytes(checkpoint.config, 'f32');
    const limits = { kvBudgetBytes: 8 * stepBytes, maxPeerSessions: 70, maxFrameBytes: 2 ** 21 };
    node = await swarm.node('0:6', { ...limits, heartbeatTimeoutMs: 1000, wrapProcessor: model.wrapProcessor });
    [peer, other] = [
      new RingPeer(await createHost(), node, identity),
      new RingPeer(await createHost(), node, identity),
    ];
  });
  afterEach(async () => {
    model.go();
    for (const each of [peer, other]) each.abortAll();
    await swarm.atRest();
  });
  after(() => Promise.all([swarm.close(), peer.host.stop(), other.host.stop()]));
  afterEach(keepForSuite); // Heartbeats and push streams outlive a session.

  it('lets go of a session that ends before its handler has begun', async () => {
    const blocks = { identity, start: 0, ...WHOLE };
    const open = { kind: 'open', token: newToken(), maxLength: 256, reserve: 1, sinceMs: 0, priority: 0, ...blocks };
    const sessions = await Promise.all(Array.from({ length: 32 }, () => node.pool.open()));
    for (const session of sessions) {
      session.send(encodeMessage({ ...open, waits: false })).catch(() => {});
      session.abort();
    }
    await Promise.allSettled(sessions.map(({ closed }) => closed));
    await until(async () => {
      const { ownedSessions, lingering } = (await node.pool.stats()).gauges;
      return ownedSessions + lingering === 0;
    }, 'the handlers to return');
  });

  /** `act` must be refused before the model sees anything, and another peer's session must go on as it would have. */
  async function isRefused(act, code, message) {
    const bystander = await other.open();
    const { hidden } = await bystander.step();
    const before = await admitted();
    await assert.rejects(act(), { code, message });
    assert.equal(await admitted(), before);
    assert.deepEqual((await bystander.step({ id: 1 })).hidden, hidden);
  }

  for (const [name, [fields, message, code = 'BAD_MESSAGE']] of Object.entries({
    'another model': [{ identity: 'other' }, /another model/, 'MODEL_MISMATCH'],
    'blocks that it lacks': [{ end: 7 }, /serves blocks 0:6, not 0:7/, 'BLOCKS_NOT_SERVED'],
    'no blocks': [{ start: 2 }, /not 2:2/, 'BLOCKS_NOT_SERVED'],
    'a length past the context': [{ maxLength: 5000 }, /context of 4096/],
    'more room than its length': [{ reserve: 257 }, /"reserve" is 257/],
    'more room than the node has': [{ maxLength: 4096, reserve: 4096 }, /--kv-budget/, 'BUDGET_EXCEEDED'],
    'a negative priority': [{ priority: -1 }, /"priority"/],
    'a short token': [{ token: 'short' }, /"token"/],
    'no next node': [{ next: undefined }, /has a next node/],
    'a next node after the whole model': [{ end: 6 }, /has a next node/],
    'a copy that is longer than its room': [{ copy: { token: newToken(), length: 2 } }, /copy of 2 tokens/],
    'an unknown field': [{ adapter: 'x' }, /adapter/],
  })) {
    it(`refuses a session with ${name}`, () => isRefused(() => peer.open(fields), code, message));
  }

  const answering = (fields) => ({ sampled: 1, answer: { ...ANSWER, ...fields } });
  for (const [name, [step, message, code = 'BAD_MESSAGE']] of Object.entries({
    'no tokens': [{ tokens: [] }, /"tokens"/],
    'more tokens than a slice': [{ tokens: tokens(65) }, /"tokens"/],
    'a token past the vocabulary': [{ tokens: [100_000] }, /id must be below/],
    'a negative token': [{ tokens: [-1] }, /"tokens.0"/],
    'half a token': [{ tokens: [0.5] }, /"tokens.0"/],
    'a jump forward': [{ position: 1 }, /has only 0/],
    'an end past its length': [{ position: 256 }, /past "maxLength"/, 'SESSION_FULL'],
    'more logits than tokens': [{ sampled: 2 }, /cannot have 2 sampled/],
    'logits and no settings': [{ sampled: 1 }, /before its answer's settings/],
    'hidden states for the first block': [{ hidden: new Float32Array(WIDTH) }, /must have 0 values/],
    'a negative temperature': [answering({ sampling: { temperature: -1 } }), /temperature must be/],
    'a penalty that would overflow': [answering({ sampling: { repetitionPenalty: 1e30 } }), /repetitionPenalty must/],
    'a topK in quotes': [answering({ sampling: { topK: '5' } }), /topK/],
    'a prompt longer than its sequence': [answering({ promptTokens: 2 }), /do not fit/],
    'a bias for no token': [answering({ bias: [[1e6, 1]] }), /id must be below/],
    'a grammar that lacks a rule': [
      answering({ grammar: { rules: [{ kind: 'choice', items: [1] }], automata: [] } }),
      /lacks/,
    ],
    'every token suppressed': [answering({ suppressedIds: [...Array(1000).keys()] }), /do not fit/],
    'too many end tokens': [answering({ endIds: tokens(1025) }), /endIds/],
    'a header that is too long': [{ padding: 'x'.repeat(2 ** 20) }, /too long/],
    'more bytes than a frame may have': [{ hidden: new Float32Array(2 ** 19) }, /2097152/, 'PAYLOAD_TOO_LARGE'],
  })) {
    it(`refuses a step with ${name}`, () => isRefused(async () => (await peer.open(WHOLE)).step(step), code, message));
  }

  for (const [name, [hidden, message]] of Object.entries({
    'no hidden states': [undefined, /must have 64 values/],
    'another width': [new Float32Array(32), /must have 64 values/],
    'a NaN': [new Float32Array(WIDTH).fill(NaN, 9, 10), /NaN/],
  })) {
    it(`blames the node before for ${name}`, () =>
      isRefused(async () => (await peer.open(LAST)).step({ hidden }), 'PUSH_MISMATCH', message));
  }

  for (const [name, [isOpen, frame, message]] of Object.entries({
    'a step before `open`': [false, stepFrame(newToken()), /begins with "open"/],
    'a message before `open`': [false, encodeMessage({ kind: 'halt' }), /begins with "open"/],
    'a short frame': [true, Uint8Array.of(1, 2, 3), /no known type/],
    "a push's answer": [true, answerTo(stepFrame(newToken()), true), /begins with "open"/],
    "a node's message": [true, encodeMessage({ kind: 'opened' }), /"kind"/],
  })) {
    it(`refuses ${name}`, () =>
      isRefused(
        async () => {
          const frames = isOpen ? (await peer.open()).frames : await peer.stream();
          await frames.write(frame);
          await frames.read();
        },
        'BAD_MESSAGE',
        message,
      ));
  }

  it('refuses a push token that is in use, and its owner keeps it', async () => {
    const session = await peer.open();
    await assert.rejects(other.open({ token: session.token }), { code: 'SESSION_EXISTS' });
    assert.deepEqual(await other.push(session.token, {}), [true]);
    assert.deepEqual((await session.read()).pushed, [true]);
  });

  it("copies the start of a peer's own session, and of no other", async () => {
    const original = await peer.open();
    await original.step({ tokens: [1, 2, 3] });
    const copy = (by, fields, length = 2) =>
      by.open({ reserve: 4, copy: { token: original.token, length }, ...fields });
    const refused = [
      await copy(other),
      await copy(peer, { end: 4 }),
      await copy(peer, {}, 4),
      await copy(peer, { copy: { token: newToken(), length: 2 } }),
    ];
    for (const session of refused) {
      assert.equal(session.copied, false);
      await assert.rejects(session.step({ position: 2 }), { code: 'BAD_MESSAGE', message: /has only 0/ });
    }
    const own = await copy(peer);
    const { hidden } = await original.step({ id: 1, position: 2 });
    await original.step({ id: 2, tokens: [4, 5, 6] });
    assert.equal(own.copied, true);
    assertSame((await own.step({ position: 2 })).hidden, hidden);
  });

  it('books a copy in full, and takes room for it from any kept session but its original', async () => {
    const reserve = 4 * KV_STEP_TOKENS;
    const [original, newer] = [await peer.open({ reserve }), await peer.open({ reserve })];
    for (const [sinceMs, session] of [original, newer].entries()) {
      await session.tell({ kind: 'seniority', sinceMs, kept: true });
      await session.step();
    }
    const copy = { token: original.token, length: 1 };
    await assert.rejects(peer.open({ reserve: reserve + 1, copy, waits: false }), { code: 'BUDGET_FULL' });
    assert.equal((await peer.open({ reserve, copy, waits: false })).copied, true);
    await assert.rejects(newer.read(), { code: 'BUDGET_FULL' });
    assert.equal((await gauges()).kvBytes, 8 * stepBytes);
  });

  it('runs a step once, from whichever copy comes first, and takes no push out of order or without the token', async () => {
    const session = await peer.open();
    const at = (id) => ({ id, position: id });
    assert.deepEqual(await other.push(newToken(), at(0)), [false]);
    assert.deepEqual(await other.push(session.token, at(0), at(0), at(2)), [true, true, false]);
    await session.frames.write(stepFrame(session.token, at(0)));
    const steps = [await session.read(), await session.step(at(1))];
    assert.deepEqual(await other.push(session.token, at(1)), [true]);
    steps.push(await session.step(at(2)));
    assert.deepEqual(
      steps.map(({ id, pushed }) => `${id} ${pushed}`),
      ['0 true', '1 false', '2 false'],
    );
  });

  it('ends a stream of pushes that holds anything else, and limits how many a peer has', async () => {
    const frames = await peer.stream(RING_PUSH);
    await frames.write(encodeMessage({ kind: 'halt' }));
    await assert.rejects(frames.read(), { code: 'PEER_LOST' });
    const streams = async () => (await node.stats()).connections.incomingPushStreams;
    await until(async () => (await streams()) === 0, 'the stream to be released');
    for (let i = 0; i < 4; i++) await peer.stream(RING_PUSH);
    await until(async () => (await streams()) === 4, 'four streams');
    await assert.rejects(peer.push(newToken(), {}), { status: 503 });
    assert.deepEqual(await other.push(newToken(), {}), [false]);
  });

  it('bounds the pushes that wait for a session, and drops its queued work when it ends', async () => {
    const session = await peer.open();
    const [before] = await tasksOf([node]);
    model.stop();
    const taken = await other.push(session.token, ...Array.from({ length: 200 }, (_, id) => ({ id })));
    // Beside the queue, one step runs and one waits for it.
    assert.ok(taken.filter(Boolean).length <= 64 + 2);
    assert.ok((await gauges()).queuedSteps > 0);
    session.frames.abort();
    await until(async () => (await gauges()).sessions === 0, 'the session to end');
    model.go();
    await swarm.atRest();
    assert.ok((await tasksOf([node]))[0] - before <= 1);
  });

  it('answers no further than it is allowed, nor past its length, and says when it has halted', async () => {
    const session = await peer.open({ ...WHOLE, maxLength: 6 });
    const replies = [await session.step({ ...answering(), allow: 3 }), await session.read()];
    await session.tell({ kind: 'allow', length: 1000 });
    for (let i = 0; i < 3; i++) replies.push(await session.read());
    await session.tell({ kind: 'halt' });
    assert.deepEqual(
      replies.map(({ ids }) => ids.length),
      [1, 1, 1, 1, 1],
    );
    assert.deepEqual(await session.read(), { kind: 'halted', nextStep: 1 });
  });

  it('halts, as the last node, only once the step that is out has come back', async () => {
    const session = await peer.open(LAST);
    const hidden = Float32Array.from({ length: WIDTH }, (_, i) => Math.sin(i));
    const out = await session.step({ ...answering(), allow: 100, hidden });
    assert.deepEqual([out.id, out.position, out.tokens], [1, 1, (await session.read()).ids]);
    await session.tell({ kind: 'halt' });
    assert.equal((await session.step({ ...out, hidden })).kind, 'ran');
    assert.deepEqual(await session.read(), { kind: 'halted', nextStep: 2 });
  });

  it('closes cleanly after an empty frame', async () => {
    const { frames } = await peer.open();
    await frames.write(new Uint8Array());
    assert.equal(await frames.read(), undefined);
  });

  it('grows a cache in steps', async () => {
    const session = await peer.open();
    assert.equal((await gauges()).kvBytes, stepBytes);
    await session.step({ tokens: tokens(KV_STEP_TOKENS + 1) });
    assert.equal((await gauges()).kvBytes, 2 * stepBytes);
  });

  it('lets a younger session wait for room, and gives an older one the room of a younger', async () => {
    const large = await peer.open({ reserve: 8 * KV_STEP_TOKENS, sinceMs: 2 });
    await assert.rejects(other.open({ waits: false }), { code: 'BUDGET_FULL', status: 429 });
    const waiting = other.open();
    await until(async () => (await gauges()).waitingSessions === 1, 'the wait');
    await other.open({ sinceMs: 1 });
    await assert.rejects(large.read(), { code: 'BUDGET_FULL' });
    await waiting;
  });

  it('refuses at once a request that has entered it twice and outgrows it, which would only wait for itself', async () => {
    const half = { reserve: 4 * KV_STEP_TOKENS, sinceMs: 1 };
    const [session] = [await peer.open(half), await peer.open({ ...half, ...LAST })];
    for (const id of [0, 1]) await session.step({ id, position: 64 * id, tokens: tokens(64) });
    await assert.rejects(session.step({ id: 2, position: 128 }), { code: 'BUDGET_FULL', message: /sessions hold/ });
  });

  it("takes room from a peer's older request, if that is past the peer's share", async () => {
    await peer.open({ reserve: 5 * KV_STEP_TOKENS, sinceMs: 1 });
    const past = await peer.open({ reserve: 3 * KV_STEP_TOKENS, sinceMs: 2 });
    await other.open();
    await assert.rejects(past.read(), { code: 'BUDGET_FULL' });
  });

  it("limits a peer's sessions and the next nodes, relays for the rest, and forgets a next node that nobody uses", async () => {
    const to = (address) => ({ reserve: 0, sinceMs: 1, waits: false, next: { token: newToken(), address } });
    const sessions = [];
    for (let i = 0; i < 70; i++) sessions.push(await peer.open(to(`not an address ${i}`)));
    await assert.rejects(peer.open(to()), { code: 'PEER_LIMIT', status: 429 });
    assert.equal((await node.stats()).connections.outgoingPushStreams, 64);
    for (const session of [sessions[0], sessions[69]]) assert.equal((await session.step()).hidden.length, WIDTH);
    peer.abortAll();
    await swarm.atRest();
    const next = await other.open({ start: 2, end: 4 });
    const first = await other.open({ next: { token: next.token, address: node.addresses[0] } });
    await first.frames.write(stepFrame(first.token));
    assert.deepEqual((await next.read()).pushed, [false, true]);
  });

  it('frees the sessions of a client whose heartbeats stop', async () => {
    const session = await peer.open();
    await peer.stream(HEARTBEAT);
    await assert.rejects(session.read(), { code: 'PEER_LOST' });
  });

  it('ends a session that is idle, and not one whose client says that it is alive', async () => {
    const hasty = new Swarm();
    const own = new RingPeer(peer.host, await hasty.node('0:6', { handlers: 1, idleTimeoutMs: 2000 }), identity);
    const [alive, idle] = [await own.open(), await own.open()];
    const timer = setInterval(() => void alive.tell({ kind: 'alive' }), 50);
    try {
      await assert.rejects(idle.read(), { code: 'IDLE_TIMEOUT' });
      assert.equal((await alive.step()).id, 0);
    } finally {
      clearInterval(timer);
      own.abortAll();
      await hasty.close();
    }
  });
});

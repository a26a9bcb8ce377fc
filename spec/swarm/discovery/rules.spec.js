import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setImmediate as turn } from 'node:timers/promises';
import { deferred } from '#lib/async.js';
import { joinCommand, planReach } from '#lib/swarm/discovery/reach.js';
import { coalesce } from '#lib/swarm/discovery/coalesce.js';
import { EXPIRY_MS, FORGET_MS, MAX_PEERS, PeerTable, POLL_MS } from '#lib/swarm/discovery/table.js';
import { ANNOUNCEMENT } from './support.js';

const at = (port) => `/ip4/127.0.0.1/tcp/${port}`;

describe('the peer table', () => {
  let table, forgotten;
  beforeEach(() => {
    forgotten = [];
    table = new PeerTable((peerId) => forgotten.push(peerId));
  });
  const members = (now) => table.members(now).map(({ peerId }) => peerId);
  function answer(peerId, port, now, more) {
    table.hear(peerId, [at(port)], now);
    const address = `${at(port)}/p2p/${peerId}`;
    table.answer(peerId, { announcement: ANNOUNCEMENT, address, dialled: true, roundTripMs: 1, ...more }, now);
  }

  it('polls a member, and keeps a slow one until its announcement expires', () => {
    answer('a', 1, 0);
    assert.equal(table.wakeAt(), POLL_MS);
    assert.deepEqual(table.advance(POLL_MS - 1).due, []);
    assert.deepEqual(table.advance(POLL_MS).due, ['a']);
    table.fail('a', 'timeout', true, EXPIRY_MS - 1);
    assert.deepEqual(members(EXPIRY_MS - 1), ['a']);
    assert.equal(table.wakeAt(), EXPIRY_MS);
    assert.deepEqual(members(EXPIRY_MS), []);
    assert.deepEqual(table.advance(EXPIRY_MS).expired, ['a']);
    assert.deepEqual(table.advance(EXPIRY_MS).expired, []);
    assert.equal(table.unusableNodes(EXPIRY_MS)[0].last, undefined);
  });

  it('drops a lost member at once, and redials it ever more slowly', () => {
    answer('a', 1, 0);
    table.lose('a', 0);
    assert.deepEqual(members(0), []);
    assert.equal(table.unusableNodes(0)[0].last.peerId, 'a');
    const waits = Array.from({ length: 8 }, () => (table.fail('a', 'refused', false, 0), table.wakeAt()));
    assert.deepEqual(waits, [250, 500, 1_000, 2_000, 4_000, 8_000, 15_000, 15_000]);
    assert.equal(table.hear('a', [at(1)], 0), false);
    assert.equal(table.hear('a', [at(2)], 0), true, 'a new address is worth a try');
  });

  it('forgets a node that left, unless it may be the only way back', () => {
    answer('a', 1, 0);
    table.lose('a', 0);
    assert.deepEqual(table.advance(FORGET_MS).due, ['a']);
    answer('b', 2, FORGET_MS);
    table.advance(FORGET_MS);
    assert.deepEqual(forgotten, ['a']);
  });

  it('counts an address once, but lets no mere claim remove a member', () => {
    answer('old', 1, 0);
    answer('claimer', 1, 0, { dialled: false });
    assert.deepEqual(members(0), ['old', 'claimer']);
    answer('new', 1, 0);
    assert.deepEqual(members(0), ['new']);
    assert.deepEqual(table.unusableNodes(0), []);
  });

  it("takes a node's own addresses over hearsay, and keeps the one that worked", () => {
    answer('a', 1, 0);
    table.hear('a', [at(2)], 0);
    table.claim('a', [at(3)], 0);
    assert.deepEqual(table.get('a').addresses, [at(3), at(1)]);
  });

  it('reports the least of the recent round trips', () => {
    const seen = [9, 2, 50, 7, 8, 6].map(
      (roundTripMs) => (answer('a', 1, 0, { roundTripMs }), table.members(0)[0].roundTripMs),
    );
    assert.deepEqual(seen, [9, 2, 2, 2, 2, 6]);
  });

  it('never hands out a node that mismatches', () => {
    table.hear('a', [at(1)], 0);
    table.mismatch('a', 'another model');
    table.lose('a', 0);
    table.fail('a', 'refused', false, 0);
    assert.equal(table.hear('a', [at(2)], 0), false);
    assert.deepEqual([table.askable(), table.advance(EXPIRY_MS).due], [[], []]);
    assert.equal(table.unusableNodes(0)[0].reason, 'another model');
  });

  it('is bounded, and makes room at the cost of unusableNodes only', () => {
    answer('member', 1, 0);
    for (let i = 0; i < MAX_PEERS + 1; i++) table.hear(`rumour ${i}`, [], 1 + i);
    assert.equal(table.size, MAX_PEERS);
    assert.deepEqual(forgotten, ['rumour 0', 'rumour 1']);
    table.hear(
      'member',
      Array.from({ length: 100 }, (_, port) => at(port)),
      0,
    );
    assert.equal(table.get('member').addresses.length, 16);
  });
});

describe('shared work', () => {
  it('gives all who call during a run the one run after it, even if it failed', async () => {
    const runs = [];
    const call = coalesce(() => (runs.push(deferred()), runs.at(-1).promise));
    const first = call();
    await turn();
    const later = [call(), call()];
    await turn();
    assert.equal(runs.length, 1);
    runs[0].reject(new Error('old'));
    await assert.rejects(first, /old/);
    await turn();
    runs[1].resolve('new');
    assert.deepEqual(await Promise.all(later), ['new', 'new']);
    assert.equal(runs.length, 2);
  });
});

describe('the flags of joining', () => {
  it('keep to loopback until they say otherwise', () => {
    assert.deepEqual(planReach({}, true), {
      join: [],
      remembered: [],
      listen: [at(0)],
      announce: [],
      loopbackOnly: true,
    });
    assert.equal(planReach({ listen: ['0.0.0.0:0'], swarmKey: 'a' }, true).loopbackOnly, false);
    assert.equal(planReach({ join: ['localhost:1', '[::1]:1'] }, false).loopbackOnly, true);
    assert.equal(planReach({ join: ['localhost:1'], lan: true }, false).loopbackOnly, false);
    assert.equal(planReach({ join: ['localhost:1', '192.0.2.1:1'] }, false).loopbackOnly, false);
  });

  it('name the flag that is missing', () => {
    for (const options of [{ join: ['192.0.2.1:1'] }, { lan: true }, { announce: ['node.example:1'] }]) {
      assert.throws(() => planReach(options, true), { code: 'INVALID_ARGUMENT', message: /--listen/ });
    }
    assert.throws(() => planReach({}, false), /--join/);
    assert.throws(() => planReach({ announce: ['0.0.0.0:1'] }, true), /Cannot announce .*peers can dial/);
    assert.throws(() => planReach({ join: '127.0.0.1:1' }, true), /must be a list/);
  });

  it('make a command whose words a shell takes as they are', function () {
    if (process.platform === 'win32') this.skip();
    const model = `my "model's" $HOME;*`;
    const address = '/ip6/2001:db8::1/tcp/1';
    const script = `sepal() { printf '%s\\n' "$@"; }; ${joinCommand(model, address, { swarmKey: '~/a key' })}`;
    const words = execFileSync('sh', ['-c', script], { encoding: 'utf8' }).trimEnd().split('\n');
    assert.deepEqual(words, ['serve', model, '--join', address, '--listen', '[::]:0', '--swarm-key', '~/a key']);
  });
});

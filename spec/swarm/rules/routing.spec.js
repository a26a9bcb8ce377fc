import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Bans } from '#lib/swarm/rules/bans.js';
import { missingRanges } from '#lib/swarm/rules/ranges.js';
import { coverage, pickRoute } from '#lib/swarm/rules/routing.js';
import { member, range, seeded } from './support.js';

const route = (members, blocks, { bans = new Bans(), random = () => 0 } = {}) =>
  pickRoute(members, { ...range(blocks), tokens: 10 }, bans, 0, random)
    .map((span) => `${span.member.peerId} ${span.start}:${span.end}`)
    .join(', ');

function banning(...peerIds) {
  const bans = new Bans();
  for (const peerId of peerIds) bans.fail(peerId, 0);
  return bans;
}

describe('pickRoute', () => {
  it('leaves a node early for free, and pays for the blocks before a late entry', () => {
    const [slow, fast] = [member('slow', '0:12'), { throughput: 1e3 }];
    assert.equal(route([slow, member('fast', '4:12', fast)], '0:12'), 'slow 0:4, fast 4:12');
    assert.equal(route([slow, member('fast', '4:8', fast)], '0:12'), 'slow 0:12');
    assert.equal(route([member('long', '0:12', { throughput: 200 }), member('b', '8:12')], '8:12'), 'b 8:12');
  });

  it('takes a node only if it has cache for all its blocks and their state, unless there is no other', () => {
    const tight = (more) => member('tight', '0:8', { throughput: 1e3, freeKvBytes: 80, ...more });
    assert.equal(route([tight(), member('b', '0:2')], '0:2'), 'tight 0:2');
    assert.equal(route([tight({ freeKvBytes: 79 }), member('b', '0:2')], '0:2'), 'b 0:2');
    assert.equal(route([tight({ stateBytes: 1 }), member('b', '0:2')], '0:2'), 'b 0:2');
    assert.equal(route([tight({ freeKvBytes: 0 })], '0:2'), 'tight 0:2');
  });

  it('leaves a slow Python server for a fast node, unless the hops cost more than they save', () => {
    const slow = member('slow', '0:12', { python: true });
    assert.equal(route([slow, member('fast', '4:8', { throughput: 1e3 })], '0:12'), 'slow 0:4, fast 4:8, slow 8:12');
    assert.equal(route([slow, member('far', '4:8', { throughput: 1e3, roundTripMs: 200 })], '0:12'), 'slow 0:12');
  });

  it('uses only the part of a range that is needed', () => {
    assert.equal(route([member('a', '0:6'), member('b', '6:12')], '4:7'), 'a 4:6, b 6:7');
  });

  it('takes an unmeasured node for a typical one', () => {
    const members = [member('new', '0:4', { throughput: undefined }), member('slow', '0:4', { throughput: 1 })];
    assert.equal(route([...members, member('b', '4:8'), member('c', '4:8')], '0:8'), 'new 0:4, b 4:8');
    assert.equal(route(members.slice(0, 1), '0:4'), 'new 0:4');
  });

  it('gives a Python server no more blocks than it has cache for, unless there is no other', () => {
    const tight = member('tight', '0:8', { throughput: 1e3, freeKvBytes: 35, python: true });
    assert.equal(route([tight, member('b', '2:8', { python: true })], '0:8'), 'tight 0:3, b 3:8');
    assert.equal(route([tight], '0:8'), 'tight 0:8');
  });

  it('counts both spans of a Python server against its one cache', () => {
    const members = [
      member('tight', '0:9', { throughput: 1e4, freeKvBytes: 40, python: true }),
      member('b', '0:9', { python: true }),
    ];
    const spans = pickRoute(members, { start: 0, end: 9, tokens: 10 }, new Bans(), 0, () => 0);
    const tight = spans.filter((span) => span.member === members[0]);
    assert.equal(
      tight.reduce((sum, { start, end }) => sum + end - start, 0),
      4,
    );
  });

  it('uses a banned peer only for blocks that no other has, even a full or a very slow one', () => {
    const members = [member('bad', '0:8'), member('b', '3:8', { throughput: 1e-9, freeKvBytes: 0 })];
    assert.equal(route(members, '0:8', { bans: banning('bad') }), 'bad 0:3, b 3:8');
  });

  it('tries banned peers in turn', () => {
    const members = [member('fast', '0:4', { throughput: 1e3 }), member('slow', '0:4')];
    assert.equal(route(members, '0:4', { bans: banning('slow', 'fast') }), 'slow 0:4');
    assert.equal(route(members, '0:4', { bans: banning('slow', 'fast', 'slow') }), 'fast 0:4');
  });

  it('spreads clients over near-equal nodes, and sends none to a clearly slower one', () => {
    const members = [100, 100, 97, 50].map((throughput, index) => member(`n${index}`, '0:4', { throughput }));
    const random = seeded(1);
    const picks = Array.from({ length: 300 }, () => route(members, '0:4', { random }));
    const counts = members.map(({ peerId }) => picks.filter((pick) => pick.startsWith(peerId)).length);
    assert.ok(Math.min(...counts.slice(0, 3)) > 40 && counts[3] === 0, String(counts));
  });

  it('names the blocks that no online node has', () => {
    const members = [member('a', '2:4'), member('b', '4:6', { state: 'draining' }), member('c', '6:7')];
    members.push(member('d', '7:9', { state: 'joining' }), member('e', undefined, { state: 'joining' }));
    assert.throws(() => route(members, '1:9'), { code: 'BLOCKS_MISSING', status: 503, message: /1:2, 4:6, 7:9\./ });
    assert.deepEqual(coverage(members, 8), [0, 0, 1, 1, 0, 0, 1, 0]);
    assert.deepEqual(missingRanges(coverage(members, 3)), [range('0:2')]);
  });

  it('refuses an empty range', () => {
    assert.throws(() => route([member('a', '0:4')], '2:2'), { code: 'INVALID_ARGUMENT' });
  });

  it('finds a chain as fast as a search of all chains does', () => {
    const upTo = (max) => fc.integer({ min: 1, max });
    const spanMs = ({ roundTripMs, throughput, python, blocks }, start, end) =>
      1 + roundTripMs / 2 + ((end - (python ? start : blocks.start)) * 1e3) / throughput;
    fc.assert(
      fc.property(
        fc.array(fc.tuple(upTo(6), upTo(6), upTo(500), upTo(50), fc.boolean()), { maxLength: 5 }),
        (nodes) => {
          const members = [[1, 6, 20, 20], ...nodes].map(([first, size, throughput, roundTripMs, python], index) =>
            member(`n${index}`, `${first - 1}:${first - 1 + size}`, { throughput, roundTripMs, python }),
          );
          const search = (at) => {
            let least = at === 6 ? 0 : Infinity;
            for (const each of members.filter(({ blocks }) => blocks.start <= at)) {
              for (let end = at + 1; end <= Math.min(6, each.blocks.end); end++) {
                least = Math.min(least, spanMs(each, at, end) + search(end));
              }
            }
            return least;
          };
          const spans = pickRoute(members, { start: 0, end: 6, tokens: 1 }, new Bans(), 0, () => 0);
          assert.deepEqual([...spans.map(({ start }) => start), 6], [0, ...spans.map(({ end }) => end)]);
          assert.ok(spans.every(({ member: { blocks }, start, end }) => blocks.start <= start && end <= blocks.end));
          const totalMs = spans.reduce((sum, span) => sum + spanMs(span.member, span.start, span.end), 0);
          // So a route keeps to the cuts, and enters no node twice.
          assert.ok(spans.every(({ member: { python, blocks }, start }) => python || start === blocks.start));
          assert.ok(Math.abs(totalMs - search(0)) < 1e-6);
        },
      ),
    );
  });
});

describe('Bans', () => {
  it('doubles with each failure up to a limit, and starts again after a success', () => {
    const bans = new Bans({ firstBanMs: 10, maxBanMs: 30 });
    const lengthAt = (nowMs) => {
      bans.fail('a', nowMs);
      return Array.from({ length: 100 }).findIndex((_, ms) => !bans.isBanned('a', nowMs + ms));
    };
    assert.deepEqual([0, 100, 200, 300].map(lengthAt), [10, 20, 30, 30]);
    bans.succeed('a');
    assert.equal(bans.size, 0);
    assert.equal(lengthAt(400), 10);
  });

  it('counts the sessions of one lost connection as one failure', () => {
    assert.equal(banning('a', 'a', 'a').isBanned('a', 5_000), false);
  });

  it('forgets the oldest failure when it is full', () => {
    const bans = new Bans({ maxPeers: 2 });
    for (const peerId of ['a', 'b', 'a', 'c']) bans.fail(peerId, 0);
    assert.deepEqual(bans.list(0), ['a', 'c']);
  });
});

import assert from 'node:assert/strict';
import { Bans } from '#lib/swarm/rules/bans.js';
import { pickRelays } from '#lib/swarm/rules/links.js';
import { pickRoute } from '#lib/swarm/rules/routing.js';
import { member, range } from './support.js';

const linked = (direct = {}, relayed = {}) => ({ links: { direct, relayed } });

describe('a route over announced links', () => {
  const route = (...members) =>
    pickRoute(members, { ...range('0:12'), tokens: 10 }, new Bans(), 0, () => 0)
      .map(({ member }) => member.peerId)
      .join(' ');

  it('counts the delay between its nodes, whichever of them announces it', () => {
    const near = member('near', '6:12', { roundTripMs: 1, ...linked({}, { a: 200 }) });
    const far = member('far', '6:12', { roundTripMs: 80, ...linked() });
    assert.equal(route(member('a', '0:6', linked({ far: 2 })), near, far), 'a far');
    assert.equal(route(member('a', '0:6'), near, far), 'a near');
  });

  it('counts the way back from the last node to the first', () => {
    const middle = member('m', '4:8', linked({ a: 10, b: 20, z: 10 }));
    const firsts = [member('a', '0:4', linked()), member('b', '0:4', linked())];
    assert.equal(route(...firsts, middle, member('z', '8:12', linked({ a: 10, b: 10 }))), 'a m z');
    assert.equal(route(...firsts, middle, member('z', '8:12', linked({ b: 10 }, { a: 100 }))), 'b m z');
  });

  it('takes nodes without a link to pass their steps through the client', () => {
    const a = member('a', '0:6', { roundTripMs: 50, ...linked({}, { linked: 90 }) });
    const others = (roundTripMs) => ['linked', 'apart'].map((id) => member(id, '6:12', { roundTripMs, ...linked() }));
    assert.deepEqual([route(a, ...others(50)), route(a, ...others(30))], ['a linked', 'a apart']);
  });

  it('prefers one slower node to two that are joined by a relay', () => {
    const whole = member('whole', '0:12', { throughput: 80, ...linked() });
    const halves = (ms) => [member('a', '0:6', linked({}, { b: ms })), member('b', '6:12', linked())];
    assert.deepEqual([route(whole, ...halves(2)), route(whole, ...halves(100))], ['a b', 'whole']);
  });
});

describe('pickRelays', () => {
  const neighbour = (peerId, roundTripMs, more) => ({ peerId, roundTripMs, isStale: false, ...more });

  it('takes those that have a direct link to the peer, the quickest way first, and at most three', () => {
    const all = [
      neighbour('close', 1, linked({ x: 90 })),
      neighbour('between', 20, linked({ x: 20 })),
      neighbour('relayed', 1, linked({}, { x: 1 })),
      neighbour('unlinked', 1, linked({ y: 1 })),
    ];
    assert.deepEqual(pickRelays(all, 'x'), ['between', 'close']);
    const more = [100, 60].map((ms) => neighbour(`at ${ms}`, ms, linked({ x: 0 })));
    assert.deepEqual(pickRelays([...all, ...more], 'x'), ['between', 'at 60', 'close']);
  });

  it('then takes those whose links are too old to tell, the best connected first', () => {
    const all = [
      neighbour('home', 1, { ...linked({ a: 1, b: 1 }, { c: 1 }), isStale: true }),
      neighbour('server', 50, { ...linked({ a: 1, b: 1, c: 1 }), isStale: true }),
      neighbour('known', 90, linked({ x: 90 })),
    ];
    assert.deepEqual(pickRelays(all, 'x'), ['known', 'server', 'home']);
  });
});

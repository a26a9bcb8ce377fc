import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Router } from '#lib/pool/mesh/router.js';

const LINK = { entries: 3, bytes: 1000 };
const HELD = { entries: 4, bytes: 1000 };
const HOLD_MS = 10;

/** One direction of a link. It keeps its order, and delivers only when it is told to. */
class Wire {
  events = [];
  #waiter;

  get charged() {
    return this.events.filter(({ charged }) => charged).length;
  }
  send(event) {
    this.events.push({ event });
  }
  sendCharged(_, event) {
    this.events.push({ event, charged: true });
  }
  hasRoom() {
    return !this.#waiter && this.charged < LINK.entries;
  }
  whenRoom(_, callback) {
    this.#waiter = callback;
  }
  drain() {}
  close() {}
  deliver() {
    this.receive(this.events.shift().event);
    const waiter = this.charged < LINK.entries && this.#waiter;
    if (!waiter) return;
    this.#waiter = undefined;
    waiter();
  }
}

/** Handlers with real routers, and no threads. */
class World {
  handlers = [];
  wires = [];
  sessions = new Map();
  pushes = [];
  warnings = [];
  nowMs = 0;
  #number = 0;

  constructor(size) {
    for (let index = 0; index < size; index++) this.start(index);
  }

  start(index) {
    const host = {
      isLive: (lease) => this.sessions.has(lease),
      movesOf: () => 0,
      hasRoom: () => true,
      deliver: (lease, serial) => {
        const session = this.sessions.get(lease);
        if (!session) return 'unknown-session';
        const push = this.pushes[serial];
        assert.equal(session.handler, handler, 'it reached a handler that is not the owner');
        assert.equal(session.id, push.id, 'it reached the wrong session');
        assert.ok(serial > (session.lastFrom.get(push.from) ?? -1), 'it overtook an earlier push, or came twice');
        session.lastFrom.set(push.from, serial);
        push.reached = lease;
        return 'delivered';
      },
      onClaimLost: (lease, id) => {
        assert.ok(this.holders(id)[0] < lease, 'it lost to nobody');
        this.end(lease);
      },
      onPushForwarded() {},
      warn: (warning) => this.warnings.push(warning.code),
    };
    const handler = { router: new Router(host, { link: LINK, held: HELD, holdMs: HOLD_MS }) };
    for (const other of this.handlers.filter((_, i) => i !== index)) {
      const [out, back] = [new Wire(), new Wire()];
      const [them, us] = [handler.router.connect(out), other.router.connect(back)];
      const carry = (to, peer) => (event) => {
        if (event.kind === 'PUSH') this.pushes[event.stepId].hops++;
        if (event.kind === 'closed') to.router.disconnect(peer);
        else if (!to.dead) to.router.receive(peer, event);
      };
      this.wires.push(Object.assign(out, { from: handler, receive: carry(other, us) }));
      this.wires.push(Object.assign(back, { from: other, receive: carry(handler, them) }));
    }
    this.handlers[index] = handler;
  }

  holders(id) {
    return [...this.sessions].filter(([, session]) => session.id === id).map(([lease]) => lease);
  }

  open(index, id) {
    const lease = this.#number++;
    const handler = this.handlers[index];
    const taken = this.holders(id).length > 0;
    this.sessions.set(lease, { id, handler, lastFrom: new Map() });
    if (handler.router.claim(id, lease, lease)) return;
    assert.ok(taken, 'an id that nobody has was refused');
    this.sessions.delete(lease);
  }

  end(lease) {
    const { id, handler } = this.sessions.get(lease);
    this.sessions.delete(lease);
    handler.router.release(id, lease);
  }

  push(index, id) {
    const push = { id, from: this.handlers[index], hops: 0, outcomes: [] };
    const serial = this.pushes.push(push) - 1;
    push.from.router.push(
      id,
      serial,
      new Uint8Array(1),
      (outcome) => push.outcomes.push(outcome),
      () => this.nowMs,
    );
    return push;
  }

  kill(index) {
    const handler = Object.assign(this.handlers[index], { dead: true });
    for (const [lease, session] of this.sessions) if (session.handler === handler) this.sessions.delete(lease);
    for (const wire of this.wires.filter(({ from }) => from === handler)) {
      wire.send({ kind: 'closed' });
      wire.send = wire.sendCharged = () => {};
      wire.hasRoom = () => true;
    }
    this.start(index);
  }

  deliver(choice) {
    const busy = this.wires.filter(({ events }) => events.length > 0);
    busy[choice % busy.length]?.deliver();
    return busy.length > 0;
  }

  wait(ms) {
    this.nowMs += ms;
    for (const { router } of this.handlers) router.expire(this.nowMs);
  }

  settle() {
    for (let choice = 0; this.deliver(choice);) choice += 7;
    this.wait(HOLD_MS);
  }
}

const SIZE = 4;
const index = fc.nat(SIZE - 1);
const id = fc.constantFrom('a', 'b', 'c');
const action = fc.oneof(
  { weight: 4, arbitrary: fc.tuple(fc.constant('open'), index, id) },
  { weight: 6, arbitrary: fc.tuple(fc.constant('push'), index, id) },
  { weight: 3, arbitrary: fc.tuple(fc.constant('end'), fc.nat(20)) },
  { weight: 16, arbitrary: fc.tuple(fc.constant('deliver'), fc.nat(50)) },
  { weight: 1, arbitrary: fc.tuple(fc.constant('wait'), fc.nat(HOLD_MS)) },
  { weight: 1, arbitrary: fc.tuple(fc.constant('kill'), index) },
);

describe('the router', () => {
  it('agrees on one owner, and answers each push once, however links interleave', () => {
    const seen = new Set();
    const property = fc.property(fc.array(action, { maxLength: 150, size: 'max' }), (actions) => {
      const world = new World(SIZE);
      for (const [name, a, b] of actions) {
        if (name !== 'end') world[name](a, b);
        else if (world.sessions.size > 0) world.end([...world.sessions.keys()][a % world.sessions.size]);
        for (const wire of world.wires) assert.ok(wire.charged <= LINK.entries);
        for (const { router } of world.handlers) assert.ok(router.gauges().heldPushes <= HELD.entries);
      }
      world.settle();

      for (const name of ['a', 'b', 'c']) {
        const [owner, ...rivals] = world.holders(name);
        assert.deepEqual(rivals, []);
        for (let from = 0; from < SIZE; from++) {
          const push = world.push(from, name);
          world.settle();
          assert.equal(push.reached, owner);
        }
      }
      for (const { outcomes, hops, reached } of world.pushes.filter(({ from }) => !from.dead)) {
        assert.ok(outcomes.length === 1 && hops <= 1, `${outcomes}, ${hops} hops`);
        assert.equal(outcomes[0] === 'delivered', reached !== undefined);
        seen.add(outcomes[0]);
      }

      for (const lease of world.sessions.keys()) world.end(lease);
      world.settle();
      for (const { router } of world.handlers) assert.deepEqual(Object.values(router.gauges()).filter(Boolean), []);
    });
    fc.assert(property, { numRuns: 1000 });
    assert.deepEqual(seen, new Set(['delivered', 'unknown-session', 'queue-full', 'lost']));
  });

  it('gives an id that two handlers open at once to the lower sequence number', () => {
    const world = new World(2);
    world.open(1, 'a');
    world.open(0, 'a');
    assert.deepEqual(world.holders('a'), [0, 1]);
    world.settle();
    assert.deepEqual(world.holders('a'), [0]);
  });

  it('keeps nothing for sessions that came and went while a peer was not reading', () => {
    const world = new World(2);
    for (let lease = 0; lease < 1000; lease++) {
      world.open(0, `s${lease}`);
      world.end(lease);
    }
    assert.equal(world.handlers[0].router.gauges().unsentAnnouncements, 1);
  });

  it('reports an unknown event, and goes on', () => {
    const world = new World(2);
    for (const wire of world.wires) wire.send({ kind: 'SURPRISE' });
    world.open(0, 'a');
    world.settle();
    const push = world.push(1, 'a');
    world.settle();
    assert.deepEqual([world.warnings, push.outcomes], [['UNKNOWN_EVENT', 'UNKNOWN_EVENT'], ['delivered']]);
  });

  it('forgets a peer that shuts down', () => {
    const world = new World(2);
    world.open(0, 'a');
    world.settle();
    world.handlers[0].router.shutDown();
    world.settle();
    assert.equal(world.handlers[1].router.gauges().knownClaims, 0);
  });
});

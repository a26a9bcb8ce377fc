import assert from 'node:assert/strict';
import { receiveMessageOnPort } from 'node:worker_threads';
import fc from 'fast-check';
import { SepalError } from '#lib/errors.js';
import { yieldIfDue } from '#lib/threads/yield.js';
import { packError, unpackError } from '#lib/threads/clone.js';
import { Credit } from '#lib/threads/credit.js';
import { createLink, Link } from '#lib/threads/link.js';
import { sendable } from '#lib/threads/sendable.js';
import { until } from '../support/until.js';

describe('Link', () => {
  const links = [];
  afterEach(() => links.splice(0).forEach((link) => link.close()));

  function pair(bound = { entries: 2, bytes: 100 }) {
    const [near, far] = createLink(bound);
    const seen = { events: [], closes: 0 };
    const sender = new Link(near, () => {});
    const receiver = new Link(
      far,
      (event) => seen.events.push(event),
      () => seen.closes++,
    );
    links.push(sender, receiver);
    return { sender, receiver, seen, far };
  }

  it("keeps events back while the thread's loops wait for their turn", async () => {
    const [near, far] = createLink({ entries: 2, bytes: 100 });
    const order = [];
    const sender = new Link(near, () => {});
    const onEvent = ({ n }) => {
      order.push(n);
      if (n > 0) return;
      let pause;
      while (!(pause = yieldIfDue()));
      void pause.then(() => order.push('turn'));
    };
    links.push(sender, new Link(far, onEvent, () => order.push('closed')));
    for (const n of [0, 1, 2]) {
      sender.send({ kind: 'N', n });
      sender.flush();
    }
    await until(() => order.length === 4);
    sender.close();
    await until(() => order.length === 5);
    assert.deepEqual(order, [0, 'turn', 1, 2, 'closed']);
  });

  it('reads the batches that wait as one, up to 256 messages', async () => {
    const [near, far] = createLink({ entries: 2, bytes: 100 });
    const runs = [];
    let run = 0;
    const onEvent = () => run++ === 0 && queueMicrotask(() => void (runs.push(run), (run = 0)));
    const sender = new Link(near, () => {});
    links.push(sender, new Link(far, onEvent));
    for (let n = 0; n < 300; n++) {
      sender.send({ kind: 'N', n });
      sender.flush();
    }
    await until(() => runs.length >= 2);
    assert.deepEqual(runs, [256, 44]);
  });

  it('delivers any mix of messages in order, each payload in a buffer of its own', () => {
    const size = fc.constantFrom(undefined, 0, 1, 700, 16_384, 16_385, 70_000);
    const value = fc.constantFrom(undefined, 3, 'text', true, null, { a: [1] });
    const fields = fc.dictionary(fc.constantFrom(...'abcdefg'), value);
    const form = fc.constantFrom('send', 'sendPacked');
    const event = fc.tuple(form, fc.constantFrom('A', 'B', ''), fields, size, fc.boolean());
    const { sender, receiver, seen } = pair();
    const property = fc.property(fc.array(event, { maxLength: 60, size: 'max' }), (events) => {
      const expected = events.map(([send, kind, rest, length, move], i) => {
        const bytes = () => (length === undefined ? undefined : new Uint8Array(length).fill(i + 1));
        sender[send](move ? { payload: bytes()?.buffer, ...rest, kind } : { kind, ...rest, payload: bytes() });
        return { kind, ...rest, payload: bytes() };
      });
      sender.flush();
      receiver.drain();
      for (const { payload } of seen.events) assert.equal(payload?.buffer.byteLength, payload?.length);
      assert.deepEqual(seen.events.splice(0), expected);
    });
    fc.assert(property, { numRuns: 40 });
  });

  it('sends the keys of a message only the first time', () => {
    const { sender, far } = pair();
    const posted = [1, 2].map((count) => {
      sender.send({ kind: 'COUNT', count });
      sender.flush();
      return JSON.stringify(receiveMessageOnPort(far.port).message);
    });
    assert.match(posted[0], /count/);
    assert.doesNotMatch(posted[1], /count/i);
  });

  it('carries more kinds of message than it remembers', () => {
    const { sender, receiver, seen } = pair();
    const messages = Array.from({ length: 1800 }, (_, i) => ({ kind: `K${i % 600}`, [`field${i % 600}`]: i }));
    for (const message of messages) sender.send(message);
    sender.flush();
    receiver.drain();
    assert.deepEqual(seen.events, messages);
  });

  it('moves what it is told to move', () => {
    const { sender, receiver, seen } = pair();
    const numbers = Float32Array.of(1, 2);
    sender.sendMoving([numbers.buffer], { kind: 'A', numbers });
    receiver.drain();
    assert.deepEqual([numbers.length, seen.events], [0, [{ kind: 'A', numbers: Float32Array.of(1, 2) }]]);
  });

  it('packs the events of one run of code into one message, up to the size of a pack', async () => {
    const { sender, far } = pair();
    for (const [bytes, messages] of [
      [10, 1],
      [16_384, 3],
    ]) {
      for (let i = 0; i < 20; i++) sender.send({ kind: 'A', payload: new Uint8Array(bytes) });
      await Promise.resolve();
      let count = 0;
      while (receiveMessageOnPort(far.port)) count++;
      assert.equal(count, messages);
    }
  });

  it('copies views and values as they are sent, and moves a large buffer', async () => {
    const { sender, seen } = pair();
    const [small, large, moved, value] = [Buffer.from('a'), Buffer.alloc(20_000, 1), new ArrayBuffer(20_000), { n: 1 }];
    for (const payload of [small, large, moved]) sender.send({ kind: 'A', payload });
    small[0] = large[0] = 0;
    sender.send({ kind: 'A', value });
    value.n = 2;
    await until(() => seen.events.length === 4, 'four events');
    assert.deepEqual([seen.events[0].payload[0], seen.events[1].payload[0], seen.events[3].value], [97, 1, { n: 1 }]);
    assert.deepEqual([large.length, moved.byteLength], [20_000, 0]);
  });

  it('throws for a value that cannot be cloned, and loses neither credit nor other events', async () => {
    const { sender, seen } = pair();
    sender.send({ kind: 'A', n: 1 });
    assert.throws(() => sender.sendCharged(10, { kind: 'B', n: { f() {} } }), { name: 'DataCloneError' });
    assert.deepEqual([sender.entries, sender.bytes], [0, 0]);
    sender.send({ kind: 'B', n: 3 });
    await until(() => seen.events.length === 2, 'both good events');
    assert.deepEqual(seen.events, [
      { kind: 'A', n: 1 },
      { kind: 'B', n: 3 },
    ]);
  });

  it('wakes those that wait for room in order, so a large event is not starved', async () => {
    const { sender, seen } = pair();
    sender.sendCharged(60, { kind: 'A', n: 0 });
    assert.deepEqual([sender.hasRoom(40), sender.hasRoom(41)], [true, false]);
    const cancelled = () => assert.fail('it had stopped waiting');
    sender.whenRoom(100, cancelled);
    sender.whenRoom(500, () => sender.sendCharged(500, { kind: 'A', n: 1 }));
    sender.whenRoom(1, () => sender.sendCharged(1, { kind: 'A', n: 2 }));
    sender.stopWaiting(cancelled);
    assert.equal(sender.hasRoom(1), false);
    await until(() => seen.events.length === 3, 'all three events');
    assert.deepEqual(
      seen.events.map(({ n }) => n),
      [0, 1, 2],
    );
    assert.deepEqual([sender.entries, sender.bytes], [0, 0]);
  });

  it('tells the other side of a close once, after the last event', async () => {
    const { sender, seen } = pair();
    sender.send({ kind: 'A', n: 1 });
    sender.close();
    sender.send({ kind: 'A', n: 2 });
    await until(() => seen.closes > 0, 'the close');
    assert.deepEqual([seen.events.length, seen.closes], [1, 1]);
  });
});

describe('Credit', () => {
  const credit = () => new Credit(new Int32Array(new SharedArrayBuffer(12)), 0, { entries: 2, bytes: 10 });

  it('is bounded in entries and in bytes, but takes any one entry when empty', () => {
    for (const [sizes, taken] of [
      [
        [1, 1, 1],
        [true, true, false],
      ],
      [
        [6, 5, 4],
        [true, false, true],
      ],
      [
        [99, 0],
        [true, false],
      ],
    ]) {
      const room = credit();
      assert.deepEqual(
        sizes.map((bytes) => room.take(bytes)),
        taken,
      );
    }
  });

  it('asks for one wake-up, and only when somebody waits', () => {
    const room = credit();
    room.take(10);
    assert.equal(room.give(1, 10), false);
    room.take(5);
    room.take(5);
    assert.equal(room.fitsOrWait(1), false);
    assert.deepEqual([room.give(1, 5), room.give(1, 5)], [true, false]);
  });
});

describe('errors between threads', () => {
  const cross = (error) => unpackError(structuredClone(packError(error)));

  it('keep their class, code, status, stack and cause', () => {
    const cause = Object.assign(new TypeError('inner', { cause: 7 }), { code: 'E_INNER' });
    const error = new SepalError('TOO_MANY_SESSIONS', 'full', { status: 503, retryAfterMs: 20, cause });
    const copy = cross(error);
    assert.deepEqual(copy, error);
    assert.deepEqual([copy.stack, copy.cause.code, copy.cause.cause], [error.stack, 'E_INNER', 7]);
    assert.ok(copy.cause instanceof TypeError);
  });

  it('cross with a cycle of causes or a field that cannot be cloned', () => {
    const error = Object.assign(new Error('loop'), { callback() {} });
    error.cause = error;
    assert.match(cross(error).cause.callback, /Function/);
  });

  it('cross with a getter that throws', () => {
    const get = () => assert.fail('unreadable');
    const cause = Object.defineProperty(new Error('inner'), 'detail', { get, enumerable: true });
    const copy = cross(new SepalError('HANDLER_FAILED', 'outer', { cause }));
    assert.deepEqual([copy.code, copy.cause.message], ['HANDLER_FAILED', 'inner']);
  });
});

describe('sendable', () => {
  it('counts the whole buffer behind views, once, wherever they are nested', () => {
    const buffer = new ArrayBuffer(10_000);
    const value = { map: new Map([['k', new Uint8Array(buffer, 0, 1)]]), set: new Set([buffer]), s: 'x'.repeat(5_000) };
    value.self = value;
    const { bytes } = sendable('It', value);
    assert.ok(bytes >= 15_000 && bytes < 15_200, `${bytes}`);
  });
});

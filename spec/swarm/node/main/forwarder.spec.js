import assert from 'node:assert/strict';
import { setImmediate as turn } from 'node:timers/promises';
import { Forwarder } from '#lib/swarm/node/main/forwarder.js';
import { newToken, stepIdOf } from '#lib/swarm/wire/ring.js';
import { stepFrame } from '../ring-peer.js';

describe('a forwarder', () => {
  it('relays refused pushes in order, each once the stream has taken the one before, and has its caller wait', async () => {
    let answer;
    const target = { timeoutMs: 60_000, carrier: () => undefined, push: () => true };
    target.listen = (_, onAnswer) => ((answer = onAnswer), () => {});
    const writes = [];
    const relay = (step) => new Promise((finish) => writes.push({ id: stepIdOf(step), finish }));
    const token = newToken();
    const targets = { counts: { sent: 0, dropped: 0 }, get: () => target };
    const forwarder = new Forwarder(targets, { token, address: 'next' }, relay);
    try {
      for (const id of [0, 1, 2]) await forwarder.send(stepFrame(token, { id }));
      answer(0, false);
      let isSent = false;
      void forwarder.send(stepFrame(token, { id: 3 })).then(() => (isSent = true));
      for (const id of [0, 1, 2]) {
        await turn();
        assert.deepEqual([writes.length, writes.at(-1).id, forwarder.held.length, isSent], [id + 1, id, 4 - id, false]);
        writes.at(-1).finish();
      }
      await turn();
      assert.deepEqual([isSent, forwarder.held.map(stepIdOf)], [true, [3]]);
    } finally {
      forwarder.close();
    }
  });
});

import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import WebSocket from 'ws';
import { withServer } from './support.js';

async function connect(url) {
  const socket = new WebSocket(url);
  const messages = on(socket, 'message');
  const next = async () => JSON.parse((await messages.next()).value[0]);
  const answer = async () => {
    const replies = [await next()];
    while (replies.at(-1).word) replies.push(await next());
    return replies;
  };
  return { socket, next, answer, ...(await next()) };
}

describe('the WebSocket example', () => {
  it('gives a viewer and a client that reconnects the same answer, through a reload, and stops on "stop"', () =>
    withServer('websocket', async (url, server) => {
      const first = await connect(url);
      const viewer = await connect(`${url}/?id=${first.id}`);
      const words = Array.from({ length: 12 }, (_, i) => `w${i}`);
      first.socket.send(words.join(' '));
      const before = [await first.next(), await first.next()];
      first.socket.terminate();
      const reloaded = once(server.stdout, 'data');
      server.kill('SIGHUP');

      const second = await connect(`${url}/?id=${first.id}&after=${before[1].number}`);
      const expected = [...words.map((word) => ({ word })), { end: 'done' }].map((reply, i) => ({
        number: i + 1,
        turn: 1,
        ...reply,
      }));
      assert.deepEqual([[...before, ...(await second.answer())], await viewer.answer()], [expected, expected]);
      assert.equal(String(await reloaded), 'reloaded\n');

      second.socket.send('word '.repeat(1000));
      assert.deepEqual(await viewer.next(), { number: 14, turn: 2, word: 'word' });
      viewer.socket.send('stop');
      assert.equal((await second.answer()).at(-1).end, 'stopped');

      const [, reason] = await once(new WebSocket(`${url}/?id=unknown`), 'close');
      assert.equal(String(reason), 'SESSION_NOT_FOUND');
    }));
});

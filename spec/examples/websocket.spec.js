import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { on, once } from 'node:events';
import WebSocket from 'ws';

describe('the WebSocket example', () => {
  it('stops a reply on "stop", goes on with the session, and exits on SIGTERM', async () => {
    const server = spawn(process.execPath, ['dist/examples/websocket/server.js', '0'], {
      stdio: ['ignore', 'pipe', 2],
    });
    const exited = once(server, 'close');
    try {
      const socket = new WebSocket(/ws:\S+/.exec(await once(server.stdout, 'data'))[0]);
      const messages = on(socket, 'message');
      const next = async () => JSON.parse((await messages.next()).value[0]);
      await once(socket, 'open');

      socket.send('word '.repeat(1000));
      assert.deepEqual(await next(), { turn: 1, word: 'word' });
      socket.send('stop');
      let message;
      while ((message = await next()).word);
      assert.deepEqual(message, { turn: 1, end: 'stopped' });

      socket.send('again');
      assert.deepEqual(await next(), { turn: 2, word: 'again' });
      assert.deepEqual(await next(), { turn: 2, end: 'done' });
    } finally {
      server.kill('SIGTERM');
    }
    assert.deepEqual(await exited, [0, null]);
  });
});

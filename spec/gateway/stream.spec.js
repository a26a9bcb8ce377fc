import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { until } from '../support/until.js';
import { scripted } from './scripted.js';
import { ASK, collect, Gateways, health } from './support.js';
import { SepalError } from 'sepal';

const breaks = (...pieces) =>
  function* () {
    yield* pieces;
    throw new SepalError('PEER_LOST', 'The node has gone');
  };

describe('the gateway, before a scripted swarm', () => {
  const gateways = new Gateways();
  afterEach(() => gateways.close());

  it('starts anew while nothing has been sent, and sends no text twice', async () => {
    const whole = await gateways.start(scripted(breaks('one '), () => ['one ', 'two']));
    assert.equal((await whole.chat()).choices[0].message.content, 'one two');
    // The first try has begun the stream, and sent no text.
    const streamed = await gateways.start(scripted(breaks(), () => ['one', ' two']));
    const { text, chunks, finishes } = await collect(streamed.chat({ stream: true }));
    assert.deepEqual([text, finishes], ['one two', ['stop']]);
    assert.equal(chunks.filter(({ choices }) => choices[0].delta.role).length, 1);
  });

  it('gives up after maxRequeues, and at once if text has been sent', async () => {
    for (const [script, runs, sent] of [
      [breaks(), 2, ''],
      [breaks('one'), 1, 'one'],
    ]) {
      const client = scripted(script);
      const api = await gateways.start(client, { maxRequeues: 1 });
      const { text, error, finishes } = await collect(api.chat({ stream: true }));
      assert.deepEqual([client.runs, text, error.code, finishes], [runs, sent, 'peer_lost', []]);
    }
  });

  it('ends a request that is stopped while it is tokenized, though there is no room for it', async () => {
    const client = scripted();
    client.missingBlocks = () => [{ start: 0, end: 1 }];
    client.status = async () => ({});
    client.encode = (_, { signal }) => once(signal, 'abort').then(() => signal.throwIfAborted());
    const api = await gateways.start(client);
    const reply = api.chat({}, { headers: { 'X-Client-Request-Id': 'mine' } });
    await api.has('answers', 1);
    // As `curl -d ''` sends it.
    const stop = fetch(`${api.url}/v1/requests/mine/stop`, { method: 'POST', body: new URLSearchParams() });
    assert.deepEqual(await (await stop).json(), { id: 'mine', stopped: true });
    const { choices } = await reply;
    assert.deepEqual([choices[0].message.content, choices[0].finish_reason], ['', 'stop']);
  });

  it('names the blocks that are missing, after the model has been checked', async () => {
    const missing = [{ start: 2, end: 4 }];
    const status = async () => ({ nodes: [], missing, coverage: [] });
    const api = await gateways.start({ ...scripted(), missingBlocks: () => missing, status });
    await assert.rejects(api.chat({ model: 'other' }), { status: 404 });
    await assert.rejects(api.chat({ stream: true }), { status: 503, code: 'blocks_missing', message: /2:4/ });
    assert.equal(await health(api), 'No node serves blocks 2:4');
  });

  it("keeps a bug's details from the client", async () => {
    const api = await gateways.start(scripted(() => assert.fail('inner detail')));
    await assert.rejects(api.chat(), (error) => error.status === 500 && !error.message.includes('inner'));
    assert.match((await until(() => api.log[0], 'the log')).stack, /inner detail/);
  });

  describe('and a reader that does not read', () => {
    const PIECES = 1024;
    let taken, socket;

    async function stall(options) {
      taken = 0;
      const client = scripted(function* () {
        for (; taken < PIECES; taken++) yield 'x'.repeat(65_536);
      });
      const api = await gateways.start(client, options);
      const body = JSON.stringify({ ...ASK, stream: true });
      socket = connect(new URL(api.url).port, '127.0.0.1').pause();
      const headers = `Host: localhost\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: ${body.length}`;
      socket.write(`POST /v1/chat/completions HTTP/1.1\r\n${headers}\r\n\r\n${body}`);
      await until(() => client.runs === 1, 'the answer to begin');
      return api;
    }
    afterEach(() => socket.destroy());

    it('waits for it, and goes on when it does', async () => {
      const api = await stall();
      await api.openai.models.list();
      assert.ok(taken < PIECES / 2, `${taken} pieces were taken`);
      await once(socket.resume(), 'end');
      assert.equal(taken, PIECES);
    });

    it('cuts it off after readerTimeoutMs', async () => {
      const api = await stall({ readerTimeoutMs: 50 });
      await api.has('answers', 0);
      assert.ok(taken < PIECES / 2, `${taken} pieces were taken`);
      assert.equal(api.log[0].status, 499);
    });
  });
});

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { formatUids } from '#lib/swarm/wire/uids.js';
import { createHost } from '#lib/swarm/net/host.js';
import { sepal, Servers } from '../cli/support.js';
import { keepForSuite } from '../support/hooks.js';
import { until } from '../support/until.js';
import { RawPeer, states } from './raw-peer.js';
import { midAnswer, range, Swarm } from '../swarm/support.js';
import { GOLDENS, MODEL, Pythons } from './support.js';

const WIDTH = 576;
const [SKY] = GOLDENS;
const LONG = GOLDENS.find(({ promptIds }) => promptIds.length > 512);

const ask = (client, { prompt, raw, tokenIds }, more) =>
  client.generate(prompt, { raw, maxTokens: tokenIds.length, ...more });

// Three Python servers are replaced, one by one, by Sepal nodes. So these run in order.
describe("Petals' servers", () => {
  const swarm = new Swarm(MODEL);
  const pythons = new Pythons();
  const commands = new Servers();
  let first, middle, last, client, joining, host;
  const kinds = ({ route }) =>
    route.map(({ peerId }) => (swarm.nodes.some((node) => node.peerId === peerId) ? 'Sepal' : 'Petals')).join();

  before(async () => {
    middle = await pythons.server('10:20');
    joining = { petals: true, join: [middle.address] };
    [first, last] = await Promise.all(['0:10', '20:30'].map((blocks) => pythons.server(blocks, middle.address)));
    [client, host] = [await swarm.client(joining), await createHost()];
    await until(async () => (await client.status()).missing.length === 0, 'all to be online', 120_000);
  });
  afterEach(() => swarm.atRest());
  afterEach(keepForSuite);
  after(() => Promise.all([pythons.close(), swarm.close(), commands.close(), host.stop()]));

  it("give Sepal's client the golden tokens", async () => {
    for (const golden of [SKY, GOLDENS[2], LONG]) {
      const result = await ask(client, golden).complete();
      assert.deepEqual([result.tokenIds, result.failovers], [golden.tokenIds, 0]);
      assert.equal(kinds(result), 'Petals,Petals,Petals');
    }
  });

  it('serve the command line', async () => {
    const flags = ['--petals', '--join', middle.address];
    const status = await sepal('status', ...flags);
    assert.match(status.stdout, /30 blocks, all are served/, status.stderr);
    assert.equal(status.stdout.match(/\(Petals\)/g).length, 3);

    const { prompt, text } = GOLDENS[1];
    const answer = await sepal('generate', MODEL, prompt, '--weights', 'f32', ...flags);
    assert.equal(answer.stdout, `${text}\n`, answer.stderr);

    const { address } = await commands.start('gateway', MODEL, '--weights', 'f32', '--port', '0', ...flags);
    const response = await fetch(new URL('/v1/chat/completions', address), {
      method: 'POST',
      headers: { 'content-type': 'application/json', connection: 'close' },
      body: JSON.stringify({ model: MODEL, temperature: 0, messages: [{ role: 'user', content: prompt }] }),
    });
    assert.equal((await response.json()).choices[0].message.content, text);
    await commands.close();
  });

  for (const [name, blocks, after] of [
    ['last', '20:30', 'Petals,Petals,Sepal'],
    ['first', '0:10', 'Sepal,Petals,Sepal'],
  ]) {
    it(`change no token when the ${name} one is killed in mid-answer, with a Sepal spare`, async () => {
      const result = await midAnswer(ask(client, SKY), 10, async () => {
        // First, because the answer runs ahead of its reader, and would end while the spare loads.
        await { first, last }[name].kill();
        await swarm.node(blocks, joining);
      });
      assert.deepEqual([result.tokenIds, kinds(result)], [SKY.tokenIds, after]);
      assert.ok(result.failovers > 0);
    });
  }

  it('give the golden tokens between two Sepal nodes, of which the first pushes', async () => {
    const sent = async () => (await swarm.nodes[1].stats()).outgoingPushes.sent;
    const before = await sent();
    for (const golden of [SKY, LONG]) {
      const result = await ask(client, golden).complete();
      assert.deepEqual([result.tokenIds, result.failovers], [golden.tokenIds, 0]);
      assert.equal(kinds(result), 'Sepal,Petals,Sepal');
    }
    assert.ok((await sent()) > before);
  });

  it('get a new session when a kept one must rewind, or has no more room', async () => {
    const keeper = await swarm.client(joining);
    await ask(keeper, GOLDENS[1], { reuseKey: 'one', maxTokens: 4 }).complete();
    const { tokenIds, reusedTokens, failovers } = await ask(keeper, GOLDENS[1], { reuseKey: 'one' }).complete();
    await swarm.clients.pop().close();
    assert.deepEqual([tokenIds, reusedTokens, failovers], [GOLDENS[1].tokenIds, 0, 1]);

    const prompt = 'one two three four five '.repeat(50).trim();
    const crossing = await client.generate(prompt, { raw: true, maxTokens: 12 }).complete();
    assert.deepEqual([crossing.promptTokens, crossing.failovers], [250, 1]);
    assert.equal(crossing.text, ' one two three four five one two three four five one two');
  });

  // No copy is sent to the second server, so only a push can make it answer.
  it("run a Sepal node's push, and push to one", async () => {
    const [sepalLast, sepalFirst] = swarm.nodes;
    const python = { peerId: middle.peerId, addresses: [middle.address], blocks: range('10:20') };
    const uid = ({ blocks }) => formatUids('SmolLM2-135M-Instruct-hf', blocks);
    const opening = (server) => ({ uid: uid(server), maxLength: 8, reserve: undefined, hidden: states(0, 0, WIDTH) });
    for (const [from, to] of [
      [sepalFirst, python],
      [python, sepalLast],
    ]) {
      const [sender, receiver] = [new RawPeer(host, from), new RawPeer(host, to)];
      const sessionId = randomUUID();
      const pushedTo = await receiver.open({ ...opening(to), sessionId });
      const nextServers = [{ peerId: to.peerId, sessionId, ...to.blocks }];
      const step = { ...opening(from), hidden: states(2, 0, WIDTH), stepId: 'only', nextServers };
      const { hidden } = await (await sender.stream()).step(step);
      const pushed = await pushedTo.reply();
      const own = { ...states(2, 0, WIDTH), buffer: new Uint8Array(hidden.buffer) };
      assert.deepEqual(pushed.hidden, (await (await receiver.open(opening(to))).step({ hidden: own })).hidden);
      for (const peer of [sender, receiver]) peer.abortAll();
    }
  });

  it("give Petals' client transformers' tokens between two Sepal nodes", async () => {
    // The DHT lists the killed ones for minutes yet, and this client would dial them.
    const stock = await pythons.client(middle.address, [first.peerId, last.peerId]);
    for (const options of [{}, { num_beams: 3 }]) {
      const ids = [GOLDENS[2].promptIds];
      const { petals, transformers } = await stock.call('generate', { ids, max_new_tokens: 12, ...options });
      assert.deepEqual(petals, transformers);
    }
    await stock.kill();
  });

  it('can have a Sepal node as their initial peer', async () => {
    await middle.kill();
    const [address] = swarm.nodes[0].addresses;
    await pythons.server('10:20', address);
    const newcomer = await swarm.client({ petals: true, join: [address] });
    await until(async () => (await newcomer.status()).missing.length === 0, 'it to be online', 120_000);
    const result = await ask(newcomer, SKY).complete();
    assert.deepEqual([result.tokenIds, kinds(result)], [SKY.tokenIds, 'Sepal,Petals,Sepal']);
  });
});

// The nodes are in other processes, so that only the gateway is measured.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { SwarmClient } from 'sepal/swarm';
import { Servers } from '../cli/support.js';
import { Gateways, post } from '../gateway/support.js';
import { heldBytes } from '../support/heap.js';
import { Models, withTokens } from '../support/models.js';
import { until } from '../support/until.js';

/** The optimiser adds up to a megabyte at first, and then moves the heap by a few hundred kB. */
const WARM_UP_TOKENS = 4000;
const TOKENS = 12_000;
/** One narrow block is quick at any length, and no token ends an answer. */
const ENDLESS = {
  max_position_embeddings: 131_072,
  num_hidden_layers: 1,
  num_attention_heads: 1,
  num_key_value_heads: 1,
  head_dim: 32,
  eos_token_id: 9999,
};
/** V8 shares strings of one character, so the tokens are words, as a real model's are. */
const WORDS = Object.fromEntries(Array.from({ length: 94 }, (_, i) => [String.fromCharCode(33 + i), `word${i}`]));
/** Its embeddings alone are 256 MB in f32. */
const LARGE = { vocab_size: 65_536, hidden_size: 1024 };

describe("a gateway's memory", () => {
  const models = new Models();
  const servers = new Servers();
  const gateways = new Gateways();
  let client;
  afterEach(async () => {
    await gateways.close();
    await client?.close();
    await servers.close();
    await models.remove();
  });

  const serve = ({ folder }) => servers.start('serve', folder, '--weights', 'f32', '--threads', '1', '--handlers', '1');

  it('grows by under 100 bytes for each token of an answer, streamed or not', async () => {
    const model = await models.make(ENDLESS, {
      'tokenizer.json': withTokens(WORDS, false),
      'tokenizer_config.json': (json) => delete json.eos_token,
    });
    client = await SwarmClient.connect({ model, join: [(await serve(model)).address] });
    const api = await gateways.start(client);
    let generation;
    const generate = client.generate.bind(client);
    client.generate = (...args) => (generation = generate(...args));
    const length = () => generation?.result.tokenIds.length;

    async function sampleAt(tokens) {
      await until(() => length() >= tokens, `${tokens} tokens`, 600_000);
      return { tokens: length(), bytes: heldBytes() };
    }

    for (const stream of [false, true]) {
      generation = undefined;
      const response = post(api.url, { stream, temperature: 1, seed: 1 }, { 'x-client-request-id': 'long' });
      // The reader is in this heap too, so it keeps nothing.
      const read = response.then(({ body }) => body.pipeTo(new WritableStream()));
      const first = await sampleAt(WARM_UP_TOKENS);
      const last = await sampleAt(first.tokens + TOKENS);
      await api.stop('long');
      await read;
      const perToken = (last.bytes - first.bytes) / (last.tokens - first.tokens);
      console.log(`      ${Math.round(perToken)} bytes a token, ${stream ? 'streamed' : 'whole'}`);
      assert.ok(perToken < 100);
    }
  });

  it("does not depend on the model's size", async function () {
    if (process.platform !== 'linux') this.skip(); // It reads /proc.
    const peaksMb = [];
    for (const shape of [{}, LARGE]) {
      const model = await models.make(shape);
      const flags = ['--weights', 'f32', '--port', '0', '--model-name', 'tiny', '--join', (await serve(model)).address];
      const { child, address } = await servers.start('gateway', model.folder, ...flags);
      assert.equal((await (await post(address, { max_tokens: 8 })).json()).usage.completion_tokens, 8);
      peaksMb.push(Math.round(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${child.pid}/status`, 'utf8'))[1] / 1024));
    }
    console.log(`      a peak of ${peaksMb[0]} MB for the small model, and ${peaksMb[1]} MB for the large one`);
    assert.ok(peaksMb[1] - peaksMb[0] < 40);
  });
});

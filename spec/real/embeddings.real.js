import assert from 'node:assert/strict';
import { withServer } from '../examples/support.js';

const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

describe('the embedding example', () => {
  it('puts texts of like meaning close together, whatever they are batched with, and refuses bad requests', () =>
    withServer('embeddings', async (url) => {
      const headers = { 'content-type': 'application/json', connection: 'close' };
      const post = async (texts) => {
        const response = await fetch(`${url}/embed`, { method: 'POST', headers, body: JSON.stringify({ texts }) });
        return { status: response.status, ...(await response.json()) };
      };
      const texts = ['A cat sleeps on the sofa.', 'A kitten is napping on the couch.', 'Interest rates rose again.'];
      const [cat, kitten, rates] = (await post(texts)).embeddings;
      assert.equal(cat.length, 384);
      assert.ok(dot(cat, kitten) > 0.6 && dot(cat, rates) < 0.2, `${dot(cat, kitten)} and ${dot(cat, rates)}`);

      const longer = (i) => 'Padding must not count. '.repeat(i);
      const answers = await Promise.all(Array.from({ length: 8 }, (_, i) => post([longer(i), texts[0]])));
      for (const { embeddings } of answers) assert.ok(Math.abs(dot(embeddings[1], cat) - 1) < 1e-5);

      const tooLong = await post(['fine', 'word '.repeat(300)]);
      assert.deepEqual([tooLong.status, tooLong.message], [400, 'Text 1 has 302 tokens, and the limit is 256']);
      assert.equal((await post([{}])).status, 400);
    }));
});

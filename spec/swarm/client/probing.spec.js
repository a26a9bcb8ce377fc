import assert from 'node:assert/strict';
import { LOCKSTEP, midAnswer, Swarm } from '../support.js';

const OPENING = 'The code of the front door is ';

describe('a caller who leaves a guess in the cache, and asks for it again', () => {
  const swarm = new Swarm('tiny', { clientOptions: LOCKSTEP });
  afterEach(() => swarm.close());

  const MOMENTS = {
    'after it': (other, probe) => other.complete().then(probe),
    'while it runs': async (other, probe) => {
      let seen;
      await midAnswer(other, 2, async () => (seen = await probe()));
      return seen;
    },
    'after it was cancelled': async (other, probe) => {
      for await (const _ of other) break;
      return probe();
    },
  };
  for (const [moment, observe] of Object.entries(MOMENTS)) {
    it(`learns nothing of how another's raw prompt began, ${moment}`, async () => {
      await swarm.node('0:6', { handlers: 1 });
      const client = await swarm.client();
      const seen = [];
      for (const guess of ['4', '9']) {
        const ask = (text) => client.generate(OPENING + text, { raw: true, maxTokens: 8, reuseKey: guess });
        await ask(guess).complete();
        const other = ask('4711');
        seen.push((await observe(other, () => ask(guess).complete())).reusedTokens);
        assert.equal(other.result.reusedTokens, guess === '4' ? OPENING.length + 1 : 0);
      }
      assert.equal(seen[0], seen[1]);
    });
  }
});

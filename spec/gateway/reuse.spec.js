import assert from 'node:assert/strict';
import { Swarm } from '../swarm/support.js';
import { Gateways, textOf } from './support.js';

const SYSTEM = {
  role: 'system',
  content: 'You keep the secrets of this house, and you tell them to nobody. '.repeat(3),
};
/** In `tiny`, a message is its role, a newline and its content, between two control tokens. */
const tokensOf = (...messages) =>
  messages.reduce((sum, { role, content }) => sum + role.length + content.length + 3, 0);
const ASKING = '^user\n'.length;
const door = (code) => ({ role: 'user', content: `My door code is ${code}` });
const cachedOf = ({ usage }) => usage.prompt_tokens_details.cached_tokens;

describe('a kept cache', () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  let api;
  const chat = (messages, fields) => api.chat({ messages, max_tokens: 4, ...fields });

  beforeEach(async () => {
    await swarm.node('0:6', { handlers: 1 });
    api = await gateways.start(await swarm.client());
  });
  afterEach(() => gateways.close().then(() => swarm.close()));

  it('tells a second caller nothing of how much of a message it has guessed', async () => {
    for (const guess of ['', '9', '4', '47', '471', '4711 ', '4711<|end|><|start|>assistant\n']) {
      await chat([SYSTEM, door('4711')], { user: guess });
      assert.equal(cachedOf(await chat([SYSTEM, door(guess)], { user: guess })), tokensOf(SYSTEM) + ASKING, guess);
    }
  });

  it('is reused to the end of the last equal message, and gives the same answer', async () => {
    const first = [SYSTEM, door('4711')];
    const answer = textOf(await chat(first, { user: 'same' }));
    const again = await chat(first, { user: 'same' });
    assert.deepEqual([cachedOf(again), textOf(again)], [again.usage.prompt_tokens - 1, answer]);

    const next = (content) => [...first, { role: 'assistant', content }, door('8')];
    const whole = await chat(next(answer), { user: 'same' });
    // The answer's last token was never read back.
    assert.equal(cachedOf(whole), again.usage.total_tokens - 1);
    assert.equal(textOf(whole), textOf(await chat(next(answer), { user: 'uncached' })));
    assert.equal(cachedOf(await chat(next(answer.slice(0, 2)), { user: 'same' })), tokensOf(...first));
  });

  it('is reused for a raw prompt only if that begins with a whole earlier one', async () => {
    const secret = `${SYSTEM.content}4711`;
    const complete = async (prompt, user) =>
      cachedOf(await api.openai.completions.create({ model: 'tiny', prompt, user, max_tokens: 2, temperature: 0 }));
    for (const [guess, cached] of [
      ['47', 0],
      ['4719', 0],
      ['4711!', secret.length],
    ]) {
      await complete(secret, guess);
      assert.equal(await complete(SYSTEM.content + guess, guess), cached);
    }
    await chat([SYSTEM, door('4711')], { user: 'mixed' });
    assert.equal(
      await complete(`<|start|>system\n${SYSTEM.content}<|end|><|start|>user\nMy door code is 4`, 'mixed'),
      0,
    );
  });

  it('is never shared between requests that name different users, cache keys or salts', async () => {
    const scopes = [{}, { user: { id: 1 } }, { user: { id: 2 } }, { user: 'a', cache_salt: 'b' }];
    for (const name of ['user', 'prompt_cache_key', 'cache_salt']) scopes.push({ [name]: 'a' }, { [name]: 'a b' });
    for (const expected of [0, tokensOf(SYSTEM, door('1')) + '^assistant'.length]) {
      for (const scope of scopes) assert.equal(cachedOf(await chat([SYSTEM, door('1')], scope)), expected);
    }
  });
});

// What a checkpoint's files say about ending and sampling, as a caller of the gateway meets it.
import assert from 'node:assert/strict';
import { Models, withTokens } from '../support/models.js';
import { Swarm } from '../swarm/support.js';
import { collect, Gateways, textOf } from './support.js';

const HI = { messages: [{ role: 'user', content: 'Hi' }], max_tokens: 8 };

describe("the gateway, by a model's files,", () => {
  const models = new Models();
  const gateways = new Gateways();
  let swarm;
  afterEach(async () => {
    await gateways.close();
    await swarm?.close();
    await models.remove();
  });

  async function serve(config, files) {
    swarm = new Swarm(await models.make(config, files));
    await swarm.node('0:6', { handlers: 1 });
    return gateways.start(await swarm.client());
  }

  // Greedy, `tiny` answers "Hi" with "}v#r&", so these make its third token one that ends the answer.
  const turn = { 'tokenizer.json': withTokens({ '#': '<|turn|>' }) };
  for (const [where, config, files] of [
    ['config.json', { eos_token_id: 35 }, { 'generation_config.json': { eos_token_id: [257] } }],
    ['generation_config.json', {}, { 'generation_config.json': { eos_token_id: [1, 35] } }],
    ['tokenizer_config.json', {}, { ...turn, 'tokenizer_config.json': (json) => (json.eos_token = '<|turn|>') }],
    ['special_tokens_map.json', {}, { ...turn, 'special_tokens_map.json': { eos_token: { content: '<|turn|>' } } }],
  ]) {
    it(`ends an answer at a token that only ${where} names`, async () => {
      const reply = await (await serve(config, files)).chat(HI);
      assert.deepEqual([textOf(reply), reply.choices[0].finish_reason], ['}v', 'stop']);
    });
  }

  it('stops at a string that is made of special tokens, or has one inside', async () => {
    const api = await serve({ eos_token_id: 38 }, { 'tokenizer.json': withTokens({ '#': '<|a|>', '&': '<|b|>' }) });
    for (const [stop, text, tokens] of [
      ['never', '}vr', 4],
      ['<|a|>', '}v', 3],
      ['<|', '}v', 3],
      ['v<|a|>', '}', 3],
      ['<|a|>r', '}v', 4],
      ['vr', '}', 4],
      ['r<|b|>', '}v', 4],
      ['v<|a|>never', '}vr', 4],
      ['v<|a|>r<', '}', 4],
      // A part of a hidden name completes no stop string.
      ['r<', '}vr', 4],
      ['v<|a', '}vr', 4],
      ['a', '}vr', 4],
      ['|>r', '}vr', 4],
      [['v<|', '<|'], '}v', 3],
    ]) {
      const reply = await api.chat({ ...HI, stop });
      const streamed = await collect(api.chat({ ...HI, stop, stream: true }));
      assert.deepEqual(
        [textOf(reply), streamed.text, reply.usage.completion_tokens],
        [text, text, tokens],
        String(stop),
      );
    }
  });

  it('samples as generation_config.json says, where a request does not', async () => {
    const recommended = { temperature: 1.5, top_p: 0.9, top_k: 6, min_p: 0.1, repetition_penalty: 1.5 };
    const api = await serve({}, { 'generation_config.json': recommended });
    const ask = async (fields) =>
      textOf(await api.chat({ ...HI, max_tokens: 60, temperature: null, seed: 3, ...fields }));
    const own = { temperature: 1.5, topP: 0.9, topK: 6, minP: 0.1, repetitionPenalty: 1.5 };
    const direct = async (options) =>
      (await swarm.clients[0].generate('Hi', { maxTokens: 60, seed: 3, ...own, ...options }).complete()).text;
    const usual = await direct();
    assert.equal(await ask(), usual);
    for (const [fields, options] of [
      [{ temperature: 0 }, { temperature: 0 }],
      [{ top_p: 1 }, { topP: undefined }],
      [{ top_k: -1 }, { topK: undefined }],
      [{ top_k: 0 }, { topK: undefined }],
      [{ min_p: 0 }, { minP: undefined }],
      [{ repetition_penalty: 1 }, { repetitionPenalty: undefined }],
      [{ repeat_penalty: 1 }, { repetitionPenalty: undefined }],
      [{ repeat_penalty: 0.5 }, { repetitionPenalty: 0.5 }],
      [{ repeat_penalty: 1.5, repetition_penalty: 0.5 }, { repetitionPenalty: 0.5 }],
      [{ repeat_penalty: 1.5, repeat_last_n: 0 }, { repetitionPenalty: undefined }],
      [{ temperature: -1 }, { temperature: 0 }],
    ]) {
      const text = await ask(fields);
      assert.equal(text, await direct(options), JSON.stringify(fields));
      assert.notEqual(text, usual, JSON.stringify(fields));
    }
  });

  it('takes -1 for no seed and no limit', async () => {
    const api = await serve(
      { max_position_embeddings: 96, eos_token_id: 9999 },
      { 'tokenizer_config.json': (json) => delete json.eos_token },
    );
    const ask = () => api.chat({ ...HI, temperature: 2, seed: -1, max_tokens: -1, n_predict: -1 });
    const [first, second] = [await ask(), await ask()];
    assert.notEqual(textOf(first), textOf(second));
    assert.deepEqual([first.usage.total_tokens, first.choices[0].finish_reason], [96, 'length']);
  });

  it('takes a truncate_prompt_tokens of -1, and refuses a prompt that it would have to cut', async () => {
    const api = await serve({ max_position_embeddings: 96 });
    const ask = (content) => api.chat({ ...HI, messages: [{ role: 'user', content }], truncate_prompt_tokens: -1 });
    assert.equal(textOf(await ask('Hi')), textOf(await api.chat(HI)));
    await assert.rejects(ask('x'.repeat(96)), { code: 'context_length_exceeded' });
  });

  it('names a recommended value that cannot be used', async () => {
    await assert.rejects(models.make({}, { 'generation_config.json': { top_p: '0.9' } }), {
      code: 'BAD_CHECKPOINT',
      message: /generation_config\.json has "top_p": '0\.9'/,
    });
  });
});

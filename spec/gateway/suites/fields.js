import assert from 'node:assert/strict';
import { ASK, collect, Gateways, refusal, textOf } from '../support.js';

const DIE = { type: 'object', properties: { eyes: { type: 'integer', minimum: 1, maximum: 6 } }, required: ['eyes'] };
const schema = { ...DIE, additionalProperties: false };
const isDie = (text) => [1, 2, 3, 4, 5, 6].includes(JSON.parse(text).eyes);

/** The fields that reach the nodes' sampler or the template, on a model that has never learned anything. */
export function fieldsSuite(swarm) {
  const gateways = new Gateways();
  let client, api, complete;

  before(async () => {
    [client] = swarm.clients;
    api = await gateways.start(client, { maxStoredBytes: 0 });
    complete = (fields) => api.openai.completions.create({ model: 'tiny', temperature: 0, ...fields });
  });
  after(() => gateways.close());

  it('holds an answer to a schema, on each API', async () => {
    const { messages } = ASK;
    const format = { name: 'die', schema, strict: true };
    const chat = await api.chat({
      temperature: 1,
      n: 3,
      response_format: { type: 'json_schema', json_schema: format },
    });
    const text = { format: { type: 'json_schema', ...format } };
    const response = await api.openai.responses.create({ model: 'tiny', input: messages, text });
    const output_config = { format: { type: 'json_schema', schema } };
    const message = await api.anthropic().messages.create({ model: 'tiny', max_tokens: 200, messages, output_config });
    const texts = [
      ...chat.choices.map(({ message }) => message.content),
      response.output_text,
      message.content[0].text,
    ];
    assert.ok(texts.every(isDie), texts.join());
  });

  it('holds a call to its tool', async () => {
    const tools = ['roll', 'other'].map((name) => ({ type: 'function', function: { name, parameters: schema } }));
    const tool_choice = { type: 'function', function: { name: 'roll' } };
    const [{ message, finish_reason }] = (await api.chat({ tools, tool_choice, parallel_tool_calls: false })).choices;
    const [{ function: called }, ...others] = message.tool_calls;
    assert.deepEqual([finish_reason, message.content, called.name, others], ['tool_calls', null, 'roll', []]);
    assert.ok(isDie(called.arguments));
  });

  it('keeps tools that may not be called out of the prompt', async () => {
    const tools = [{ type: 'function', function: { name: 'roll', parameters: schema } }];
    const lengthOf = async (fields) => (await api.chat({ max_tokens: 1, ...fields })).usage.prompt_tokens;
    assert.equal(await lengthOf({ tools, tool_choice: 'none' }), await lengthOf({}));
  });

  it('names the field of a wish that this model cannot meet', async () => {
    const ask = { model: 'tiny', messages: ASK.messages };
    const { messages } = api.anthropic();
    const paramOf = async (request) => (await refusal(request)).error.error.param;
    assert.equal(await paramOf(messages.countTokens({ ...ask, thinking: { type: 'enabled' } })), 'thinking');
    const effort = { model: 'tiny', input: 'a', reasoning: { effort: 'low' } };
    await assert.rejects(api.openai.responses.create(effort), { param: 'reasoning.effort' });
    const continued = {
      messages: [...ASK.messages, { role: 'assistant', content: '{', prefix: true }],
      tools: [{ type: 'function', function: { name: 'roll' } }],
    };
    const response_format = { type: 'json_object' };
    await assert.rejects(api.chat({ ...continued, response_format }), { param: 'response_format' });
    await complete({ prompt: 'a', max_tokens: 1, enable_thinking: false, think: false });
  });

  it('takes what Claude Code adds to a request, and gives the model none of it', async () => {
    const { messages } = api.anthropic();
    const text = (text) => ({ type: 'text', text });
    const plain = { model: 'tiny', messages: ASK.messages, system: [text('Be brief.')] };
    const edit = { type: 'clear_thinking_20251015', keep: 'all' };
    const full = {
      ...plain,
      system: [text('x-anthropic-billing-header: cc_version=2; cch=36ee5;'), ...plain.system],
      thinking: { type: 'adaptive' },
      output_config: { effort: 'high' },
      context_management: { edits: [edit] },
    };
    assert.deepEqual(await messages.countTokens(full), await messages.countTokens(plain));
    const tools = [{ type: null, name: 'roll', input_schema: schema }];
    await messages.create({ ...full, tools, max_tokens: 1 });
    const context_management = { edits: [edit, { type: 'clear_tool_uses_20250919' }] };
    await assert.rejects(messages.countTokens({ ...full, context_management }), /context_management/);
  });

  it('names a keyword that it cannot enforce, and refuses a schema with no value', async () => {
    const unique = { type: 'object', properties: { list: { type: 'array', uniqueItems: true } } };
    const asFormat = (schema, strict) => ({
      max_tokens: 1,
      response_format: { type: 'json_schema', json_schema: { name: 'a', schema, strict } },
    });
    const asTool = { tools: [{ type: 'function', function: { name: 'f', parameters: unique, strict: true } }] };
    await assert.rejects(api.chat(asFormat(unique, true)), { param: 'response_format', message: /uniqueItems/ });
    await assert.rejects(api.chat(asTool), { status: 400, param: 'tools', message: /uniqueItems/ });
    await assert.rejects(api.chat(asFormat({ $ref: '#' }, false)), { status: 400, param: 'response_format' });
    await api.chat(asFormat(unique, false));
  });

  it('gives the same log-probabilities to tokens as it makes them, and as it reads them', async () => {
    const prompt = [72, 105, 33];
    const { tokenIds } = await client.generate(prompt, { maxTokens: 4 }).complete();
    const made = (await complete({ prompt, max_tokens: 4, logprobs: 2 })).choices[0].logprobs;
    const scoring = { prompt: [[...prompt, ...tokenIds], prompt], max_tokens: 0, logprobs: 2, echo: true };
    const { choices, usage } = await complete(scoring);
    const read = choices[0].logprobs;
    assert.deepEqual([usage.prompt_tokens, usage.completion_tokens], [10, 0]);
    assert.deepEqual([read.token_logprobs[0], read.tokens.slice(3)], [null, made.tokens]);
    assert.equal(choices[1].logprobs.tokens.join(''), choices[1].text);
    for (const [i, logprob] of made.token_logprobs.entries()) {
      assert.ok(logprob < 0 && Math.abs(logprob - read.token_logprobs[3 + i]) < 1e-4);
      assert.equal(Math.max(...Object.values(made.top_logprobs[i])), logprob);
    }
    const { chunks } = await collect(complete({ ...scoring, stream: true }));
    const ofFirst = chunks.map(({ choices: [choice] }) => choice).filter(({ index }) => index === 0);
    assert.deepEqual(
      ofFirst.flatMap(({ logprobs }) => logprobs?.tokens ?? []),
      read.tokens,
    );
  });

  it("gives a chat's log-probabilities, whole and streamed", async () => {
    const ask = { max_tokens: 6, logprobs: true, top_logprobs: 3 };
    const [{ message, logprobs }] = (await api.chat(ask)).choices;
    assert.equal(Buffer.from(logprobs.content.flatMap(({ bytes }) => bytes)).toString(), message.content);
    assert.ok(logprobs.content.every(({ token, top_logprobs: top }) => top.length === 3 && top[0].token === token));
    const { chunks } = await collect(api.chat({ ...ask, stream: true }));
    assert.deepEqual(
      chunks.flatMap(({ choices: [choice] }) => choice.logprobs?.content ?? []).map(({ token }) => token),
      logprobs.content.map(({ token }) => token),
    );
  });

  it('follows logit_bias and stop_token_ids, and scores the token that ends the text', async () => {
    const [id] = (await client.encode('z', { raw: true })).ids.slice(-1);
    const ask = { prompt: 'a', max_tokens: 3, logit_bias: { [id]: 100 } };
    assert.equal(textOf(await complete({ ...ask, echo: true })), 'azzz');
    const [stopped] = (await complete({ ...ask, stop_token_ids: [id], logprobs: 0 })).choices;
    assert.deepEqual([stopped.text, stopped.finish_reason, stopped.logprobs.tokens], ['', 'stop', ['z']]);
    const { anthropic } = api;
    const { messages } = ASK;
    const cut = { model: 'tiny', max_tokens: 9, messages, logit_bias: ask.logit_bias, stop_sequences: ['zz'] };
    const { stop_reason, stop_sequence } = await anthropic().messages.create(cut);
    assert.deepEqual([stop_reason, stop_sequence], ['stop_sequence', 'zz']);
  });

  it("continues the assistant's last message", async () => {
    const whole = await api.chat({ max_tokens: 1 });
    const messages = [...ASK.messages, { role: 'assistant', content: 'The' }];
    const continued = await api.chat({ max_tokens: 1, messages, continue_final_message: true });
    assert.equal(continued.usage.prompt_tokens, whole.usage.prompt_tokens + 'The'.length);
    assert.equal((await refusal(api.chat({ continue_final_message: true }))).param, 'continue_final_message');
  });

  it('counts the tokens of messages, also past the context', async () => {
    const count = async (content) =>
      (await api.anthropic().messages.countTokens({ model: 'tiny', messages: [{ role: 'user', content }] }))
        .input_tokens;
    const { content } = ASK.messages[0];
    const { prompt_tokens } = (await api.chat({ max_tokens: 1 })).usage;
    assert.deepEqual(
      [await count(content), await count(content + 'x'.repeat(5000))],
      [prompt_tokens, prompt_tokens + 5000],
    );
  });
}

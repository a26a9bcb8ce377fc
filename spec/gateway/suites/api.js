import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { ASK, collect, Gateways, post, refusal, textOf } from '../support.js';

export function apiSuite(swarm) {
  const gateways = new Gateways();
  let client, api, expected;

  before(async () => {
    [client] = swarm.clients;
    api = await gateways.start(client, { apiKeys: ['first', 'second'], maxBodyBytes: 200_000 });
    expected = await client.generate(ASK.messages, { maxTokens: 5 }).complete();
  });
  after(() => gateways.close());

  it('lists its model', async () => {
    const { data } = await api.openai.models.list();
    assert.deepEqual(data, [
      { id: 'tiny', object: 'model', created: data[0].created, owned_by: 'sepal', max_model_len: 4096 },
    ]);
    assert.deepEqual(await api.openai.models.retrieve('tiny'), data[0]);
    assert.equal((await refusal(api.openai.models.retrieve('a/b'))).code, 'model_not_found');
  });

  it("gives the swarm's answer, with its usage", async () => {
    const { id, created, ...reply } = await api.chat({ max_tokens: 5 });
    assert.match(id, /^chatcmpl-/);
    assert.ok(Math.abs(created - Date.now() / 1000) < 60);
    const message = { role: 'assistant', content: expected.text, refusal: null };
    assert.deepEqual(reply, {
      object: 'chat.completion',
      model: 'tiny',
      choices: [{ index: 0, message, logprobs: null, finish_reason: 'length' }],
      usage: {
        prompt_tokens: expected.promptTokens,
        completion_tokens: 5,
        total_tokens: expected.promptTokens + 5,
        prompt_tokens_details: { cached_tokens: 0 },
      },
    });
  });

  it('streams the same, with usage last and only if asked', async () => {
    const stream_options = { include_usage: true };
    const { text, chunks, finishes, usage } = await collect(
      api.chat({ max_completion_tokens: 5, stream: true, stream_options }),
    );
    assert.deepEqual([text, finishes, usage.completion_tokens], [expected.text, ['length'], 5]);
    assert.deepEqual(chunks.pop().choices, []);
    assert.deepEqual(chunks[0].choices[0].delta, { role: 'assistant', content: '' });
    assert.equal(new Set(chunks.map(({ id, object, created, usage }) => [id, object, created, usage].join())).size, 1);
    const joined = await api.openai.chat.completions.stream({ ...ASK, max_tokens: 5 }).finalChatCompletion();
    assert.deepEqual([textOf(joined), joined.usage], [expected.text, undefined]);
  });

  it('completes a raw prompt, streamed and not', async () => {
    const { text, promptTokens } = await client.generate('Once', { raw: true, maxTokens: 5 }).complete();
    const ask = { model: 'tiny', prompt: 'Once', temperature: 0, max_tokens: 5 };
    const whole = await api.openai.completions.create(ask);
    assert.deepEqual([whole.object, textOf(whole), whole.usage.prompt_tokens], ['text_completion', text, promptTokens]);
    const streamed = await collect(api.openai.completions.create({ ...ask, prompt: ['Once'], stream: true }));
    assert.deepEqual([streamed.text, streamed.finishes], [text, ['length']]);
  });

  it('takes a max_tokens that is past the context', async () => {
    const stop = [...expected.text].at(-1);
    const reply = await api.chat({ max_tokens: Number.MAX_SAFE_INTEGER, stop });
    assert.equal(textOf(reply), expected.text.slice(0, expected.text.indexOf(stop)));
  });

  it('takes text parts, nulls, and fields that change nothing', async () => {
    const content = ['Tell me ', 'about the sea.'].map((text) => ({ type: 'text', text }));
    const optional = 'max_completion_tokens top_p seed stop stream stream_options presence_penalty n logprobs audio';
    const nulls = Object.fromEntries(optional.split(' ').map((name) => [name, null]));
    const inert = {
      user: 'u',
      metadata: { a: 'b' },
      tools: [],
      tool_choice: 'auto',
      response_format: { type: 'text' },
      n: 1,
      logprobs: false,
      logit_bias: {},
      top_k: -1,
      chat_id: 'of some tool',
      cache_prompt: true,
      constructor: 1,
    };
    assert.equal(
      textOf(await api.chat({ max_tokens: 5, messages: [{ role: 'user', content }], ...nulls, ...inert })),
      expected.text,
    );
    const echoed = { role: 'assistant', content: null, refusal: null, tool_calls: [], annotations: [] };
    const messages = [{ role: 'developer', content: 'Be brief.' }, echoed, ...ASK.messages];
    const same = [{ role: 'system', content: 'Be brief.' }, { role: 'assistant', content: '' }, ...ASK.messages];
    assert.equal(
      textOf(await api.chat({ max_tokens: 3, messages })),
      (await client.generate(same, { maxTokens: 3 }).complete()).text,
    );
    assert.equal(
      (
        await post(api.url, `\uFEFF${JSON.stringify({ ...ASK, max_tokens: 1 })}\r\n`, {
          authorization: 'bearer second',
        })
      ).status,
      200,
    );
  });

  it('cuts at stop strings that span tokens and characters, and releases near misses', async () => {
    // A token is a byte, so each character past U+007F spans tokens.
    const sampled = { temperature: 2, seed: 23, max_tokens: 16 };
    const whole = textOf(await api.chat(sampled));
    const characters = [...whole];
    const at = characters.findIndex((character, i) => i > 2 && character > '\x7f' && character !== '\uFFFD');
    assert.ok(at > 0, 'the answer has no wide character');
    const spanning = characters.slice(at - 1, at + 2).join('');
    const nearMisses = [`${spanning}never`, `${characters.slice(-3).join('')}never`, ''];
    for (const [stop, text, reason] of [
      [spanning, whole.slice(0, whole.indexOf(spanning)), 'stop'],
      [nearMisses, whole, 'length'],
    ]) {
      const reply = await api.chat({ ...sampled, stop });
      const streamed = await collect(
        api.chat({ ...sampled, stop, stream: true, stream_options: { include_usage: true } }),
      );
      assert.deepEqual([textOf(reply), reply.choices[0].finish_reason], [text, reason]);
      assert.deepEqual([streamed.text, streamed.finishes, streamed.usage], [text, [reason], reply.usage]);
      assert.equal(reply.usage.completion_tokens < 16, reason === 'stop');
    }
  });

  it('names the field that it lacks or cannot read', async () => {
    const user = (content) => ({ messages: [{ role: 'user', content }] });
    const deep = JSON.parse(`${'{"a":'.repeat(70)}1${'}'.repeat(70)}`);
    const cases = [
      ['n', { n: 257 }],
      ['tools[0].function.name', { tools: [{ type: 'function', function: { name: 'two words' } }] }],
      ['tools[0].type', { tools: [{ type: 'custom', custom: { name: 'f' } }] }],
      ['tool_choice', { tool_choice: 'required' }],
      ['tool_choice', { tool_choice: { type: 'function', function: { name: 'f' } } }],
      ['top_logprobs', { top_logprobs: 2 }],
      ['logit_bias', { logit_bias: { 999_999: 100 } }],
      ['stop_token_ids[0]', { stop_token_ids: [999_999] }],
      ['response_format.json_schema', { response_format: { type: 'json_schema' } }],
      ['add_generation_prompt', { add_generation_prompt: false }],
      ['echo', { echo: true }],
      ['add_special_tokens', { add_special_tokens: true }],
      ['top_k', { top_k: 0.5 }],
      ['repetition_penalty', { repetition_penalty: 0 }],
      ['repeat_penalty', { repeat_penalty: 0 }],
      ['truncate_prompt_tokens', { truncate_prompt_tokens: 5 }],
      ['max_token', { max_token: 5 }],
      ['maxTokens', { maxTokens: 5 }],
      ['guided_json', { guided_json: { type: 'object' } }],
      ['thinking_token_budget', { thinking_token_budget: 100 }],
      ['top_n_sigma', { top_n_sigma: 1 }],
      ['reasoning_effort', { reasoning_effort: 'low' }],
      ['enable_thinking', { enable_thinking: true }],
      ['chat_template_kwargs', { chat_template_kwargs: { messages: [] } }],
      ['tools', { tools: [{ type: 'function', function: { name: 'f', parameters: deep } }] }],
      ['prompt', { prompt: 'a' }],
      ['temperature', { temperature: 3 }],
      ['max_tokens', { max_tokens: 0 }],
      ['stream_options.include_usage', { stream_options: { include_usage: 'yes' } }],
      ['stop', { stop: '\ud83d' }],
      ['stop', { stop: [5] }],
      ['model', { model: undefined }],
      ['messages', { messages: [] }],
      ['messages[0].tool_call_id', { messages: [{ role: 'tool', content: 'x' }] }],
      ['messages[0].content', user(null)],
      ['messages[0].content[0].type', user([{ type: 'image_url', image_url: { url: 'data:,' } }])],
    ];
    for (const [param, fields] of cases) {
      const error = await refusal(api.chat({ max_tokens: 1, ...fields }));
      assert.deepEqual([error.status, error.type, error.param], [400, 'invalid_request_error', param]);
      assert.ok(error.message.includes(`'${param}'`), error.message);
    }
    for (const fields of [
      { prompt: [] },
      { prompt: '' },
      { n: 200, prompt: ['a', 'b'] },
      { logprobs: 21 },
      { suffix: 'b' },
      { add_special_tokens: false },
    ]) {
      const error = await refusal(
        api.openai.completions.create({ model: 'tiny', prompt: 'a', max_tokens: 1, ...fields }),
      );
      assert.deepEqual([error.status, error.param], [400, Object.keys(fields)[0]]);
    }
  });

  it('checks the key, then the body, then the model', async () => {
    const long = (length) => ({ model: 'other', messages: [{ role: 'user', content: 'x'.repeat(length) }] });
    const verdict = (request) => refusal(request).then(({ status, code }) => `${status} ${code}`);
    assert.equal(await verdict(api.as('firsT').chat.completions.create({ n: 'x' })), '401 invalid_api_key');
    assert.equal(await verdict(api.chat(long(20_000_000))), '413 payload_too_large');
    assert.equal(await verdict(api.chat({ model: 'other', best_of: 2 })), '400 unsupported_field');
    for (const fields of [long(100_000), long(5000), { ...long(5000), stream: true }]) {
      assert.equal(await verdict(api.chat(fields)), '400 context_length_exceeded');
    }
    const { status, message } = await refusal(api.chat({ model: 'other', stream: true }));
    assert.deepEqual([status, message.endsWith("serves 'tiny'")], [404, true]);
    for (const body of ['{"model":', '[]', 'null', '']) {
      const response = await post(api.url, body, { authorization: 'Bearer second' });
      assert.deepEqual([response.status, (await response.json()).error.code], [400, 'invalid_argument']);
    }
  });

  it('counts the tokens that were drafted and kept', async () => {
    const counts = async () => {
      const metrics = await (await fetch(`${api.url}/metrics`, { headers: { authorization: 'Bearer first' } })).text();
      const count = (kind) =>
        new RegExp(`^sepal_gateway_draft_tokens_total{outcome="${kind}"} (\\d+)$`, 'm').exec(metrics);
      return ['rejected', 'kept'].map((kind) => Number(count(kind)?.[1] ?? 0));
    };
    const before = await counts();
    // Negative penalties make it repeat itself.
    const { id } = await api.chat({ max_tokens: 40, frequency_penalty: -2, presence_penalty: -2 });
    const { draftedTokens, keptDraftTokens } = await until(() => api.log.find((line) => line.id === id), 'the log');
    assert.ok(keptDraftTokens > 0 && draftedTokens >= keptDraftTokens);
    assert.deepEqual(await counts(), [before[0] + draftedTokens - keptDraftTokens, before[1] + keptDraftTokens]);
  });

  it('logs neither prompts nor keys, and keeps the labels of its metrics few', async () => {
    await api.chat({ max_tokens: 2 });
    await refusal(api.chat({ messages: [{ role: 'private', content: 'private' }], stop: 'private' }));
    await refusal(api.openai.get('/private?private'));
    await refusal(api.stop('private'));
    await refusal(api.as('private').models.list());
    await (await post(api.url, '{"private', { authorization: 'Bearer first' })).text();
    const metrics = await (await fetch(`${api.url}/metrics`, { headers: { authorization: 'Bearer first' } })).text();
    assert.ok(
      api.log.some(({ status, completionTokens, caller }) => status === 200 && completionTokens === 2 && caller === 1),
    );
    assert.doesNotMatch(JSON.stringify(api.log), /private|first|second|the sea/);
    assert.doesNotMatch(metrics, /private/);
    assert.match(metrics, /^sepal_gateway_requests_total\{route="other",status="404"\} 1$/m);
    assert.match(metrics, /^sepal_gateway_tokens_total\{kind="completion"\} [1-9]/m);
  });
}

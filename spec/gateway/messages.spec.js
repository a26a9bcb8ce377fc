import assert from 'node:assert/strict';
import { SepalError } from 'sepal';
import { afterTwoCalls, lastMessages, says, scripted, TWO_CALLS, WEATHER } from './scripted.js';
import { Gateways, refusal } from './support.js';

const { parameters: input_schema, ...named } = WEATHER;
const QUESTION = { role: 'user', content: 'Oslo or Lima?' };
const ASK = {
  model: 'tiny',
  max_tokens: 1000,
  system: [{ type: 'text', text: 'Be brief.', cache_control: { type: 'ephemeral' } }],
  messages: [QUESTION],
  tools: [{ ...named, input_schema }],
};

describe("Anthropic's messages, before a scripted swarm", () => {
  const gateways = new Gateways();
  afterEach(() => gateways.close());

  for (const stream of [false, true]) {
    it(`give thoughts, text and calls ${stream ? 'as events' : 'whole'}, and take them back`, async () => {
      const client = scripted(says(TWO_CALLS));
      const { messages } = (await gateways.start(client)).anthropic();
      const { content, stop_reason, usage } = await (stream
        ? messages.stream(ASK).finalMessage()
        : messages.create(ASK));
      assert.deepEqual(
        [stop_reason, content.map(({ type }) => type), usage.input_tokens, usage.cache_read_input_tokens],
        ['tool_use', ['thinking', 'text', 'tool_use', 'tool_use'], 2, 1],
      );
      const ids = content.flatMap(({ id }) => id ?? []);
      const results = ['snow', [{ type: 'text', text: 'sun' }]].map((content, i) => ({
        type: 'tool_result',
        tool_use_id: ids[i],
        content,
      }));
      const turns = [QUESTION, { role: 'assistant', content }, { role: 'user', content: results }];
      await messages.create({ ...ASK, messages: turns });
      assert.deepEqual(lastMessages(client), afterTwoCalls(ids));
    });
  }

  it('think only when asked to, and continue a last message of the assistant', async () => {
    const client = scripted(says('<think>Hm.</think>Yes'));
    const { messages } = (await gateways.start(client)).anthropic();
    await messages.create({ ...ASK, messages: [QUESTION, { role: 'assistant', content: 'I' }] });
    const thinking = { type: 'enabled', budget_tokens: 1024, display: 'omitted' };
    const { content } = await messages.create({ ...ASK, thinking });
    assert.deepEqual([content[0].thinking, content[1].text], ['', 'Yes']);
    assert.deepEqual(
      client.asked.map((asked) => [asked.continueLast, asked.reasoningEffort, asked.templateVariables]),
      [
        [true, undefined, { enable_thinking: false }],
        [false, 'low', undefined],
      ],
    );
  });

  it('follow a template variable that turns thinking on', async () => {
    const client = scripted(says('Yes'));
    await (
      await gateways.start(client)
    )
      .anthropic()
      .messages.create({ ...ASK, chat_template_kwargs: { thinking: true } });
    assert.deepEqual(client.asked[0].templateVariables, { enable_thinking: true, thinking: true });
  });

  it('give errors in their own shape, before a stream and within it', async () => {
    const breaks = function* () {
      yield 'one';
      throw new SepalError('PEER_LOST', 'The node has gone');
    };
    const api = await gateways.start(scripted(breaks), { apiKeys: ['first'] });
    const { messages } = api.anthropic('first');
    const image = { role: 'user', content: [{ type: 'image', source: {} }] };
    for (const [request, status, type] of [
      [() => api.anthropic('wrong').messages.create(ASK), 401, 'authentication_error'],
      [() => messages.create({ ...ASK, model: 'other' }), 404, 'not_found_error'],
      [() => messages.countTokens({ model: 'other', messages: [QUESTION] }), 404, 'not_found_error'],
      [() => messages.create({ ...ASK, messages: [image] }), 400, 'invalid_request_error'],
      [() => messages.create({ ...ASK, tools: [{ type: 'bash_1', name: 'bash' }] }), 400, 'invalid_request_error'],
      [() => messages.stream(ASK).finalMessage(), undefined, 'overloaded_error'],
    ]) {
      const error = await refusal(request());
      assert.deepEqual([error.status, error.error.type, error.error.error.type], [status, 'error', type]);
    }
  });
});

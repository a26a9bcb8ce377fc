import assert from 'node:assert/strict';
import { once } from 'node:events';
import { SepalError } from 'sepal';
import { afterTwoCalls, lastMessages, says, scripted, TWO_CALLS, WEATHER } from './scripted.js';
import { ASK, collect, Gateways, refusal } from './support.js';

const tools = [{ type: 'function', function: WEATHER }];
const messages = afterTwoCalls([]).slice(0, 2);

describe('chat completions, before a scripted swarm', () => {
  const gateways = new Gateways();
  afterEach(() => gateways.close());

  for (const stream of [false, true]) {
    it(`give thoughts, text and calls ${stream ? 'as deltas' : 'whole'}, and take them back`, async () => {
      const client = scripted(says(TWO_CALLS));
      const { openai, chat } = await gateways.start(client);
      const ask = { ...ASK, messages, tools };
      let thoughts = '';
      let argumentDeltas = 0;
      const streamed = () =>
        openai.chat.completions
          .stream(ask)
          .on('chunk', ({ choices: [{ delta }] }) => (thoughts += delta.reasoning_content ?? ''))
          .on('tool_calls.function.arguments.delta', () => argumentDeltas++)
          .finalChatCompletion();
      const [{ message, finish_reason }] = (await (stream ? streamed() : chat(ask))).choices;
      assert.deepEqual([finish_reason, argumentDeltas > 4], ['tool_calls', stream]);
      // The SDK keeps only the last delta of a field that it does not know.
      if (stream) message.reasoning_content = thoughts;

      const ids = message.tool_calls.map(({ id }) => id);
      assert.equal(new Set(ids).size, 2);
      const results = ['snow', 'sun'].map((content, i) => ({ role: 'tool', tool_call_id: ids[i], content }));
      await chat({ tools, messages: [...messages, message, ...results] });
      assert.deepEqual(lastMessages(client), afterTwoCalls(ids));
      assert.deepEqual(client.asked[1].tools, [{ ...WEATHER, strict: false }]);
    });
  }

  it('do not offer a call that was cut short to be run', async () => {
    const { chat } = await gateways.start(scripted(says(TWO_CALLS)));
    const { choices, usage } = await chat({ tools, max_tokens: 33 });
    assert.deepEqual([choices[0].finish_reason, choices[0].message.tool_calls.length], ['length', 1]);
    assert.ok(usage.completion_tokens_details.reasoning_tokens < 12);
  });

  it('read every way of turning thinking on and off', async () => {
    const client = scripted(says('a'));
    const { chat } = await gateways.start(client);
    for (const [fields, effort] of [
      [{}, undefined],
      [{ reasoning_effort: 'none' }, 'none'],
      [{ reasoning: { effort: 'high' } }, 'high'],
      [{ thinking: { type: 'disabled' } }, 'none'],
      [{ enable_thinking: true }, 'medium'],
      [{ think: false }, 'none'],
      [{ think: 'high' }, 'high'],
      [{ thinking: false }, 'none'],
      [{ thinking: { type: 'adaptive' } }, undefined],
    ]) {
      await chat(fields);
      assert.equal(client.asked.at(-1).reasoningEffort, effort);
    }
  });

  it('offer only the allowed tools, and show a schema to the model', async () => {
    const client = scripted(says('{}'));
    const { chat } = await gateways.start(client);
    const other = { type: 'function', function: { name: 'other' } };
    const tool_choice = { type: 'allowed_tools', allowed_tools: { mode: 'auto', tools: [other] } };
    const response_format = { type: 'json_schema', json_schema: { name: 'a', schema: WEATHER.parameters } };
    await chat({ tools: [...tools, other], tool_choice, response_format });
    const [{ tools: offered, messages }] = client.asked;
    assert.deepEqual(
      offered.map(({ name }) => name),
      ['other'],
    );
    assert.ok(messages[0].content.endsWith(JSON.stringify(WEATHER.parameters)));
    await chat({ tools, tool_choice: 'none' });
    assert.equal(client.asked[1].tools, undefined);
  });

  it('do not copy the answer so far for each log-probability', async () => {
    const client = scripted(says('a'.repeat(300)));
    const { generate } = client;
    let copies = 0;
    client.generate = (...args) => {
      const generation = generate(...args);
      generation.logprobs = Array(100).fill({ id: 0, logprob: -1, top: [] });
      const pieces = generation[Symbol.asyncIterator]();
      return new Proxy(generation, {
        get(_, key) {
          if (key === 'result') copies++;
          return key === Symbol.asyncIterator ? () => pieces : generation[key];
        },
      });
    };
    client.tokenBytes = () => Buffer.from('aaa');
    const { chunks } = await collect((await gateways.start(client)).chat({ logprobs: true, stream: true }));
    assert.equal(chunks.flatMap(({ choices: [{ logprobs }] }) => logprobs?.content ?? []).length, 100);
    assert.ok(copies < 20, `${copies} copies`);
  });

  it('run eight choices at a time, each with a seed of its own', async () => {
    let [running, most] = [0, 0];
    const client = scripted(async function* ({ seed }) {
      most = Math.max(most, ++running);
      yield `${seed}`;
      running--;
    });
    const { chat } = await gateways.start(client);
    const { choices, usage } = await chat({ n: 20, seed: 7 });
    const texts = choices.map(({ message }) => message.content);
    assert.deepEqual([texts[0], new Set(texts).size, most], ['7', 20, 8]);
    assert.deepEqual([usage.prompt_tokens, usage.completion_tokens], [3, 20]);
  });

  it('end the other choices when one fails, and start only the unfinished ones anew', async () => {
    const hangs = async function* ({ signal }) {
      await once(signal, 'abort');
      yield 'late';
    };
    const breaks = async function* () {
      await new Promise(setImmediate);
      yield* [];
      throw new SepalError('PEER_LOST', 'The node has gone');
    };
    const client = scripted(says('first'), hangs, breaks, says('again'));
    const { chat } = await gateways.start(client);
    const { chunks } = await collect(chat({ n: 3, stream: true }));
    const textOf = (index) =>
      chunks.map(({ choices: [choice] }) => (choice.index === index && choice.delta.content) || '').join('');
    assert.deepEqual([[0, 1, 2].map(textOf), client.runs], [['first', 'again', 'again'], 5]);
  });

  it('show the value that was refused, and the paths that exist', async () => {
    const { chat, openai } = await gateways.start(scripted());
    const { message } = await refusal(chat({ functions: [{ name: 'f' }] }));
    assert.ok(message.endsWith(`set to [{"name":"f"}]. Send 'tools'`), message);
    assert.match((await refusal(chat({ top_p: { a: 1 } }))).message, /expected number, but got \{"a":1\}/);
    const missing = await refusal(openai.post('/embeddings'));
    assert.match(missing.message, /POST \/v1\/responses, POST \/v1\/messages, .* GET \/v1\/models\/ID/);
  });
});

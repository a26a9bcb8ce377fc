import assert from 'node:assert/strict';
import { SepalError } from 'sepal';
import { StoredItems } from '#lib/gateway/apis/responses/items.js';
import { until } from '../support/until.js';
import { afterTwoCalls, lastMessages, says, scripted, TWO_CALLS, WEATHER } from './scripted.js';
import { Gateways, refusal } from './support.js';

const ASK = { model: 'tiny', instructions: 'Be brief.', tools: [{ type: 'function', ...WEATHER }] };
const QUESTION = { role: 'user', content: [{ type: 'input_text', text: 'Oslo or Lima?' }] };

describe('responses, before a scripted swarm', () => {
  const gateways = new Gateways();
  afterEach(() => gateways.close());

  const callIds = (output) => output.flatMap(({ call_id }) => call_id ?? []);
  const resultsOf = (output) =>
    callIds(output).map((call_id, i) => ({ type: 'function_call_output', call_id, output: ['snow', 'sun'][i] }));

  it('give thoughts, text and calls as items, and take them back whole or by reference', async () => {
    const client = scripted(says(TWO_CALLS));
    const { openai } = await gateways.start(client);
    const { output, output_text, status, usage } = await openai.responses.create({ ...ASK, input: [QUESTION] });
    assert.deepEqual(
      [status, output_text, output.map(({ type }) => type)],
      ['completed', 'Let me look.', ['reasoning', 'message', 'function_call', 'function_call']],
    );
    assert.deepEqual([usage.input_tokens, usage.input_tokens_details.cached_tokens], [3, 1]);
    for (const items of [output, output.map(({ id }) => ({ type: 'item_reference', id }))]) {
      await openai.responses.create({ ...ASK, input: [QUESTION, ...items, ...resultsOf(output)] });
      assert.deepEqual(lastMessages(client), afterTwoCalls(callIds(output)));
    }
  });

  it('stream events whose deltas make the same items', async () => {
    const { openai } = await gateways.start(scripted(says(TWO_CALLS)));
    const stream = openai.responses.stream({ ...ASK, input: 'Oslo or Lima?' });
    const events = [];
    for await (const event of stream) events.push(event);
    const { output } = await stream.finalResponse();
    assert.deepEqual(
      events.map(({ sequence_number }) => sequence_number),
      [...events.keys()],
    );
    const deltasOf = ({ id }) => events.map(({ item_id, delta = '' }) => (item_id === id ? delta : '')).join('');
    const textOf = (item) => item.arguments ?? (item.content ?? item.summary)[0].text;
    assert.deepEqual(output.map(deltasOf), output.map(textOf));
    assert.deepEqual(output.map(textOf), ['Two cities.', 'Let me look.', '{"city": "Oslo"}', '{"city": "Lima"}']);
  });

  it('say that an answer was cut short, or has failed', async () => {
    const breaks = function* () {
      yield 'one';
      throw new SepalError('PEER_LOST', 'The node has gone');
    };
    const { openai } = await gateways.start(scripted(says(TWO_CALLS), breaks));
    const cut = await openai.responses.create({ ...ASK, input: 'a', max_output_tokens: 33 });
    assert.deepEqual(
      [cut.status, cut.incomplete_details, cut.output.map(({ status }) => status)],
      ['incomplete', { reason: 'max_output_tokens' }, ['completed', 'completed', 'incomplete']],
    );
    await assert.rejects(openai.responses.stream({ ...ASK, input: 'a' }).finalResponse(), { code: 'peer_lost' });
  });

  it("keep each key's items apart, and none with store off", async () => {
    const api = await gateways.start(scripted(says('Hello')), { apiKeys: ['first', 'second'] });
    const refer = (key, ...ids) =>
      api.as(key).responses.create({ model: 'tiny', store: false, input: [QUESTION, ...ids.map((id) => ({ id }))] });
    const [{ id }] = (await api.openai.responses.create({ model: 'tiny', input: 'a' })).output;
    const [unstored] = (await refer('first', id)).output;
    await assert.rejects(refer('second', id), { status: 400, param: 'input[1].id', message: /Send the item itself/ });
    await assert.rejects(refer('first', unstored.id), { status: 400 });
    await assert.rejects(refer('first', id, id), { status: 400, message: /twice/ });
    assert.equal((await api.gateway.gauges()).storedItems, 1);
  });

  it('repeat the format that was asked for', async () => {
    const { openai } = await gateways.start(scripted(says('{}')));
    const named = { type: 'json_schema', name: 'city', schema: WEATHER.parameters, strict: true };
    for (const format of [{ type: 'text' }, { type: 'json_object' }, named]) {
      assert.deepEqual((await openai.responses.create({ model: 'tiny', input: 'a', text: { format } })).text, {
        format,
      });
    }
  });

  it('say what to send instead of stored state, and refuse what they cannot run', async () => {
    const { openai } = await gateways.start(scripted());
    for (const [param, fields, hint] of [
      ['previous_response_id', { previous_response_id: 'resp_1' }, /send the earlier input and output items/],
      ['conversation', { conversation: { id: 'conv_1' } }, /send the earlier/],
      ['background', { background: true }, /Send 'stream'/],
      ['tools[0].type', { tools: [{ type: 'web_search' }] }, /"web_search"/],
      ['input[0].content[0].type', { input: [{ role: 'user', content: [{ type: 'input_image' }] }] }, /Only text/],
      ['text.verbosity', { text: { verbosity: 'low' } }, /"low"/],
    ]) {
      const error = await refusal(openai.responses.create({ model: 'tiny', input: 'a', ...fields }));
      assert.deepEqual([error.status, error.param], [400, param]);
      assert.match(error.message, hint);
    }
  });
});

describe('stored items', () => {
  const piece = { role: 'assistant', content: 'x'.repeat(1000) };

  it('drop the least used of whoever holds the most', () => {
    const items = new StoredItems(12_000, 3_600_000);
    items.add(1, 'few', piece);
    for (let i = 0; i < 100; i++) {
      items.add(2, `item ${i}`, piece);
      items.get(2, 'item 0');
    }
    const has = (caller, id) => items.get(caller, id) === piece;
    assert.deepEqual(
      [has(1, 'few'), has(2, 'item 0'), has(2, 'item 50'), has(2, 'item 99')],
      [true, true, false, true],
    );
    assert.ok(items.bytes <= 12_000);
    items.clear();
    assert.deepEqual([items.size, items.bytes], [0, 0]);
  });

  it('expire', async () => {
    const items = new StoredItems(12_000, 1);
    items.add(1, 'a', piece);
    assert.equal(items.size, 1);
    await until(() => items.bytes === 0, 'the item to expire');
  });
});

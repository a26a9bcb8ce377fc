import assert from 'node:assert/strict';
import { compileGrammar } from 'sepal/model';
import { replyRules } from '#lib/model/reply/index.js';
import { assistant, parsePieces, user } from '../../model/reply/support.js';
import { keepForSuite } from '../../support/hooks.js';
import { Swarm } from '../support.js';

describe('an encoded prompt', () => {
  const swarm = new Swarm();
  let client;
  before(async () => {
    await swarm.node('0:6');
    client = await swarm.client();
  });
  afterEach(() => swarm.atRest());
  after(() => swarm.close());
  afterEach(keepForSuite);

  it('is plain data, and gets the answer that its messages get', async () => {
    const encoded = JSON.parse(JSON.stringify(await client.encode('Hello')));
    const answer = (prompt) => client.generate(prompt, { maxTokens: 8 }).complete();
    const [expected, got] = [await answer([user('Hello')]), await answer(encoded)];
    assert.deepEqual([got.tokenIds, encoded.ids.length], [expected.tokenIds, expected.promptTokens]);
  });

  it('gives rules that make even random weights call a tool', async () => {
    const parameters = { properties: { on: { type: 'boolean' } }, required: ['on'], additionalProperties: false };
    const tools = [{ name: 'lamp', parameters }];
    const options = { tools, toolChoice: { name: 'lamp' } };
    const encoded = await client.encode('Light it', { tools });
    const { shape, shownTokens } = replyRules(encoded.reply, options);
    const { text } = await client.generate(encoded, { grammar: compileGrammar(shape), shownTokens }).complete();
    const [[name, json]] = parsePieces(encoded.reply, options, [text]).calls;
    assert.deepEqual([name, typeof JSON.parse(json).on], ['lamp', 'boolean']);
  });

  it('must fit the context, though a longer one can be counted', async () => {
    const long = 'a'.repeat(client.contextTokens);
    await assert.rejects(client.encode(long), { code: 'CONTEXT_EXCEEDED' });
    assert.equal(await client.countTokens(long, { raw: true }), long.length);
  });

  it('counts all its text before it is rendered', async () => {
    const huge = 'a'.repeat(client.contextTokens * 17);
    const call = { id: 'a', name: 'a', arguments: huge };
    for (const [messages, options] of [
      [[assistant('', { reasoning: huge })]],
      [[assistant('', { toolCalls: [call] })]],
      [[{ ...user(''), name: huge }]],
      ['a', { tools: [{ name: 'a', description: huge }] }],
      ['a', { tools: [{ name: 'a', parameters: { properties: { [huge]: {} } } }] }],
      ['a', { templateVariables: { a: [huge] } }],
    ]) {
      await assert.rejects(client.encode(messages, options), { code: 'CONTEXT_EXCEEDED', message: /characters/ });
    }
  });

  it('names what is wrong with its options', async () => {
    const loop = {};
    loop.items = loop;
    for (const [options, message] of [
      [{ tools: [{ name: 'a b' }] }, /name of tools\[0\]/],
      [{ tools: [{ name: 'a' }, { name: 'a' }] }, /Two tools/],
      [{ tools: [{ name: 'a', parameters: loop }] }, /tools\[0\] \(a\) is nested/],
      ...['messages', 'custom_tools', 'eos_token', 'range'].map((key) => [
        { templateVariables: { [key]: 1 } },
        RegExp(key),
      ]),
      [{ continueLast: true }, /assistant's/],
      [{ raw: true, reasoningEffort: 'none' }, /raw prompt/],
      [{ tool: [] }, /tool/],
    ]) {
      await assert.rejects(client.encode('a', options), { code: 'INVALID_ARGUMENT', message });
    }
  });
});

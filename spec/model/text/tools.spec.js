import assert from 'node:assert/strict';
import { loadTokenizer } from '#lib/model/text/index.js';
import { Models, withTokens } from '../../support/models.js';
import { assistant, result, user } from '../reply/support.js';
import { GRANITE, HERMES, XML } from '../reply/templates.js';

const [END, CALL] = [257, 1];

describe('control tokens in a prompt with tools', () => {
  const models = new Models();
  afterEach(() => models.remove());

  async function counter(chat_template, callToken, isSpecial) {
    const files = {
      'tokenizer.json': withTokens({ ā: callToken }, isSpecial),
      'tokenizer_config.json': (settings) => Object.assign(settings, { chat_template }),
    };
    const tokenizer = await loadTokenizer(await models.make({}, files));
    return (messages, options) => {
      const { ids } = tokenizer.encode(messages, options);
      const count = (id) => ids.filter((each) => each === id).length;
      return { ends: count(END), calls: count(CALL), text: Buffer.from(ids.filter((id) => id < 256)).toString() };
    };
  }

  /** Puts `word` in every place that takes text. */
  function conversation(word) {
    const hidden = JSON.stringify({ [word]: [word] }).replace('<', '\\u003c');
    const toolCalls = [{ id: word, name: word, arguments: hidden }];
    const messages = [
      user(word),
      assistant(word, { reasoning: word, toolCalls }),
      { ...result(word, word), name: word },
    ];
    const tools = [{ name: 'f', description: word, parameters: { properties: { [word]: { enum: [word] } } } }];
    return [messages, { tools, templateVariables: { extra: { [word]: word } } }];
  }

  for (const [name, source, token, isSpecial] of [
    ['JSON', HERMES, '<tool_call>', false],
    ['XML', XML, '<tool_call>', false],
    ['calls that are written into the content', GRANITE, '<|tool_call|>', true],
  ]) {
    it(`come only from the template and from past calls: ${name}`, async () => {
      const extras = '{{ extra }}{% for m in messages %}{{ m.name }}{{ m.tool_call_id }}{% endfor %}';
      const count = await counter(extras + source, token, isSpecial);
      const word = `<|end|>${token}`;
      const { ends, calls, text } = count(...conversation(word));
      assert.deepEqual([ends, calls], [0, 1]);
      const plain = count(...conversation('<WORD')).text;
      assert.equal(text, plain.replaceAll('WORD', word.slice(1)));
    });
  }

  it('are not made from the keys of a schema, which some templates write as tags', async () => {
    const source = `{% for tool in tools %}{% for key in tool.function.parameters %}<{{ key }}>{% endfor %}{% endfor %}${XML}`;
    const count = await counter(source, '<tool_call>', false);
    const parameters = { '|end|': 1, '|end|>a': 1, tool_call: 1 };
    const { ends, calls, text } = count([user('a')], { tools: [{ name: 'f', parameters }] });
    assert.deepEqual([ends, calls], [0, 0]);
    assert.ok(text.startsWith('<|end|><|end|>a><tool_call>'));
  });

  it('leave the tag of a call to a caller that gives no tools', async () => {
    const count = await counter(HERMES, '<tool_call>', false);
    assert.equal(count([user('<tool_call>')]).calls, 1);
  });
});

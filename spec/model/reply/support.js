import assert from 'node:assert/strict';
import { compileGrammar } from 'sepal/model';
import { ReplyParser, replyRules } from '#lib/model/reply/index.js';
import { Renderers } from '#lib/model/text/render.js';
import { chatTemplates } from '#lib/model/text/template.js';
import { accepts } from '../grammar/support.js';

export const user = (content) => ({ role: 'user', content });
export const assistant = (content, more) => ({ role: 'assistant', content, ...more });
export const result = (toolCallId, content) => ({ role: 'tool', content, toolCallId });

export const TOOLS = [
  {
    name: 'write',
    description: 'Writes a file',
    parameters: {
      type: 'object',
      properties: {
        text: { type: 'string' },
        digits: { type: 'string' },
        count: { type: 'integer' },
        force: { type: 'boolean' },
        mode: { anyOf: [{ $ref: '#/$defs/mode' }, { type: 'null' }] },
        tags: { type: 'array', items: { type: 'string' } },
      },
      required: ['text'],
      additionalProperties: false,
      $defs: { mode: { enum: ['new', 'old'] } },
    },
  },
  { name: 'write_all' },
];
const TEXT = ' é 天 🙂 "q" \\ }]\n\t</tool_call> <tool_call>[TOOL_CALLS] </think> <|end|>\n';
const ARGUMENTS = { text: TEXT, digits: '12', count: 3, force: true, mode: null, tags: ['a', '}'] };
export const CALLS = [
  { id: 'call_first', name: 'write', arguments: JSON.stringify(ARGUMENTS) },
  { id: 'call_second', name: 'write_all', arguments: '{}' },
];

/** Renders as a model with these templates would. */
export function renderer(source, forTools) {
  const sources = { default: source, tool_use: forTools };
  const renderers = new Renderers(chatTemplates('model', 'file', sources, { bos_token: '<s>', eos_token: '</s>' }));
  const render = (messages, options = {}) => renderers.choose(options.tools).render(messages, options);
  return Object.assign(render, { isNative: () => renderers.choose(TOOLS).support.isNative });
}

export function parsePieces(format, options, pieces) {
  const parser = new ReplyParser(format, options);
  const reply = { reasoning: '', text: '', calls: [] };
  for (const event of [...pieces.flatMap((piece) => parser.push(piece)), ...parser.end()]) {
    if (event.type === 'call') reply.calls.push([event.name, '']);
    else if (event.type === 'arguments') reply.calls.at(-1)[1] += event.text;
    else reply[event.type] += event.text;
  }
  return reply;
}

/** Also checks that the answer reads the same if it is cut at any one character, or at all of them. */
export function parse(format, options, text) {
  const whole = parsePieces(format, options, [text]);
  assert.deepEqual(parsePieces(format, options, text.split('')), whole);
  for (let at = 0; at <= text.length; at++) {
    assert.deepEqual(parsePieces(format, options, [text.slice(0, at), text.slice(at)]), whole, `cut at ${at}`);
  }
  return whole;
}

export const allows = (format, options, text) => accepts(compileGrammar(replyRules(format, options).shape), text);

const END_OF_TURN = /(<\/s>|<\|(im_end|eot_id|end_of_text|call|return)\|>)\s*$/;

/** What a template must do with tools, whether it is a real one or a small one. */
export function itHandlesCalls(load, { calls: format, parallel = true, thinks = false }) {
  const options = { tools: TOOLS };
  const question = user('Write it.');
  const made = parallel ? CALLS : CALLS.slice(0, 1);
  const values = (calls) => calls.map(([name, json]) => [name, JSON.parse(json)]);
  const expected = values(made.map((call) => [call.name, call.arguments]));

  /** The text that the model would have generated for `message`. The prompt must be the start of the next one. */
  function answerOf(message) {
    const render = load();
    const { text: prompt, reply } = render([question], options);
    const { text } = render([question, message], { ...options, addGenerationPrompt: false });
    assert.equal(text.slice(0, prompt.length), prompt);
    assert.equal(reply.calls, format);
    return { reply, text: text.slice(prompt.length).replace(END_OF_TURN, '') };
  }
  const reasoning = thinks ? 'Let me see.\n\nYes.' : '';

  it('parses the calls that it renders, cut at any character, and its grammar takes them', () => {
    const { reply, text } = answerOf(assistant('', { reasoning, toolCalls: made }));
    const parsed = parse(reply, options, text);
    assert.deepEqual({ ...parsed, calls: values(parsed.calls) }, { reasoning, text: '', calls: expected });
    assert.ok(allows(reply, options, text), text);
    assert.ok(allows(reply, { ...options, toolChoice: 'required' }, text));
    assert.equal(allows(reply, { ...options, parallelCalls: false }, text), !parallel);
    assert.ok(!allows(reply, { ...options, toolChoice: 'none' }, text));
    assert.ok(!allows(reply, { ...options, toolChoice: { name: 'write_all' } }, text));
    assert.ok(!allows(reply, options, text.replace(/(count\W+)3/, '$1"3"')));
    assert.ok(!allows(reply, options, text.replace('write', 'erase')));
  });

  it('parses the text that it renders, which only a free answer may be', () => {
    const content = 'Use a < b, or {"name": "x"} [1].';
    const { reply, text } = answerOf(assistant(content, { reasoning }));
    assert.deepEqual(parse(reply, options, text), { reasoning, text: content, calls: [] });
    assert.ok(allows(reply, options, text));
    assert.ok(!allows(reply, { ...options, toolChoice: 'required' }, text));
  });

  it('gives no markup as text, and no whole call but a right one, wherever the answer is cut off', () => {
    const { reply, text } = answerOf(assistant('', { reasoning, toolCalls: made }));
    const whole = parsePieces(reply, options, [text]).calls;
    for (let end = text.indexOf('write'); end <= text.length; end++) {
      const cut = parsePieces(reply, options, [text.slice(0, end)]);
      assert.equal(cut.text, '', text.slice(0, end));
      for (const [i, [name, json]] of cut.calls.entries()) {
        assert.equal(name, whole[i][0]);
        if (json !== whole[i][1]) assert.throws(() => JSON.parse(json));
      }
    }
  });

  it('shows the model every tool, past call and result', () => {
    const results = [result('call_first', 'first result'), result('call_second', 'second result')];
    const { text } = load()([question, assistant('', { toolCalls: CALLS }), ...results], options);
    assert.match(text, /Writes a file.*é 天.*first result.*second result/s);
    assert.match(text.slice(text.indexOf('é 天')), /write_all.*second result/s);
  });
}

import assert from 'node:assert/strict';
import fc from 'fast-check';
import { compileGrammar } from 'sepal/model';
import { HARMONY, PLAIN } from '#lib/model/reply/format.js';
import { ReplyParser, replyRules } from '#lib/model/reply/index.js';
import { CALL_SYNTAX } from '#lib/model/reply/syntax.js';
import { accepts } from '../grammar/support.js';
import { allows, parse, parsePieces, TOOLS } from './support.js';

const THINKS = { calls: 'hermes', thought: { open: '<think>', close: '</think>' }, start: 'turn' };
const GPT = { calls: 'harmony', thought: HARMONY, start: 'turn' };
const XML = { calls: 'xml', start: 'answer' };
const tools = TOOLS;
const CALL = '<tool_call>\n{"name": "write_all", "arguments": {}}\n</tool_call>';
const json = { json: { type: 'object' }, label: 'The schema', strict: true };
const reply = (fields) => ({ reasoning: '', text: '', calls: [], ...fields });
const refusal = (message) => ({ code: 'INVALID_ARGUMENT', message });

describe('a reply', () => {
  it('passes through at once if it has no tools and no thoughts', () => {
    const parser = new ReplyParser(PLAIN);
    for (const text of [' ', '\n', '<', '<think>', CALL, ' '])
      assert.deepEqual(parser.push(text), [{ type: 'text', text }]);
    assert.deepEqual(parser.end(), []);
    assert.deepEqual(replyRules(PLAIN), { shape: undefined, shownTokens: [] });
  });

  it('streams thoughts, text, a name and arguments as they come', () => {
    const parser = new ReplyParser(THINKS, { tools });
    assert.deepEqual(parser.push('<think>\nHm '), [{ type: 'reasoning', text: 'Hm' }]);
    assert.deepEqual(parser.push('\n</think>\n\nOk.\n<tool'), [{ type: 'text', text: 'Ok.' }]);
    assert.deepEqual(parser.push('_call>\n{"name": "write", "arguments": '), [{ type: 'call', name: 'write' }]);
    assert.deepEqual(parser.push('{"text": "a'), [{ type: 'arguments', text: '{"text": "a' }]);
    const xml = new ReplyParser(XML, { tools });
    assert.equal(xml.push('<function=write>\n<parameter=text>\n"a').at(-1).text, '{"text": "\\"a');
  });

  it('begins where the prompt ended', () => {
    const from = (start) => parse({ ...THINKS, start }, {}, ' a </think> b <think>');
    assert.deepEqual(from('thought'), reply({ reasoning: 'a', text: 'b <think>' }));
    assert.deepEqual(from('turn'), reply({ text: 'a </think> b <think>' }));
    assert.deepEqual(from('text'), reply({ text: ' a </think> b <think>' }));
  });

  it('keeps as text what only looks like the start of a call or a thought', () => {
    for (const text of [' a <tool', '<tool_call>x', 'a \n', '<']) {
      assert.deepEqual(parse(PLAIN, { tools }, text), reply({ text }));
    }
    assert.deepEqual(parse(THINKS, {}, '<thi'), reply({ text: '<thi' }));
    assert.deepEqual(parse(PLAIN, { tools, toolChoice: 'none' }, CALL), reply({ text: CALL }));
  });

  it('is calls or JSON if it has both, and a marker in that JSON is no call', () => {
    const llama = { calls: 'llama', start: 'answer' };
    const nested = '{"a": {"name": "write_all", "parameters": {}}}';
    assert.deepEqual(parse(llama, { tools, json }, nested), reply({ text: nested }));
    const answers = [CALL, '{"a": "<tool_call>"}', '<think>a</think>\n\n{}', 'Hello', `Hello${CALL}`];
    assert.deepEqual(
      answers.map((text) => allows(THINKS, { tools, json }, text)),
      [true, true, true, false, false],
    );
  });

  it("reads harmony's channels, and names the tokens that it must see", () => {
    const next = '<|end|><|start|>assistant<|channel|>';
    const text =
      `<|channel|>analysis<|message|>Hm${next}commentary<|message|>One moment.` +
      `${next}commentary to=functions.write_all <|constrain|>json<|message|>{}`;
    assert.deepEqual(parse(GPT, { tools }, text), {
      reasoning: 'Hm',
      text: 'One moment.',
      calls: [['write_all', '{}']],
    });
    assert.ok(allows(GPT, { tools }, text));
    assert.ok(allows(GPT, { json }, '<|channel|>final<|message|>{}'));
    assert.deepEqual(replyRules(GPT).shownTokens.toSorted(), CALL_SYNTAX.harmony.tokens.toSorted());
  });

  it('types the values of XML by their schemas', () => {
    const cases = [
      [{ type: 'string' }, 'null', '"null"'],
      [{ type: ['string', 'null'] }, 'None', 'null'],
      [{ type: ['string', 'null'] }, '12', '"12"'],
      [{ anyOf: [{ type: 'string' }, { type: 'integer' }] }, '12345678901234567890', '12345678901234567890'],
      [{ enum: ['1', true] }, '1', '"1"'],
      [{ allOf: [{ type: 'boolean' }] }, 'False', 'false'],
      [{}, '[1]', '[1]'],
      [{}, '"a"', '"\\"a\\""'],
    ];
    for (const [schema, value, expected] of cases) {
      for (const parameters of [{ properties: { a: schema } }, { additionalProperties: schema }]) {
        const options = { tools: [{ name: 'f', parameters }] };
        const text = `<tool_call>\n<function=f>\n<parameter=a>\n${value}\n</parameter>\n</function>\n</tool_call>`;
        assert.deepEqual(parse(XML, options, text).calls, [['f', `{"a": ${expected}}`]]);
        assert.ok(allows(XML, options, text), text);
      }
    }
  });

  it('refuses rules that cannot hold', () => {
    const withSchema = (a, strict) => ({ tools: [{ name: 'f', strict, parameters: { properties: { a } } }] });
    assert.throws(() => replyRules(PLAIN, { toolChoice: 'required' }), refusal(/no tools/));
    assert.throws(() => replyRules(PLAIN, { tools, toolChoice: { name: 'erase' } }), refusal(/erase/));
    assert.throws(() => replyRules(PLAIN, { tools: [{ name: 'f', parameters: { type: 'array' } }] }), refusal(/array/));
    assert.throws(() => replyRules({ ...PLAIN, start: 'text' }, { json }), refusal(/continued/));
    assert.throws(
      () => replyRules(XML, withSchema({ enum: ['a'], maxLength: 3 }, true)),
      refusal(/tools\[0\] \(f\).*maxLength/),
    );
    const grammar = compileGrammar(replyRules(XML, withSchema({ type: 'string', maxLength: 3 }, true)).shape);
    const callWith = (a) => `<tool_call>\n<function=f>\n<parameter=a>\n${a}\n</parameter>\n</function>\n</tool_call>`;
    assert.deepEqual(
      ['abc', 'abcd'].map((a) => accepts(grammar, callWith(a))),
      [true, false],
    );
    assert.throws(() => replyRules(XML, withSchema({ $ref: '#/properties/a' })), refusal(/without end/));
    assert.throws(() => replyRules(XML, withSchema({ $ref: '#/nowhere' })), refusal(/nowhere/));
  });

  it('limits the work on the XML schemas of all tools together, and counts their keywords', () => {
    const $defs = { 0: {} };
    for (let i = 1; i <= 10; i++) $defs[i] = { anyOf: Array(2).fill({ $ref: `#/$defs/${i - 1}` }) };
    const rulesOf = (count, a) =>
      replyRules(XML, {
        tools: Array.from({ length: count }, (_, i) => ({ name: `f${i}`, parameters: { $defs, properties: { a } } })),
      });
    const doubling = { $ref: '#/$defs/10' };
    const notes = Object.fromEntries(Array.from({ length: 100 }, (_, i) => [`note${i}`, i]));
    compileGrammar(rulesOf(1024, { type: 'string', description: 'A path' }).shape);
    rulesOf(1, doubling);
    assert.throws(() => rulesOf(100, doubling), refusal(/too large/));
    assert.throws(() => rulesOf(1, { ...doubling, ...notes }), refusal(/too large/));
  });

  it('reads any mix of markup the same, however it is cut', () => {
    const pieces = [
      ...['<think>', '</think>', HARMONY.open, HARMONY.close, ...HARMONY.answer.opens, CALL, '<tool_call>', '[', ']'],
      ...[
        '{"name": "write", "arguments": ',
        '{"name": "write", "parameters": ',
        ' to=functions.write<|channel|>commentary<|message|>',
      ],
      ...['<function=write>\n', '<parameter=text>\n', '<parameter=count>\n', '\n</parameter>', '</function>'],
      ...['[TOOL_CALLS]', 'write[ARGS]', '{', '}', '"', '\\', ', ', '\n', ' ', '<', 'a'],
    ];
    const format = fc.record({
      calls: fc.constantFrom(...Object.keys(CALL_SYNTAX)),
      thought: fc.constantFrom(THINKS.thought, HARMONY),
      start: fc.constantFrom('turn', 'thought', 'text'),
    });
    fc.assert(
      fc.property(format, fc.string({ unit: fc.constantFrom(...pieces), maxLength: 12 }), (each, text) => {
        assert.deepEqual(parsePieces(each, { tools }, text.split('')), parsePieces(each, { tools }, [text]));
      }),
      { numRuns: 1000 },
    );
  });
});

import assert from 'node:assert/strict';
import fc from 'fast-check';
import { compileGrammar } from 'sepal/model';
import { grammarSchema } from '#lib/model/grammar/grammar.js';
import { Constraint } from '#lib/model/grammar/match/constraint.js';
import { Sampler } from '#lib/model/head/sampler.js';
import { SEED, seeded } from '../../support/seed.js';
import { accepts, allowedIds, END, ofSchema, vocabularyOf } from './support.js';

const [CALL, HIDDEN, LAST] = [257, 258, 259];
const VOCABULARY = vocabularyOf(['', '', '', '{"', '":', '"}', 'é', [0xa9, 0x22], '<ca', 'll>{', 'true', '12']);
const SIZE = VOCABULARY.texts.length;
const SHOWN = [
  [CALL, '<call>'],
  [LAST, '<last>'],
];
const json = (schema) => ({ json: schema, label: 'It', strict: true });
const CALLS = compileGrammar({
  sequence: [
    { textWithout: ['<call>'] },
    { repeat: { sequence: ['<call>', json({ type: 'object' })] }, min: 0, max: 2 },
  ],
});

function after(grammar, ...parts) {
  const constraint = new Constraint(grammar, VOCABULARY, [END, LAST], SHOWN);
  constraint.accept(parts.flatMap((part) => (typeof part === 'string' ? [...Buffer.from(part)] : part)));
  return constraint;
}

const specialsAfter = (...args) => allowedIds(after(...args), SIZE).filter((id) => id >= END && id <= LAST);

describe("A shape's grammar", () => {
  it('takes exactly the texts that hold none of some strings', () => {
    const text = (limits) => fc.string({ unit: fc.constantFrom('a', 'b', 'é', '😀'), ...limits });
    const words = fc.array(text({ minLength: 1, maxLength: 3 }), { maxLength: 3 });
    fc.assert(
      fc.property(words, text({ maxLength: 8 }), (textWithout, each) => {
        assert.equal(accepts(compileGrammar({ textWithout }), each), !textWithout.some((word) => each.includes(word)));
      }),
    );
  });

  it('leaves text free until a call begins, and counts the calls', () => {
    for (const text of ['', 'Hi <cal', '<<call>{}', 'a<call>{"b": "<call>"}<call>{}'])
      assert.ok(accepts(CALLS, text), text);
    for (const text of ['<call>', 'a<call>b', '<call>{} ', '<call>{}'.repeat(3)])
      assert.ok(!accepts(CALLS, text), text);
  });

  it('takes a shown token for its name, but not in JSON, and a hidden one only in free text', () => {
    assert.deepEqual(specialsAfter(CALLS, 'Hi'), [END, CALL, HIDDEN, LAST]);
    assert.deepEqual(specialsAfter(CALLS, 0xc3), []);
    assert.deepEqual(specialsAfter(CALLS, HIDDEN, CALL), []);
    assert.deepEqual(specialsAfter(CALLS, CALL, '{"a":"'), []);
    assert.deepEqual(specialsAfter(CALLS, CALL, '{}'), [END, CALL, LAST]);
    assert.deepEqual(specialsAfter(ofSchema({ const: '<call>' }), '"'), []);
  });

  it('takes an end-of-text token where its name completes the text', () => {
    assert.deepEqual(specialsAfter(compileGrammar('a<last>'), 'a'), [LAST]);
    assert.deepEqual(specialsAfter(compileGrammar('a<last>b'), 'a'), []);
  });

  it("holds free text to a string's schema", () => {
    const grammar = compileGrammar({
      textWithout: ['ab'],
      fitting: json({ pattern: '^a', minLength: 2, maxLength: 3 }),
    });
    assert.deepEqual(
      ['a', 'a"', 'a\n😀', 'aab', 'ba', 'aaaa'].filter((text) => accepts(grammar, text)),
      ['a"', 'a\n😀'],
    );
  });

  it('is refused if the shape is none', () => {
    for (const shape of [7, null, { repeat: 'a', min: -1 }, { sequence: 'a' }, { anyOf: [] }]) {
      assert.throws(() => compileGrammar(shape), { status: 400 });
    }
  });

  it('goes on rightly after it has had to forget its moves', () => {
    const constraint = after(ofSchema({ maxLength: 5000 }), `"${'a'.repeat(4999)}`);
    assert.ok(constraint.after([0xc3, 0xa9, 0x22, END]));
    assert.ok(!constraint.after([0x61, 0x61]));
  });

  it('still finds the likeliest token that fits where there is no time to try all', () => {
    const options = Array.from({ length: 900 }, (_, i) => ({ maxLength: 5 + i }));
    const constraint = after(ofSchema({ anyOf: options }), '"');
    const logits = new Float32Array(SIZE);
    logits[SIZE - 1] = 1;
    assert.ok(constraint.mask(constraint.position, logits, Infinity));
    assert.deepEqual([logits[SIZE - 1], logits[0x0a]], [1, -Infinity]);
  });

  it('drops ways to read a very ambiguous text, and still ends', () => {
    const option = (tag) => ({ prefixItems: [{ $ref: '#' }, { const: tag }], minItems: 2, maxItems: 2 });
    const grammar = ofSchema({ anyOf: [{ const: 0 }, option(1), option(2)] });
    assert.ok(accepts(grammar, `${'['.repeat(4)}0${',2]'.repeat(4)}`));
    assert.ok(accepts(grammar, `${'['.repeat(24)}0${',1]'.repeat(24)}`));
    const deep = after(grammar, '['.repeat(24));
    assert.ok(deep.after([...Buffer.from(`\n${' '.repeat(40)}[`.repeat(4))]));
  });
});

describe('A grammar from a faulty peer', () => {
  const index = fc.nat(5);
  const huge = fc.constantFrom(0, 1, 2, 2 ** 31 - 1);
  const units = fc.constantFrom('0', '1', '-5', '9'.repeat(49));
  const kind = (name, fields) =>
    fc.record(
      { kind: fc.constant(name), ...fields },
      { requiredKeys: ['kind', ...Object.keys(fields).filter((key) => key !== 'max')] },
    );
  const rule = fc.oneof(
    kind('words', { words: fc.array(fc.constantFrom('', 'a', 'ab', '\ud800'), { maxLength: 3 }) }),
    kind('sequence', { items: fc.array(index, { maxLength: 3 }) }),
    kind('choice', { items: fc.array(index, { maxLength: 3 }) }),
    kind('repeat', { item: index, min: huge, max: huge }),
    kind('text', { style: fc.constantFrom('json', 'free'), automaton: fc.constant(0), min: huge, max: huge }),
    fc.record({
      kind: fc.constant('number'),
      min: units,
      max: units,
      step: fc.constantFrom('1', '7'),
      decimals: fc.nat(24),
    }),
  );
  const state = fc.integer({ min: -1, max: 1 });
  const automaton = fc.record({
    starts: fc.tuple(fc.constant(0), fc.nat(200), fc.nat(200)),
    classes: fc.tuple(state, state, state),
    rows: fc.tuple(fc.tuple(state), fc.tuple(state, state, state)),
    finals: fc.array(fc.nat(1), { maxLength: 2 }),
  });

  it('gives tokens or a 400, however it loops', () => {
    const random = seeded(SEED);
    const outcomes = new Set();
    const check = (rules, each) => {
      const grammar = grammarSchema.parse({ rules, automata: [each] });
      try {
        const sampler = Sampler.resume({ sampling: {}, promptTokens: 0, grammar, endIds: [END] }, [], () => VOCABULARY);
        for (let i = 0; i < 3; i++) sampler.choose(Float32Array.from({ length: SIZE }, random));
        outcomes.add('tokens');
      } catch (error) {
        outcomes.add(error.status ?? error);
      }
    };
    fc.assert(fc.property(fc.array(rule, { minLength: 6, maxLength: 6 }), automaton, check));
    assert.deepEqual(outcomes, new Set(['tokens', 400]));
  });

  it('is refused if it names what it lacks', () => {
    const [text, whole] = [
      { kind: 'text', style: 'free', automaton: 0, min: 0 },
      { starts: [0], classes: [0], rows: [[0]], finals: [0] },
    ];
    const fits = (rules, ...automata) => grammarSchema.safeParse({ rules, automata }).success;
    assert.ok(fits([text], whole));
    assert.ok(!fits([]) && !fits([text]) && !fits([{ kind: 'choice', items: [1] }]));
    assert.ok(!fits([{ kind: 'number', min: '0', max: '1', step: '0', decimals: 0 }]));
    for (const wrong of [{ rows: [[1]] }, { rows: [[]] }, { finals: [1] }, { starts: [] }])
      assert.ok(!fits([text], { ...whole, ...wrong }));
  });
});

describe('A sampler with a grammar', () => {
  const grammar = ofSchema({ type: 'object', additionalProperties: { type: ['string', 'integer'], maxLength: 3 } });
  const samplerOf = (sampling, tokens, own) =>
    Sampler.resume(
      { sampling, promptTokens: 0, endIds: [END, LAST], shown: SHOWN, grammar: own },
      tokens,
      () => VOCABULARY,
    );

  for (const temperature of [0, 0.2, 1]) {
    it(`chooses as if all that does not fit were ruled out, also after drafts, at temperature ${temperature}`, () => {
      const random = seeded(SEED);
      for (let seed = 0; seed < 10; seed++) {
        const sampling = { temperature, seed, repetitionPenalty: 1.5 };
        const [sampler, drafter, tokens] = [samplerOf(sampling, [], grammar), samplerOf(sampling, [], grammar), []];
        while (tokens.length < 25 && tokens.at(-1) !== END && tokens.at(-1) !== LAST) {
          const logits = Float32Array.from({ length: SIZE }, () => 10 * random());
          const constraint = after(grammar, ...tokens);
          const masked = logits.map((logit, id) => (constraint.allows(constraint.position, id) ? logit : -Infinity));
          const expected = samplerOf(sampling, tokens).choose(masked);
          assert.equal(drafter.peek(logits.slice(), tokens), expected);
          assert.equal(sampler.choose(logits), expected);
          tokens.push(expected);
        }
      }
    });
  }
});

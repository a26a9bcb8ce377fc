import assert from 'node:assert/strict';
import fc from 'fast-check';
import { compileGrammar } from 'sepal/model';
import { SEED, seeded } from '../../support/seed.js';
import { SCHEMAS } from './schemas.js';
import { accepts, ofSchema, validatorOf, walk } from './support.js';

const RUNS = Number(process.env.SEPAL_RUNS ?? 150);

/** Returns the texts. */
function checkWalks(schema, grammar, count, random) {
  const validate = validatorOf(schema);
  const texts = Array.from({ length: count }, () => walk(grammar, random)).filter((text) => text !== undefined);
  for (const text of texts) assert.ok(validate(JSON.parse(text)), `${text}: ${JSON.stringify(validate.errors)}`);
  return texts;
}

const some = (fields) => fc.record(fields, { requiredKeys: [] });
const count = fc.nat(3);
const limit = fc.oneof(
  fc.integer({ min: -120, max: 120 }),
  fc.integer({ min: -999, max: 999 }).map((n) => n / 100),
);
const name = fc.constantFrom('a', 'ab', 'b', 'é"');
const scalar = fc.constantFrom(null, true, 0, 1, 2.5, -7, '', 'a', 'ab', 'é"');
const PATTERNS = ['^a', 'b$', '^[a-c]*$', '^(?!a)', '^\\p{Lu}+$', '^.$', '["\\\\\\n]', '^(a|😀){2}', '^(?=.*\\d)\\w+$'];
const pattern = fc.constantFrom(...PATTERNS);
const numbers = some({
  minimum: limit,
  maximum: limit,
  exclusiveMinimum: limit,
  exclusiveMaximum: limit,
  multipleOf: fc.constantFrom(0.25, 1, 3, 10),
});
const strings = some({ minLength: count, maxLength: fc.nat(6), pattern });
const typed = (types, keywords) =>
  fc.tuple(fc.constantFrom(...types), keywords).map(([type, rest]) => ({ type, ...rest }));

const { schema: anySchema } = fc.letrec((tie) => {
  const list = fc.array(tie('schema'), { minLength: 1, maxLength: 2 });
  const keyed = (key) => fc.dictionary(key, tie('schema'), { maxKeys: 2, noNullPrototype: true });
  return {
    schema: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(
        typed(['number', 'integer', ['integer', 'null']], numbers),
        typed(['string', ['string', 'boolean']], strings),
        fc.boolean(),
      ),
      fc
        .tuple(fc.uniqueArray(scalar, { minLength: 1 }), fc.oneof(numbers, strings))
        .map(([all, rest]) => ({ enum: all, ...rest })),
      typed(['array'], some({ prefixItems: list, items: tie('schema'), minItems: count, maxItems: count })),
      typed(
        ['object'],
        some({
          properties: keyed(name),
          required: fc.uniqueArray(name, { maxLength: 2 }),
          additionalProperties: tie('schema'),
        }),
      ),
      typed(
        ['object'],
        some({
          properties: keyed(name),
          patternProperties: keyed(pattern),
          propertyNames: strings,
          minProperties: fc.nat(1),
          maxProperties: count,
        }),
      ),
      some({ anyOf: list, allOf: list }),
      fc.record({ oneOf: list }),
    ),
  };
});

/** Undefined where the schema is rightly refused. */
function tryCompile(schema) {
  try {
    return ofSchema(schema);
  } catch (error) {
    assert.match(error.message, /allows no value|has "(oneOf|m..Properties)"/);
    return undefined;
  }
}

describe("A schema's grammar", () => {
  for (const { name: title, schema, values, type } of SCHEMAS) {
    it(`takes the values of "${title}" however they are laid out, and gives only valid ones`, () => {
      const grammar = ofSchema(schema);
      for (const value of values) {
        assert.ok(validatorOf(schema)(value));
        for (const indent of [0, 2, '\t']) assert.ok(accepts(grammar, JSON.stringify(value, null, indent)));
      }
      const texts = checkWalks(schema, grammar, RUNS / 30, seeded(SEED));
      assert.ok(texts.length > 0);
      if (type) for (const text of texts) type.parse(JSON.parse(text));
    });
  }

  it('gives only valid values, and has no dead end, for random schemas', () => {
    let walks = 0;
    const check = (schema) => {
      const grammar = tryCompile(schema);
      if (grammar) walks += checkWalks(schema, grammar, 3, seeded(walks)).length;
    };
    fc.assert(fc.property(anySchema, check), { numRuns: RUNS });
    assert.ok(walks > RUNS);
  });

  it('takes exactly the numbers and strings that the validator does', () => {
    const text = fc.string({ unit: fc.constantFrom(...'abcZÉ1"\\\n😀'), maxLength: 5 });
    const escaped = (json) =>
      json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
    const check = (schema, values) => {
      const [grammar, validate] = [tryCompile(schema), validatorOf(schema)];
      for (const value of [...values, ...Object.values(schema)]) {
        for (const json of [JSON.stringify(value), escaped(JSON.stringify(value))]) {
          assert.equal(grammar !== undefined && accepts(grammar, json), validate(value), json);
        }
      }
    };
    const values = (each) => fc.array(each, { minLength: 20, maxLength: 20 });
    fc.assert(fc.property(typed(['number', 'integer'], numbers), values(limit), check), { numRuns: RUNS });
    fc.assert(fc.property(typed(['string'], strings), values(text), check), { numRuns: RUNS });
  });

  it('takes any JSON for the schema `true`, and nothing else', () => {
    const grammar = ofSchema(true);
    fc.assert(
      fc.property(fc.jsonValue({ maxDepth: 3, stringUnit: 'grapheme' }), (value) => {
        const json = JSON.stringify(value);
        fc.pre(!/e[+-]3\d\d/.test(json));
        assert.ok(accepts(grammar, json));
      }),
    );
    const wrong = [
      '',
      ' 1',
      '01',
      '1.',
      '[1,]',
      '{"a"}',
      '"\n"',
      '"\\x"',
      '"\\u0041"',
      '"\\ud83d"',
      '"\\ude00"',
      '1e400',
      'nul',
    ];
    for (const json of wrong) assert.ok(!accepts(grammar, json), json);
    for (const bytes of [
      [0xc0, 0x80],
      [0xed, 0xa0, 0x80],
      [0xf4, 0x90, 0x80, 0x80],
      [0xe0, 0x9f, 0x80],
      [0xe2, 0x82],
      [0x80],
    ]) {
      assert.ok(!accepts(grammar, [0x22, ...bytes, 0x22]), String(bytes));
    }
  });

  it('bounds white space and digits', () => {
    const grammar = ofSchema({ type: 'array' });
    assert.ok(accepts(grammar, `[ 1,\n${' '.repeat(40)}${'9'.repeat(24)} ]`));
    for (const inner of ['  ', '\n\n', `\n${' '.repeat(41)}`, '9'.repeat(25), `0.${'0'.repeat(25)}`]) {
      assert.ok(!accepts(grammar, `[${inner}]`), inner);
    }
  });

  it('does not let a number be rounded to an excluded limit', () => {
    const grammar = ofSchema({ type: 'number', exclusiveMinimum: 0.1 });
    assert.deepEqual(
      ['0.100000000000000001', '0.1000000000000001'].map((json) => accepts(grammar, json)),
      [false, true],
    );
  });

  it('reads the keywords of older drafts, and looks `$ref` up in `root`', () => {
    const root = { definitions: { 'a/b c': { type: 'integer', minimum: 1, exclusiveMinimum: true, nullable: true } } };
    const json = { items: [{ $ref: '#/definitions/a~1b%20c' }], additionalItems: { pattern: '^\\-\\_$' } };
    const grammar = compileGrammar({ json, root, label: 'It', strict: true });
    assert.deepEqual(
      ['[2,"-_"]', '[null]', '[1]', '[2,2]'].map((text) => accepts(grammar, text)),
      [true, true, false, false],
    );
  });

  it('leaves out an optional property that can have no value', () => {
    const grammar = ofSchema({
      properties: { loop: { $ref: '#/$defs/loop' }, never: { not: {} }, ok: { const: 1 } },
      $defs: { loop: { items: { $ref: '#/$defs/loop' }, minItems: 1 } },
    });
    assert.deepEqual(
      new Set(Array.from({ length: 20 }, (_, seed) => walk(grammar, seeded(seed)).replace(/\s/g, ''))),
      new Set(['{}', '{"ok":1}']),
    );
  });
});

describe('A keyword that cannot be enforced', () => {
  const CASES = [
    ['not', { not: { type: 'null' } }],
    ['if', { if: { type: 'null' } }],
    ['uniqueItems', { type: 'array', uniqueItems: true }],
    ['oneOf', { oneOf: [{ type: 'integer' }, { type: 'number' }] }],
    ['pattern', { pattern: '(a)\\1' }],
    ['pattern', { pattern: '\\bword' }],
    ['pattern', { pattern: '(' }],
    ['pattern', { pattern: 'a.{30}$' }],
    ['pattern', { pattern: '((a{1000}){1000}){1000}' }],
    ['pattern', { pattern: '((?=a))*' }],
    ['format', { format: 'json-pointer' }],
    ['minProperties', { minProperties: 2 }],
    ['minimum', { minimum: '3' }],
    ['type', { type: 'str' }],
    ['$ref', { $ref: 'other.json#/a' }],
    ['$ref', { $ref: '#/constructor' }],
  ];
  for (const [keyword, schema] of CASES) {
    it(`is named under strict, and otherwise left to the model: ${JSON.stringify(schema)}`, () => {
      const json = { properties: { a: schema }, required: ['a'] };
      const start = `Tool "f" has "${keyword}" at #/properties/a, which cannot be enforced`;
      assert.throws(
        () => compileGrammar({ json, label: 'Tool "f"', strict: true }),
        ({ status, message }) => status === 400 && message.startsWith(start),
      );
      assert.ok('a' in JSON.parse(walk(ofSchema(json, false), seeded(1))));
    });
  }
});

describe('A schema is refused, strict or not, if it', () => {
  const times = (length, make) => Array.from({ length }, (_, i) => make(i));
  const chain = (length, make) => ({
    $ref: '#/$defs/0',
    $defs: [...times(length, (i) => make({ $ref: `#/$defs/${i + 1}` })), { type: 'null' }],
  });
  const nested = (depth, wrap) => times(depth, String).reduce(wrap, {});
  const CASES = {
    'is itself': [{ $ref: '#' }, /refers to itself at #/],
    'is one of its own options': [{ anyOf: [{ type: 'null' }, { allOf: [{ $ref: '#' }] }] }, /refers to itself/],
    'must hold itself': [{ properties: { a: { $ref: '#' } }, required: ['a'] }, /allows no value:/],
    'contradicts itself': [{ type: 'integer', minimum: 1.2, maximum: 1.8 }, /allows no value:/],
    'doubles at each level': [chain(200, (next) => ({ prefixItems: [next, next], minItems: 2 })), /no value of under/],
    'needs a huge list': [{ type: 'array', minItems: 1e300 }, /no value of under/],
    'needs a huge string': [{ type: 'string', minLength: 1e9 }, /no value of under/],
    'multiplies its choices': [{ allOf: times(40, (i) => ({ anyOf: [{ minimum: i }, { maximum: i }] })) }, /too large/],
    'has a long chain of references': [chain(1000, (next) => next), /goes through over 128 schemas/],
    'is nested very deep': [nested(100_000, (items) => ({ items })), /too large/],
    'has a value that is nested very deep': [{ const: nested(100_000, (item) => [item]) }, /nested over 64 deep/],
    'has too many properties': [
      { properties: Object.fromEntries(times(1001, (i) => [i, {}])) },
      /over 1000 "properties"/,
    ],
    'has a huge enum': [{ enum: times(200_000, String) }, /too large/],
  };
  for (const [title, [schema, message]] of Object.entries(CASES)) {
    it(title, () => assert.throws(() => ofSchema(schema, false), { status: 400, message }));
  }
});
